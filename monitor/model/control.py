"""The records that pass between the engine and a back end's controller, in words that no one scheduler owns."""

# msgspec lets a struct that can be changed inherit from the frozen `Request`, but mypy holds it to dataclasses' rules.
# mypy: disable-error-code="misc"

import re
from collections.abc import Container, Mapping, Sequence
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from msgspec import Struct, ValidationError, convert, field
from msgspec.structs import asdict

from monitor.model.errors import UsageError
from monitor.model.ids import ClusterId
from monitor.model.observations import Factory, Observation
from monitor.model.public_record import PublicRecord
from monitor.model.records import Job, Request
from monitor.model.status import FINAL, JobStatus
from monitor.model.tables import Table

OutputStream = Literal["stdout", "stderr"]


class Action(StrEnum):
    """Something that a user can do to jobs in the queue."""

    HOLD = "hold"
    RELEASE = "release"
    SUSPEND = "suspend"
    RESUME = "resume"
    REMOVE = "remove"


UNENDED = frozenset(JobStatus) - FINAL
# The statuses in which each action has something to do.
APPLIES_TO = {
    Action.HOLD: UNENDED - {JobStatus.HELD},
    Action.RELEASE: frozenset({JobStatus.HELD}),
    Action.SUSPEND: frozenset({JobStatus.RUNNING}),
    Action.RESUME: frozenset({JobStatus.SUSPENDED}),
    Action.REMOVE: UNENDED,
}
_NEVER_REFUSED = ("command", "file", "arguments", "workdir", "options", "sent", "unsent_head", "max_retries")
# The fields of `JobDescription` that only a pack has.
PACK_FIELDS = (
    "pack",
    "pack_time_seconds",
    "estimate",
    "concurrency",
    "task_cpus",
    "task_memory_bytes",
    "task_time_seconds",
    "depends_column",
)
MOST_RETRIES = 100
_LARGEST = 2**60
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false"}


def flag_name(name: str) -> str:
    """Returns the command-line flag for a field of `JobDescription` or for a back end's submit option."""
    return "--" + ("time" if name == "wall_seconds" else re.sub("_(bytes|seconds)$", "", name).replace("_", "-"))


OptionValue = str | int | bool


class SubmitOption(NamedTuple):
    """A flag of `jobtrail submit` that a back end declares as its own."""

    # In lower case with underscores: `tasks_per_node` is the flag `--tasks-per-node`.
    name: str
    # An int is at least 1, and a bool is a flag that takes no value.
    type: type[str] | type[int] | type[bool]
    help: str
    metavar: str = "VALUE"

    def typed(self, value: OptionValue) -> OptionValue:
        """Returns a value as the declared type, or raises UsageError. The command line sends a number as text."""
        if value is False:
            # It undoes a default of any type.
            return value
        try:
            typed: OptionValue = convert(value, self.type, strict=False)
        except ValidationError:
            raise UsageError(f'{flag_name(self.name)} takes {_TYPE_NAMES[self.type]}, not "{value!s:.80}".') from None
        return typed


class RequestFields(Request, kw_only=True, frozen=False, gc=True, omit_defaults=True, forbid_unknown_fields=True):
    """The base of each message that has the fields of `Request` among its own. Unlike `Request`, it can be changed."""

    @property
    def request(self) -> Request:
        """The resources that the message asks for."""
        return Request(**{name: getattr(self, name) for name in Request.__struct_fields__})


