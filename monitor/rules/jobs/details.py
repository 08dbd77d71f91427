"""Adds to a job what evidence says besides its status. Evidence that comes twice, or late, does no harm here.

This runs for every event of every log, so it spells out its comparisons where a loop or `max` would be shorter.
"""

from monitor.model.observations import Observation
from monitor.model.records import Request, Usage
from monitor.rules.jobs.tracked import TrackedJob

MAX_HOSTS = 1000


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
            if seen.via != "log" or getattr(job, name) is None:
                setattr(job, name, value)
    if seen.host and seen.host not in job.hosts and len(job.hosts) < MAX_HOSTS:
        job.hosts += (seen.host,)
    if seen.hosts:
        job.hosts = tuple(dict.fromkeys([*job.hosts, *seen.hosts]))[:MAX_HOSTS]
    if seen.usage is not None:
        _add_usage(job, seen.usage)
    if seen.request is not None:
        _add_request(job, seen.request)
    if seen.starts > job.starts:
        job.starts = seen.starts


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


def _add_usage(job: TrackedJob, usage: Usage) -> None:
    # Every figure is a peak or a running total, so the largest is the latest.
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
    if usage.average_gpus is not None and usage.average_gpus >= (job.average_gpus or 0):
        job.average_gpus = usage.average_gpus


def _add_request(job: TrackedJob, request: Request) -> None:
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
