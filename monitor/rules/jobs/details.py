"""Adds to a job what evidence says besides its status. Evidence that comes twice, or late, does no harm here.

This runs for every event of every log, so it spells out its comparisons where a loop or `max` would be shorter.
"""

from monitor.model.observations import Observation
from monitor.model.records import Layout, Request, Usage
from monitor.model.status import FINAL
from monitor.rules.jobs.attempts import MAX_ATTEMPTS, keep_request
from monitor.rules.jobs.tracked import TrackedJob

MAX_HOSTS = 1000
# The characters of a command that are kept, with one for each space between its words.
MAX_COMMAND_LENGTH = 2000


def add_details(job: TrackedJob, seen: Observation) -> None:
    """Adds the times, labels, hosts, use and request that a log event or an ad gives."""
    time = seen.time
    if time > job.last_evidence_at:
        job.last_evidence_at = time
    if seen.submitted is not None:
        time = seen.submitted or time
        if job.submitted_at is None:
            job.submitted_at = seen.submitted
    if time < job.first_seen_at:
        job.first_seen_at = time
    if seen.started is not None and (job.started_at is None or seen.started < job.started_at):
        job.started_at = seen.started
    if seen.scheduler_address is not None and not job.scheduler_address:
        job.scheduler_address = seen.scheduler_address or None
    if seen.labels is not None:
        for name, value in seen.labels.items():
            # A poll gives the label as it is now, and a log as it once was.
            if (seen.via != "log" and name not in job.labels_from_row) or getattr(job, name) is None:
                setattr(job, name, value)
    if seen.host and seen.host not in job.hosts and len(job.hosts) < MAX_HOSTS:
        job.hosts += (seen.host,)
    if seen.hosts:
        job.hosts = tuple(dict.fromkeys([*job.hosts, *seen.hosts]))[:MAX_HOSTS]
    if seen.usage is not None:
        _add_usage(job, seen.usage, seen)
    if seen.request is not None:
        _add_request(job, seen.request)
    if seen.starts > job.starts:
        job.starts = seen.starts


def add_poll_details(job: TrackedJob, ad: Observation) -> None:
    """Adds what only an ad gives."""
    # A job of a table has its command from its row.
    if ad.command and job.params is None:
        command = shortened_command(ad.command)
        if job.command is None or ad.is_command_as_submitted or _corrects(command, job.command):
            job.command = command
    if ad.layout is not None:
        _add_layout(job, ad.layout, overrule=ad.via == "queue")
    if ad.success_exit_code is not None:
        job.success_exit_code = ad.success_exit_code
    if ad.step_out_of_memory:
        job.step_out_of_memory = True
    # A log tells of every run by itself.
    if ad.runs and not job.files:
        by_start = {run.started_at: run for run in (*job.accounted_runs, *ad.runs)}
        job.accounted_runs = tuple(by_start[start] for start in sorted(by_start)[-MAX_ATTEMPTS:])


def add_status_details(job: TrackedJob, seen: Observation, *, overrule: bool) -> None:
    """Adds the reason and the codes from more evidence for the status that the job already has."""
    if seen.reason is not None and (overrule or job.reason is None):
        job.reason = seen.reason
    if seen.exit_code is not None and (overrule or job.exit_code is None):
        job.exit_code = seen.exit_code
    if seen.signal is not None and (overrule or job.signal is None):
        job.signal = seen.signal
    if seen.hold_code is not None and (overrule or job.hold_code is None):
        job.hold_code = seen.hold_code
    if seen.hold_subcode is not None and (overrule or job.hold_subcode is None):
        job.hold_subcode = seen.hold_subcode
    if job.hold_before_removal is None:
        job.hold_before_removal = seen.hold_before_removal


def shortened_command(command: tuple[str, ...]) -> tuple[str, ...]:
    """Returns as much of a command as is kept. One that is cut ends in an ellipsis."""
    room = MAX_COMMAND_LENGTH
    for index, word in enumerate(command):
        if len(word) > room:
            return (*command[:index], f"{word[: max(room - 1, 0)]}…")
        room -= len(word) + 1
    return command


def _corrects(command: tuple[str, ...], known: tuple[str, ...]) -> bool:
    """Returns whether a command is the known one with other arguments, and not just a poorer account of it.

    A scheduler may leave out the arguments, lose their quotes, or name a script that only wraps the command.
    """
    is_same_program = command[0].rpartition("/")[2] == known[0].rpartition("/")[2]
    return is_same_program and len(command) > 1 and " ".join(command[1:]) != " ".join(known[1:])


def _add_layout(job: TrackedJob, layout: Layout, *, overrule: bool) -> None:
    # A job that asked for a range of nodes has more tasks if it was given more than the fewest.
    overrule |= (layout.nodes or 0) > (job.requested_nodes or 0) > 0
    job.requested_nodes = layout.nodes or job.requested_nodes
    job.requested_memory_per_node_bytes = layout.memory_per_node_bytes or job.requested_memory_per_node_bytes
    # The queue has the tasks that were asked for, and a history only those that were run.
    if layout.tasks and (overrule or job.requested_tasks is None):
        job.requested_tasks, job.requested_cpus_per_task = layout.tasks, layout.cpus_per_task


def _add_usage(job: TrackedJob, usage: Usage, seen: Observation) -> None:
    # All figures but the last are peaks or running totals, so the largest is the latest.
    if usage.wall_seconds is not None and usage.wall_seconds >= (job.wall_seconds or 0):
        job.wall_seconds = usage.wall_seconds
    if usage.cpu_seconds is not None and usage.cpu_seconds >= (job.cpu_seconds or 0):
        job.cpu_seconds = usage.cpu_seconds
    if usage.memory_bytes is not None and usage.memory_bytes >= (job.memory_bytes or 0):
        job.memory_bytes = usage.memory_bytes
    if usage.disk_bytes is not None and usage.disk_bytes >= (job.disk_bytes or 0):
        job.disk_bytes = usage.disk_bytes
    if usage.sent_bytes is not None and usage.sent_bytes >= (job.sent_bytes or 0):
        job.sent_bytes = usage.sent_bytes
    if usage.received_bytes is not None and usage.received_bytes >= (job.received_bytes or 0):
        job.received_bytes = usage.received_bytes
    if usage.average_gpus is not None and (job.average_gpus is None or _is_latest(job, seen)):
        job.average_gpus = usage.average_gpus


def _is_latest(job: TrackedJob, seen: Observation) -> bool:
    if seen.via == "log":
        return seen.time >= job.last_evidence_at
    # An ad is dated by the job's last change of status, but its figures are those of the poll.
    return seen.status in FINAL or job.status not in FINAL


def _add_request(job: TrackedJob, request: Request) -> None:
    if job.attempts and job.attempts[0].ended_at is not None and job.status not in FINAL:
        keep_request(job, request)
    if request.cpus is not None:
        job.requested_cpus = request.cpus
    if request.gpus is not None:
        job.requested_gpus = request.gpus
    if request.memory_bytes is not None:
        job.requested_memory_bytes = request.memory_bytes
    if request.disk_bytes is not None:
        job.requested_disk_bytes = request.disk_bytes
    if request.wall_seconds is not None:
        job.requested_wall_seconds = request.wall_seconds
