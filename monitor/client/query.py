"""A selector as Python gives it, and as the socket takes it."""

import os
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypedDict

from monitor.model.ids import JobID
from monitor.model.text import storable

Id = str | int | JobID
Query = list[tuple[str, str]]


class Filters(TypedDict, total=False):
    source: str | Iterable[str]
    owner: str | Iterable[str]
    batch: str | Iterable[str]
    dag: Id | Iterable[Id]
    log: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    status: str | Iterable[str]
    since: str | datetime


def query(ids: Iterable[Id], options: dict[str, Any]) -> Query:
    pairs = [("id", str(each)) for each in ids]
    for key, value in options.items():
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        pairs += [(key, storable(str(each))) for each in values if each is not None]
    return pairs
