"""Follows one source's packs, and does to their tasks what control asks for."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Protocol, TypeVar

import structlog

from monitor.engine.ingest.allocation_reader import LATE_SECONDS, AllocationReader
from monitor.engine.ingest.result_collector import ResultCollector
from monitor.engine.ingest.task_tracker import TaskTracker
from monitor.hosts.files import Files, LocalFiles, ShellFiles
from monitor.hosts.host import Host
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from monitor.model.pacing import Pace
from monitor.model.problems import Diagnosis
from monitor.model.status import JobStatus
from monitor.model.text import printable
from monitor.rules.jobs.table import ACTIVE
from monitor.rules.samples.notes import has_run
from monitor.schedulers.pack_files import UNFINISHED_EXIT_CODE
from monitor.schedulers.scheduler import Scheduler
from monitor.store.allocations import AllocationKey, AllocationStore, OpenAllocation, close_write
from monitor.store.database import Database
from monitor.store.packs import Allocation, Pack
from monitor.store.reruns import Link
from monitor.store.tasks import TaskStore
from monitor.store.writes import Write

T = TypeVar("T")
_PACE = Pace(1, shortest=0.5, longest=10)
_COLLECTING_PACE = Pace(4, shortest=5, longest=60)
# How long the last lines of a runner that was killed may take to show.
_KILLED_SECONDS = 5


class Shield(Protocol):
    """Runs work to its end even if the caller is cancelled, and gives its result or its SourceError."""

    async def __call__(self, work: Callable[[], Awaitable[T]], /) -> T: ...


class SourcePacks:
    """The packs of one source while it runs. After that, what would need work raises NoDaemon."""

    def __init__(
        self, db: Database, source: str, host: Host, scheduler: Scheduler, now: Callable[[], float], shield: Shield
    ) -> None:
        """`now` gives the time by the scheduler's clock."""
        self._db, self._source, self._now, self._shield = db, source, now, shield
        self._store, self._tasks = AllocationStore(db, source), TaskTracker(db, source, now)
        # A shell of its own, so that a journal on a hung file server delays no log.
        files: Files = LocalFiles() if host.is_local else ShellFiles(host.new_shell())
        self._reader = AllocationReader(db, source, files, self._tasks, now)
        self._collector = ResultCollector(
            self._store, self._tasks.packs, partial(scheduler.controller, host.new_shell())
        )
        self._is_needed = asyncio.Event()

    @property
    def is_in_use(self) -> bool:
        """Whether the source has had a pack with work left since it began to run."""
        return self._is_needed.is_set()

    def journal_problems(self) -> dict[str, str]:
        """Returns what is wrong with some of the allocations' journals, by path."""
        return self._reader.problems()

    async def load(self) -> None:
        """Learns from the store which packs have work left."""
        if await self._tasks.load():
            self._is_needed.set()

    async def keep_making_tasks(self) -> None:
        """Makes tasks, and tells them of their blockers' ends, until it is cancelled."""
        await self._tasks.run()

    async def wait_until_needed(self) -> None:
        """Returns when the source has a pack with work left."""
        await self._is_needed.wait()

    async def follow_journals(self, has_tied: asyncio.Event) -> None:
        """Reads the allocations' journals as they grow, until it is cancelled.

        `has_tied` is set when an allocation gets its job without an event.
        """
        backoff = Backoff()
        while True:
            began, seq, packs = time.monotonic(), self._db.last_seq, len(self._tasks.packs)
            try:
                has_more = await self._reader.read_changed()
            except SourceError:
                # The source's health already says what is wrong with the host.
                await asyncio.sleep(backoff.delay())
                continue
            backoff.reset()
            if not has_more:
                await asyncio.sleep(_PACE.pause_after(time.monotonic() - began))
            if has_more is None and packs == len(self._tasks.packs):
                await self._db.wait_for_events_or(seq, has_tied)
                has_tied.clear()

    async def collect_results(self) -> None:
        """Has the allocations' journals and output brought home every few seconds, until it is cancelled."""
        last_error = None
        while True:
            began = time.monotonic()
            try:
                is_on_slot = await self._collector.collect()
                # Those may have stopped so long ago that they are no longer followed.
                await self._reader.read_to_end([key for key, is_so in is_on_slot.items() if not is_so])
                last_error = None
            except SourceError as error:
                if last_error != (last_error := printable(str(error))):
                    structlog.get_logger().warning("results can't be collected", source=self._source, reason=last_error)
            await asyncio.sleep(_COLLECTING_PACE.pause_after(time.monotonic() - began))

    async def make_tasks(self, pack: Pack) -> None:
        """Stores the next tasks of a stored pack, unless it has them all. The rest are made in the background."""
        self._is_needed.set()
        if not self._tasks.has_all(pack):
            await self._shield(lambda: self._tasks.make_some(pack))

    async def link_tries(self, links: Sequence[Link], policy: str | None, submitted_at: float) -> None:
        """Does what `Source.link_tries` does, for tasks."""
        await self._shield(lambda: self._tasks.link_tries(links, policy, submitted_at))

    async def read_journals(self) -> None:
        """Returns when the journals that are followed have been read to their end. Raises SourceError."""
        if self.is_in_use:
            await self._shield(self._reader.read_to_end)

    async def close(self, pack: Pack, numbers: Collection[int]) -> dict[int, list[int]]:
        """Reads the journals of allocations that have left the queue for the last time, and gives their unended rows.

        It leaves out an allocation whose journal may have more to show, so ask again later. Raises SourceError.
        """
        await self.make_tasks(pack)
        return await self._shield(lambda: self._close(pack, numbers)) if self._tasks.has_all(pack) else {}

    async def move(self, pack: Pack, allocations: Collection[Allocation], writes: Sequence[Write] = ()) -> None:
        """Stores new allocations and puts their rows' tasks in them, in one commit with the writes."""
        await self._shield(lambda: self._tasks.move(pack, allocations, writes))

    async def remove(
        self,
        pack: Pack,
        rows: Iterable[int],
        reason: str,
        problem: Diagnosis | None = None,
        status: JobStatus = JobStatus.REMOVED,
    ) -> int:
        """Ends those of these rows' tasks that have not ended, and removes their dependants. Returns the first count.

        Without a `problem`, it is somebody's wish. With one, the `status` may also be `failed`.
        """

        async def remove() -> int:
            count = await self._tasks.remove(pack, rows, reason, problem, status)
            await self._tasks.tell_all(pack)
            return count

        return await self._shield(remove)

    async def _close(self, pack: Pack, numbers: Collection[int]) -> dict[int, list[int]]:
        keys = [AllocationKey(pack.id, number) for number in numbers]
        # Only a read that begins after the wait for late lines is over may be the last.
        began, before = self._now(), await self._store.load(keys)
        await self._collector.collect(keys)
        await self._reader.read_to_end([each.key for each in before])
        unreadable = set(self._reader.errors)
        await self._tasks.tell_all(pack)
        async with self._reader.lock:
            unended = await TaskStore(self._db, pack).unended_rows(numbers)
            jobs = {each.key: each.job for each in before}
            stopped_for = dict[AllocationKey, str | None].fromkeys(keys)
            for key, job, journal in await self._store.load(keys):
                stopped_for[key] = journal.stopped_for(job)
                is_read = key in jobs and key not in unreadable
                if unended[key.number] and not (is_read and _is_whole(OpenAllocation(key, jobs[key], journal), began)):
                    del unended[key.number]
            await self._db.commit(
                [close_write({key: why for key, why in stopped_for.items() if key.number in unended})]
            )
        return unended


def _is_whole(allocation: OpenAllocation, read_at: float) -> bool:
    """Returns whether a journal that was read to its end at this time can be taken to have no more to show."""
    _, job, journal = allocation
    if job.status in ACTIVE:
        return False
    if journal.done == "finished" or not (has_run(job) or journal.offset or job.status is JobStatus.COMPLETED):
        return True
    if job.status is not JobStatus.COMPLETED and journal.stopped_for(job) not in (None, "checkpoint"):
        return True
    # A runner that exits by itself has written its last line, which only the file system can be hiding.
    has_exited = job.status is JobStatus.COMPLETED or job.exit_code == UNFINISHED_EXIT_CODE
    return abs(read_at - job.since) > (LATE_SECONDS if has_exited else _KILLED_SECONDS)
