"""The socket's answers, other than jobs and events."""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType, field

from monitor.model.public_record import PublicRecord
from monitor.model.records import Event, Job
from monitor.model.samples import Sample

# How the answer to an unknown route begins, in every release.
NO_SUCH_ROUTE = "There is no such route."


class ErrorBody(Struct, kw_only=True):
    """The body of an answer that is an error, in the format `application/problem+json`."""

    type: str = "about:blank"
    title: str = ""
    status: int = 500
    # A sentence for people.
    detail: str


class LogProblem(Struct, PublicRecord):
    """Why a log can't be read, or can't be trusted."""

    path: str
    problem: str


class SourceHealth(Struct, PublicRecord, kw_only=True):
    """Whether one source is working, and how far it has read its logs."""

    name: str
    # "starting", "up" or "down".
    status: str
    reason: str | None
    ssh: str | None
    last_poll: datetime | None
    logs: int
    unread_bytes: int
    damaged_events: int
    problems: list[LogProblem]


class Rejection(Struct, PublicRecord, kw_only=True):
    """An event that a sink refused. It is kept until it is sent again or discarded."""

    seq: int
    time: datetime
    job: str | None
    reason: str


class FailingRecipient(Struct, PublicRecord, kw_only=True):
    """An owner whose messages a sink can't deliver. They are kept, and tried again."""

    owner: str
    since: datetime
    error: str
    # A sentence while some of this owner's events are near to being dropped.
    warning: str | None = None


class SinkHealth(Struct, PublicRecord, kw_only=True):
    """Whether one sink is working, and how many events it has yet to be sent."""

    name: str
    type: str
    lag: int
    # Why it is failing, or else its latest rejection of the past day.
    last_error: str | None
    failing_since: datetime | None = None
    # When the events that make up its lag will be sent.
    digest_due: datetime | None = None
    # How many events it has refused, and the latest of them.
    rejected: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    # How many were given up on, and a sentence while that is near.
    dropped: int = 0
    warning: str | None = None
    # How many rejected events are kept, to be sent again or discarded.
    kept: int = 0
    # Only of a sink with `per = "owner"`: the 100 owners that have been failing longest.
    failing_recipients: list[FailingRecipient] = field(default_factory=list)
    # And how many events it has sent to nobody: those with no known owner, and by owner those with no recipient.
    no_owner: int = 0
    no_recipient: dict[str, int] = field(default_factory=dict)


class Resent(Struct, PublicRecord, kw_only=True):
    """What came of sending a sink's rejected events again."""

    delivered: int = 0
    # How many the sink refused once more. They are still kept.
    rejected: int = 0
    # How many were not sent, because the sink failed. They are still kept too.
    unsent: int = 0
    # What the sink last said, if it did not take them all.
    reason: str | None = None


class Health(Struct, PublicRecord, kw_only=True):
    """The state of the daemon's store, sources and sinks."""

    version: str
    store_id: str
    store_error: str | None
    last_seq: int
    sources: list[SourceHealth]
    sinks: list[SinkHealth]
    # The first few stored records that could not be decoded, such as "event 12".
    damaged_records: list[str] = field(default_factory=list)


class SummaryGroup(Struct, PublicRecord, kw_only=True):
    """How many jobs of one batch, cluster, DAG, owner or source are in each status."""

    name: str | None
    total: int
    counts: dict[str, int]
    # The latest change of status among its jobs, and the earliest end.
    changed_at: datetime | None = None
    first_ended_at: datetime | None = None
    # As in `Summary`.
    undecided: dict[str, int] | UnsetType = UNSET


class Summary(Struct, PublicRecord, kw_only=True):
    """How many of the selected jobs are in each status."""

    total: int
    counts: dict[str, int]
    # The job factories that may make more jobs, and those that were removed with jobs still to make.
    open_factories: int
    abandoned_factories: int
    groups: list[SummaryGroup] | UnsetType = UNSET
    # The allocations of the selected packs by status, if there are any. They are in none of the other counts.
    allocations: dict[str, int] | UnsetType = UNSET
    # Those of the counted jobs that a policy may be about to retry, by status, if there are any.
    undecided: dict[str, int] | UnsetType = UNSET

    @property
    def is_empty(self) -> bool:
        """Whether the selector matches neither a job nor a job factory."""
        return not (self.total or self.open_factories or self.abandoned_factories)


class Try(Job, kw_only=True):
    """One of a job's tries."""

    # The policy that made it. It is None for the first try, and for a rerun by hand.
    policy: str | None = None


class JobDetails(Job, kw_only=True):
    """A job with its events."""

    events: list[Event]
    # Few enough to draw. They are from its journal if that has some, and otherwise from the scheduler.
    samples: list[Sample] = field(default_factory=list)
    # A sentence that says why a sampled job has no samples of its own, or what they lack.
    samples_note: str | None = None
    # The last 4 KiB of its stderr as they were when it failed, and the line of them that says why.
    # None if they were not kept, and for every client but the daemon's own user.
    stderr_lines: list[str] | None = None
    stderr_line: str | None = None
    # Of a task that waits to start: a sentence on how it stands with its allocation.
    allocation_note: str | None = None
    # Every try of a job that has had several, from the first, with this one among them.
    tries: list[Try] = field(default_factory=list)
