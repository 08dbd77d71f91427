"""The one way to say which jobs are meant: on the command line, in the API and in Python."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import PurePosixPath
from typing import NamedTuple, Self

from msgspec import Struct

from monitor.model.errors import UsageError
from monitor.model.status import JobStatus
from monitor.model.text import suggest
from monitor.model.times import parse_time

KEYS = ("id", "source", "owner", "batch", "dag", "log", "status", "since")
MAX_VALUES = 20_000
_ID = re.compile(r"(?:([\w.-]+)/)?(\d{1,18})(?:[._+](\d{1,18}))?", re.ASCII)


class IdPattern(NamedTuple):
    source: str | None
    cluster: int
    proc: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ID.fullmatch(text.strip())
        if not match:
            raise UsageError(f'"{text[:80]}" is not a job id. Write 123 for a cluster, 123.4 for a job, or ap/123.4.')
        return cls(match[1], int(match[2]), None if match[3] is None else int(match[3]))

    def __str__(self) -> str:
        return f"{self.source + '/' if self.source else ''}{self.cluster}{'' if self.proc is None else f'.{self.proc}'}"


def parse_status(text: str) -> JobStatus:
    try:
        return JobStatus(text)
    except ValueError:
        raise UsageError(f'"{text[:80]}" is not a status. {suggest(text, JobStatus)}') from None


class Selector(Struct, frozen=True, kw_only=True):
    """A job must match every field that is given, and any one of a field's values."""

    ids: tuple[IdPattern, ...] = ()
    sources: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    batches: tuple[str, ...] = ()
    dags: tuple[IdPattern, ...] = ()
    logs: tuple[str, ...] = ()
    statuses: tuple[JobStatus, ...] = ()
    since: datetime | None = None

    @classmethod
    def parse(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        given: dict[str, list[str]] = {key: [] for key in KEYS}
        for key, value in pairs:
            if key not in given:
                raise UsageError(f'A selector has no key "{key}". {suggest(key, KEYS)}')
            given[key] += value.split(",") if key in ("id", "status") else [value]
        if sum(map(len, given.values())) > MAX_VALUES:
            raise UsageError(f"A selector takes up to {MAX_VALUES:,} values. Select by cluster, batch or log instead.")
        return cls(
            ids=tuple(map(IdPattern.parse, given["id"])),
            sources=tuple(given["source"]),
            owners=tuple(given["owner"]),
            batches=tuple(given["batch"]),
            dags=tuple(map(IdPattern.parse, given["dag"])),
            logs=tuple(str(PurePosixPath(path)) for path in given["log"]),
            statuses=tuple(map(parse_status, given["status"])),
            since=max(map(parse_time, given["since"]), default=None),
        )
