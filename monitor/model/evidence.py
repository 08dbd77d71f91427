"""The parts of a job's record that tell what went wrong on its way. They are stored as they are served."""

from datetime import datetime

from msgspec import Struct

from monitor.model.public_record import PublicRecord


class Hold(Struct, PublicRecord, frozen=True, gc=False):
    """Why a job could not go on: it was held, or it waited for a dependency that could never be met."""

    reason: str | None = None
    code: int | None = None
    subcode: int | None = None


class FailedStart(Struct, PublicRecord, frozen=True, gc=False):
    """A time that a job was given a slot, and lost it before it began to execute."""

    time: datetime
    host: str | None = None
    reason: str | None = None


class ScriptEnd(Struct, PublicRecord, frozen=True, gc=False):
    """How a script ended that the scheduler ran for a job."""

    exit_code: int | None = None
    signal: int | None = None
