"""Tells the jobs that are stuck until somebody acts from those that only wait."""

from monitor.model.records import Event, Job
from monitor.model.status import NEVER_SATISFIED, SPOOLING_HOLD_CODE, JobStatus


def is_passing_hold(record: Job | Event) -> bool:
    """Returns whether a job, or the transition of one, has a hold that ends by itself and so is no trouble."""
    return record.hold_code == SPOOLING_HOLD_CODE


def can_never_start(job: Job) -> bool:
    """Returns whether the job waits for a dependency that can no longer be met."""
    return job.status is JobStatus.BLOCKED and job.reason == NEVER_SATISFIED


def counts_as_held(job: Job) -> bool:
    """Returns whether the job will stay as it is until somebody releases, changes or removes it."""
    return (job.status is JobStatus.HELD and not is_passing_hold(job)) or can_never_start(job)
