"""What a scheduler's logs and polls say, in words that no one scheduler owns.

Times are seconds since the epoch by the access point's clock.
"""

from collections.abc import Sequence

from msgspec import Struct, field

from monitor.model.evidence import Hold, ScriptEnd
from monitor.model.ids import ClusterId
from monitor.model.records import Layout, Request, Usage
from monitor.model.status import Cause, JobStatus

# Before a log's first event. A writer that keeps its offset in a truncated file leaves a long run of NULs there.
MAX_FOREIGN_BYTES = 512 * 1024
MAX_LEADING_BYTES = 256 * 1024 * 1024


class AccountedRun(Struct, array_like=True, frozen=True, gc=False):
    """A run that has ended, as a scheduler's history has it. It is stored, so a new field needs a default."""

    started_at: float
    ended_at: float
    hosts: tuple[str, ...]
    # It is shorter than the time between those if the job was suspended.
    seconds: float
    submitted_at: float | None = None
    # The cores, GPUs and bytes of memory that it was given.
    request: tuple[int | None, int | None, int | None] | None = None
    cpu_seconds: float | None = None
    memory_bytes: int | None = None
    # Whether the job was put back in the queue after it.
    is_requeued: bool = False


class Observation(Struct, kw_only=True, gc=False):
    """What one log event, or one job's entry in a poll, says about that job. What it does not say is None."""

    job: str
    time: float
    via: str = "log"
    code: int = -1
    # Whether each of the job's logs holds this event. Only such events can be counted to find a duplicate.
    in_every_log: bool = False
    cause: Cause | None = None
    # Only where the cause leaves it open.
    status: JobStatus | None = None
    # An empty string ends the activity.
    activity: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    host: str | None = None
    # All the hosts of a job that spans several. `host` is the first.
    hosts: Sequence[str] = ()
    usage: Usage | None = None
    # `usage` is over all attempts. This is of the one that the event ends.
    attempt_cpu_seconds: int | None = None
    request: Request | None = None
    # Text fields of `Job` that don't depend on its status, such as `owner` and `batch`.
    labels: dict[str, str] | None = None
    submitted: float | None = None
    started: float | None = None
    starts: int = 0
    global_id: str | None = None
    scheduler_address: str | None = None
    # Only a log gives these two. The first is the host of a slot that was lost, perhaps before the job executed there.
    lost_host: str | None = None
    post_script: ScriptEnd | None = None
    # Only a poll gives this, for a running job whose `usage` was measured on its node: when the program began to
    # execute, and when it was measured.
    usage_period: tuple[float, float] | None = None
    # Only a poll gives the rest. They mean what the fields of `Job` do.
    command: tuple[str, ...] | None = None
    # Whether `command` is the one that our own submit was given, which is better than any account of the scheduler's.
    is_command_as_submitted: bool = False
    layout: Layout | None = None
    success_exit_code: int | None = None
    hold_before_removal: Hold | None = None
    step_out_of_memory: bool = False
    # Only of a job that has had more than one start: those of its runs that the history has.
    runs: Sequence[AccountedRun] = ()


class Factory(Struct, kw_only=True):
    """A job factory, which is a cluster whose jobs the scheduler makes a few at a time."""

    cluster: ClusterId
    time: float
    open: bool = True
    # Closed with jobs still to make.
    abandoned: bool = False
    total: int | None = None
    made: int = 0
    owner: str | None = None
    batch: str | None = None
    dag: str | None = None
    log: str | None = None
    scheduler_address: str | None = None


class LogOrigin(Struct, frozen=True, kw_only=True):
    """Says which log some observations came from, and whose jobs that log may speak for."""

    # Changes when the path comes to hold another file.
    file: int
    path: str
    backfill_before: float
    # Whose jobs it may speak for. Empty means anyone's.
    owners: tuple[str, ...] = ()
    # The only user who can write to it. A scheduler writes as a job's owner, so all of its jobs are that user's.
    author: str | None = None


class Damage(Struct, frozen=True):
    """A stretch of a log that could not be read: the byte where it begins, and what is wrong with it."""

    offset: int
    problem: str


class ParseState(Struct, kw_only=True):
    """What a parser must remember about a file between two reads."""

    offset: int = 0
    # The name of its log format. None means the scheduler's first.
    format: str | None = None
    events: int = 0
    last_time: float = 0
    in_damage: bool = False
    # Bytes other than NUL before the first event.
    foreign_bytes: int = 0
    unknown_codes: list[int] = field(default_factory=list)
    # Seconds from UTC of the zone that the log says it is in, if that is not the one it is read in.
    contradicting_offset: int | None = None
    # Whether its dates have no year, and the time of the file does not settle which it is.
    is_year_guessed: bool = False

    @property
    def is_no_log(self) -> bool:
        """Whether the file so far holds something other than events, and no event."""
        return (self.in_damage and not self.events) or self.is_given_up

    @property
    def is_given_up(self) -> bool:
        """Whether so much of the file has no event that it is some other kind of file, not worth reading further."""
        return not self.events and (self.foreign_bytes > MAX_FOREIGN_BYTES or self.offset > MAX_LEADING_BYTES)


class ParseResult(Struct):
    """What a parser found in one chunk of a log, in the order of the file."""

    evidence: list[Observation | Factory]
    damage: list[Damage]
