"""What one source has stored: its jobs, and how far it has read and polled."""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from msgspec import json

from monitor.model.evidence import Factory
from monitor.model.ids import numbers
from monitor.model.positions import Pattern, Position, SourceState
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.ledger import Changes
from monitor.rules.tracked import Memory, Tracked
from monitor.store.database import Database, Write

T = TypeVar("T")

_NOT_FINAL = ", ".join(f"'{status}'" for status in JobStatus if status not in FINAL)


class Progress:
    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def state(self) -> SourceState | None:
        return next(iter(await self._records("sources", SourceState)), None)

    async def patterns(self) -> list[Pattern]:
        return await self._records("patterns", Pattern)

    async def factories(self) -> list[Factory]:
        return await self._records("factories", Factory)

    async def positions(self) -> dict[str, Position]:
        rows = await self._db.rows("SELECT path, record FROM positions WHERE source = ?", [self._source])
        return {os.fsdecode(path): self._db.decode(record, Position) for path, record in rows}

    async def unended_jobs(self) -> list[Tracked]:
        """With every other submission of their ids."""
        ids = f"SELECT DISTINCT cluster, proc FROM jobs WHERE status IN ({_NOT_FINAL}) AND source = ?"
        return await self._jobs(ids, self._source)

    async def submissions_of(self, ids: Collection[str]) -> list[Tracked]:
        wanted = "SELECT json_extract(value, '$[0]') AS cluster, json_extract(value, '$[1]') AS proc FROM json_each(?)"
        found = await self._jobs(wanted, json.encode(set(map(numbers, ids))).decode()) if ids else []
        # Slurm's 12, 12_0 and 12+0 have the same numbers.
        named = set(ids)
        return [tracked for tracked in found if tracked.job.job in named]

    async def save(
        self, changes: Changes, positions: Mapping[str, Position] | None = None, state: SourceState | None = None
    ) -> None:
        for tracked in changes.jobs:
            tracked.row = tracked.row or self._db.new_job_row()
        source, now = self._source, time.time()
        writes: list[Write] = [
            (
                "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [_job_row(tracked, now) for tracked in changes.jobs],
            ),
            (
                "INSERT OR IGNORE INTO job_logs VALUES (?, ?)",
                [(tracked.row, path) for tracked, path in changes.first_seen_in],
            ),
            (
                "INSERT OR REPLACE INTO factories VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(source, *_factory_row(factory)) for factory in changes.factories.values()],
            ),
            (
                "INSERT OR REPLACE INTO positions VALUES (?, ?, ?)",
                [(source, os.fsencode(path), json.encode(position)) for path, position in (positions or {}).items()],
            ),
            self.state_write(state),
        ]
        await self._db.commit(writes, [(tracked.row if tracked else None, event) for tracked, event in changes.events])

    def state_write(self, state: SourceState | None) -> Write:
        return "INSERT OR REPLACE INTO sources VALUES (?, ?)", [(self._source, json.encode(state))] if state else []

    async def save_patterns(self, patterns: Iterable[Pattern]) -> None:
        rows = [(self._source, pattern.text, json.encode(pattern)) for pattern in patterns]
        await self._db.commit(
            [
                ("DELETE FROM patterns WHERE source = ?", [(self._source,)]),
                ("INSERT INTO patterns VALUES (?, ?, ?)", rows),
            ]
        )

    async def _records(self, table: str, kind: type[T]) -> list[T]:
        rows = await self._db.rows(f"SELECT record FROM {table} WHERE source = ?", [self._source])
        return [self._db.decode(record, kind) for (record,) in rows]

    async def _jobs(self, ids: str, parameter: str) -> list[Tracked]:
        rows = await self._db.rows(
            f"SELECT id, record, memory FROM ({ids}) CROSS JOIN jobs USING (cluster, proc) WHERE +source = ?",
            [parameter, self._source],
        )
        decode = self._db.decode
        return [Tracked(decode(record, Job), decode(memory, Memory), row) for row, record, memory in rows]


def _job_row(tracked: Tracked, now: float) -> tuple[object, ...]:
    job = tracked.job
    return (
        tracked.row, job.source, *numbers(job.job), tracked.memory.born, job.status, job.since.timestamp(),
        job.owner, job.batch, _cluster(job.dag), job.log, now, json.encode(job), json.encode(tracked.memory),
    )  # fmt: skip


def _factory_row(factory: Factory) -> tuple[object, ...]:
    unmade = None if factory.total is None else max(0, factory.total - factory.made)
    if not (factory.open or factory.abandoned):
        unmade = 0
    return (
        factory.cluster, factory.open, unmade, factory.time,
        factory.owner, factory.batch, _cluster(factory.dag), factory.log, json.encode(factory),
    )  # fmt: skip


def _cluster(job: str | None) -> int | None:
    return numbers(job)[0] if job else None