class JobDescription(RequestFields, kw_only=True):
    """What to submit: either a `command`, or a `file` in the scheduler's own language. Paths are the host's."""

    command: list[str] = field(default_factory=list)
    file: str | None = None
    # The words that follow `file`.
    arguments: list[str] = field(default_factory=list)
    workdir: str | None = None
    # The two words stand for as many as are idle now, and as many as are usable, of those that fit the request.
    nodes: int | Literal["idle", "all"] | None = None
    env: dict[str, str] = field(default_factory=dict)
    account: str | None = None
    image: str | None = None
    batch: str | None = None
    count: int | None = None
    # The id of a table that the daemon has been sent. Under `each` its rows fill placeholders, and under `commands`
    # each row is a line of shell, so that there is no `command` or `file`.
    each: str | None = None
    commands: str | None = None
    # How many of the jobs may run at once.
    max_running: int | None = None
    # The ids, without their source, of the jobs and clusters that must succeed first.
    after_ok: list[str] = field(default_factory=list)
    stdout: str | None = None
    stderr: str | None = None
    # The time between two samples of each job's use.
    sample_seconds: int | None = None
    # The names in the work folder of the files and folders that were sent for these jobs.
    sent: list[str] = field(default_factory=list)
    # Only in a dry run, which sends nothing: the start of the file or program to submit, if it would have been sent.
    unsent_head: bytes | None = None
    # Lines in the scheduler's own language, which are passed on as they are.
    extra: list[str] = field(default_factory=list)
    # The values of the back end's own submit options, by their names. One that was not given is absent.
    options: dict[str, OptionValue] = field(default_factory=dict)
    # Lines of shell that run before and after the command, or once in each allocation of a pack.
    pre_run: str | None = None
    post_run: str | None = None
    # Either of these makes it a pack, whose request is that of each allocation: how many tasks an allocation has at
    # most, and how long they should take it at most.
    pack: int | None = None
    pack_time_seconds: int | None = None
    # How long one task takes: a duration, or the name of the column that has one for each row.
    estimate: str | None = None
    # How many tasks run at once in an allocation, if not as many as fit.
    concurrency: int | None = None
    task_cpus: int | None = None
    task_memory_bytes: int | None = None
    task_time_seconds: int | None = None
    # The column that names the rows which must succeed before its own.
    depends_column: str | None = None
    # The fewest that `nodes` may come to. A scheduler that takes this field takes the two words there too.
    min_nodes: int | None = None
    # The tasks of one job, such as the ranks of an MPI program: how many in all, and at most on a core or a socket.
    tasks: int | None = None
    tasks_per_core: int | None = None
    tasks_per_socket: int | None = None
    # Whether the job uses all the hardware threads of a core, or only one. None leaves that to the site.
    smt: bool | None = None
    # The start of a command line that runs the command as each of those tasks, or "none".
    launcher: str | None = None
    # How often the usual policy may retry each job. The daemon sees to that, so no back end needs to.
    max_retries: int | None = None

    @property
    def is_pack(self) -> bool:
        """Whether its jobs are tasks, which share allocations."""
        return bool(self.pack or self.pack_time_seconds)

    @property
    def table_id(self) -> str | None:
        """The id of its table, of either kind."""
        return self.each or self.commands

    def given_flags(self) -> list[str]:
        """Returns the names of the fields and options that are set, apart from those that every scheduler takes."""
        blank = JobDescription()
        optional = [name for name in blank.__struct_fields__ if name not in _NEVER_REFUSED]
        # An option that is turned off asks nothing of a scheduler that lacks it.
        options = [name for name, value in self.options.items() if value is not False]
        return [name for name in optional if getattr(self, name) != getattr(blank, name)] + options


class FullDescription(JobDescription, kw_only=True):
    """A job description with its source's defaults filled in, which also has each of the two alone.

    A default should give way to a line of the user's own file, and a flag should not.
    """

    given: JobDescription
    # Only those that no flag overrides.
    defaults: JobDescription
    # The table that `each` or `commands` names.
    table: Table | None = None


def with_defaults(given: JobDescription, defaults: JobDescription) -> FullDescription:
    """Fills in what is not given. Variables and extra lines add up, and an empty or false value undoes a default."""
    flags = {name: value for name, value in asdict(given).items() if value not in (None, [], {})}
    kept = _except(asdict(defaults), flags) | {"env": _except(defaults.env, given.env), "extra": defaults.extra}
    kept["options"] = _except(defaults.options, given.options)
    given, defaults = JobDescription(**_without_blanks(flags)), JobDescription(**_without_blanks(kept))
    full = FullDescription(**_without_blanks(kept | flags), given=given, defaults=defaults)
    full.options, full.env = defaults.options | given.options, defaults.env | given.env
    full.extra = defaults.extra + given.extra
    return full


