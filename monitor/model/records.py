"""The public records, as stored, served and sent."""

from datetime import datetime

from msgspec import Struct, field

from monitor.model.status import JobStatus

TRANSITION = "job.transition"
SOURCE_DOWN = "source.down"
SOURCE_UP = "source.up"
EVENT_TYPES = (TRANSITION, SOURCE_DOWN, SOURCE_UP)


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    wall_seconds: int | None = None
    cpu_seconds: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    sent_bytes: int | None = None
    received_bytes: int | None = None


class Request(Struct, frozen=True, kw_only=True, gc=False):
    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    wall_seconds: int | None = None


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


class Event(Struct, kw_only=True, gc=False):
    """Something that happened. Fields that don't apply to its type are None."""

    seq: int = 0
    id: str = ""
    type: str = TRANSITION
    time: datetime
    backfill: bool = False
    source: str
    job: str | None = None
    submission: str | None = None
    from_: JobStatus | None = field(default=None, name="from")
    to: JobStatus | None = None
    cause: str | None = None
    via: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    hold_code: int | None = None
    owner: str | None = None
    batch: str | None = None
