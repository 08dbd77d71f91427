"""What can be asked of an access point, in words that no one scheduler owns."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct, field

from monitor.model.ids import ClusterId
from monitor.model.observations import Factory, Observation
from monitor.model.records import Job, Request
from monitor.model.status import FINAL, JobStatus

OutputStream = Literal["stdout", "stderr"]


class Action(StrEnum):
    HOLD = "hold"
    RELEASE = "release"
    SUSPEND = "suspend"
    RESUME = "resume"
    REMOVE = "remove"


UNENDED = frozenset(JobStatus) - FINAL
APPLIES_TO = {
    Action.HOLD: UNENDED - {JobStatus.HELD},
    Action.RELEASE: frozenset({JobStatus.HELD}),
    Action.SUSPEND: frozenset({JobStatus.RUNNING}),
    Action.RESUME: frozenset({JobStatus.SUSPENDED}),
    Action.REMOVE: UNENDED,
}


def flag_name(name: str) -> str:
    """How the command line spells a field of `Submission` or `Request`."""
    return "--" + ("time" if name == "wall_seconds" else name.removesuffix("_bytes").replace("_", "-"))


class JobDescription(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Either a `command`, or a `file` in the scheduler's own language. Paths are the access point's."""

    command: list[str] = field(default_factory=list)
    file: str | None = None
    # The words that follow `file`.
    arguments: list[str] = field(default_factory=list)
    workdir: str | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    nodes: int | None = None
    requirements: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    wall_seconds: int | None = None
    account: str | None = None
    image: str | None = None
    batch: str | None = None
    count: int | None = None
    # Lines in the scheduler's own language, which are passed on as they are.
    extra: list[str] = field(default_factory=list)
    partition: str | None = None
    reservation: str | None = None
    nodelist: str | None = None
    exclude: str | None = None
    exclusive: bool = False
    tasks_per_node: int | None = None


class SubmitContext(Struct, frozen=True, kw_only=True):
    """One try at a submission. Its jobs must carry `key`, so that they can be found if the reply is lost."""

    # Letters, digits and hyphens.
    key: str
    workdir: str
    # For this submission's files alone. It exists by the time that the plan's script runs.
    folder: str
    user: str
    # The access point's clock, before anything was submitted.
    time: float


class SubmitPlan(Struct, kw_only=True):
    # What a dry run shows.
    description: str
    # For `sh`, in the ticket's `workdir`. It submits, and exits 0 if the scheduler took the jobs.
    script: str


class SubmitResult(Struct, kw_only=True):
    """What a submission made."""

    clusters: list[ClusterId]
    # One for each job, as a poll at the ticket's time would give it, so that the jobs are known without a poll.
    ads: list[Observation]
    factories: list[Factory] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    # What `remove --clean` may delete besides the jobs' output in the ticket's folder: only what was not there before.
    files: list[str] = field(default_factory=list)


class BulkAction(Struct, kw_only=True):
    action: Action
    # None has ended. An id must be left alone if the scheduler's job was submitted after this one.
    jobs: Sequence[Job]
    # Selected clusters that have jobs still to make. They are acted on as a whole.
    factories: Sequence[Factory] = ()
    reason: str | None = None
    # For a release: set these first, on the held jobs alone.
    request: Request = Request()


class ActionResult(NamedTuple):
    # A job is skipped when its status leaves nothing to do, and failed when the scheduler refuses.
    result: Literal["done", "skipped", "failed"]
    detail: str | None = None


class Analysis(Struct, kw_only=True):
    """Why a job is not running."""

    # One sentence.
    summary: str
    # The scheduler's own words.
    text: str = ""


class OutputLocation(NamedTuple):
    # The file that holds it, or will when the job ends.
    path: str | None
    # While the file is on another machine: a script that prints it from its start, and fails if it can't.
    peek: str | None = None


class Controller(Protocol):
    """Each method takes a bounded number of commands, and raises Refusal for bad input or SourceError."""

    # The fields of `Submission` that it has. Others are refused for it.
    submit_fields: frozenset[str]
    # Likewise those of `Request` that a release can set, and `reason` if it keeps one.
    action_fields: frozenset[str]

    async def plan(self, submission: JobDescription, ticket: SubmitContext) -> SubmitPlan:
        """Changes nothing on the access point."""

    async def receipt(self, submission: JobDescription, ticket: SubmitContext, output: bytes) -> SubmitResult:
        """From what the plan's script printed. Raises SourceError if that names no job."""

    async def find(self, submission: JobDescription, ticket: SubmitContext) -> SubmitResult | None:
        """After a lost reply or a failure, when the script is over: the jobs that carry the key, ended or not."""

    async def act(self, order: BulkAction) -> Mapping[str, ActionResult]:
        """What became of each job, by its id, and of each factory, by its cluster."""

    async def why(self, job: Job) -> Analysis: ...

    async def output(self, job: Job, stream: OutputStream) -> OutputLocation: ...
