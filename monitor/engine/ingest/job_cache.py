"""Which of a source's jobs are in its ledger: loads them when needed, and lets them go once they are stored."""

import asyncio
from collections.abc import Mapping, Sequence, Set

from msgspec import json

from monitor.model.observations import Observation
from monitor.model.positions import LogPosition, SourceState
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.store.database import Database
from monitor.store.source_store import SourceStore

# Unended jobs, until a poll needs them all. Each takes about 2 kB.
MOST_JOBS_HELD = 10_000


class JobCache:
    """No two calls may overlap."""

    def __init__(self, db: Database, source_jobs: SourceJobs) -> None:
        self._db, self._source_jobs, self._store = db, source_jobs, SourceStore(db, source_jobs.source)
        self._holds_all = self._lacks_some = False
        # What the ledger's changes are about.
        self._ids: set[str] = set()
        self._positions: dict[str, bytes] = {}
        # The commit that is under way, and what that is about.
        self._saving: asyncio.Task[None] | None = None
        self._saving_ids: set[str] = set()

    @property
    def unsaved_ids(self) -> int:
        return len(self._ids)

    async def load(self) -> None:
        self._source_jobs.admit(await self._store.unended_jobs(MOST_JOBS_HELD))
        # Several unended submissions can share an id, so a count of the ids would not tell.
        self._lacks_some = sum(map(len, self._source_jobs.jobs.values())) >= MOST_JOBS_HELD

    async def admit(self, evidence: Sequence[Observation]) -> None:
        ids = {seen.job for seen in evidence} | self._source_jobs.relatives(evidence)
        self._source_jobs.admit(await self._store.submissions_of(ids.difference(self._source_jobs.jobs)))
        self._ids |= ids

    async def hold_all(self) -> None:
        """From now on every unended job is in the ledger, as the same object."""
        self._holds_all = True
        if self._lacks_some:
            await self.save()
            unended = await self._store.unended_jobs()
            self._source_jobs.admit([tracked for tracked in unended if tracked.job.job not in self._source_jobs.jobs])
            self._lacks_some = False

    def reached(self, positions: Mapping[str, LogPosition]) -> None:
        """The ledger has all that lies before these. They are copied, as their logs are read on."""
        self._positions |= {path: json.encode(position) for path, position in positions.items()}

    async def save(self, state: SourceState | None = None) -> None:
        await self.begin_saving(state)
        await self._finish_saving()

    async def begin_saving(self, state: SourceState | None = None) -> None:
        """Returns when the commit is under way."""
        changes, ids, positions = self._source_jobs.take_changes(), self._ids, self._positions
        self._ids, self._positions = set(), {}
        writes, events = await self._store.encode(changes, positions, state)
        await self._finish_saving(spare=ids)
        if not self._holds_all and len(self._source_jobs.jobs) > MOST_JOBS_HELD:
            self._source_jobs.forget_oldest(MOST_JOBS_HELD, spare={tracked.job.job for tracked in changes.jobs})
            self._lacks_some = True
        self._saving, self._saving_ids = await self._db.begin_commit(writes, events), ids

    async def _finish_saving(self, spare: Set[str] = frozenset()) -> None:
        """A job may leave the ledger only when the store has its latest state, so not those in `spare`."""
        if self._saving:
            await self._saving
        self._source_jobs.forget_ended(self._saving_ids - spare)
        self._saving, self._saving_ids = None, set()
