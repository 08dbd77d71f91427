"""A selector as Python gives it, and as the socket takes it."""

import os
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypedDict, cast

from monitor.model.ids import JobID
from monitor.model.text import valid_utf8
from monitor.model.times import parse_time

Id = str | int | JobID
Query = list[tuple[str, str]]

_VALUES_NAMED = 10


class Filters(TypedDict, total=False):
    source: str | Iterable[str]
    owner: str | Iterable[str]
    batch: str | Iterable[str]
    dag: Id | Iterable[Id]
    log: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    status: str | Iterable[str]
    since: str | datetime


def query_pairs(ids: Iterable[Id], options: dict[str, Any]) -> Query:
    pairs = [("id", str(each)) for each in ids]
    for key, value in options.items():
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        pairs += [(key, valid_utf8(str(each))) for each in values if each is not None]
    return pairs


def without_status_and_time(filters: Filters) -> Filters:
    """Without status and time, which a job can leave, and which mean something else of an event."""
    return cast(Filters, {name: value for name, value in filters.items() if name not in ("status", "since")})


def as_cli_args(ids: Iterable[Id], filters: Filters) -> str:
    """As on a command line, for a message."""
    words = [value if key == "id" else f"--{key} {value}" for key, value in query_pairs(ids, {**filters})]
    return " ".join(words[:_VALUES_NAMED]) + (" and so on" if len(words) > _VALUES_NAMED else "")


def frozen(filters: Filters) -> Filters:
    """For asking more than once: a generator can be read only once, and "2h" must stay the same moment."""
    given: Any = {name: [value for _, value in query_pairs((), {name: each})] for name, each in filters.items()}
    if given.get("since"):
        given["since"] = max(map(parse_time, given["since"]))
    return cast(Filters, given)
