"""The public records, as stored, served and sent."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from monitor.model.evidence import FailedStart, Hold, ScriptEnd
from monitor.model.public_record import PublicRecord
from monitor.model.status import JobStatus

TRANSITION = "job.transition"
SOURCE_DOWN = "source.down"
SOURCE_UP = "source.up"
ALERT = "job.alert"
GROUP_FINISHED = "group.finished"
ACTION = "job.action"
EVENT_TYPES = (TRANSITION, ALERT, ACTION, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP)


class Usage(Struct, PublicRecord, frozen=True, kw_only=True, gc=False):
    """What a job has used. A figure that is not known is None."""

    wall_seconds: int | None = None
    cpu_seconds: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    sent_bytes: int | None = None
    received_bytes: int | None = None
    # How many GPUs it kept busy.
    average_gpus: float | None = None


class Request(Struct, PublicRecord, frozen=True, kw_only=True, gc=False):
    """The resources that a job asks for. A figure that is not known is None."""

    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    wall_seconds: int | None = None


class Layout(Struct, PublicRecord, frozen=True, kw_only=True, gc=False):
    """How a job that can span several nodes divides its request, which is of all the nodes together."""

    nodes: int | None = None
    tasks: int | None = None
    cpus_per_task: int | None = None
    memory_per_node_bytes: int | None = None


class Problem(Struct, PublicRecord, frozen=True, kw_only=True, gc=False):
    """Why a job went wrong, and what to do about it."""

    # One of `ProblemKind`. It is plain text here, so that a client can read a newer daemon's kinds.
    kind: str
    summary: str
    # A sentence. It is None where the evidence suggests nothing.
    advice: str | None = None
    # The command that the advice calls for, if one command does it.
    advice_command: str | None = None
    # The summary without the job's own hosts, paths and figures. Jobs that went wrong in one way share it.
    heading: str = ""
    # The figure that the advice names, as the flags take it: memory is for each node.
    next_request: Request | None = None


class Attempt(Struct, PublicRecord, kw_only=True, gc=False):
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


class Job(Struct, PublicRecord, kw_only=True, gc=False):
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
    layout: Layout = Layout()
    # The program and its arguments. A very long one is cut, and then ends in an ellipsis.
    command: list[str] | None = None
    params: dict[str, str] | None = None
    # The exit code that the job's description says is a success.
    success_exit_code: int | None = None
    # Only of a removed job: the hold that it was in.
    hold_before_removal: Hold | None = None
    # The latest of the starts that failed before the program ran, and how many there were in all.
    failed_starts: list[FailedStart] = field(default_factory=list)
    failed_start_count: int = 0
    # How the POST script of a DAG's node ended.
    post_script: ScriptEnd | None = None
    # Whether one of the job's steps was killed for its use of memory, however the job itself ended.
    step_out_of_memory: bool = False
    # How many samples its journal has given, including those that have since been thinned out.
    sample_count: int = 0
    # The fields of `usage` that come from samples which may have missed some use, so that the truth may be higher.
    partial_usage: list[str] = field(default_factory=list)
    # None for a job that is well.
    problem: Problem | None = None
    # The id of the pack of which it is a task or an allocation.
    pack: str | None = None
    # Only of a task: the id of the allocation that runs it, or is to.
    allocation: str | None = None
    # The ids of the try before this one and of the try after it, on the same source.
    rerun_of: str | None = None
    rerun_as: str | None = None
    # Which try of its job it is, from 1.
    try_number: int = 1


def _written(default: object, name: str | None = None) -> Any:
    """Returns a field with this default that is always written to JSON, even under `omit_defaults`."""
    return field(default_factory=lambda: default, name=name)


class Event(Struct, PublicRecord, kw_only=True, omit_defaults=True, gc=False):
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
    # The job's problem just after the event.
    problem: Problem | None = _written(None)
    # Of a job.alert.
    alert: str | None = None
    # Of a group.finished.
    kind: str | None = None
    name: str | None = None
    counts: dict[str, int] | None = None
    success: bool | None = None
    # Of the job, and only for a sink whose key `include` asks for them. They are never stored with the event.
    command: list[str] | None = None
    params: dict[str, str] | None = None
    stderr_line: str | None = None
    # Of a transition: the pack of which the job is a task or an allocation.
    pack: str | None = None
    # Of a job.action: the policy's name, "release" or "rerun", the figures that it raised, and "done" or "failed".
    # `problem` is the one that it answers, and `reason` says why it failed.
    policy: str | None = None
    action: str | None = None
    request: Request | None = None
    result: str | None = None
    # Of a job.action that reran a job: the id of the new try.
    rerun_as: str | None = None
