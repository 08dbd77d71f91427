"""Writes the commands that advice calls for."""

import shlex
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from monitor.model.problems import Diagnosis, ProblemKind
from monitor.model.records import Event, Job, Problem, Request
from monitor.rules.advice import sizing

# An action on more jobs than this asks first, and is refused where there is no terminal to ask on.
MAX_UNCONFIRMED_JOBS = 10
# The source of the jobs in a log file that is read with no daemon.
FILE_SOURCE = "local"
# The problems after which a job can succeed with the request that it had, once the advice has been followed.
_WORTH_A_RERUN = (
    ProblemKind.NODE_FAILURE,
    ProblemKind.PREEMPTED,
    ProblemKind.MISSING_INPUT,
    ProblemKind.MISSING_OUTPUT,
    ProblemKind.CANNOT_START,
)

_Record = TypeVar("_Record", Job, Event)


def job_name(source: str, job: str) -> str:
    """Returns the id that means this job alone, whichever other sources the daemon has."""
    return f"{source}/{job}"


def release_command(selector: Sequence[str], request: Request | None, jobs: int = 1) -> str:
    """Returns the shell command that releases the jobs that the selector's words mean, with this request."""
    return _command("release", selector, request, jobs)


def rerun_command(selector: Sequence[str], request: Request | None, jobs: int = 1) -> str:
    """Returns the shell command that reruns the jobs that the selector's words mean, with this request."""
    return _command("rerun", selector, request, jobs)


def is_rerun_command(command: str) -> bool:
    """Returns whether `rerun_command` made this command."""
    return command.startswith("jobtrail rerun ")


def without_source(command: str) -> str:
    """Returns a command for some jobs of a log file with bare ids, as a daemon can have any name for their source."""
    return command.replace(f" {FILE_SOURCE}/", " ")


def with_bare_command(record: _Record) -> _Record:
    """Returns a job or an event of a log file, with its problem's command as `without_source` gives it."""
    problem = record.problem
    if not (problem and problem.advice_command):
        return record
    return replace(record, problem=replace(problem, advice_command=without_source(problem.advice_command)))


def to_problem(diagnosis: Diagnosis, source: str, job: str, *, can_rerun: bool = False) -> Problem:
    """Returns the public record of one job's problem. `can_rerun` says that `rerun` would submit the job again."""
    request, command = diagnosis.next_request, None
    if diagnosis.needs_release:
        command = release_command([job_name(source, job)], request)
    elif can_rerun and (request or (diagnosis.advice and diagnosis.kind in _WORTH_A_RERUN)):
        command = rerun_command([job_name(source, job)], request)
    return Problem(
        kind=diagnosis.kind.value,
        summary=diagnosis.summary,
        advice=diagnosis.advice,
        advice_command=command,
        heading=diagnosis.heading,
        next_request=request,
    )


def _command(verb: str, selector: Sequence[str], request: Request | None, jobs: int) -> str:
    confirmation = " --yes" if jobs > MAX_UNCONFIRMED_JOBS else ""
    return f"jobtrail {verb} {' '.join(map(shlex.quote, selector))}{_flags(request)}{confirmation}"


@lru_cache(maxsize=256)
def _flags(request: Request | None) -> str:
    return "".join(f" {word}" for word in sizing.flags(request))
