"""Lists every way that a job's status can change.

`machine.py` applies log events by this table, and the diagram in docs/statuses.md is drawn from it.
"""

from msgspec import Struct

from monitor.model.status import FINAL, Cause, JobStatus

# Aliases for speed in long logs: before Python 3.12 an enum's attribute takes ten times as long to read as a name.
IDLE, RUNNING, HELD, SUSPENDED = JobStatus.IDLE, JobStatus.RUNNING, JobStatus.HELD, JobStatus.SUSPENDED
REMOVED, MISSING, UNMATERIALIZED = JobStatus.REMOVED, JobStatus.MISSING, JobStatus.UNMATERIALIZED
SUBMITTED, STARTED, RELEASED = Cause.SUBMITTED, Cause.STARTED, Cause.RELEASED
OBSERVED, VANISHED = Cause.OBSERVED, Cause.VANISHED

# A slot is the part of a host that the scheduler gives a job to run in.
ON_A_SLOT = frozenset({RUNNING, SUSPENDED})
WAITING = frozenset({IDLE, JobStatus.BLOCKED, JobStatus.PREPARING})
ACTIVE = WAITING | ON_A_SLOT | {HELD}

# Seconds, by the log's timestamps. A hold or removal this soon after an eviction is taken to be its reason, and the
# job goes straight to that status without being idle in between.
EVICTION_GRACE = 2


class Rule(Struct, frozen=True):
    """Which statuses a cause takes a job out of, and which it puts the job in."""

    # A rule also applies to a job that is seen for the first time, and to one that was missing.
    leaves: frozenset[JobStatus]
    # Where there are several, the log event or the poll says which.
    enters: tuple[JobStatus, ...]
    # Whether the change is held back for `EVICTION_GRACE`.
    waits_for_grace: bool = False


RULES = {
    # No status leads here: it is how a new job begins.
    Cause.SUBMITTED: Rule(frozenset(), (IDLE,)),
    # From held too: the release of a spooled job is not logged.
    Cause.STARTED: Rule(ACTIVE, (RUNNING,)),
    Cause.EVICTED: Rule(ON_A_SLOT, (IDLE,), waits_for_grace=True),
    Cause.RETRIED: Rule(ON_A_SLOT, (IDLE,), waits_for_grace=True),
    Cause.INTERRUPTED: Rule(ON_A_SLOT, (IDLE,), waits_for_grace=True),
    Cause.HELD: Rule(ACTIVE, (HELD,)),
    # From a slot too: a hold that is released before the job has stopped is not logged.
    Cause.RELEASED: Rule(ON_A_SLOT | {HELD}, (IDLE,)),
    Cause.SUSPENDED: Rule(WAITING | {RUNNING}, (SUSPENDED,)),
    Cause.RESUMED: Rule(frozenset({SUSPENDED}), (RUNNING,)),
    Cause.TERMINATED: Rule(ACTIVE, (JobStatus.COMPLETED, JobStatus.FAILED)),
    Cause.REMOVED: Rule(ACTIVE, (JobStatus.REMOVED,)),
    Cause.OBSERVED: Rule(ACTIVE, tuple(sorted(ACTIVE | FINAL))),
    Cause.VANISHED: Rule(ACTIVE, (JobStatus.MISSING,)),
}
