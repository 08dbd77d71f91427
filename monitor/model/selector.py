"""The one way to say which jobs are meant: on the command line, in the API and in Python."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from pathlib import PurePosixPath
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from monitor.model.errors import UsageError
from monitor.model.ids import ClusterId, id_parts, is_pack_id
from monitor.model.problems import ProblemKind
from monitor.model.search import Search
from monitor.model.status import JobStatus
from monitor.model.text import suggest
from monitor.model.times import parse_time

KEYS = ("id", "source", "owner", "batch", "dag", "log", "status", "problem", "host", "since")
MAX_VALUES = 20_000
_VALUES_NAMED = 10
_SOURCE_AND_ID = re.compile(r"(?:([\w.-]+)/)?([^/\s]{1,200})", re.ASCII)
# Plain numbers, or a pack or one of its tasks. These need no back end to be read.
_COMMON_ID = re.compile(r"\d{1,18}(?:[._+]\d{1,18})?|p\d{1,18}(?:\.\d{1,18})?", re.ASCII)
# Says whether some back end writes its ids like this text, which is not plain numbers.
IdCheck = Callable[[str], bool]


class Role(StrEnum):
    """What a stored job is to a pack."""

    TASK = "task"
    ALLOCATION = "allocation"
    # It belongs to no pack.
    ORDINARY = "ordinary"


class Tries(StrEnum):
    """What a selector makes of a job that has been rerun."""

    # Each try is a job of its own.
    EACH = "each"
    # The next try takes its place. That has the same labels, so it is selected too.
    LATEST = "latest"
    # The next try takes its place if a policy made it, though that has another id and may have another log.
    FOLLOWED = "followed"


class IdPattern(NamedTuple):
    """An id as a selector gives it. With no `proc` it means a whole cluster, and with no `source` any source's."""

    source: str | None
    cluster: ClusterId
    proc: int | None
    # As it was typed, without the source. Its spelling says which scheduler is meant.
    spelling: str = ""

    @classmethod
    def parse(cls, text: str, is_id: IdCheck | None = None) -> Self:
        """Reads 123, 123.4, 123_4, p3, p3.17 or an id that `is_id` accepts, with or without `source/` in front."""
        match = _SOURCE_AND_ID.fullmatch(text.strip())
        if not match or not (_COMMON_ID.fullmatch(match[2]) or (is_id and is_id(match[2]))):
            raise UsageError(f'"{text[:80]}" is not a job id. Write 123 for a cluster, 123.4 for a job, or ap/123.4.')
        return cls.of(match[1], match[2])

    @classmethod
    def of(cls, source: str | None, job: str) -> Self:
        """Makes the pattern for an id that is known to be one, such as a stored job's."""
        return cls(source, *id_parts(job), job)

    @property
    def is_whole_pack(self) -> bool:
        """Whether it means all the tasks of a pack."""
        return self.proc is None and is_pack_id(self.cluster)

    def whole_cluster(self) -> Self:
        """Returns the pattern for every job of this one's cluster."""
        return self if self.proc is None else self._replace(proc=None, spelling="")

    def __str__(self) -> str:
        name = self.spelling or (str(self.cluster) if self.proc is None else f"{self.cluster}.{self.proc}")
        return f"{self.source}/{name}" if self.source else name


def ambiguous_id(id: str, sources: Sequence[str]) -> UsageError:
    """Returns the error for an id that each of these sources has, which names the choices."""
    choices = " or ".join(f"{name}/{id}" for name in sources)
    return UsageError(f"{id} is an id on {' and on '.join(sources)}. Write {choices}.")


def parse_status(text: str) -> JobStatus:
    """Reads a status as a user typed it, in any letter case."""
    try:
        return JobStatus(text)
    except ValueError:
        raise UsageError(f'"{text[:80]}" is not a status. {suggest(text, JobStatus)}') from None


def parse_problem(text: str) -> ProblemKind:
    """Reads a kind of problem as a user typed it, in any letter case and with hyphens or underscores."""
    try:
        return ProblemKind(text.strip().lower().replace("-", "_"))
    except ValueError:
        raise UsageError(f'"{text[:80]}" is not a kind of problem. {suggest(text, ProblemKind)}') from None


