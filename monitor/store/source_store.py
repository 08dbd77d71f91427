"""What one source has stored: its jobs, and how far it has read and polled."""

import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import json

from monitor.model.ids import ClusterId, cluster_order, id_order, split_id
from monitor.model.observations import Factory
from monitor.model.pacing import let_other_tasks_run
from monitor.model.positions import LogPattern, LogPosition, SourceState
from monitor.model.records import Event
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.source_jobs import Changes
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.event_rows import EventRows
from monitor.store.job_rows import JobRows
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs
from monitor.store.writes import BulkInsert, Write

T = TypeVar("T")
# About two milliseconds' work.
_JOBS_AT_ONCE, _TRANSITIONS_AT_ONCE = 1000, 4000
_IDS_PER_QUERY = 2000
# An eviction can be the first that is heard of a job, or of one that was missing.
_MAY_BE_EVICTED = ON_A_SLOT | {JobStatus.UNMATERIALIZED, JobStatus.MISSING}
_JOBS_OF_SOURCE = """categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id
    WHERE c.source = ?1 AND c.role IS NOT 'task' AND c.status IN"""


class SourceStore:
    """Loads and saves the jobs, factories, log patterns and positions of one source."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source
        # No stored job of a numbered cluster sorts after this. It is asked of the store when it is first needed.
        self._highest_id: tuple[bool, ClusterId, int] | None = None

    async def state(self) -> SourceState | None:
        """Returns how far the source has got, or None for a new source."""
        return next(iter(await self._records("sources", SourceState)), None)

    async def patterns(self) -> list[LogPattern]:
        """Returns the files, folders and globs that it follows."""
        return await self._records("patterns", LogPattern)

    async def factories(self) -> list[Factory]:
        """Returns its scheduler's job factories, whether open or closed."""
        query = "SELECT record FROM factories WHERE source = ? AND cluster NOT IN (SELECT id FROM packs)"
        return [self._db.decode(record, Factory) for (record,) in await self._db.rows(query, [self._source])]

    async def positions(self) -> dict[str, LogPosition]:
        """Returns how far each of its logs has been read, by path."""
        rows = await self._db.rows("SELECT path, record FROM positions WHERE source = ?", [self._source])
        return {os.fsdecode(path): self._db.decode(record, LogPosition) for path, record in rows}

    async def unended_ids(self, limit: int = -1) -> set[str]:
        """Returns up to `limit` ids of unended jobs other than tasks, and also every id with a pending eviction."""
        rows = await self._db.many_rows(
            "name",
            f"""(SELECT * FROM (SELECT name FROM {_JOBS_OF_SOURCE} {sql_list(set(JobStatus) - FINAL)} LIMIT ?2)
                 UNION ALL SELECT name FROM {_JOBS_OF_SOURCE} {sql_list(_MAY_BE_EVICTED)}
                           AND has_pending_eviction)""",
            [self._source, limit],
            Purpose.INGEST,
        )
        return {name for (name,) in rows}

    async def ids_in_logs(self, paths: Collection[str]) -> set[str]:
        """Returns the ids of the jobs that have an event in any of these logs."""
        rows = await self._db.many_rows(
            "j.name",
            f"""log_set_members m CROSS JOIN jobs j INDEXED BY jobs_by_log_set ON j.log_set = m.log_set
                WHERE m.log IN {EACH} AND j.source = ?""",
            [json_list(paths), self._source],
            Purpose.INGEST,
        )
        return {name for (name,) in rows}

    async def ids_in_clusters(self, clusters: Collection[ClusterId]) -> list[str]:
        """Returns the ids of the jobs in these clusters."""
        rows = await self._db.many_rows(
            "name",
            f"jobs INDEXED BY jobs_by_id WHERE cluster IN {EACH} AND source = ?",
            [json_list(clusters), self._source],
            Purpose.INGEST,
        )
        return [name for (name,) in rows]

    async def submissions_of(self, ids: Collection[str]) -> list[TrackedJob]:
        """Returns every stored submission of these ids."""
        if self._highest_id is None:
            # Every number sorts before every text.
            query = "SELECT cluster, proc FROM jobs WHERE cluster < '' ORDER BY cluster DESC, proc DESC LIMIT 1"
            [(cluster, proc)] = await self._db.rows(query, purpose=Purpose.INGEST) or [(-1, -1)]
            self._highest_id = *cluster_order(cluster), proc
        # New jobs nearly always have higher ids than old ones, so a long log needs few queries.
        possible = list({order[1:] for order in map(id_order, ids) if order <= self._highest_id or order[0]})
        found = []
        for start in range(0, len(possible), _IDS_PER_QUERY):
            found += await read_tracked_jobs(
                self._db,
                """json_each(?1) w CROSS JOIN jobs j INDEXED BY jobs_by_id
                   ON j.cluster = json_extract(w.value, '$[0]') AND j.proc = json_extract(w.value, '$[1]')""",
                "j.source = ?2 AND j.allocation IS NULL",
                [json_list(possible[start : start + _IDS_PER_QUERY]), self._source],
                Purpose.INGEST,
            )
        # Ids such as 12, 12_0 and 12+0 have the same numbers.
        return [job for job in found if job.id in ids]

    async def encode(
        self, changes: Changes, positions: Mapping[str, bytes], state: SourceState | None
    ) -> tuple[list[Write], EventRows]:
        """Returns what to commit for these changes and encoded positions. The jobs may then change again."""
        jobs, job_rows, event_rows = list(changes.jobs), JobRows(time.time()), EventRows()
        for job in jobs:
            if job.row is None:
                job.row = self._db.new_job_row()
        for start in range(0, len(jobs), _JOBS_AT_ONCE):
            if start:
                await let_other_tasks_run()
            job_rows.add(jobs[start : start + _JOBS_AT_ONCE])
        for start in range(0, len(changes.transitions), _TRANSITIONS_AT_ONCE):
            if start:
                await let_other_tasks_run()
            event_rows.add_transitions(changes.transitions[start : start + _TRANSITIONS_AT_ONCE])
        if self._highest_id and jobs:
            self._highest_id = max(self._highest_id, job_rows.highest_id())
        position_rows = [(self._source, os.fsencode(path), position) for path, position in positions.items()]
        writes: list[Write] = [
            *job_rows.writes(),
            factories_write(self._source, list(changes.factories.values())),
            BulkInsert.of_rows("INSERT OR REPLACE INTO positions VALUES {}", position_rows),
            self.state_write(state),
        ]
        return writes, event_rows

    def state_write(self, state: SourceState | None) -> Write:
        """Returns the write that stores this state. With None it writes nothing."""
        return "INSERT OR REPLACE INTO sources VALUES (?, ?)", [(self._source, json.encode(state))] if state else []

    async def save_health(self, state: SourceState, event: Event) -> None:
        """Commits the event that says that the source is down or up, with the state that says the same."""
        events = EventRows()
        events.add(None, event)
        await self._db.commit([self.state_write(state)], events)

    async def save_patterns(self, patterns: Iterable[LogPattern]) -> None:
        """Replaces the stored patterns. On a disk that can't be written, that waits while the caller goes on."""
        rows = [(self._source, pattern.text, json.encode(pattern)) for pattern in patterns]
        await self._db.commit_or_queue(
            [
                ("DELETE FROM patterns WHERE source = ?", [(self._source,)]),
                ("INSERT INTO patterns VALUES (?, ?, ?)", rows),
            ]
        )

    async def _records(self, table: str, kind: type[T]) -> list[T]:
        rows = await self._db.rows(f"SELECT record FROM {table} WHERE source = ?", [self._source])
        return [self._db.decode(record, kind) for (record,) in rows]


def factories_write(source: str, factories: Sequence[Factory]) -> Write:
    """Returns the write that stores these factories of a source."""
    rows = []
    for factory in factories:
        unmade = None if factory.total is None else max(0, factory.total - factory.made)
        if not (factory.open or factory.abandoned):
            unmade = 0
        labels = factory.owner, factory.batch, factory.dag, factory.dag and split_id(factory.dag)[0], factory.log
        rows.append((source, factory.cluster, factory.open, unmade, factory.time, *labels, json.encode(factory)))
    return BulkInsert.of_rows("INSERT OR REPLACE INTO factories VALUES {}", rows)
