"""The records by which files are sent to a work folder, and jobs' outputs are fetched from a host.

A file's name need not be UTF-8, so the `path` and `name` of a file to fetch are percent-encoded.
"""

import posixpath
from collections.abc import Callable
from typing import Literal, NamedTuple, Self

from msgspec import Struct, field

from monitor.model.control_messages import SubmitRequest
from monitor.model.public_record import PublicRecord


class Progress(NamedTuple):
    """How far a copy of some files into a folder has come."""

    done_bytes: int
    total_bytes: int
    files: int
    folder: str


OnProgress = Callable[[Progress], None]


class SendRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    """The body of POST /v1/send, which prepares the work folder of a submission."""

    submit: SubmitRequest
    # By its name in the work folder, the absolute path of each file or folder where the client runs.
    paths: dict[str, str]


class Destination(Struct, kw_only=True):
    """The socket's answer to a `SendRequest`."""

    source: str
    workdir: str
    # What has to be sent. It lacks what is in place already, and is empty if the submission's key has been used.
    names: list[str]


class JobOutputs(NamedTuple):
    """Where the files of an ended job are on its host."""

    # The job's folder.
    folder: str | None
    # By its absolute path, the name that each file or folder gets when it is fetched.
    names: dict[str, str]
    # A sentence, if files are out of reach.
    problem: str | None = None
    # A sentence, if the job may have made more files than these.
    doubt: str | None = None
    # Whether the files were copied there after the job's end, so that their times say nothing.
    is_copy: bool = False

    @classmethod
    def of(cls, folder: str | None, *paths: str | None) -> Self:
        """Returns the outputs that are these files, each under its own name."""
        return cls(folder, {path: posixpath.basename(path) for path in paths if path})


class RemoteFile(Struct, kw_only=True, gc=False):
    """One file to fetch."""

    source: str
    job: str
    path: str
    # Its path from the folder that it is fetched to.
    name: str
    size: int
    modified_ns: int


class FetchNote(Struct, PublicRecord, kw_only=True, gc=False):
    """What there is to say of a job whose outputs were asked for."""

    source: str
    job: str
    # All but a warning mean that something was not fetched.
    kind: Literal["unended", "missing", "failed", "warning"]
    detail: str


class FetchPlan(Struct, kw_only=True):
    """The socket's answer to POST /v1/fetch."""

    files: list[RemoteFile] = field(default_factory=list)
    notes: list[FetchNote] = field(default_factory=list)


class ArchiveRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    """The body of POST /v1/fetch/archive."""

    source: str
    paths: list[str]


class FetchedFile(Struct, PublicRecord, kw_only=True, gc=False):
    """A file that is now where the client runs."""

    source: str
    job: str
    path: str
    size: int
    # False if an earlier fetch had brought it.
    is_new: bool


class Fetched(Struct, PublicRecord, kw_only=True):
    """What a fetch brought, and what it did not."""

    files: list[FetchedFile] = field(default_factory=list)
    notes: list[FetchNote] = field(default_factory=list)

    @property
    def success(self) -> bool:
        """Whether every selected job has ended, and all of their files are here."""
        return all(note.kind == "warning" for note in self.notes)
