"""Keeps in memory only the jobs of a source that evidence is likely to be about."""

import asyncio
from collections.abc import Mapping, Sequence, Set

from msgspec import json

from monitor.engine.ingest.allocation_jobs import AllocationJobs
from monitor.engine.ingest.rerun_links import RerunLinks
from monitor.engine.ingest.table_jobs import TableJobs
from monitor.model.positions import LogPosition, SourceState
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.allocations import tie_write
from monitor.store.database import Database
from monitor.store.source_store import SourceStore
from monitor.store.writes import Write

# This many unended jobs stay in memory, until a poll needs them all. Each takes about 1 kB.
MOST_JOBS_HELD = 10_000


class JobCache:
    """Loads a source's jobs on demand, saves their changes, and drops them once they are saved. Not re-entrant."""

    def __init__(
        self,
        db: Database,
        source_jobs: SourceJobs,
        table_jobs: TableJobs,
        allocation_jobs: AllocationJobs,
        links: RerunLinks,
    ) -> None:
        self._db, self._source_jobs, self._store = db, source_jobs, SourceStore(db, source_jobs.source)
        self._table_jobs, self._allocation_jobs, self._links = table_jobs, allocation_jobs, links
        self._keeps_all_unended = False
        self._lacks_some_unended = False
        # The ids and the log positions that the unsaved changes are about.
        self._unsaved_ids: set[str] = set()
        self._unsaved_positions: dict[str, bytes] = {}
        # The commit that is under way, and the ids that it is about.
        self._saving: asyncio.Task[None] | None = None
        self._saving_ids: set[str] = set()

    @property
    def unsaved_id_count(self) -> int:
        """How many ids evidence has named since the last save began."""
        return len(self._unsaved_ids)

    async def load_unended(self) -> None:
        """Loads as many unended jobs as there is room for. Call it once, at the start."""
        self._source_jobs.add_stored(await self._store.submissions_of(await self._store.unended_ids(MOST_JOBS_HELD)))
        # Several unended submissions can share an id, so a count of the ids would not tell.
        self._lacks_some_unended = sum(map(len, self._source_jobs.jobs.values())) >= MOST_JOBS_HELD

    async def load(self, ids: set[str]) -> None:
        """Loads the stored submissions of those ids that are not in memory, before evidence about them is applied."""
        await self._load_absent(ids)
        self._unsaved_ids |= ids

    async def submissions_of(self, ids: set[str]) -> list[TrackedJob]:
        """Does what `load` does, and returns every submission of these ids."""
        await self.load(ids)
        return [job for id in ids for job in self._source_jobs.jobs.get(id, ())]

    async def keep_all_unended(self) -> None:
        """Loads every unended job, and from now on keeps each in memory as the same object."""
        self._keeps_all_unended = True
        if self._lacks_some_unended:
            await self.save()
            await self._load_absent(await self._store.unended_ids())
            self._lacks_some_unended = False

    def note_positions(self, positions: Mapping[str, LogPosition]) -> None:
        """Records that all events before these positions have been applied, so that the next save stores them."""
        # They are encoded now, because their logs are read on before the save.
        self._unsaved_positions |= {path: json.encode(position) for path, position in positions.items()}

    async def save(self, state: SourceState | None = None, other_writes: Sequence[Write] = ()) -> None:
        """Commits all changes, with the source's state if that is given, and with any other writes."""
        await self.begin_saving(state, other_writes)
        await self._finish_saving()

    async def begin_saving(self, state: SourceState | None = None, other_writes: Sequence[Write] = ()) -> None:
        """Does what `save` does, but returns as soon as the commit is under way."""
        links = await self._links.complete(self._source_jobs.changes.jobs, self.submissions_of)
        changes, ids, positions = self._source_jobs.take_changes(), self._unsaved_ids, self._unsaved_positions
        self._unsaved_ids, self._unsaved_positions = set(), {}
        await self._table_jobs.fill_in(changes.jobs)
        allocations = self._allocation_jobs.mark(changes.jobs)
        writes, events = await self._store.encode(changes, positions, state)
        writes += [tie_write(allocations), links]
        await self._finish_saving(spare=ids)
        if not self._keeps_all_unended and len(self._source_jobs.jobs) > MOST_JOBS_HELD:
            self._source_jobs.forget_oldest(MOST_JOBS_HELD, spare={job.id for job in changes.jobs})
            self._lacks_some_unended = True
        self._saving, self._saving_ids = await self._db.begin_commit([*writes, *other_writes], events), ids

    async def _load_absent(self, ids: set[str]) -> None:
        self._source_jobs.add_stored(await self._store.submissions_of(ids.difference(self._source_jobs.jobs)))

    async def _finish_saving(self, spare: Set[str] = frozenset()) -> None:
        """Waits for the commit under way, and drops its ended jobs. Those in `spare` have changed again, and stay."""
        if self._saving:
            await self._saving
        self._source_jobs.forget_ended(self._saving_ids - spare)
        self._saving, self._saving_ids = None, set()
