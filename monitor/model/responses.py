"""The socket's answers, other than jobs and events."""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType, field

from monitor.model.records import Event, Job, Sample


class LogProblem(Struct):
    path: str
    problem: str


class SourceHealth(Struct, kw_only=True):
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


class Rejection(Struct, kw_only=True):
    """An event that a sink refused for good."""

    seq: int
    time: datetime
    job: str | None
    reason: str


class SinkHealth(Struct, kw_only=True):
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


class Health(Struct, kw_only=True):
    version: str
    store_id: str
    store_error: str | None
    last_seq: int
    sources: list[SourceHealth]
    sinks: list[SinkHealth]


class SummaryGroup(Struct, kw_only=True):
    name: str | None
    total: int
    counts: dict[str, int]
    # The latest change of status among its jobs, and the earliest end.
    changed_at: datetime | None = None
    first_ended_at: datetime | None = None


class Summary(Struct, kw_only=True):
    total: int
    counts: dict[str, int]
    open_factories: int
    abandoned_factories: int
    groups: list[SummaryGroup] | UnsetType = UNSET


class JobDetails(Job, kw_only=True):
    """A job with its events."""

    events: list[Event]
    samples: list[Sample] = field(default_factory=list)
