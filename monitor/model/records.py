"""The public records, as stored, served and sent."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from monitor.model.status import JobStatus

TRANSITION = "job.transition"
SOURCE_DOWN = "source.down"
SOURCE_UP = "source.up"
ALERT = "job.alert"
GROUP_FINISHED = "group.finished"
EVENT_TYPES = (TRANSITION, ALERT, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP)


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    wall_seconds: int | None = None
    cpu_seconds: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    sent_bytes: int | None = None
    received_bytes: int | None = None
    # How many GPUs it kept busy.
    average_gpus: float | None = None


class Request(Struct, frozen=True, kw_only=True, gc=False):
    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    wall_seconds: int | None = None


class Attempt(Struct, kw_only=True, gc=False):
    """One stay on a slot."""

    host: str | None = None
    started_at: datetime
    # None while it lasts, and where nothing recorded its end.
    ended_at: datetime | None = None
    # The cause of the transition that ended it.
    cause: str | None = None
    cpu_seconds: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None


class Sample(Struct, gc=False):
    time: datetime
    memory_bytes: int | None
    disk_bytes: int | None


class Job(Struct, kw_only=True, gc=False):
    """One submission of a job id. What is not known is None."""

    source: str
    job: str
    submission: str
    status: JobStatus
    since: datetime
    activity: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    starts: int = 0
    hosts: list[str] = field(default_factory=list)
    owner: str | None = None
    account: str | None = None
    queue: str | None = None
    batch: str | None = None
    dag: str | None = None
    node: str | None = None
    log: str | None = None
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    submitted_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    usage: Usage = Usage()
    request: Request = Request()
    attempts: list[Attempt] = field(default_factory=list)


def _written(default: object, name: str | None = None) -> Any:
    """A default that `omit_defaults` does not leave out of the JSON."""
    return field(default_factory=lambda: default, name=name)


class Event(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Something that happened. Fields that don't apply to its type are None."""

    seq: int = _written(0)
    id: str = _written("")
    type: str = _written(TRANSITION)
    time: datetime
    backfill: bool = _written(False)
    source: str
    job: str | None = _written(None)
    submission: str | None = _written(None)
    from_: JobStatus | None = _written(None, name="from")
    to: JobStatus | None = _written(None)
    cause: str | None = _written(None)
    via: str | None = _written(None)
    reason: str | None = _written(None)
    exit_code: int | None = _written(None)
    signal: int | None = _written(None)
    hold_code: int | None = _written(None)
    owner: str | None = _written(None)
    batch: str | None = _written(None)
    # Of a job.alert.
    alert: str | None = None
    # Of a group.finished.
    kind: str | None = None
    name: str | None = None
    counts: dict[str, int] | None = None
    success: bool | None = None
