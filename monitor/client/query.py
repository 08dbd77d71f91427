"""Turns a selector as Python gives it into the query parameters that the socket takes."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import TypedDict

from monitor.model.errors import UsageError
from monitor.model.ids import JobID
from monitor.model.text import valid_utf8
from monitor.model.times import Moment, is_duration, parse_time

Id = str | int | JobID
# One id, or a list of them such as `Client.submit` returns.
Ids = Id | Iterable[Id]
Query = list[tuple[str, str]]


class Filters(TypedDict, total=False):
    """The keys of a selector other than its ids. Each takes a value or a list of values."""

    source: str | Iterable[str]
    owner: str | Iterable[str]
    batch: str | Iterable[str]
    dag: Id | Iterable[Id]
    log: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    status: str | Iterable[str]
    problem: str | Iterable[str]
    host: str | Iterable[str]
    since: Moment
    # Only for lists of jobs, summaries and actions.
    search: str | Iterable[str]


def query_pairs(ids: Iterable[Ids], options: Mapping[str, object], *, keep_durations: bool = False) -> Query:
    """Returns the query parameters for some ids and other keys. A value of None is left out.

    `since` becomes a moment here, so that it means the same on every page, and "today" is the client's own. With
    `keep_durations`, one such as "2h" is left for the daemon to read.
    """
    pairs = []
    for given in ids:
        values = id_values(given)
        if not values:
            # To leave it out would select every job.
            raise UsageError("The list of ids is empty, so it selects no job.")
        pairs += [("id", value) for value in values]
    for key, option in options.items():
        for value in id_values(option) if key == "dag" else text_values(option):
            is_moment = key == "since" and not (keep_durations and is_duration(value))
            if is_moment:
                value = parse_time(value).isoformat()
            pairs.append((key, valid_utf8(os.path.abspath(value)) if key == "log" else value))
    return pairs


def action_pairs(ids: Iterable[Ids], filters: Mapping[str, object]) -> Query:
    """As `query_pairs`, for a request that changes jobs, where a filter that is left out would widen it."""
    pairs = query_pairs(ids, filters)
    if empty := [key for key, given in filters.items() if given is not None and key not in dict(pairs)]:
        raise UsageError(f"The list for `{empty[0]}` is empty, so it selects no job.")
    return pairs


def id_values(given: object) -> list[str]:
    """As `text_values`, for ids. It refuses a float, which is what pandas makes of the ids in a CSV file."""
    values = _listed(given)
    if floats := [value for value in values if isinstance(value, float)]:
        raise UsageError(f"Give the id {floats[0]} as text. As numbers, 12.1 and 12.10 are the same.")
    return text_values(values)


def text_values(given: object) -> list[str]:
    """Returns a value, or each of a list of values, as the command line would have it."""
    return [_as_text(value) for value in _listed(given) if value is not None]


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, datetime) and value.fold and not value.tzinfo:
        # Without its offset, it would be read as the first time that the clock showed this.
        return str(datetime.fromtimestamp(datetime.timestamp(value), UTC))
    return valid_utf8(str(value))


def _listed(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
