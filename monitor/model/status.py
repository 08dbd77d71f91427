from enum import StrEnum


class JobStatus(StrEnum):
    """Valued by name. HTCondor's codes are accepted too: `JobStatus(2)`, `JobStatus("2")`."""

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
        return _CODES.get(spelling) or cls.__members__.get(spelling)


_CODES = {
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

FINAL = frozenset({JobStatus.COMPLETED, JobStatus.FAILED, JobStatus.REMOVED})


class Cause(StrEnum):
    SUBMITTED = "submitted"
    STARTED = "started"
    EVICTED = "evicted"
    RETRIED = "retried"
    INTERRUPTED = "interrupted"
    HELD = "held"
    RELEASED = "released"
    SUSPENDED = "suspended"
    RESUMED = "resumed"
    TERMINATED = "terminated"
    REMOVED = "removed"
    OBSERVED = "observed"
    VANISHED = "vanished"