class Selector(Struct, frozen=True, kw_only=True):
    """Says which jobs are meant. A job must match every field that is given, and any one of a field's values."""

    ids: tuple[IdPattern, ...] = ()
    sources: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    batches: tuple[str, ...] = ()
    dags: tuple[IdPattern, ...] = ()
    logs: tuple[str, ...] = ()
    statuses: tuple[JobStatus, ...] = ()
    problems: tuple[ProblemKind, ...] = ()
    # A job that is on a slot matches by where it is now, and any other by wherever it has run.
    hosts: tuple[str, ...] = ()
    since: datetime | None = None
    # Only the daemon sets these two. `packs` takes their allocations as well as their tasks, which `ids` does not.
    roles: tuple[Role, ...] = ()
    packs: tuple[IdPattern, ...] = ()
    # It sets these too. `only_replaced` selects just the tries that `tries` would leave out, and `only_decided` leaves
    # out of a list of jobs those that a policy may be about to retry.
    tries: Tries = Tries.EACH
    only_replaced: bool = False
    only_decided: bool = False
    # Only lists, summaries and actions take one, so it is not among `KEYS`.
    search: Search | None = None

    @classmethod
    def parse(cls, pairs: Iterable[tuple[str, str]], is_id: IdCheck | None = None) -> Self:
        """Reads pairs of a key from `KEYS` and a value. `is_id` is as for `IdPattern.parse`."""
        given: dict[str, list[str]] = {key: [] for key in KEYS}
        for key, value in pairs:
            if key not in given:
                raise UsageError(f'A selector has no key "{key}". {suggest(key, KEYS)}')
            given[key] += value.split(",") if key in ("id", "status", "problem") else [value]
        if sum(map(len, given.values())) > MAX_VALUES:
            raise UsageError(f"A selector takes up to {MAX_VALUES:,} values. Select by cluster, batch or log instead.")
        return cls(
            ids=tuple(IdPattern.parse(text, is_id) for text in given["id"]),
            sources=tuple(given["source"]),
            owners=tuple(given["owner"]),
            batches=tuple(given["batch"]),
            dags=tuple(IdPattern.parse(text, is_id) for text in given["dag"]),
            logs=tuple(str(PurePosixPath(path)) for path in given["log"]),
            statuses=tuple(map(parse_status, given["status"])),
            problems=tuple(map(parse_problem, given["problem"])),
            hosts=tuple(given["host"]),
            since=max(map(parse_time, given["since"]), default=None),
        )

    @property
    def asks_about_state(self) -> bool:
        """Whether it has a condition that a job can come to meet, or cease to, as it runs."""
        return bool(self.statuses or self.problems or self.hosts or self.since or self.search)

    def for_counting(self) -> Self:
        """Returns the selector for progress and outcomes, which has allocations only if it names their ids or logs."""
        return self if self.ids or self.logs or self.roles else replace(self, roles=(Role.ORDINARY, Role.TASK))

    def by_latest_try(self) -> Self:
        """Returns the selector that has each job once. To one that names jobs, a rerun by hand is a job apart."""
        return replace(self, tries=Tries.FOLLOWED if self.ids or self.logs or self.dags else Tries.LATEST)

    def with_earlier_tries(self) -> Self:
        """Returns the selector to which each try is a job of its own."""
        return replace(self, tries=Tries.EACH)

    def whole_packs(self) -> Self | None:
        """Returns the selector for the selected tasks that are not named one by one, or None if there can be none."""
        packs = tuple(pattern for pattern in self.ids if pattern.is_whole_pack)
        if (self.ids and not packs) or self.logs or self.dags or Role.TASK not in (self.roles or Role):
            return None
        return replace(self, ids=(), packs=packs or self.packs, roles=(Role.TASK,))

    def without_whole_packs(self) -> Self | None:
        """Returns the selector for the jobs that `whole_packs` leaves, or None if there can be none."""
        if self.ids:
            packs = {(pattern.source, pattern.cluster) for pattern in self.ids if pattern.is_whole_pack}
            ids = tuple(each for each in self.ids if not packs & {(None, each.cluster), (each.source, each.cluster)})
            return replace(self, ids=ids) if ids else None
        roles = tuple(role for role in self.roles or Role if role is not Role.TASK)
        return replace(self, roles=roles) if roles else None

    def __str__(self) -> str:
        """Spells the selector as on a command line, for a message."""
        flags: dict[str, Iterable[object]] = {
            "source": self.sources,
            "owner": self.owners,
            "batch": self.batches,
            "dag": self.dags,
            "log": self.logs,
            "status": self.statuses,
            "problem": self.problems,
            "host": self.hosts,
            "since": [self.since.isoformat()] if self.since else [],
            "search": [self.search] if self.search else [],
        }
        words = [*map(str, self.ids), *(f"--{key} {value}" for key, values in flags.items() for value in values)]
        return " ".join(words[:_VALUES_NAMED]) + (" and so on" if len(words) > _VALUES_NAMED else "")
