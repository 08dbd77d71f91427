"""Makes a pack's tasks from its table, some at a time."""

import asyncio
from array import array
from collections.abc import Iterable
from typing import Self

from monitor.engine.ingest.table_jobs import row_filler
from monitor.model.observations import Factory
from monitor.model.pacing import let_other_tasks_run
from monitor.model.pack_plan import PackTasks
from monitor.rules.jobs.tasks import TaskChanges, task_id
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import packs, param_tables
from monitor.store.database import Database
from monitor.store.packs import Allocation, Pack
from monitor.store.tasks import TaskStore
from monitor.store.writes import Write

# A whole number of the table's pages. The second bounds a commit of tasks that have many blockers each.
TASKS_PER_COMMIT = 2048
_BLOCKERS_PER_COMMIT = 20_000
# About two milliseconds' work.
_TASKS_AT_ONCE = 256


class TaskMaker:
    """Makes the tasks that one pack still lacks. It holds a few bytes for each row."""

    def __init__(
        self, db: Database, pack: Pack, tasks: PackTasks, allocations: Iterable[Allocation], made: int
    ) -> None:
        self._db, self._pack, self._tasks, self._made = db, pack, tasks, made
        self._allocation_of = array("i", [0]) * pack.task_count
        # By the allocations' numbers.
        self._last_rows: dict[int, int] = {}
        for allocation in allocations:
            self._last_rows[allocation.number] = max(allocation.rows, default=0)
            for row in allocation.rows:
                self._allocation_of[row] = allocation.number

    @classmethod
    async def load(cls, db: Database, pack: Pack, made: int) -> Self:
        """Returns the maker of a stored pack, of which this many tasks are stored."""
        allocations = await packs.allocations(db, pack.id, with_rows=True)
        return await asyncio.to_thread(cls, db, pack, await packs.load_tasks(db, pack), allocations, made)

    @property
    def is_done(self) -> bool:
        """Whether it has made every task."""
        return self._made >= self._pack.task_count

    def is_ready(self, number: int) -> bool:
        """Returns whether this allocation's tasks are all made, and so is any task that may wait for one of them."""
        return not self._tasks.blocker_starts and self._last_rows.get(number, self._made) < self._made

    async def make_some(self) -> tuple[TaskChanges, list[Write]]:
        """Returns the next tasks and what else to commit with them. An open factory stands for those that are left."""
        pack, request, context = self._pack, self._pack.request, self._pack.context
        rows = range(self._made, min(self._made + TASKS_PER_COMMIT, pack.task_count))
        columns, values = await param_tables.rows_at(self._db, request.table_id, rows) if request.table_id else ((), {})
        fill_in = row_filler(request, pack.command, columns, context.workdir)
        changes, blockers = TaskChanges(), list[tuple[int, int]]()
        for row in rows:
            task = self._new_task(row)
            if row in values:
                fill_in(task, values[row])
            changes.submit(task, waited_for := self._tasks.blockers(row))
            blockers += ((row, blocker) for blocker in waited_for)
            self._made += 1
            if len(blockers) >= _BLOCKERS_PER_COMMIT:
                break
            if self._made % _TASKS_AT_ONCE == 0:
                await let_other_tasks_run()
        if rows.start or not self.is_done:
            changes.factories[pack.id] = Factory(
                cluster=pack.id,
                time=context.time,
                open=not self.is_done,
                total=pack.task_count,
                made=self._made,
                owner=context.user,
                batch=request.batch,
            )
        return changes, TaskStore(self._db, pack).made_writes(self._made, blockers)

    def _new_task(self, row: int) -> TrackedJob:
        pack, request, context = self._pack, self._pack.request, self._pack.context
        task = TrackedJob.new(pack.source, task_id(pack.id, row), str(int(context.time)), context.time)
        task.pack, task.allocation_number = pack.id, self._allocation_of[row]
        task.owner, task.batch, task.account, task.workdir = (
            context.user,
            request.batch,
            request.account,
            context.workdir,
        )
        task.requested_cpus, task.requested_memory_bytes = request.task_cpus, request.task_memory_bytes
        task.requested_wall_seconds = request.task_time_seconds
        if not request.table_id:
            task.command = tuple(request.command) or pack.command
        return task
