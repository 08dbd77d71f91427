"""The record by which a scheduler says what its codes and reasons mean."""

from collections.abc import Callable
from typing import NamedTuple

from monitor.model.problems import ProblemKind


class Reading(NamedTuple):
    """What a scheduler's table makes of one reason with its codes."""

    kind: ProblemKind
    # The trouble in a few words, with this job's particulars. Without it the reason itself is shown.
    summary: str | None = None
    # The same without hosts, paths and numbers. Without it they are taken out of the summary.
    heading: str | None = None
    # What must be done before the job can succeed, as an order with no full stop: "Put in.dat in place". For a job
    # that went over a limit, it takes the place of a larger request.
    remedy: str | None = None
    # False if the job's owner can't mend it by a release, even after the remedy.
    can_release: bool = True
    # For a job that went over a limit: that limit and the job's use, in bytes or seconds, where the reason has them.
    limit: int | None = None
    used: int | None = None
    # Whether that limit is the job's request, so that a larger request raises it. A policy can have a limit of its
    # own. None leaves it to the job's figures.
    limit_is_request: bool | None = True
    # The limits that may have stopped the job, where no code says. Its use decides among them.
    suspects: tuple[ProblemKind, ...] = ()


def _read_nothing(reason: str, code: int | None, subcode: int | None) -> Reading:
    return Reading(ProblemKind.OTHER)


class ProblemTable(NamedTuple):
    """What one scheduler's codes and reasons mean. With the defaults, only a job's exit and its use count."""

    # Takes a reason, which may be empty, and a hold's code and subcode.
    read: Callable[[str, int | None, int | None], Reading] = _read_nothing
    # The codes of the holds that end by themselves, and so are no problem.
    passing_holds: frozenset[int] = frozenset()
