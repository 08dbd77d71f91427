"""The only writer of a source's jobs: folds evidence into them, and commits the result with the source's position."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Self

import structlog

from monitor.engine.ingest.job_cache import JobCache
from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.positions import LogPosition, SourceState
from monitor.model.records import SOURCE_DOWN, SOURCE_UP, Event
from monitor.model.times import to_datetime
from monitor.rules.jobs.reconcile import PollReconciler
from monitor.rules.jobs.source_jobs import Changes, SourceJobs
from monitor.rules.jobs.table import EVICTION_GRACE
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import retention
from monitor.store.database import Database
from monitor.store.source_store import SourceStore

# A few milliseconds' work.
_EVENTS_AT_ONCE = 1000
# A log that gives this many events in a turn has a backlog. Its turns share a commit, as a job is then written once
# for several of its events. A commit's size bounds the memory that it takes, and the wait of a live log behind it.
_BACKLOG_EVENTS, EVENTS_PER_COMMIT, _JOBS_PER_COMMIT = 500, 16_000, 5000


class Tracker:
    """Only ids with an unended job stay in memory. The others are loaded when evidence names them."""

    def __init__(self, db: Database, source_jobs: SourceJobs, state: SourceState) -> None:
        self._db, self._source_jobs, self.state = db, source_jobs, state
        self._store = SourceStore(db, source_jobs.source)
        self._polls = PollReconciler(source_jobs)
        self._turn = asyncio.Lock()
        self._job_cache = JobCache(db, source_jobs)
        self._unsaved_events = 0
        # When we first saw each waiting eviction, by our monotonic clock.
        self._evicted_at: dict[tuple[TrackedJob, float], float] = {}
        self._still_queued: set[int] = set()
        self._unknown_codes: set[int] = set()

    @classmethod
    async def load(cls, db: Database, source: str) -> Self:
        progress = SourceStore(db, source)
        state = await progress.state()
        if state is None:
            state = SourceState(watched_since=time.time())
            await progress.save(Changes(), state=state)
        tracker = cls(db, SourceJobs(source, await progress.factories(), state.pruned_until), state)
        await tracker._job_cache.load()
        return tracker

    async def read(
        self,
        evidence: list[tuple[LogOrigin, list[Observation | Factory]]],
        positions: Mapping[str, LogPosition],
        *,
        more: bool = False,
    ) -> None:
        """With `more` it may return before the commit, which a later `read` or `flush` then sees to."""
        async with self._turn:
            await self._job_cache.admit([seen for _, batch in evidence for seen in batch if type(seen) is Observation])
            await self._fold(evidence)
            self._job_cache.reached(positions)
            sizes = [len(batch) for _, batch in evidence]
            self._unsaved_events += sum(sizes)
            has_room = self._unsaved_events < EVENTS_PER_COMMIT and self._job_cache.unsaved_ids < _JOBS_PER_COMMIT
            if not (more and has_room and min(sizes, default=0) >= _BACKLOG_EVENTS):
                self._unsaved_events = 0
                await (self._job_cache.begin_saving() if more else self._job_cache.save())
            if more and sum(sizes) >= _BACKLOG_EVENTS:
                # The next turn's parsing can't pause.
                await self._db.yield_to_queries()

    async def flush(self) -> None:
        """Returns when all that has been read is stored."""
        async with self._turn:
            await self._job_cache.save()

    async def settle_evictions(self, looked_at: float, unfinished_files: Callable[[], set[int]]) -> None:
        """Call this after reading all that the logs held at `looked_at`, by the monotonic clock."""
        async with self._turn:
            waiting, now = self._source_jobs.unsettled(), time.monotonic()
            keys = [(tracked, eviction.evidence.time) for tracked, eviction in waiting]
            self._evicted_at = {key: self._evicted_at.get(key, now) for key in keys}
            ripe = [
                pair
                for pair, key in zip(waiting, keys, strict=True)
                if self._evicted_at[key] + EVICTION_GRACE <= looked_at
            ]
            unfinished = unfinished_files() if ripe else set()
            if settled := [(tracked, eviction) for tracked, eviction in ripe if eviction.file not in unfinished]:
                for pair in settled:
                    self._source_jobs.settle(*pair)
                await self._job_cache.save()

    def question(self) -> PollRequest:
        return self._polls.question(self.state.history_cursor)

    def expect(self, snapshot: Snapshot) -> None:
        self._source_jobs.expect(snapshot.ads)
        for code in {ad.code for ad in snapshot.ads if ad.status is None} - self._unknown_codes:
            self._unknown_codes.add(code)
            structlog.get_logger().warning("a job has an unknown status", source=self._source_jobs.source, code=code)

    async def reconcile(self, question: PollRequest, snapshot: Snapshot, backfill_before: float) -> None:
        async with self._turn:
            self._source_jobs.stop_expecting(snapshot.ads)
            await self._job_cache.hold_all()
            await self._job_cache.admit(snapshot.ads)
            for _ in self._polls.reconcile_in_steps(question, snapshot, backfill_before):
                await self._db.yield_to_queries()
            moved = self.state.history_cursor != snapshot.history_cursor
            self.state.history_cursor = snapshot.history_cursor
            await self._job_cache.save(self.state if moved else None)
            self._still_queued = {tracked.row for tracked in self._polls.queued if tracked.row and tracked.job.ended_at}

    async def adopt(self, snapshot: Snapshot) -> None:
        """As `reconcile`, for a listing of some jobs, which says nothing of the others."""
        async with self._turn:
            self._source_jobs.stop_expecting(snapshot.ads)
            await self._job_cache.hold_all()
            await self._job_cache.admit(snapshot.ads)
            self._polls.hear(snapshot, backfill_before=0)
            await self._job_cache.save()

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
            event = Event(type=kind, time=to_datetime(int(time.time())), source=self._source_jobs.source, reason=reason)
            await self._job_cache.save()
            await self._store.save(Changes(events=[(None, event)]), state=self.state)
            return True

    def logs_in_use(self) -> tuple[set[str], set[int]]:
        """The paths and the files that active jobs write to."""
        active = list(self._source_jobs.active())
        paths = {tracked.job.log for tracked in active if tracked.job.log}
        return paths, {file for tracked in active for file in tracked.tracking.files}

    async def prune(self, stored_before: float, skew: float) -> None:
        more = True
        while more:
            async with self._turn:
                await self._job_cache.save()
                # An ended job that is still queued will be removed one day, and must not be taken for a new one then.
                spare = self._still_queued | self._source_jobs.ended_rows()
                more = await retention.prune_jobs(
                    self._db, self._source_jobs.source, self.state, stored_before, skew, spare
                )
                self._source_jobs.pruned_until = self.state.pruned_until

    async def _fold(self, evidence: list[tuple[LogOrigin, list[Observation | Factory]]]) -> None:
        # Parsing them has already kept clients waiting.
        handled = sum(len(batch) for _, batch in evidence)
        for origin, batch in evidence:
            for start in range(0, len(batch), _EVENTS_AT_ONCE):
                if handled >= _EVENTS_AT_ONCE:
                    await self._db.yield_to_queries()
                    handled = 0
                self._source_jobs.read(part := batch[start : start + _EVENTS_AT_ONCE], origin)
                handled += len(part)
