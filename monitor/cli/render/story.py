"""One job's story, as `show` tells it."""

from collections.abc import Sequence

from monitor.cli.render.streams import coloured, plain, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.cli.render.words import detail, duration, size, when
from monitor.model.records import Attempt, Sample
from monitor.model.reports import Story
from monitor.model.status import JobStatus

# `--json` has them all.
_SAMPLES_SHOWN = 12
_BAR = 20


def write_story(story: Story) -> None:
    from monitor.rules.causes import advice

    since = f" since {when(story.since)}{': ' if detail(story) else ''}"
    headline = plain(f"{story.source}/{story.job} is ") + coloured(story.status) + plain(since)
    write_with_note(headline, plain(detail(story)))
    if story.status in (JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED) and (remedy := advice(story)):
        write(plain(remedy, "bold"))
    write("")
    write_table(["", ""], [[plain(name, "dim"), str(value)] for name, value in _facts(story).items() if value])
    if story.events:
        write("")
        rows: list[list[Cell]] = [
            [when(each.time), each.to or each.type, each.cause or each.alert, each.via, detail(each)]
            for each in story.events
        ]
        write_table(["TIME", "STATUS", "CAUSE", "VIA", "DETAIL"], rows)
    if story.attempts:
        write("")
        _write_attempts(story)
    if story.samples:
        write("")
        _write_samples(story.samples, story.request.memory_bytes)


def write_excerpt(heading: str, lines: Sequence[str]) -> None:
    write("")
    write(plain(heading, "bold"))
    for line in lines:
        write(f"  {line.rstrip().expandtabs()}")


def _facts(story: Story) -> dict[str, object]:
    def against(used: str | None, requested: str | None) -> str:
        return ", ".join(filter(None, [used and f"{used} used", requested and f"{requested} requested"]))

    usage, request = story.usage, story.request
    moved = f"{size(usage.received_bytes) or '?'} in, {size(usage.sent_bytes) or '?'} out"
    gpus = None if usage.average_gpus is None else f"{usage.average_gpus:.2f}"
    return {
        "owner": story.owner,
        "account": story.account,
        "queue": story.queue,
        "batch": story.batch,
        "dag": story.dag,
        "node": story.node,
        "hold code": story.hold_code is not None and f"{story.hold_code}, subcode {story.hold_subcode or 0}",
        "submitted": when(story.submitted_at),
        "started": when(story.started_at),
        "ended": when(story.ended_at),
        "starts": story.starts,
        "hosts": ", ".join(story.hosts),
        "run time": against(duration(usage.wall_seconds), duration(request.wall_seconds)),
        "cpu": against(duration(usage.cpu_seconds), str(request.cpus) if request.cpus else None),
        "gpus": request.gpus and against(gpus, str(request.gpus)),
        "memory": against(size(usage.memory_bytes), size(request.memory_bytes)),
        "disk": against(size(usage.disk_bytes), size(request.disk_bytes)),
        "transfer": (usage.received_bytes or usage.sent_bytes) and moved,
        "workdir": story.workdir,
        "log": story.log,
        "stdout": story.stdout,
        "stderr": story.stderr,
    }


def _write_attempts(story: Story) -> None:
    def row(attempt: Attempt) -> list[Cell]:
        lasted = attempt.ended_at and round((attempt.ended_at - attempt.started_at).total_seconds())
        is_on = attempt is story.attempts[-1] and story.status in (JobStatus.RUNNING, JobStatus.SUSPENDED)
        # A poll that finds it gone from its slot does not say why. Of the last attempt, the job's status does.
        is_last_word = attempt is story.attempts[-1] and attempt.cause in ("terminated", "observed")
        ending = story.status if is_on or is_last_word else attempt.cause if attempt.cause != "observed" else None
        return [
            (when(attempt.started_at) or "")[5:],
            attempt.host or "unknown",
            duration(lasted) if isinstance(lasted, int) else "-",
            duration(attempt.cpu_seconds),
            size(attempt.memory_bytes),
            size(attempt.disk_bytes),
            coloured(ending or "unknown"),
            None,
        ]

    headings = ["ATTEMPT", "HOST", "LASTED", "CPU", "MEMORY", "DISK", "END", ""]
    write_table(headings, map(row, story.attempts), may_cut=["HOST"], right=headings[2:6])


def _write_samples(samples: Sequence[Sample], requested: int | None) -> None:
    """Evenly spread, with the first, the last and the largest."""
    peak = max(range(len(samples)), key=lambda index: samples[index].memory_bytes or 0)
    spread = {round(step * (len(samples) - 1) / (_SAMPLES_SHOWN - 1)) for step in range(_SAMPLES_SHOWN)}
    full = max(requested or 0, samples[peak].memory_bytes or 0)
    rows: list[list[Cell]] = []
    for sample in (samples[index] for index in sorted(spread | {peak})):
        bar = None
        if sample.memory_bytes and requested:
            filled = "#" * round(_BAR * sample.memory_bytes / full)
            style = "red" if sample.memory_bytes > requested else "cyan"
            bar = plain(f"{sample.memory_bytes / requested:>4.0%} ") + plain(filled, style)
        rows.append([when(sample.time), size(sample.memory_bytes), size(sample.disk_bytes), bar])
    write_table(["SAMPLE", "MEMORY", "DISK", "MEMORY / REQUEST"], rows, right=["MEMORY", "DISK"])
