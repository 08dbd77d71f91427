"""The only writer of a source's jobs other than tasks: it applies evidence, and commits them with its position."""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Self

import structlog
from msgspec import msgpack

from monitor.engine.ingest.allocation_jobs import AllocationJobs
from monitor.engine.ingest.job_cache import JobCache
from monitor.engine.ingest.rerun_links import RerunLinks
from monitor.engine.ingest.table_jobs import TableJobs
from monitor.model.ids import ClusterId
from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.pacing import let_other_tasks_run
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.positions import LogPosition, SourceState
from monitor.model.records import SOURCE_DOWN, SOURCE_UP, Event
from monitor.model.times import to_datetime
from monitor.rules.advice.problem_table import ProblemTable
from monitor.rules.jobs.dags import DAG_JOB_LOG
from monitor.rules.jobs.reconcile import PollReconciler
from monitor.rules.jobs.source_jobs import NO_PROBLEM_TABLE, SourceJobs
from monitor.rules.jobs.table import EVICTION_GRACE, SUBMITTED
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import retention
from monitor.store.database import Database
from monitor.store.reruns import Link
from monitor.store.source_store import SourceStore
from monitor.store.writes import Write

# About two milliseconds' work.
_EVENTS_AT_ONCE = 1000
# A log that gives this many events in one read has a backlog. Several of its reads share a commit, as a job is then
# written once for several of its events.
_BACKLOG_EVENTS = 500
# A commit's size bounds the memory that it takes, and the wait of a live log behind it.
EVENTS_PER_COMMIT = 16_000
_JOBS_PER_COMMIT = 5000

LogEvidence = list[tuple[LogOrigin, list[Observation | Factory]]]


