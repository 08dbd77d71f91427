"""Works out from a job's record how long it waited, and how long and where it ran."""

from monitor.model.records import Job
from monitor.model.status import Cause, JobStatus

# The causes of an attempt's end that count as an eviction.
EVICTIONS = (Cause.EVICTED, Cause.INTERRUPTED)
_EXITED = (JobStatus.COMPLETED, JobStatus.FAILED)
_ON_A_SLOT = (JobStatus.RUNNING, JobStatus.SUSPENDED)


def queue_seconds(job: Job) -> float | None:
    """Returns how long a job waited for its first start."""
    return max(0, (job.started_at - job.submitted_at).total_seconds()) if job.started_at and job.submitted_at else None


def run_seconds(job: Job) -> float | None:
    """Returns the length of the attempt in which a job exited."""
    if job.status not in _EXITED:
        return None
    if job.starts <= 1 and len(job.attempts) <= 1:
        return job.usage.wall_seconds
    # With a start that nobody saw, the last attempt on record may span several.
    last = job.attempts[-1] if len(job.attempts) > 1 else None
    return (last.ended_at - last.started_at).total_seconds() if last and last.ended_at else None


def running_seconds(job: Job, now: float) -> int | None:
    """Returns how long the attempt that is under way has lasted so far, or None if the job is not on a slot."""
    if job.status not in _ON_A_SLOT:
        return None
    began = job.attempts[-1].started_at if job.attempts and not job.attempts[-1].ended_at else job.since
    # The access point's clock may be ahead of ours.
    return max(0, int(now - began.timestamp()))


def slot_seconds(job: Job, now: float) -> float:
    """Returns how long a job has held a slot, over all of its attempts."""
    ended = sum((each.ended_at - each.started_at).total_seconds() for each in job.attempts if each.ended_at)
    return max(ended + (running_seconds(job, now) or 0), job.usage.wall_seconds or 0)


def last_host(job: Job) -> str | None:
    """Returns the host of a job's last attempt, if that is known."""
    if job.attempts:
        return job.attempts[-1].host
    return job.hosts[0] if len(job.hosts) == 1 else None
