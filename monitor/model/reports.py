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


class SinkHealth(Struct, kw_only=True):
    name: str
    type: str
    lag: int
    last_error: str | None


class Health(Struct, kw_only=True):
    version: str
    store_id: str
    store_error: str | None
    last_seq: int
    sources: list[SourceHealth]
    sinks: list[SinkHealth]


class Group(Struct, kw_only=True):
    name: str | None
    total: int
    counts: dict[str, int]


class Summary(Struct, kw_only=True):
    total: int
    counts: dict[str, int]
    open_factories: int
    abandoned_factories: int
    groups: list[Group] | UnsetType = UNSET


class Story(Job, kw_only=True):
    """A job with its events."""

    events: list[Event]
    samples: list[Sample] = field(default_factory=list)
