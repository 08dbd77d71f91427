"""Writes the commands that advice calls for."""

import shlex
from collections.abc import Sequence
from functools import lru_cache

from monitor.model.problems import Diagnosis
from monitor.model.records import Problem, Request
from monitor.rules.advice import sizing

# An action on more jobs than this asks first, and is refused where there is no terminal to ask on.
MAX_UNCONFIRMED_JOBS = 10


def job_name(source: str, job: str) -> str:
    """Returns the id that means this job alone, whichever other sources the daemon has."""
    return f"{source}/{job}"


def release_command(selector: Sequence[str], request: Request | None, jobs: int = 1) -> str:
    """Returns the shell command that releases the jobs that the selector's words mean, with this request."""
    confirmation = " --yes" if jobs > MAX_UNCONFIRMED_JOBS else ""
    return f"jobtrail release {' '.join(map(shlex.quote, selector))}{_flags(request)}{confirmation}"


def to_problem(diagnosis: Diagnosis, source: str, job: str) -> Problem:
    """Returns the public record of one job's problem."""
    request = diagnosis.next_request
    return Problem(
        kind=diagnosis.kind.value,
        summary=diagnosis.summary,
        advice=diagnosis.advice,
        advice_command=release_command([job_name(source, job)], request) if diagnosis.needs_release else None,
        heading=diagnosis.heading,
        next_request=request,
    )


@lru_cache(maxsize=256)
def _flags(request: Request | None) -> str:
    return "".join(f" {word}" for word in sizing.flags(request))
