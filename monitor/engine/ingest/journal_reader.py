"""Follows the journals of one source's sampled jobs, and stores their samples. These bypass the state machine."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import islice

from msgspec import Struct

from monitor.engine.ingest.table_jobs import is_from
from monitor.engine.ingest.tracker import Tracker
from monitor.hosts.files import ByteRange, Files, FileStat, LocalFiles, ShellFiles, Unreadable
from monitor.hosts.host import Host
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from monitor.model.ids import ClusterId, split_id
from monitor.model.pacing import Pace
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.samples.journal import JournalParser
from monitor.rules.samples.usage import add_samples
from monitor.schedulers.sampling import journal_path
from monitor.store import submit_records
from monitor.store.database import Database
from monitor.store.journals import JournalStore, JournalUpdate
from monitor.store.source_store import SourceStore

# One turn takes two commands, and is bounded by these.
_JOURNALS_PER_TURN = 1000
_BYTES_PER_TURN = 4 * 1024 * 1024
_BYTES_PER_JOURNAL = 256 * 1024
# On NFS a file can be longer than its stat says.
_BYTES_PAST_THE_END = 4096
_PACE = Pace(4, shortest=1, longest=30)
_LONGEST_WAIT_SECONDS = 30
# How long a journal is followed after its job has stopped. NFS can hide a write for a minute.
_LATE_SECONDS = 120


class _Journal(Struct):
    """A journal that is being followed."""

    path: str
    # The seconds between two samples.
    every: float
    # By the scheduler's clock. It is None while the job is on a slot.
    stopped_at: float | None
    # The file as it was when it was last read to its end.
    stat: FileStat | None = None
    # By our monotonic clock. At 0 it is read whatever its stat says.
    due_at: float = 0
    error: str | None = None


class JournalReader:
    """Reads the journals of the sampled jobs that run or have just stopped. With no such job it runs no command."""

    def __init__(self, source: str, host: Host, tracker: Tracker, db: Database, now: Callable[[], float]) -> None:
        """`now` gives the time by the scheduler's clock."""
        self._source, self._tracker, self._db, self._now = source, tracker, db, now
        self._store = JournalStore(db, source)
        # A shell of its own, so that a journal on a hung file server delays no log.
        self._files: Files = LocalFiles() if host.is_local else ShellFiles(host.new_shell())
        # The sampled clusters, and those of them whose stored jobs have yet to be looked through.
        self.clusters: set[ClusterId] = set()
        self._new_clusters: set[ClusterId] = set()
        self._has_new_clusters = asyncio.Event()
        self._seq = db.last_seq
        # By the jobs' rows. `_changed` has the jobs whose status has changed since they were last looked at.
        self._followed: dict[int, _Journal] = {}
        self._changed: set[int] = set()
        self._lock = asyncio.Lock()

    async def load(self) -> None:
        """Learns from the store which clusters are sampled."""
        self.follow(await self._store.sampled_clusters())

    def follow(self, clusters: Collection[ClusterId]) -> None:
        """Follows the journals of these clusters' jobs. Call it once the record of their submit is stored."""
        if clusters:
            if not self.clusters:
                self._seq = self._db.last_seq
            self.clusters.update(clusters)
            self._new_clusters.update(clusters)
            self._has_new_clusters.set()

    async def wait_until_needed(self) -> None:
        """Returns when the source has a sampled cluster."""
        if not self.clusters:
            await self._has_new_clusters.wait()

    async def run(self) -> None:
        """Reads journals as they fall due, until it is cancelled."""
        backoff = Backoff()
        while True:
            began = time.monotonic()
            try:
                await self._read_due(began)
            except SourceError:
                # The source's health already says what is wrong with the host.
                await asyncio.sleep(backoff.delay())
                continue
            backoff.reset()
            await asyncio.sleep(_PACE.pause_after(time.monotonic() - began))
            if not (self._followed or self._changed):
                await self._db.wait_for_events_or(self._seq, self._has_new_clusters)

    async def read_all(self) -> None:
        """Reads each journal that is followed to its end, due or not. Raises SourceError."""
        await self._find_changed()
        await self._read_to_end({*self._followed, *self._changed})

    async def read_one(self, row: int) -> str | None:
        """Reads one job's journal to its end, even long after the job's own. Returns why it can't, if so."""
        async with self._lock:
            await self._start_following([row])
            journal = self._followed.get(row)
        try:
            await self._read_to_end({row})
        except SourceError as error:
            return str(error)
        return journal.error if journal else None

    async def is_sampled(self, job: TrackedJob) -> bool:
        """Returns whether the submit that made this job asked for samples."""
        return bool(await self._journals_of([job]))

    async def _read_due(self, now: float) -> None:
        await self._find_changed()
        due = {row for row, journal in self._followed.items() if journal.due_at <= now} | self._changed
        while due:
            # A long journal has one turn in a round, so that it holds up no other.
            await self._take_turn(due, set())

    async def _read_to_end(self, rows: set[int]) -> None:
        while rows:
            await self._take_turn(rows, rows)

    async def _find_changed(self) -> None:
        async with self._lock:
            until, new_clusters = self._db.last_seq, set(self._new_clusters)
            self._has_new_clusters.clear()
            if new_clusters:
                self._changed.update(await self._store.unclosed_rows(new_clusters))
            if until > self._seq:
                self._changed.update(await self._store.changed_rows(self.clusters, self._seq, until))
            self._seq = until
            self._new_clusters -= new_clusters

    async def _take_turn(self, due: set[int], unfinished: set[int]) -> None:
        """Reads some journals, and takes their rows out of `due`. Adds those that have more to `unfinished`."""
        async with self._lock:
            rows = set(islice(due, _JOURNALS_PER_TURN))
            due -= rows
            await self._start_following(rows & self._changed)
            journals = {row: self._followed[row] for row in rows if row in self._followed}
            stats = await self._files.stat({journal.path for journal in journals.values()})
            closing = {row for row, journal in journals.items() if self._seconds_stopped(journal) > _LATE_SECONDS}
            updates = await self._store.load(
                row
                for row, journal in journals.items()
                if row in closing or not journal.due_at or stats.get(journal.path) != journal.stat
            )
            ranges, postponed = _plan_reads(journals, updates, stats)
            has_more = await self._read(journals, updates, ranges)
            # With no journal there is nothing to store, but that none is expected any more.
            to_save = (ranges.keys() | closing) - postponed
            await self._save([update for row, update in updates.items() if row in to_save], closing - has_more)
            due |= postponed
            unfinished |= has_more
            for row, journal in journals.items():
                if row in postponed or row in has_more:
                    journal.due_at = 0
                elif row in closing:
                    del self._followed[row]
                else:
                    wait = journal.every if journal.stopped_at is None else self._seconds_stopped(journal)
                    journal.stat = None if journal.error else stats.get(journal.path)
                    journal.due_at = time.monotonic() + min(wait / 2, _LONGEST_WAIT_SECONDS)

    def _seconds_stopped(self, journal: _Journal) -> float:
        return 0 if journal.stopped_at is None else abs(self._now() - journal.stopped_at)

    async def _start_following(self, rows: Collection[int]) -> None:
        """Follows the journals of those of these jobs that are sampled, as fits the status that each has now."""
        if rows:
            self._followed |= await self._journals_of([each.job for each in (await self._store.load(rows)).values()])
            self._changed.difference_update(rows)

    async def _journals_of(self, jobs: Collection[TrackedJob]) -> dict[int, _Journal]:
        records = defaultdict(list)
        clusters = {split_id(job.id)[0] for job in jobs} & self.clusters
        for record in await submit_records.of_clusters(self._db, self._source, clusters):
            for cluster in record.clusters:
                records[cluster].append(record)
        factories = {each.cluster: each for each in await SourceStore(self._db, self._source).factories()}
        journals = {}
        for job in jobs:
            cluster = split_id(job.id)[0]
            # An id can be reused, by another submit of ours or by anybody else's.
            made_by = [each for each in records[cluster] if is_from(job, each, (), factories.get(cluster))]
            submit = max(made_by, key=lambda each: each.context.time, default=None)
            if job.row and submit and submit.request and submit.request.sample_seconds:
                path, stopped_at = journal_path(submit.context, job.id), None if job.status in ON_A_SLOT else job.since
                journals[job.row] = _Journal(path, submit.request.sample_seconds, stopped_at)
        return journals

    async def _read(
        self, journals: dict[int, _Journal], updates: dict[int, JournalUpdate], ranges: dict[int, ByteRange]
    ) -> set[int]:
        """Reads the ranges into the updates, and returns the rows of the journals that have more."""
        contents, now, has_more = await self._files.read(list(ranges.values())), self._now(), set()

        def parse() -> None:
            for (row, byte_range), data in zip(ranges.items(), contents, strict=True):
                (job, state, new), journal = updates[row], journals[row]
                journal.error = data.why if isinstance(data, Unreadable) else None
                if isinstance(data, Unreadable):
                    continue
                if not state.is_same_file(data):
                    state.rewind()
                    has_more.add(row)
                    continue
                offset = state.offset
                new += JournalParser(state, job, journal.every, now).parse(data)
                if len(data) == byte_range.length and state.offset > offset:
                    has_more.add(row)

        await asyncio.to_thread(parse)
        return has_more

    async def _save(self, updates: list[JournalUpdate], closed: Collection[int]) -> None:
        by_row = {update.job.row: update for update in updates}

        def amend(job: TrackedJob) -> None:
            if update := by_row.get(job.row):
                add_samples(job, update.state, update.new)

        if updates:
            ids = {update.job.id for update in updates if update.state.attempts}
            await self._tracker.amend(ids, amend, await self._store.writes(updates, closed))


def _plan_reads(
    journals: dict[int, _Journal], updates: dict[int, JournalUpdate], stats: dict[str, FileStat]
) -> tuple[dict[int, ByteRange], set[int]]:
    """Returns what to read of each journal that exists, and the rows of those that this turn has no room for."""
    ranges, postponed, room = {}, set(), _BYTES_PER_TURN
    for row, (_, state, _) in updates.items():
        stat = stats.get(path := journals[row].path)
        if not (stat and stat.is_file):
            continue
        if room <= 0:
            postponed.add(row)
            continue
        length = min(max(stat.size, state.offset) - state.read_from, _BYTES_PER_JOURNAL)
        ranges[row] = ByteRange(path, state.read_from, length + _BYTES_PAST_THE_END)
        room -= length
    return ranges, postponed
