"""The kinds of problem that a job can have, and the form in which a job's problem is stored."""

from enum import StrEnum

from msgspec import Struct

from monitor.model.records import Request


class ProblemKind(StrEnum):
    """What went wrong with a job. docs/problems.md gives the evidence for each."""

    OUT_OF_MEMORY = "out_of_memory"
    OUT_OF_DISK = "out_of_disk"
    OUT_OF_TIME = "out_of_time"
    MISSING_INPUT = "missing_input"
    MISSING_OUTPUT = "missing_output"
    CANNOT_START = "cannot_start"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    DEPENDENCY = "dependency"
    SCRIPT_FAILED = "script_failed"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    BY_USER = "by_user"
    OTHER = "other"


class Diagnosis(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A problem without the job that has it. The fields mean what those of the public `Problem` do.

    It is stored as an array, so add a new field at the end, with a default.
    """

    kind: ProblemKind
    heading: str
    summary: str
    advice: str | None = None
    # Whether a release, with `next_request` if there is one, is the command that the advice calls for.
    needs_release: bool = False
    next_request: Request | None = None
