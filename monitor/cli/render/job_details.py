"""Writes all that is known of one job, for `jobtrail show`."""

from collections.abc import Sequence

from monitor.cli.render.formatting import format_duration, format_size, format_time, status_detail
from monitor.cli.render.streams import coloured, safe_text, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.records import Attempt, Sample
from monitor.model.responses import JobDetails
from monitor.model.status import Cause, JobStatus

# `--json` has them all.
_SAMPLES_SHOWN = 12
# In characters.
_BAR_WIDTH = 20


def write_job_details(job: JobDetails) -> None:
    """Writes a job's status with any advice, and then its facts, events, attempts and samples."""
    from monitor.rules.advice.causes import advice

    detail = status_detail(job)
    since = f" since {format_time(job.since)}{': ' if detail else ''}"
    headline = safe_text(f"{job.source}/{job.job} is ") + coloured(job.status) + safe_text(since)
    write_with_note(headline, safe_text(detail))
    if job.status in (JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED) and (remedy := advice(job)):
        write(safe_text(remedy, "bold"))
    write("")
    write_table(["", ""], [[safe_text(name, "dim"), str(value)] for name, value in _facts(job).items() if value])
    if job.events:
        write("")
        rows: list[list[Cell]] = [
            [format_time(each.time), each.to or each.type, each.cause or each.alert, each.via, status_detail(each)]
            for each in job.events
        ]
        write_table(["TIME", "STATUS", "CAUSE", "VIA", "DETAIL"], rows)
    if job.attempts:
        write("")
        _write_attempts(job)
    if job.samples:
        write("")
        _write_samples(job.samples, job.request.memory_bytes)


def write_excerpt(heading: str, lines: Sequence[str]) -> None:
    """Writes some lines of another program's text, such as a job's stderr, indented under a heading."""
    write("")
    write(safe_text(heading, "bold"))
    for line in lines:
        write(f"  {line.rstrip().expandtabs()}")


def _facts(job: JobDetails) -> dict[str, object]:
    """Returns the rows of the table of facts, by name. One whose value is false is not shown."""
    usage = job.usage
    request = job.request
    transferred = f"{format_size(usage.received_bytes) or '?'} in, {format_size(usage.sent_bytes) or '?'} out"
    gpus = None if usage.average_gpus is None else f"{usage.average_gpus:.2f}"
    return {
        "owner": job.owner,
        "account": job.account,
        "queue": job.queue,
        "batch": job.batch,
        "dag": job.dag,
        "node": job.node,
        "hold code": job.hold_code is not None and f"{job.hold_code}, subcode {job.hold_subcode or 0}",
        "submitted": format_time(job.submitted_at),
        "started": format_time(job.started_at),
        "ended": format_time(job.ended_at),
        "starts": job.starts,
        "hosts": ", ".join(job.hosts),
        "run time": _used_and_requested(format_duration(usage.wall_seconds), format_duration(request.wall_seconds)),
        "cpu": _used_and_requested(format_duration(usage.cpu_seconds), str(request.cpus) if request.cpus else None),
        "gpus": request.gpus and _used_and_requested(gpus, str(request.gpus)),
        "memory": _used_and_requested(format_size(usage.memory_bytes), format_size(request.memory_bytes)),
        "disk": _used_and_requested(format_size(usage.disk_bytes), format_size(request.disk_bytes)),
        "transfer": (usage.received_bytes or usage.sent_bytes) and transferred,
        "workdir": job.workdir,
        "log": job.log,
        "stdout": job.stdout,
        "stderr": job.stderr,
    }


def _used_and_requested(used: str | None, requested: str | None) -> str:
    parts = [f"{used} used"] if used else []
    if requested:
        parts.append(f"{requested} requested")
    return ", ".join(parts)


def _write_attempts(job: JobDetails) -> None:
    figures = ["LASTED", "CPU", "MEMORY", "DISK"]
    rows = [_attempt_row(job, attempt) for attempt in job.attempts]
    # The empty last column keeps END from being wrapped as free text.
    write_table(["ATTEMPT", "HOST", *figures, "END", ""], rows, may_cut=["HOST"], right=figures)


def _attempt_row(job: JobDetails, attempt: Attempt) -> list[Cell]:
    lasted = round((attempt.ended_at - attempt.started_at).total_seconds()) if attempt.ended_at else None
    start_without_year = (format_time(attempt.started_at) or "").partition("-")[2]
    return [
        start_without_year,
        attempt.host or "unknown",
        format_duration(lasted) or "-",
        format_duration(attempt.cpu_seconds),
        format_size(attempt.memory_bytes),
        format_size(attempt.disk_bytes),
        coloured(_attempt_end(job, attempt) or "unknown"),
        None,
    ]


def _attempt_end(job: JobDetails, attempt: Attempt) -> str | None:
    """Returns what ended an attempt, or the job's status if the attempt is the last and the status says more."""
    if attempt is job.attempts[-1]:
        is_on_slot = job.status in (JobStatus.RUNNING, JobStatus.SUSPENDED)
        if is_on_slot or attempt.cause in (Cause.TERMINATED, Cause.OBSERVED):
            return job.status
    # A poll that finds a job gone from its slot does not say why.
    return None if attempt.cause == Cause.OBSERVED else attempt.cause


def _write_samples(samples: Sequence[Sample], requested: int | None) -> None:
    """Writes some evenly spread samples, always with the first, the last and the one with the most memory."""
    peak = max(range(len(samples)), key=lambda index: samples[index].memory_bytes or 0)
    spread = {round(step * (len(samples) - 1) / (_SAMPLES_SHOWN - 1)) for step in range(_SAMPLES_SHOWN)}
    full_bar_bytes = max(requested or 0, samples[peak].memory_bytes or 0)
    rows: list[list[Cell]] = []
    for sample in (samples[index] for index in sorted(spread | {peak})):
        bar = None
        if sample.memory_bytes and requested:
            filled = "#" * round(_BAR_WIDTH * sample.memory_bytes / full_bar_bytes)
            style = "red" if sample.memory_bytes > requested else "cyan"
            bar = safe_text(f"{sample.memory_bytes / requested:>4.0%} ") + safe_text(filled, style)
        rows.append([format_time(sample.time), format_size(sample.memory_bytes), format_size(sample.disk_bytes), bar])
    write_table(["SAMPLE", "MEMORY", "DISK", "MEMORY / REQUEST"], rows, right=["MEMORY", "DISK"])
