"""The only writer of a source's tasks. It loads those that a change is about, and keeps none in memory."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from monitor.engine.ingest.rerun_links import RerunLinks
from monitor.engine.ingest.task_maker import TASKS_PER_COMMIT, TaskMaker
from monitor.model.pacing import let_other_tasks_run
from monitor.model.pack_journal import PackLine
from monitor.model.problems import Diagnosis
from monitor.model.status import JobStatus
from monitor.rules.advice import task_problems
from monitor.rules.jobs.allocation_journal import AllocationRun
from monitor.rules.jobs.tasks import TaskChanges, task_id
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.samples.journal import JournalParser
from monitor.rules.samples.journal_lines import Line
from monitor.rules.samples.usage import add_samples
from monitor.store import packs
from monitor.store.allocations import AllocationKey, AllocationStore, OpenAllocation, journal_write
from monitor.store.database import Database
from monitor.store.journals import JournalStore, JournalUpdate
from monitor.store.packs import Allocation, Pack
from monitor.store.reruns import Link
from monitor.store.source_store import SourceStore
from monitor.store.tasks import TaskStore
from monitor.store.writes import Write

# About two milliseconds' work.
_AT_ONCE = 200

# An allocation, the next lines of its journal, and whether those are the last for now.
JournalPart = tuple[OpenAllocation, list[PackLine], bool]


class TaskTracker:
    """Makes, changes and moves one source's tasks, one commit at a time. No call may be cancelled but by its end."""

    def __init__(self, db: Database, source: str, now: Callable[[], float]) -> None:
        """`now` gives the time by the scheduler's clock."""
        self._db, self._source, self._now = db, source, now
        # By id: the packs whose allocations may be open, and the makers of those that still lack tasks.
        self.packs: dict[str, Pack] = {}
        self._makers: dict[str, TaskMaker] = {}
        # The packs in which a task may have yet to be told of a blocker's end.
        self._with_news: dict[str, Pack] = {}
        self._links = RerunLinks(db, source)
        self._has_work = asyncio.Event()
        self._lock = asyncio.Lock()
        # Held throughout a removal, so that none of its tasks is taken for the dependant of another.
        self._removing = asyncio.Lock()

    async def load(self) -> bool:
        """Learns from the store which packs have work left, and returns whether any has."""
        await self._links.reload()
        for id in await AllocationStore(self._db, self._source).open_packs():
            if pack := await packs.with_id(self._db, id):
                await self._take_up(pack)
        return self._has_work.is_set()

    async def run(self) -> None:
        """Makes tasks and tells them of their blockers' ends, in turns among the packs, until it is cancelled."""
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            while self._makers or self._with_news:
                for id in list(self._makers):
                    await self.make_some(self.packs[id])
                for pack in list(self._with_news.values()):
                    await self._tell_some(pack)

    def has_all(self, pack: Pack) -> bool:
        """Returns whether all of a pack's tasks are stored."""
        return pack.id in self.packs and pack.id not in self._makers

    def is_ready(self, key: AllocationKey) -> bool:
        """Returns whether the lines of this allocation's journal can be applied yet."""
        return key.pack not in self._makers or self._makers[key.pack].is_ready(key.number)

    async def make_some(self, pack: Pack) -> None:
        """Stores the next of a pack's tasks, if it lacks any. `run` goes on with the rest."""
        async with self._lock:
            if pack.id not in self.packs:
                await self._take_up(pack)
            if maker := self._makers.get(pack.id):
                changes, writes = await maker.make_some()
                await self._commit(changes, writes)
                if maker.is_done:
                    del self._makers[pack.id]

    async def make_all(self, pack: Pack) -> None:
        """Returns when all of a pack's tasks are stored."""
        while not self.has_all(pack):
            await self.make_some(pack)

    async def tell_all(self, pack: Pack) -> None:
        """Returns when each of a pack's tasks has been told of its blockers' ends."""
        while pack.id in self._with_news:
            await self._tell_some(pack)

    async def apply(self, parts: Sequence[JournalPart], other_writes: Sequence[Write]) -> None:
        """Applies lines of journals, and commits the tasks with their samples and with how far each has been read."""
        async with self._lock:
            changes, writes, by_pack = TaskChanges(), list(other_writes), defaultdict(list)
            for part in parts:
                by_pack[part[0].key.pack].append(part)
            for id, own in by_pack.items():
                writes += await self._apply_to_pack(self.packs[id], own, changes)
            writes.append(journal_write(allocation for allocation, _, _ in parts))
            await self._commit(changes, writes, [self.packs[id] for id in by_pack])

    async def remove(
        self, pack: Pack, rows: Iterable[int], reason: str, problem: Diagnosis | None, status: JobStatus
    ) -> int:
        """Gives this final status to those of these rows' tasks that have not ended, and returns how many they are."""
        await self.make_all(pack)
        problem, wanted, count = problem or task_problems.of_removal(reason), sorted(rows), 0
        async with self._removing:
            for start in range(0, len(wanted), TASKS_PER_COMMIT):
                async with self._lock:
                    tasks = await TaskStore(self._db, pack).load(wanted[start : start + TASKS_PER_COMMIT])
                    changes, now = TaskChanges(), self._now()
                    for index, task in enumerate(tasks.values(), 1):
                        changes.give_up(task, now, reason, problem, status)
                        if index % _AT_ONCE == 0:
                            await let_other_tasks_run()
                    await self._commit(changes, [], [pack])
                    count += len(changes.jobs)
        return count

    async def move(self, pack: Pack, allocations: Collection[Allocation], other_writes: Sequence[Write]) -> None:
        """Stores new allocations and puts their rows' tasks in them, in one commit with the other writes."""
        await self.make_all(pack)
        moving = TaskStore(self._db, pack).move_write((each.number, each.rows) for each in allocations)
        async with self._lock:
            await self._db.commit([*packs.allocation_writes(self._source, allocations), moving, *other_writes])

    async def link_tries(self, links: Sequence[Link], policy: str | None, submitted_at: float) -> None:
        """Does what `Source.link_tries` does, for tasks."""
        async with self._lock:
            await self._links.add(links, policy, submitted_at)
            changes = TaskChanges()
            changes.jobs |= dict.fromkeys(await self._links.store.tasks([new_id for _, _, new_id in links]))
            await self._commit(changes, [])

    async def _take_up(self, pack: Pack) -> None:
        made = await TaskStore(self._db, pack).made_count() or 0
        if made < pack.task_count:
            self._makers[pack.id] = await TaskMaker.load(self._db, pack, made)
        else:
            self._with_news[pack.id] = pack
        self.packs[pack.id] = pack
        self._has_work.set()

    async def _apply_to_pack(self, pack: Pack, parts: Sequence[JournalPart], changes: TaskChanges) -> list[Write]:
        needed = [allocation.journal.rows_needed(lines) for allocation, lines, _ in parts]
        tasks = await TaskStore(self._db, pack).load(set().union(*needed))
        samples: dict[TrackedJob, list[Line]] = {}
        for ((key, job, journal), lines, is_end), rows in zip(parts, needed, strict=True):
            own = {row: task for row in rows if (task := tasks.get(row)) and task.allocation_number == key.number}
            run = AllocationRun(journal, job, own, changes, self._now())
            for index, line in enumerate(lines, 1):
                run.apply(line)
                if index % _AT_ONCE == 0:
                    await let_other_tasks_run()
            if is_end:
                run.finish()
            samples |= {own[row]: new for row, new in run.samples.items()}
            await asyncio.sleep(0)
        return await self._add_samples(pack, samples, changes) if samples else []

    async def _add_samples(
        self, pack: Pack, samples: dict[TrackedJob, list[Line]], changes: TaskChanges
    ) -> list[Write]:
        store, updates = JournalStore(self._db, self._source), []
        stored = await store.load(task.row or 0 for task in samples)
        for task, lines in samples.items():
            state = stored[task.row or 0].state
            # The allocation's journal may be read again from its start.
            state.rewind()
            new = JournalParser(state, task, pack.request.sample_seconds or 1, self._now()).take(lines)
            add_samples(task, state, new)
            changes.jobs[task] = None
            updates.append(JournalUpdate(task, state, new))
            await asyncio.sleep(0)
        return await store.writes(updates, closed=())

    async def _tell_some(self, pack: Pack) -> None:
        """Unblocks or removes some of the tasks whose blockers have ended."""
        async with self._removing, self._lock:
            store, changes, now = TaskStore(self._db, pack), TaskChanges(), self._now()
            ends = await store.ended_blockers(TASKS_PER_COMMIT)
            tasks = await store.load(
                {each.row for each in ends if each.is_free or each.outcome is not JobStatus.COMPLETED}
            )
            for index, (row, blocker, outcome, since, is_free) in enumerate(ends, 1):
                if is_free and row in tasks:
                    changes.unblock(tasks[row], since)
                elif outcome is not JobStatus.COMPLETED and row in tasks:
                    problem = task_problems.of_blocker(task_id(pack.id, blocker), outcome)
                    changes.give_up(tasks[row], now, problem.summary, problem)
                if index % _AT_ONCE == 0:
                    await let_other_tasks_run()
            if ends:
                await self._commit(changes, store.told_writes(ends))
            if len(ends) < TASKS_PER_COMMIT:
                self._with_news.pop(pack.id, None)

    async def _commit(self, changes: TaskChanges, other_writes: Iterable[Write], ended_in: Iterable[Pack] = ()) -> None:
        """Commits the changes, and marks the ends among them for the tasks that wait in the packs of `ended_in`."""
        links = await self._links.complete(changes.jobs, self._links.store.tasks)
        writes, events = await SourceStore(self._db, self._source).encode(changes, {}, None)
        for pack in ended_in:
            marks = TaskStore(self._db, pack).end_writes(changes.transitions)
            if any(write[-1] for write in marks):
                writes += marks
                self._with_news[pack.id] = pack
                self._has_work.set()
        await self._db.commit([*writes, links, *other_writes], events)
