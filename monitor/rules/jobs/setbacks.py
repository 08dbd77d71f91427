"""Keeps what a job's log tells of the slots that it lost: the CPU time spent on them, and the starts that failed."""

from monitor.model.evidence import FailedStart
from monitor.model.observations import Observation
from monitor.model.status import Cause
from monitor.model.times import to_datetime
from monitor.rules.jobs.table import RUNNING, WAITING
from monitor.rules.jobs.tracked import TrackedJob

MAX_FAILED_STARTS = 10
_MAX_REASON_LENGTH = 500


def add_lost_slot(job: TrackedJob, seen: Observation) -> None:
    """Takes a new log event which says that the job lost its slot. Call it before the event changes the status."""
    if seen.attempt_cpu_seconds:
        job.evicted_cpu_seconds += seen.attempt_cpu_seconds
        add_cpu_total(job, job.evicted_cpu_seconds)
    if _is_failed_start(job, seen):
        failure = FailedStart(to_datetime(seen.time), seen.lost_host, seen.reason and seen.reason[:_MAX_REASON_LENGTH])
        job.failed_starts = (*job.failed_starts, failure)[-MAX_FAILED_STARTS:]
        job.failed_start_count += 1
    job.starts_at_last_stop = job.applied.starts


def add_cpu_total(job: TrackedJob, seconds: int) -> None:
    """Takes a sum of the CPU times of the job's attempts. Some versions log a total that covers only the last one."""
    if seconds > (job.cpu_seconds or 0):
        job.cpu_seconds = seconds


def _is_failed_start(job: TrackedJob, seen: Observation) -> bool:
    # An eviction that gives no reason may be the first half of a hold or a removal.
    is_fault = seen.cause is Cause.INTERRUPTED or (seen.cause is Cause.EVICTED and seen.reason is not None)
    # Only a log that has the job's submission is sure to have its execute events too.
    has_not_executed = bool(job.submit_seconds) and job.applied.starts == job.starts_at_last_stop
    # With an eviction pending, this is a second event about the same loss.
    return is_fault and has_not_executed and not job.eviction and (job.status in WAITING or job.status is RUNNING)
