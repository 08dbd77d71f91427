"""Writes all that is known of one job, for `jobtrail show`."""

import time
from collections.abc import Sequence

from monitor.cli.render.sample_drawing import write_samples
from monitor.cli.render.streams import coloured, safe_text, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.dags import DagResult
from monitor.model.packs import is_allocation
from monitor.model.problems import ProblemKind
from monitor.model.records import Attempt, Layout, Problem
from monitor.model.responses import JobDetails
from monitor.model.run_times import running_seconds, slot_seconds
from monitor.model.status import Cause, JobStatus
from monitor.render.dag_results import dag_lines
from monitor.render.formatting import (
    format_command,
    format_duration,
    format_exit,
    format_size,
    format_time,
    pluralize,
    status_detail,
)
from monitor.render.params import format_params


def write_job_details(job: JobDetails, dag_result: DagResult | None) -> None:
    """Writes a job's status with any advice, and then its facts, events, attempts, failed starts and samples."""
    detail = status_detail(job)
    since = f" since {format_time(job.since)}{': ' if detail else ''}"
    headline = safe_text(f"{job.source}/{job.job} is ") + coloured(job.status) + safe_text(since)
    write_with_note(headline, safe_text(detail))
    # A DAG's exit code only follows from what its nodes did.
    if job.problem and not (dag_result and job.problem.kind == ProblemKind.EXIT_CODE):
        _write_problem(job.problem)
    if job.allocation_note:
        write_with_note(safe_text(""), safe_text(job.allocation_note))
    for line in dag_lines(dag_result) if dag_result else ():
        write(line)
    if note := _success_exit_code_note(job):
        write(note)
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
    if job.failed_starts:
        _write_failed_starts(job)
    write_samples(job)


def write_excerpt(heading: str, lines: Sequence[str]) -> None:
    """Writes some lines of another program's text, such as a job's stderr, indented under a heading."""
    write("")
    write(safe_text(heading, "bold"))
    for line in lines:
        write(f"  {line.rstrip().expandtabs()}")


def _write_problem(problem: Problem) -> None:
    write_with_note(safe_text(f"Problem ({problem.kind}): ", "bold"), safe_text(problem.summary, "bold"))
    if problem.advice:
        write_with_note(safe_text(""), safe_text(problem.advice))
    if problem.advice_command:
        write(safe_text(f"  {problem.advice_command}", "bold"))


def _success_exit_code_note(job: JobDetails) -> str | None:
    """Returns a note if the job's status is not what its `success_exit_code`, which came too late, would make it."""
    code = job.success_exit_code
    if code is None or job.exit_code is None or job.status not in (JobStatus.COMPLETED, JobStatus.FAILED):
        return None
    has_succeeded = job.exit_code == code
    if has_succeeded == (job.status is JobStatus.COMPLETED):
        return None
    return (
        f"By its success_exit_code = {code}, exit {job.exit_code} is a {'success' if has_succeeded else 'failure'}. "
        f"That was learned only after it had ended, so its status stays {job.status}."
    )


def _facts(job: JobDetails) -> dict[str, object]:
    """Returns the rows of the table of facts, by name. One whose value is false is not shown."""
    usage = job.usage
    request = job.request
    transferred = f"{format_size(usage.received_bytes) or '?'} in, {format_size(usage.sent_bytes) or '?'} out"
    gpus = None if usage.average_gpus is None else f"{usage.average_gpus:.2f}"
    script = job.post_script
    return {
        "command": format_command(job.command),
        "params": format_params(job.params),
        "owner": job.owner,
        "account": job.account,
        "queue": job.queue,
        "batch": job.batch,
        "pack": f"{job.pack}, of which this is an allocation" if is_allocation(job) else job.pack,
        "allocation": job.allocation,
        "dag": job.dag,
        "node": job.node,
        "hold code": job.hold_code is not None and f"{job.hold_code}, subcode {job.hold_subcode or 0}",
        "POST script": script and format_exit(script.exit_code, script.signal),
        "success": job.success_exit_code and f"exit {job.success_exit_code}",
        "submitted": format_time(job.submitted_at),
        "started": format_time(job.started_at),
        "ended": format_time(job.ended_at),
        "starts": job.starts,
        "hosts": ", ".join(job.hosts),
        "layout": _layout(job.layout),
        "run time": _run_time(job),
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


def _layout(layout: Layout) -> str | None:
    """Returns how a job is divided, if it has several nodes or tasks. Its other figures are of them all together."""
    if (layout.nodes or 1) == (layout.tasks or 1) == 1:
        return None
    parts = [
        layout.nodes and pluralize(layout.nodes, "node"),
        layout.tasks and pluralize(layout.tasks, "task"),
        layout.cpus_per_task and f"{pluralize(layout.cpus_per_task, 'cpu')} for each task",
        layout.memory_per_node_bytes and f"{format_size(layout.memory_per_node_bytes)} on each node",
    ]
    return ", ".join(part for part in parts if part)


def _run_time(job: JobDetails) -> str:
    requested, now = format_duration(job.request.wall_seconds), time.time()
    if running_seconds(job, now) is None:
        return _used_and_requested(format_duration(job.usage.wall_seconds), requested)
    so_far = f"{format_duration(round(slot_seconds(job, now)))} so far"
    return f"{so_far}, {requested} requested" if requested else so_far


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
    if lasted is None and attempt is job.attempts[-1]:
        lasted = running_seconds(job, time.time())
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


def _write_failed_starts(job: JobDetails) -> None:
    shown = len(job.failed_starts)
    latest = f", of which the latest {shown} are" if job.failed_start_count > shown else ""
    write("")
    write(safe_text(f"{pluralize(job.failed_start_count, 'failed start')}{latest}:", "bold"))
    rows = [[format_time(each.time), each.host or "unknown", each.reason] for each in job.failed_starts]
    write_table(["TIME", "HOST", "REASON"], rows, may_cut=["HOST"])
