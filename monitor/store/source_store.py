"""What one source has stored: its jobs, and how far it has read and polled."""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from msgspec import json

from monitor.model.ids import ClusterId, split_id
from monitor.model.observations import Factory
from monitor.model.positions import LogPattern, LogPosition, SourceState
from monitor.model.records import Event, Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.source_jobs import Changes
from monitor.rules.jobs.tracked import TrackedJob, TrackingState
from monitor.store.database import Database
from monitor.store.writer import NULL, Write, in_bulk

T = TypeVar("T")

# A few milliseconds' work.
_JOBS_AT_ONCE = 1000
_NOT_FINAL = ", ".join(f"'{status}'" for status in JobStatus if status not in FINAL)
_JOB_COLUMNS = 14
_CHANGING = "born, status, since, owner, batch, dag, log, stored_at, record, memory"
_SAVE_JOBS = f"""INSERT INTO jobs VALUES {{}}
    ON CONFLICT (id) DO UPDATE SET ({_CHANGING}) = (excluded.{_CHANGING.replace(", ", ", excluded.")})"""


class SourceStore:
    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def state(self) -> SourceState | None:
        return next(iter(await self._records("sources", SourceState)), None)

    async def patterns(self) -> list[LogPattern]:
        return await self._records("patterns", LogPattern)

    async def factories(self) -> list[Factory]:
        return await self._records("factories", Factory)

    async def positions(self) -> dict[str, LogPosition]:
        rows = await self._db.rows("SELECT path, record FROM positions WHERE source = ?", [self._source])
        return {os.fsdecode(path): self._db.decode(record, LogPosition) for path, record in rows}

    async def unended_jobs(self, limit: int = -1) -> list[TrackedJob]:
        """With every other submission of their ids. Those with an eviction to settle don't count towards the limit."""
        unended = f"SELECT cluster, proc FROM jobs WHERE status IN ({_NOT_FINAL}) AND source = ?1"
        evicted = f"""{unended} AND status NOT IN ('{JobStatus.IDLE}', '{JobStatus.HELD}')
            AND instr(memory, CAST('"eviction":' AS BLOB))"""
        return await self._jobs(f"SELECT * FROM ({unended} LIMIT ?2) UNION {evicted}", limit)

    async def submissions_of(self, ids: Collection[str]) -> list[TrackedJob]:
        if not (possible := set(map(split_id, ids))):
            return []
        wanted = "SELECT json_extract(value, '$[0]') AS cluster, json_extract(value, '$[1]') AS proc FROM json_each(?2)"
        found, named = await self._jobs(wanted, json.encode(possible).decode()), set(ids)
        # Slurm's 12, 12_0 and 12+0 have the same numbers.
        return [tracked for tracked in found if tracked.job.job in named]

    async def save(self, changes: Changes, state: SourceState | None = None) -> None:
        await self._db.commit(*await self.encode(changes, {}, state))

    async def encode(
        self, changes: Changes, positions: Mapping[str, bytes], state: SourceState | None
    ) -> tuple[list[Write], list[tuple[int | None, Event]]]:
        """What to commit. The jobs may then change again."""
        source, now = self._source, time.time()
        jobs: list[Any] = []
        for count, tracked in enumerate(changes.jobs, 1):
            tracked.row = tracked.row or self._db.new_job_row()
            jobs += _job_row(tracked, now)
            if count % _JOBS_AT_ONCE == 0:
                await self._db.yield_to_queries()
        # The store itself notes the log that a job's record names.
        other_logs = [
            value
            for tracked, path in changes.first_seen_in
            if path != tracked.job.log
            for value in (tracked.row, path, *split_id(tracked.job.job))
        ]
        writes: list[Write] = [
            *in_bulk(_SAVE_JOBS, _JOB_COLUMNS, jobs),
            *in_bulk("INSERT OR IGNORE INTO job_logs VALUES {}", 4, other_logs),
            (
                "INSERT OR REPLACE INTO factories VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(source, *_factory_row(factory)) for factory in changes.factories.values()],
            ),
            (
                "INSERT OR REPLACE INTO positions VALUES (?, ?, ?)",
                [(source, os.fsencode(path), position) for path, position in positions.items()],
            ),
            self.state_write(state),
        ]
        return writes, [(tracked.row if tracked else None, event) for tracked, event in changes.events]

    def state_write(self, state: SourceState | None) -> Write:
        return "INSERT OR REPLACE INTO sources VALUES (?, ?)", [(self._source, json.encode(state))] if state else []

    async def save_patterns(self, patterns: Iterable[LogPattern]) -> None:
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

    async def _jobs(self, ids: str, parameter: object) -> list[TrackedJob]:
        rows = await self._db.rows(
            f"SELECT id, record, memory FROM ({ids}) CROSS JOIN jobs USING (cluster, proc) WHERE +source = ?1",
            [self._source, parameter],
        )
        decode = self._db.decode
        return [TrackedJob(decode(record, Job), decode(memory, TrackingState), row) for row, record, memory in rows]


def _job_row(tracked: TrackedJob, now: float) -> tuple[object, ...]:
    job = tracked.job
    cluster, proc = split_id(job.job)
    return (
        tracked.row, job.source, cluster, proc, tracked.tracking.first_seen_at, str(job.status), job.since.timestamp(),
        NULL if job.owner is None else job.owner, NULL if job.batch is None else job.batch,
        _cluster(job.dag) if job.dag else NULL, job.log, now,
        bytearray(json.encode(job)), bytearray(json.encode(tracked.tracking)),
    )  # fmt: skip


def _factory_row(factory: Factory) -> tuple[object, ...]:
    unmade = None if factory.total is None else max(0, factory.total - factory.made)
    if not (factory.open or factory.abandoned):
        unmade = 0
    return (
        factory.cluster, factory.open, unmade, factory.time,
        factory.owner, factory.batch, _cluster(factory.dag), factory.log, json.encode(factory),
    )  # fmt: skip


def _cluster(job: str | None) -> ClusterId | None:
    return split_id(job)[0] if job else None
