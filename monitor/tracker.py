"""The only writer of a source's jobs: folds evidence into them, and commits the result with the source's position."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Self

import structlog

from monitor.model.evidence import Factory, Observation, Origin
from monitor.model.polls import Question, Snapshot
from monitor.model.positions import Position, SourceState
from monitor.model.records import SOURCE_DOWN, SOURCE_UP, Event
from monitor.model.times import moment
from monitor.rules.ledger import Changes, Ledger
from monitor.rules.polls import Polls
from monitor.rules.table import EVICTION_GRACE
from monitor.rules.tracked import Tracked
from monitor.store import retention
from monitor.store.database import Database
from monitor.store.progress import Progress

# Until a poll needs them all. A job in memory takes about 2 kB.
MOST_JOBS_HELD = 20_000
# A few milliseconds' work.
_EVENTS_AT_ONCE = 1000


class Tracker:
    """Only ids with an unended job stay in memory. The others are loaded when evidence names them."""

    def __init__(self, db: Database, ledger: Ledger, state: SourceState) -> None:
        self._db, self._ledger, self.state = db, ledger, state
        self._progress = Progress(db, ledger.source)
        self._polls = Polls(ledger)
        self._turn = asyncio.Lock()
        # The commit that is under way, and the ids that it is about.
        self._saving: asyncio.Task[None] | None = None
        self._saving_ids: set[str] = set()
        self._holds_all, self._lacks_jobs = False, len(ledger.jobs) >= MOST_JOBS_HELD
        # When we first saw each waiting eviction, by our monotonic clock.
        self._evicted_at: dict[tuple[Tracked, float], float] = {}
        self._still_queued: set[int] = set()
        self._unknown_codes: set[int] = set()

    @classmethod
    async def load(cls, db: Database, source: str) -> Self:
        progress = Progress(db, source)
        state = await progress.state()
        if state is None:
            state = SourceState(watched_since=time.time())
            await progress.save(Changes(), state=state)
        ledger = Ledger(source, await progress.factories(), state.pruned_until)
        ledger.admit(await progress.unended_jobs(MOST_JOBS_HELD))
        return cls(db, ledger, state)

    async def read(
        self,
        evidence: list[tuple[Origin, list[Observation | Factory]]],
        positions: Mapping[str, Position],
        *,
        more: bool = False,
    ) -> None:
        """With `more`, returns while the commit is under way, so that the next turn can be read meanwhile."""
        async with self._turn:
            ids = await self._admit([seen for _, batch in evidence for seen in batch])
            folded = 0
            for origin, batch in evidence:
                for start in range(0, len(batch), _EVENTS_AT_ONCE):
                    if folded >= _EVENTS_AT_ONCE:
                        await self._db.give_way()
                        folded = 0
                    self._ledger.read(part := batch[start : start + _EVENTS_AT_ONCE], origin)
                    folded += len(part)
            await self._begin_saving(ids, positions)
            if not more:
                await self._finish_saving()

    async def flush(self) -> None:
        """Returns when all that has been read is stored."""
        async with self._turn:
            await self._finish_saving()

    async def settle_evictions(self, looked_at: float, unfinished_files: Callable[[], set[int]]) -> None:
        """Call this after reading all that the logs held at `looked_at`, by the monotonic clock."""
        async with self._turn:
            waiting, now = self._ledger.unsettled(), time.monotonic()
            keys = [(tracked, eviction.evidence.time) for tracked, eviction in waiting]
            self._evicted_at = {key: self._evicted_at.get(key, now) for key in keys}
            ripe = [
                pair
                for pair, key in zip(waiting, keys, strict=True)
                if self._evicted_at[key] + EVICTION_GRACE <= looked_at
            ]
            unfinished = unfinished_files() if ripe else set()
            for tracked, eviction in ripe:
                if eviction.file not in unfinished:
                    self._ledger.settle(tracked, eviction)
            await self._save(set())

    def question(self) -> Question:
        return self._polls.question(self.state.history_cursor)

    def expect(self, snapshot: Snapshot) -> None:
        self._ledger.expect(snapshot.ads)
        for code in {ad.code for ad in snapshot.ads if ad.status is None} - self._unknown_codes:
            self._unknown_codes.add(code)
            structlog.get_logger().warning("a job has an unknown status", source=self._ledger.source, code=code)

    async def reconcile(self, question: Question, snapshot: Snapshot, backfill_before: float) -> None:
        async with self._turn:
            self._ledger.stop_expecting(snapshot.ads)
            await self._hold_all()
            ids = await self._admit(snapshot.ads)
            queued = self._polls.reconcile(question, snapshot, backfill_before)
            moved = self.state.history_cursor != snapshot.history_cursor
            self.state.history_cursor = snapshot.history_cursor
            await self._save(ids, self.state if moved else None)
            self._still_queued = {tracked.row for tracked in queued if tracked.row and tracked.job.ended_at}

    async def adopt(self, snapshot: Snapshot) -> None:
        """As `reconcile`, for a listing of some jobs, which says nothing of the others."""
        async with self._turn:
            self._ledger.stop_expecting(snapshot.ads)
            await self._hold_all()
            ids = await self._admit(snapshot.ads)
            self._polls.hear(snapshot, backfill_before=0)
            await self._save(ids)

    async def heartbeat(self) -> None:
        """Returns when the turn that is under way, if any, has ended."""
        async with self._turn:
            pass

    async def report_health(self, reason: str | None) -> bool:
        """Say that the source is down for this reason, or up. Returns whether that was news."""
        async with self._turn:
            if self.state.down == (reason is not None):
                return False
            self.state.down = reason is not None
            kind = SOURCE_DOWN if self.state.down else SOURCE_UP
            event = Event(type=kind, time=moment(int(time.time())), source=self._ledger.source, reason=reason)
            await self._finish_saving()
            await self._progress.save(Changes(events=[(None, event)]), state=self.state)
            return True

    def logs_in_use(self) -> tuple[set[str], set[int]]:
        """The paths and the files that active jobs write to."""
        active = list(self._ledger.active())
        paths = {tracked.job.log for tracked in active if tracked.job.log}
        return paths, {file for tracked in active for file in tracked.memory.files}

    async def prune(self, stored_before: float, skew: float) -> None:
        more = True
        while more:
            async with self._turn:
                await self._finish_saving()
                # An ended job that is still queued will be removed one day, and must not be taken for a new one then.
                spare = self._still_queued | self._ledger.ended_rows()
                more = await retention.prune_jobs(self._db, self._ledger.source, self.state, stored_before, skew, spare)
                self._ledger.pruned_until = self.state.pruned_until

    async def _admit(self, evidence: Sequence[Observation | Factory]) -> set[str]:
        ids = {seen.job for seen in evidence if isinstance(seen, Observation)}
        ids |= self._ledger.relatives(evidence)
        self._ledger.admit(await self._progress.submissions_of(ids.difference(self._ledger.jobs)))
        return ids

    async def _hold_all(self) -> None:
        """A poll is about every unended job, by listing it or by leaving it out."""
        if not self._holds_all:
            await self._finish_saving()
            unended = await self._progress.unended_jobs() if self._lacks_jobs else []
            self._ledger.admit([tracked for tracked in unended if tracked.job.job not in self._ledger.jobs])
            self._holds_all = True

    async def _save(self, ids: set[str], state: SourceState | None = None) -> None:
        await self._begin_saving(ids, state=state)
        await self._finish_saving()

    async def _begin_saving(
        self, ids: set[str], positions: Mapping[str, Position] | None = None, state: SourceState | None = None
    ) -> None:
        """`ids` are those that were admitted for these changes."""
        changes = self._ledger.take_changes()
        writes, events = self._progress.encode(changes, positions, state)
        # A job may leave memory only when the store has its latest state.
        await self._finish_saving(spare=ids)
        if not self._holds_all and len(self._ledger.jobs) > MOST_JOBS_HELD:
            self._ledger.forget_oldest(MOST_JOBS_HELD, spare={tracked.job.job for tracked in changes.jobs})
            self._lacks_jobs = True
        self._saving, self._saving_ids = await self._db.begin_commit(writes, events), ids

    async def _finish_saving(self, spare: Set[str] = frozenset()) -> None:
        if self._saving:
            await self._saving
        self._ledger.forget_ended(self._saving_ids - spare)
        self._saving, self._saving_ids = None, set()