class Tracker:
    """Applies one source's log events and polls to its jobs, one call at a time, and stores the result."""

    def __init__(self, db: Database, source_jobs: SourceJobs, state: SourceState) -> None:
        self._db, self._source_jobs, self.state = db, source_jobs, state
        self._store = SourceStore(db, source_jobs.source)
        self._polls = PollReconciler(source_jobs)
        self._lock = asyncio.Lock()
        self._table_jobs = TableJobs(db, source_jobs)
        self._allocation_jobs = AllocationJobs(db, source_jobs)
        self._links = RerunLinks(db, source_jobs.source)
        self._job_cache = JobCache(db, source_jobs, self._table_jobs, self._allocation_jobs, self._links)
        # It is set when jobs that were already stored may have turned out to be allocations.
        self.has_tied_allocations = asyncio.Event()
        # The clusters of tables that were just submitted. Some of their jobs may have been stored without a row.
        self._new_table_clusters: set[ClusterId] = set()
        self._unsaved_events = 0
        # When we first saw each pending eviction, by our monotonic clock. The key is its job and its time in the log.
        self._eviction_seen_at: dict[tuple[TrackedJob, float], float] = {}
        # The rows of the jobs that have ended, but were still in the queue at the last poll.
        self._ended_but_queued: set[int] = set()
        self._unknown_codes: set[int] = set()
        # When the latest poll was asked for, by our monotonic clock.
        self._poll_began = time.monotonic()
        # For each log with an event that is dated ahead of the host's clock: that date, and a sentence about it.
        self._future_dates: dict[str, tuple[float, str]] = {}

    @classmethod
    async def load(cls, db: Database, source: str, problems: ProblemTable = NO_PROBLEM_TABLE) -> Self:
        """Makes the tracker of this source, to go on from where the store says that it was."""
        store = SourceStore(db, source)
        state = await store.state()
        if state is None:
            state = SourceState(watched_since=time.time())
            await db.commit_or_queue([store.state_write(state)])
        tracker = cls(db, SourceJobs(source, await store.factories(), state.pruned_until, problems), state)
        await tracker._job_cache.load_unended()
        await tracker._table_jobs.load_clusters()
        await tracker._allocation_jobs.reload()
        await tracker._links.reload()
        return tracker

    async def read(self, evidence: LogEvidence, positions: Mapping[str, LogPosition], *, more: bool = False) -> None:
        """Applies the events that were read from some logs, and commits them with the positions that were reached.

        With `more` it may return before the commit, which a later `read` or `flush` then sees to.
        """
        await self._allocation_jobs.wait_for_answers(origin.path for origin, batch in evidence if _has_submit(batch))
        if any(_has_submit(batch) for _, batch in evidence):
            await self._links.wait_for_answers()
        async with self._lock:
            events = itertools.chain.from_iterable(batch for _, batch in evidence)
            ids = self._source_jobs.ids_needed(events)
            if logs := self._source_jobs.dags.logs_needed({origin.path for origin, _ in evidence}):
                ids |= await self._store.ids_in_logs(logs)
            await self._job_cache.load(ids)
            await self._apply_log_events(evidence)
            self._job_cache.note_positions(positions)
            sizes = [len(batch) for _, batch in evidence]
            self._unsaved_events += sum(sizes)
            has_room = self._unsaved_events < EVENTS_PER_COMMIT and self._job_cache.unsaved_id_count < _JOBS_PER_COMMIT
            if not (more and has_room and min(sizes, default=0) >= _BACKLOG_EVENTS):
                self._unsaved_events = 0
                await (self._job_cache.begin_saving() if more else self._job_cache.save())
            if more and sum(sizes) >= _BACKLOG_EVENTS:
                # The parsing of the next read can't pause.
                await let_other_tasks_run()

    async def flush(self) -> None:
        """Returns when all that has been read is stored."""
        async with self._lock:
            await self._job_cache.save()

    async def settle_evictions(self, looked_at: float, unfinished_files: Callable[[], set[int]]) -> None:
        """Makes idle each evicted job whose log has stayed silent for the grace period.

        Call it after reading all that the logs held at `looked_at`, by the monotonic clock. `unfinished_files` gives
        the files that may have more.
        """
        async with self._lock:
            pending, now = self._source_jobs.pending_evictions(), time.monotonic()
            keys = [(job, eviction.evidence.time) for job, eviction in pending]
            self._eviction_seen_at = {key: self._eviction_seen_at.get(key, now) for key in keys}
            due = [
                (job, eviction)
                for job, eviction in pending
                if self._eviction_seen_at[job, eviction.evidence.time] + EVICTION_GRACE <= looked_at
            ]
            unfinished = unfinished_files() if due else set()
            if confirmed := [(job, eviction) for job, eviction in due if eviction.file not in unfinished]:
                for job, eviction in confirmed:
                    self._source_jobs.confirm_eviction(job, eviction)
                await self._job_cache.save()

    def poll_request(self) -> PollRequest:
        """Returns what the next poll must cover."""
        self._poll_began = time.monotonic()
        return self._polls.next_request(self.state.history_cursor)

    def expect(self, snapshot: Snapshot) -> None:
        """Takes a poll's snapshot before the logs are read, so that their new jobs have the labels that it gives."""
        self._source_jobs.expect(snapshot.ads)
        for code in {ad.code for ad in snapshot.ads if ad.status is None} - self._unknown_codes:
            self._unknown_codes.add(code)
            structlog.get_logger().warning("a job has an unknown status", source=self._source_jobs.source, code=code)

    async def reconcile(self, request: PollRequest, snapshot: Snapshot, backfill_before: float) -> None:
        """Applies and commits a poll's snapshot. Call it after the logs have been read to their end."""
        await self._links.wait_for_answers()
        async with self._lock:
            await self._load_jobs_of(snapshot)
            self._take_back_future_times(now=snapshot.time + time.monotonic() - self._poll_began)
            for _ in self._polls.reconcile(request, snapshot, backfill_before):
                await let_other_tasks_run()
            has_moved = self.state.history_cursor != snapshot.history_cursor
            self.state.history_cursor = snapshot.history_cursor
            await self._job_cache.save(self.state if has_moved else None)
            self._ended_but_queued = {job.row for job in self._polls.queued if job.row and job.ended_at}
            await self._links.drop_hopeless()

    def expect_table(self, clusters: Collection[ClusterId]) -> None:
        """Takes the clusters of a table's submit, after its record is stored. Call `adopt` next."""
        self._table_jobs.clusters.update(clusters)
        self._new_table_clusters.update(clusters)

    async def expect_allocations(self) -> None:
        """Takes note of the stored allocations that have a submit's key, so that it recognises their jobs.

        Call it before such a submit, and again between the storing of its record and `adopt`.
        """
        async with self._lock:
            await self._allocation_jobs.reload()
            await self._job_cache.save()
            clusters = self._allocation_jobs.expected_clusters()
            stored = await self._store.ids_in_clusters(clusters) if clusters else []
            if ids := set(filter(self._allocation_jobs.is_expected, stored)):
                await self._save_again(ids)
                self.has_tied_allocations.set()

    async def link_tries(self, links: Sequence[Link], policy: str | None, submitted_at: float) -> None:
        """Does what `Source.link_tries` does, for jobs other than tasks."""
        async with self._lock:
            await self._links.add(links, policy, submitted_at)
            await self._save_again({new_id for _, _, new_id in links})

    async def adopt(self, snapshot: Snapshot) -> None:
        """Applies and commits a listing of some jobs, such as those just submitted. It says nothing of the others."""
        async with self._lock:
            await self._load_jobs_of(snapshot)
            for _ in self._polls.apply_listed(snapshot, backfill_before=0):
                await let_other_tasks_run()
            await self._job_cache.save()
            await self._give_rows_to_stored_jobs()

    async def amend(self, ids: set[str], change: Callable[[TrackedJob], object], writes: Sequence[Write] = ()) -> None:
        """Calls `change` on every submission of these ids, ended or not, and commits those that it changed.

        It is for details that come from neither a log nor a poll. `change` must leave the status alone.
        The `writes` are part of the same transaction.
        """
        async with self._lock:
            jobs, changes = await self._job_cache.submissions_of(ids), self._source_jobs.changes
            for job in jobs:
                before = msgpack.encode(job)
                change(job)
                if msgpack.encode(job) != before:
                    changes.jobs[job] = None
                    if job.problem:
                        self._source_jobs.update_problem(job, len(changes.transitions))
            await self._job_cache.save(other_writes=writes)

    async def heartbeat(self) -> None:
        """Returns when the call that is under way, if any, has ended. That shows that the tracker is not stuck."""
        async with self._lock:
            pass

    async def report_health(self, reason: str | None) -> bool:
        """Records that the source is down for this reason, or with None that it is up. Returns whether that is news."""
        async with self._lock:
            if self.state.down == (reason is not None):
                return False
            self.state.down = reason is not None
            kind = SOURCE_DOWN if self.state.down else SOURCE_UP
            event = Event(type=kind, time=to_datetime(int(time.time())), source=self._source_jobs.source, reason=reason)
            await self._job_cache.save()
            await self._store.save_health(self.state, event)
            return True

    def log_problems(self) -> dict[str, str]:
        """Returns what polls have shown to be wrong with some logs, by path, in words for `jobtrail status`."""
        return {path: problem for path, (_, problem) in self._future_dates.items()}

    def ids_without_status(self) -> set[str]:
        """Returns some of the ids that logs have had events of, but none that gives a status."""
        return self._source_jobs.ids_without_status

    def logs_in_use(self) -> tuple[set[str], set[int]]:
        """Returns the paths and the numbers of the files that active jobs write to."""
        active = list(self._source_jobs.active())
        return {job.log for job in active if job.log}, {file for job in active for file in job.files}

    async def prune(self, stored_before: float, skew: float) -> None:
        """Deletes the ended jobs that were last stored before then, and whose events are gone."""
        more = True
        while more:
            async with self._lock:
                await self._job_cache.save()
                # An ended job that is still queued will be removed one day, and must not be taken for a new one then.
                spare = self._ended_but_queued | self._source_jobs.ended_rows()
                source = self._source_jobs.source
                more = await retention.prune_jobs(self._db, source, self.state, stored_before, skew, spare)
                self._source_jobs.pruned_until = self.state.pruned_until

    def _take_back_future_times(self, now: float) -> None:
        """Keeps a wrong date in a log from outranking the polls, and warns of it until the host's clock reaches it."""
        self._future_dates = {path: found for path, found in self._future_dates.items() if found[0] > now}
        for job, wrong in self._polls.take_back_future_times(int(now)).items():
            for path in job.seen_in_logs:
                if path not in self._future_dates:
                    problem = (
                        f"an event of job {job.id} is dated {round((wrong - now) / 60)} min in the future: "
                        "check the host's clock, and `timezone` in the config"
                    )
                    self._future_dates[path] = wrong, problem
                    logger = structlog.get_logger().bind(source=self._source_jobs.source)
                    logger.warning("a log is ahead of the clock", file=path, found=problem)

    async def _save_again(self, ids: set[str]) -> None:
        """Saves the known jobs with these ids, which marks those that have turned out to be allocations or reruns."""
        self._source_jobs.changes.jobs |= dict.fromkeys(await self._job_cache.submissions_of(ids))
        await self._job_cache.save()

    async def _give_rows_to_stored_jobs(self) -> None:
        """Fills in the jobs of new tables that a poll or a log showed before their submit was recorded."""
        clusters, self._new_table_clusters = self._new_table_clusters, set()
        ids = await self._store.ids_in_clusters(clusters) if clusters else []
        for start in range(0, len(ids), _JOBS_PER_COMMIT):
            some = set(ids[start : start + _JOBS_PER_COMMIT])
            await self._job_cache.load(some)
            filled = await self._table_jobs.fill_in(job for id in some for job in self._source_jobs.jobs.get(id, ()))
            self._source_jobs.changes.jobs |= dict.fromkeys(filled)
            await self._job_cache.save()

    async def _load_jobs_of(self, snapshot: Snapshot) -> None:
        self._source_jobs.stop_expecting(snapshot.ads)
        await self._job_cache.keep_all_unended()
        await self._job_cache.load(self._source_jobs.ids_needed(snapshot.ads))

    async def _apply_log_events(self, evidence: LogEvidence) -> None:
        # Parsing them has already kept other tasks waiting.
        since_pause = sum(len(batch) for _, batch in evidence)
        # The log of a DAG's own job goes first, as it says which run of the DAG the nodes are of.
        for origin, batch in sorted(evidence, key=lambda each: not each[0].path.endswith(DAG_JOB_LOG)):
            for start in range(0, len(batch), _EVENTS_AT_ONCE):
                if since_pause >= _EVENTS_AT_ONCE:
                    await let_other_tasks_run()
                    since_pause = 0
                part = batch[start : start + _EVENTS_AT_ONCE]
                self._source_jobs.apply_log_events(part, origin)
                since_pause += len(part)


def _has_submit(batch: list[Observation | Factory]) -> bool:
    return any(isinstance(seen, Observation) and seen.cause is SUBMITTED for seen in batch)
