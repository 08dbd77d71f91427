"""The socket's requests to submit or to act on jobs, and its answers to them."""

# msgspec lets a struct that can be changed inherit from the frozen `Request`, but mypy holds it to dataclasses' rules.
# mypy: disable-error-code="misc"

from typing import Literal

from msgspec import Struct, field

from monitor.model.control import JobDescription, RequestFields
from monitor.model.public_record import PublicRecord
from monitor.model.records import Request

# For each field of `Request` that can be given as a factor, the field of a message that does so.
FACTOR_FIELDS = {"memory_bytes": "memory_factor", "disk_bytes": "disk_factor", "wall_seconds": "time_factor"}


class _TopLevelOptions(JobDescription, kw_only=True):
    """The submit options that clients may also give as keys of the request itself. Any other goes in `options`."""

    requirements: str | None = None
    constraint: str | None = None
    spool: bool | None = None
    partition: str | None = None
    reservation: str | None = None
    nodelist: str | None = None
    exclude: str | None = None
    exclusive: bool | None = None
    tasks_per_node: int | None = None


class SubmitRequest(_TopLevelOptions, kw_only=True):
    """The body of POST /v1/submit: a job description, and where and how to submit it."""

    source: str | None = None
    # What a relative `workdir` on the daemon's own machine is relative to.
    cwd: str | None = None
    # A second request with the same key submits nothing, and is told what became of the first.
    key: str | None = None
    dry_run: bool = False

    def description(self) -> JobDescription:
        """Returns the job description alone, with every submit option that was given in its `options`."""
        common = {name: getattr(self, name) for name in JobDescription.__struct_fields__}
        top_level = {name: getattr(self, name) for name in _TopLevelOptions.__struct_fields__ if name not in common}
        options = [*top_level.items(), *self.options.items()]
        common["options"] = {name: value for name, value in options if value is not None}
        return JobDescription(**common)


class RerunRequest(RequestFields, kw_only=True):
    """The body of a request to run jobs again, which may ask for other resources."""

    dry_run: bool = False
    # From a dry run's report. Jobs that have appeared since are left out.
    as_of: int | None = None
    # In place of a figure: how many times each job's own request to ask for.
    memory_factor: float | None = None
    disk_factor: float | None = None
    time_factor: float | None = None

    @property
    def factors(self) -> dict[str, float]:
        """The factors that are given, by the fields of `Request` that they multiply."""
        return {field: factor for field, name in FACTOR_FIELDS.items() if (factor := getattr(self, name)) is not None}


class ActionRequest(RerunRequest, kw_only=True):
    """The body of a request to hold, release, suspend, resume or remove jobs. A release may ask for other resources."""

    reason: str | None = None
    # Whether a removal also deletes the files that `submit` made.
    clean: bool = False


class Submitted(Struct, PublicRecord, kw_only=True):
    """The socket's answer to a request to submit."""

    source: str
    # Its clusters, each fit for a selector. Empty after a dry run.
    ids: list[str]
    description: str
    # What the scheduler said besides.
    warnings: str = ""


class StoredTable(Struct, kw_only=True):
    """The socket's answer to a table that it was sent."""

    # What `each` or `commands` takes in a request to submit.
    id: str
    rows: int


class JobActionResult(Struct, PublicRecord, kw_only=True):
    """What an action did, or in a dry run would do, to one job."""

    source: str
    # A cluster's id stands for the jobs that it has yet to make, and a pack's for the tasks that `detail` counts.
    job: str
    result: Literal["done", "planned", "skipped", "failed"]
    detail: str | None = None


class ActionReport(Struct, PublicRecord, kw_only=True):
    """The socket's answer to an action."""

    jobs: list[JobActionResult]
    # How many jobs the selected factories have yet to make, and how many tasks the entries for packs stand for.
    unmade: int = 0
    # The files that were deleted, or would be.
    cleaned: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Give it back with the same selector, to leave out jobs that have appeared since.
    as_of: int = 0


class JobRerunResult(JobActionResult, kw_only=True):
    """What a rerun did, or in a dry run would do, to one job."""

    # The id of its next try, also if it was skipped because it had one.
    rerun_as: str | None = None
    # The figures that were changed for it.
    request: Request | None = None


class RerunReport(Struct, PublicRecord, kw_only=True):
    """The socket's answer to a request to run jobs again."""

    jobs: list[JobRerunResult]
    # The new clusters and packs, each fit for a selector.
    ids: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # As in `ActionReport`.
    as_of: int = 0


class OutputChunk(Struct, kw_only=True):
    """Some of a job's output."""

    # Which of the jobs that have had this id it is from.
    submission: str
    data: bytes = b""
    # Where `data` starts. It is 0, whatever was asked for, if the file has been started again.
    offset: int | None = None
    # Whether more can be read at once, and whether more may come later.
    more: bool = False
    live: bool = False
    # A sentence, if the file is no longer as the job left it.
    warning: str | None = None
