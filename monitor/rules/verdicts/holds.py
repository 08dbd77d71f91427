"""Tells the jobs that are stuck until somebody acts from those that only wait.

Each function takes a job, or the event of a transition, which stands for the job just after it.
"""

from monitor.model.records import Event, Job
from monitor.model.status import NEVER_SATISFIED, SPOOLING_HOLD_CODE, JobStatus


def is_passing_hold(record: Job | Event) -> bool:
    """Returns whether the job has a hold that ends by itself, and so is no trouble."""
    return record.hold_code == SPOOLING_HOLD_CODE


def can_never_start(record: Job | Event) -> bool:
    """Returns whether the job waits for a dependency that can no longer be met."""
    return _status(record) is JobStatus.BLOCKED and record.reason == NEVER_SATISFIED


def counts_as_held(record: Job | Event) -> bool:
    """Returns whether the job will stay as it is until somebody releases, changes or removes it."""
    return (_status(record) is JobStatus.HELD and not is_passing_hold(record)) or can_never_start(record)


def _status(record: Job | Event) -> JobStatus | None:
    return record.status if isinstance(record, Job) else record.to
