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
    # What the user must do before the job can succeed, as an order with no full stop: "Put in.dat in place".
    remedy: str | None = None
    # For a job that went over a limit: that limit and the job's use, in bytes or seconds, where the reason has them.
    limit: int | None = None
    used: int | None = None
    # Whether only the wording says so. A job's use against its limits then counts for more.
    is_from_wording: bool = False
    # False if a release would not help, even with a larger request: the limit is the site's, or the hold is not ours.
    can_release: bool = True


def _read_nothing(reason: str, code: int | None, subcode: int | None) -> Reading | None:
    return None


class ProblemTable(NamedTuple):
    """What one scheduler's codes and reasons mean. With the defaults, only exits and use against limits count."""

    # Takes a reason, which may be empty, and a hold's code and subcode. It returns None if they say nothing.
    read: Callable[[str, int | None, int | None], Reading | None] = _read_nothing
    # The codes of the holds that end by themselves, and so are no problem.
    passing_holds: frozenset[int] = frozenset()
