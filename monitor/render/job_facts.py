"""Turns what is known of one job into text, for `show` and for the web page."""

import time

from monitor.model.packs import is_allocation
from monitor.model.records import Attempt, Layout
from monitor.model.responses import JobDetails, Try
from monitor.model.run_times import running_seconds, slot_seconds
from monitor.model.status import Cause, JobStatus
from monitor.render.formatting import (
    format_command,
    format_duration,
    format_exit,
    format_size,
    format_time,
    pluralize,
)
from monitor.render.params import format_params


def success_exit_code_note(job: JobDetails) -> str | None:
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


def try_origin(each: Try) -> str:
    """Returns what made one of a job's tries."""
    return f"policy {each.policy}" if each.policy else "rerun" if each.rerun_of else "submit"


def job_facts(job: JobDetails) -> dict[str, object]:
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
        "rerun of": job.rerun_of,
        "rerun as": job.rerun_as,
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


def attempt_seconds(job: JobDetails, attempt: Attempt) -> int | None:
    """Returns how long an attempt lasted, or has lasted so far."""
    if attempt.ended_at:
        return round((attempt.ended_at - attempt.started_at).total_seconds())
    return running_seconds(job, time.time()) if attempt is job.attempts[-1] else None


def attempt_end(job: JobDetails, attempt: Attempt) -> str | None:
    """Returns what ended an attempt, or the job's status if the attempt is the last and the status says more."""
    if attempt is job.attempts[-1]:
        is_on_slot = job.status in (JobStatus.RUNNING, JobStatus.SUSPENDED)
        if is_on_slot or attempt.cause in (Cause.TERMINATED, Cause.OBSERVED):
            return job.status
    # A poll that finds a job gone from its slot does not say why.
    return None if attempt.cause == Cause.OBSERVED else attempt.cause
