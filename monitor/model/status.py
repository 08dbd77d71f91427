"""The statuses that a job can have, and the causes of a change from one to another."""

from enum import StrEnum


class JobStatus(StrEnum):
    """What a job is doing. It is made from its name in any letter case, or from HTCondor's code: `JobStatus(2)`."""

    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    SUSPENDED = "suspended"
    COMPLETED = "completed"
    FAILED = "failed"
    REMOVED = "removed"
    BLOCKED = "blocked"
    PREPARING = "preparing"
    TRANSFERRING_OUTPUT = "transferring_output"
    UNMATERIALIZED = "unmaterialized"
    MISSING = "missing"

    @classmethod
    def _missing_(cls, value: object) -> "JobStatus | None":
        spelling = str(value).strip().upper()
        return _HTCONDOR_CODES.get(spelling) or cls.__members__.get(spelling)


_HTCONDOR_CODES = {
    "1": JobStatus.IDLE,
    "2": JobStatus.RUNNING,
    "3": JobStatus.REMOVED,
    "4": JobStatus.COMPLETED,
    "5": JobStatus.HELD,
    "6": JobStatus.TRANSFERRING_OUTPUT,
    "7": JobStatus.SUSPENDED,
    "8": JobStatus.FAILED,
    "9": JobStatus.BLOCKED,
    "10": JobStatus.PREPARING,
    "100": JobStatus.UNMATERIALIZED,
}

# A job that has one of these statuses has ended, and its status never changes again.
FINAL = frozenset({JobStatus.COMPLETED, JobStatus.FAILED, JobStatus.REMOVED})

# The hold of a job whose input is still being sent to the scheduler. It ends by itself.
SPOOLING_HOLD_CODE = 16
# The reason of a blocked job whose dependency can no longer be met.
NEVER_SATISFIED = "DependencyNeverSatisfied"


class RerunBy(StrEnum):
    """What had a job run again."""

    POLICY = "policy"
    HAND = "hand"


class Cause(StrEnum):
    """What made a job change its status. docs/statuses.md gives the evidence for each."""

    SUBMITTED = "submitted"
    STARTED = "started"
    EVICTED = "evicted"
    # It exited, and the scheduler queued it again.
    RETRIED = "retried"
    # It lost its slot through an error or a broken connection.
    INTERRUPTED = "interrupted"
    HELD = "held"
    RELEASED = "released"
    SUSPENDED = "suspended"
    RESUMED = "resumed"
    TERMINATED = "terminated"
    REMOVED = "removed"
    # A poll showed the new status, or a missing job turned up, and nothing says what happened.
    OBSERVED = "observed"
    # Two polls in a row found it in neither the queue nor the history.
    VANISHED = "vanished"
