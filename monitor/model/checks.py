"""The records of `jobtrail config check`: what it asks a back end about a site, and the result of each step."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from monitor.model.control import JobDescription

Verdict = Literal["ok", "warning", "failed", "skipped"]
_NAMED = 3


class CheckResult(NamedTuple):
    """How one step of the check went, with a sentence for the user."""

    step: str
    verdict: Verdict
    text: str


class SiteUse(NamedTuple):
    """How a source would use its site."""

    # Whose jobs it follows. None means everyone's.
    owners: frozenset[str] | None
    user: str
    poll_seconds: float
    # What its submits get by default. None if submits are not to be checked.
    submit_defaults: JobDescription | None


def first_few(names: Iterable[str], count: int = _NAMED) -> str:
    """Returns the first names with commas between them, and the number of the rest."""
    listed = list(names)
    return ", ".join(listed[:count]) + (f" and {len(listed) - count} more" if len(listed) > count else "")
