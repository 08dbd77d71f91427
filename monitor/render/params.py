"""Turns jobs' parameters, and what a report found out about them, into text."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from monitor.model.records import Job
from monitor.model.report import ParamFailures
from monitor.render.formatting import pluralize

# In a terminal's list of jobs.
_WIDEST_VALUE = 24
_WIDEST_PARAMS = 60
_CAUSES_NAMED = 3


def format_params(params: Mapping[str, str] | None) -> str | None:
    """Returns all of a job's parameters, such as mass=900 label='first try'."""
    return " ".join(_term(name, "=", value) for name, value in params.items()) if params else None


def brief_params(jobs: Sequence[Job]) -> list[str | None]:
    """Returns each job's parameters for a column of a table. Those that tell the jobs apart come first."""
    distinct = Counter(name for name, _ in {item for job in jobs for item in (job.params or {}).items()})

    def brief(params: Mapping[str, str]) -> str:
        names = sorted(params, key=lambda name: (distinct[name] == 1, len(params[name]) > _WIDEST_VALUE))
        widest = _WIDEST_VALUE if len(names) > 1 else _WIDEST_PARAMS - len(names[0]) - 1
        text = " ".join(f"{name}={_without_middle(_quoted(params[name]), max(widest, 8))}" for name in names)
        return text if len(text) <= _WIDEST_PARAMS else f"{text[: _WIDEST_PARAMS - 1]}…"

    return [brief(job.params) if job.params else None for job in jobs]


def _without_middle(text: str, width: int) -> str:
    """Paths differ most at their ends."""
    head = width // 4
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def _term(name: str, operator: str, value: str) -> str:
    return f"{name}{operator}{_quoted(value)}"


def _quoted(value: str) -> str:
    return value if value.isalnum() else shlex.quote(value)


def describe_failures(found: ParamFailures, has_more_to_come: bool) -> str:
    """Returns sentences such as "Failed: all 40 with mass=900, against none of 80 other jobs. Cause: exit 3."."""
    what = "Held" if found.held == found.failed else "Failed or held" if found.held else "Failed"
    so_far = " so far" if has_more_to_come else ""
    cause = f" ({found.only_cause})" if found.only_cause else ""
    share = f"all {found.jobs:,}" if found.failed == found.jobs else f"{found.failed:,} of {found.jobs:,}"
    terms = " and ".join(_term(each.column, each.operator, each.value) for each in found.conditions)
    text = f"{what}{so_far}{cause}: {share} with {terms}"
    if found.without_result:
        text += (
            f" that have a result ({found.without_result:,} more {'has' if found.without_result == 1 else 'have'} none)"
        )
    others_failed = f"{found.other_failed:,}" if found.other_failed else "none"
    text += f", against {others_failed} of {pluralize(found.other_jobs, 'other job')}"
    return f"{text}." if found.only_cause else f"{text}. {_causes(found.causes)}"


def _causes(causes: Mapping[str, int]) -> str:
    if len(causes) == 1:
        return f"Cause: {next(iter(causes))}"
    parts = [f"{cause} ({count:,})" for cause, count in list(causes.items())[:_CAUSES_NAMED]]
    if len(causes) > _CAUSES_NAMED:
        parts.append(f"{len(causes) - _CAUSES_NAMED:,} more")
    return f"Causes: {'; '.join(parts)}"
