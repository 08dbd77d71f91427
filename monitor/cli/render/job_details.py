"""One job's story, as `show` tells it."""

from collections.abc import Sequence

from monitor.cli.render.formatting import format_duration, format_size, format_time, status_detail
from monitor.cli.render.streams import coloured, plain, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.records import Attempt, Sample
from monitor.model.responses import JobDetails
from monitor.model.status import JobStatus

# `--json` has them all.
_SAMPLES_SHOWN = 12
_BAR = 20


def write_job_details(story: JobDetails) -> None:
    from monitor.rules.advice.causes import advice

    since = f" since {format_time(story.since)}{': ' if status_detail(story) else ''}"
    headline = plain(f"{story.source}/{story.job} is ") + coloured(story.status) + plain(since)
    write_with_note(headline, plain(status_detail(story)))
    if story.status in (JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED) and (remedy := advice(story)):
        write(plain(remedy, "bold"))
    write("")
    write_table(["", ""], [[plain(name, "dim"), str(value)] for name, value in _facts(story).items() if value])
    if story.events:
        write("")
        rows: list[list[Cell]] = [
            [format_time(each.time), each.to or each.type, each.cause or each.alert, each.via, status_detail(each)]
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


def _facts(story: JobDetails) -> dict[str, object]:
    def against(used: str | None, requested: str | None) -> str:
        return ", ".join(filter(None, [used and f"{used} used", requested and f"{requested} requested"]))

    usage, request = story.usage, story.request
    moved = f"{format_size(usage.received_bytes) or '?'} in, {format_size(usage.sent_bytes) or '?'} out"
    gpus = None if usage.average_gpus is None else f"{usage.average_gpus:.2f}"
    return {
        "owner": story.owner,
        "account": story.account,
        "queue": story.queue,
        "batch": story.batch,
        "dag": story.dag,
        "node": story.node,
        "hold code": story.hold_code is not None and f"{story.hold_code}, subcode {story.hold_subcode or 0}",
        "submitted": format_time(story.submitted_at),
        "started": format_time(story.started_at),
        "ended": format_time(story.ended_at),
        "starts": story.starts,
        "hosts": ", ".join(story.hosts),
        "run time": against(format_duration(usage.wall_seconds), format_duration(request.wall_seconds)),
        "cpu": against(format_duration(usage.cpu_seconds), str(request.cpus) if request.cpus else None),
        "gpus": request.gpus and against(gpus, str(request.gpus)),
        "memory": against(format_size(usage.memory_bytes), format_size(request.memory_bytes)),
        "disk": against(format_size(usage.disk_bytes), format_size(request.disk_bytes)),
        "transfer": (usage.received_bytes or usage.sent_bytes) and moved,
        "workdir": story.workdir,
        "log": story.log,
        "stdout": story.stdout,
        "stderr": story.stderr,
    }


def _write_attempts(story: JobDetails) -> None:
    def row(attempt: Attempt) -> list[Cell]:
        lasted = attempt.ended_at and round((attempt.ended_at - attempt.started_at).total_seconds())
        is_on = attempt is story.attempts[-1] and story.status in (JobStatus.RUNNING, JobStatus.SUSPENDED)
        # A poll that finds it gone from its slot does not say why. Of the last attempt, the job's status does.
        is_last_word = attempt is story.attempts[-1] and attempt.cause in ("terminated", "observed")
        ending = story.status if is_on or is_last_word else attempt.cause if attempt.cause != "observed" else None
        return [
            (format_time(attempt.started_at) or "")[5:],
            attempt.host or "unknown",
            format_duration(lasted) if isinstance(lasted, int) else "-",
            format_duration(attempt.cpu_seconds),
            format_size(attempt.memory_bytes),
            format_size(attempt.disk_bytes),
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
        rows.append([format_time(sample.time), format_size(sample.memory_bytes), format_size(sample.disk_bytes), bar])
    write_table(["SAMPLE", "MEMORY", "DISK", "MEMORY / REQUEST"], rows, right=["MEMORY", "DISK"])
