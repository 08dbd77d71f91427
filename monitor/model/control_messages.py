"""The socket's requests to act on an access point, and its answers to them."""

from typing import Literal

from msgspec import Struct, field

from monitor.model.control import JobDescription
from monitor.model.records import Request


class SubmitRequest(JobDescription, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    source: str | None = None
    # What a relative `workdir` on the daemon's own machine is relative to.
    cwd: str | None = None
    # A second request with the same key submits nothing, and is told what became of the first.
    key: str | None = None
    dry_run: bool = False


class ActionRequest(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    dry_run: bool = False
    as_of: int | None = None
    reason: str | None = None
    clean: bool = False
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    wall_seconds: int | None = None

    @property
    def request(self) -> Request:
        return Request(**{name: getattr(self, name) for name in Request.__struct_fields__})


class Submitted(Struct, kw_only=True):
    """The socket's answer to a submission."""

    source: str
    # Its clusters, each fit for a selector. Empty after a dry run.
    ids: list[str]
    description: str
    # What the scheduler said besides.
    warnings: str = ""


class JobActionResult(Struct, kw_only=True):
    source: str
    # A cluster's id stands for the jobs that it has yet to make.
    job: str
    result: Literal["done", "planned", "skipped", "failed"]
    detail: str | None = None


class ActionReport(Struct, kw_only=True):
    """The socket's answer to an action."""

    jobs: list[JobActionResult]
    # How many jobs the selected factories have yet to make.
    unmade: int = 0
    # The files that were deleted, or would be.
    cleaned: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Give it back with the same selector, to leave out jobs that have appeared since.
    as_of: int = 0


class OutputChunk(Struct, kw_only=True):
    """Some of a job's output."""

    submission: str
    data: bytes = b""
    # Where `data` starts. It is 0, whatever was asked for, if the file has been started again.
    offset: int | None = None
    # Whether more can be read at once, and whether more may come later.
    more: bool = False
    live: bool = False