def _except(values: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _without_blanks(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the fields and the options that are empty text, and the options that are false."""
    options = {name: value for name, value in fields.get("options", {}).items() if value is not False and value != ""}
    return {name: value for name, value in fields.items() if value != ""} | {"options": options}


def check_values(fields: RequestFields) -> None:
    """Raises UsageError for what no scheduler can take: a number out of range, a NUL, or a variable's bad name."""
    values = asdict(fields)
    for name, value in (values | values.get("options", {})).items():
        least = 0 if name in ("gpus", "max_retries") else 1
        if type(value) is int and name != "as_of" and not least <= value < _LARGEST:
            raise UsageError(f"{flag_name(name)} must be at least {least}, and within reason. It is {value}.")
        if _has_nul(value):
            raise UsageError(f"The {name} has a NUL character, which no program can be given.")
    if (values.get("max_retries") or 0) > MOST_RETRIES:
        raise UsageError(f"--max-retries can be at most {MOST_RETRIES}.")
    if invalid := [name for name in values.get("env", ()) if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise UsageError(f'"{invalid[0][:80]}" is not the name of a variable.')


def _has_nul(value: object) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_has_nul, value))
    return isinstance(value, str) and "\0" in value


class SubmitContext(Struct, frozen=True, kw_only=True):
    """Where, when and as whom a request is submitted. Its jobs carry `key`, to be found by if the reply is lost."""

    # Letters, digits and hyphens.
    key: str
    workdir: str
    # For this request's files alone. It exists by the time that the plan's script runs.
    folder: str
    user: str
    # The scheduler's clock, before anything was submitted.
    time: float


class SubmitPlan(Struct, kw_only=True):
    """How a controller would submit a job description."""

    # What a dry run shows.
    description: str
    # For `sh`, in the context's `workdir`. It submits, and exits 0 if the scheduler took the jobs.
    script: str
    # What the jobs run, unless only the scheduler can tell. It may know no more than a script that wraps this.
    command: tuple[str, ...] = ()
    # The files that the script finds in the context's folder, by their names. They may be large, and need not be text.
    files: dict[str, bytes] = field(default_factory=dict)


class SubmitFailure(StrEnum):
    """What the error of a scheduler's submit program shows about the jobs."""

    # The scheduler, or the program itself, turned them down.
    REFUSED = "refused"
    # The scheduler could not be reached, so it was sent nothing.
    UNSENT = "unsent"
    # The scheduler may have taken them, or may yet.
    UNCLEAR = "unclear"


class SubmitResult(Struct, kw_only=True):
    """The jobs and files that a submit made."""

    clusters: list[ClusterId]
    # One for each job, as a poll at the context's time would give it, so that the jobs are known without a poll.
    ads: list[Observation]
    factories: list[Factory] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    # What `remove --clean` may delete besides the jobs' output in the context's folder: only what was not there before.
    files: list[str] = field(default_factory=list)
    # Where a table was split, the row that the job with the index 0 has in each of `clusters`. Empty means 0 for all.
    first_rows: list[int] = field(default_factory=list)


class BulkAction(Struct, kw_only=True):
    """One action on any number of jobs of one source."""

    action: Action
    # None has ended. An id must be left alone if the scheduler's job was submitted after this one.
    jobs: Sequence[Job]
    # Selected clusters that have jobs still to make. They are acted on as a whole.
    factories: Sequence[Factory] = ()
    reason: str | None = None
    # For a release: set these first, on the held jobs alone.
    request: Request = Request()

    @property
    def ids(self) -> list[str]:
        """The id of each job and the cluster of each factory, which are the keys of the action's results."""
        return [job.job for job in self.jobs] + [str(factory.cluster) for factory in self.factories]


class ActionResult(NamedTuple):
    """What an action did to one job."""

    # A job is skipped when its status leaves nothing to do, and failed when the scheduler refuses.
    result: Literal["done", "skipped", "failed"]
    detail: str | None = None


class Analysis(Struct, PublicRecord, kw_only=True):
    """Why a job is not running."""

    # One sentence.
    summary: str
    # The scheduler's own words.
    text: str = ""


class OutputLocation(NamedTuple):
    """Where a job's stdout or stderr can be read."""

    # The file that holds it, or will when the job ends.
    path: str | None
    # While the file is on another machine: a script that prints it from its start, and fails if it can't.
    peek: str | None = None
    # If the file may be out of the login's reach: sentences that say where it is and how to fetch it.
    how_to_fetch: str | None = None
    # With `peek`: a script that prints the same, and then what the job adds, for as long as the job runs.
    follow: str | None = None
