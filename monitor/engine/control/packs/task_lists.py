"""Writes a pack's files on its host: the runner, and each allocation's list of the tasks that it has to run."""

import asyncio
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from io import BytesIO
from shlex import quote

from msgspec import json

from monitor.engine.control import submit_files
from monitor.hosts.programs import first_line
from monitor.hosts.shell import Shell
from monitor.model.errors import UsageError
from monitor.model.pack_plan import NOT_PLANNED, PackTasks
from monitor.model.status import JobStatus
from monitor.schedulers.pack_files import ListedTask, TaskSettings, allocation_files, task_list
from monitor.store import open_packs, packs, param_tables
from monitor.store.database import Database
from monitor.store.packs import Allocation, Pack

# The lists are sent whenever this much has been made, which bounds the memory that they take.
_SENT_BYTES = 4 * 1024**2
_ALLOCATIONS_AT_ONCE = 100
# A few milliseconds' work.
_ROWS_AT_ONCE = 2048
_decode_values = json.Decoder(list[str]).decode


class TaskLists:
    """Makes the lists of one pack's allocations from the store."""

    def __init__(self, db: Database, shell: Shell, pack: Pack) -> None:
        self._db, self._shell, self._pack = db, shell, pack
        self._tasks: PackTasks | None = None

    async def blockers(self) -> Callable[[int], Sequence[int]]:
        """Returns a function that gives the rows which a row waits for."""
        if not self._pack.request.depends_column:
            return lambda row: ()
        self._tasks = self._tasks or await packs.load_tasks(self._db, self._pack)
        return self._tasks.blockers

    async def write(self, numbers: Sequence[int], settings: TaskSettings) -> list[int]:
        """Writes the lists of these allocations, which have no job. Returns the numbers of those with a task to run."""
        allocation_of, written, size = await self._allocation_of(), [], 0
        files: dict[str, bytes] = {}
        for start in range(0, len(numbers), _ALLOCATIONS_AT_ONCE):
            some = numbers[start : start + _ALLOCATIONS_AT_ONCE]
            for allocation in await packs.allocations(self._db, self._pack.id, some, with_rows=True):
                if content := await self._content(allocation, settings, allocation_of):
                    files[allocation_files(allocation.number).tasks] = content
                    written.append(allocation.number)
                    size += len(content)
                if size >= _SENT_BYTES:
                    await self.send(files)
                    files, size = {}, 0
        if files:
            await self.send(files)
        return written

    async def send(self, files: Mapping[str, bytes]) -> None:
        """Puts files into the pack's folder."""
        context = self._pack.context
        await submit_files.send(self._shell, context, files)
        result = await self._shell.run(submit_files.unpack_command(context), doing="tar", timeout=600)
        if result.code:
            raise UsageError(f"Can't write the lists of tasks in {quote(context.folder)}: {first_line(result.errors)}.")

    async def _allocation_of(self) -> Sequence[int]:
        """Returns the number of the latest allocation of each row, or nothing if no task waits for another."""
        if not self._pack.request.depends_column:
            return ()
        numbers = array("i", [NOT_PLANNED]) * self._pack.task_count

        def note(allocations: list[Allocation]) -> None:
            for allocation in allocations:
                for row in allocation.rows:
                    numbers[row] = allocation.number

        # A blocker in a settled allocation has ended. If it failed, the runner finds no end, and so does not go on.
        unsettled = [each.number for each in await open_packs.unsettled(self._db, self._pack.id)]
        for start in range(0, len(unsettled), _ALLOCATIONS_AT_ONCE):
            some = unsettled[start : start + _ALLOCATIONS_AT_ONCE]
            await asyncio.to_thread(note, await packs.allocations(self._db, self._pack.id, some, with_rows=True))
        return numbers

    async def _content(self, allocation: Allocation, settings: TaskSettings, allocation_of: Sequence[int]) -> bytes:
        """Returns an allocation's list, without the tasks that have ended, or nothing if all have."""
        pack, table_id, blockers = self._pack, self._pack.request.table_id, await self.blockers()
        rows, values, succeeded = array("i"), BytesIO(), bytearray(len(allocation_of))
        for start in range(0, len(allocation.rows), _ROWS_AT_ONCE):
            some = allocation.rows[start : start + _ROWS_AT_ONCE]
            asked = {*some, *(blocker for row in some for blocker in blockers(row))} if pack.is_accepted else ()
            ended = {
                row: status for row, status, _ in await open_packs.task_states(self._db, pack.id, asked, are_ended=True)
            }
            for row in ended if succeeded else ():
                succeeded[row] = ended[row] == JobStatus.COMPLETED
            left = [row for row in some if row not in ended]
            rows.extend(left)
            _, table = await param_tables.rows_at(self._db, table_id, set(left)) if table_id else ((), {})
            values.writelines(json.encode(table.get(row, ())) + b"\n" for row in left)

        def listed() -> Iterator[ListedTask]:
            values.seek(0)
            for row, line in zip(rows, values, strict=True):
                unmet = [(blocker, allocation_of[blocker]) for blocker in blockers(row) if not succeeded[blocker]]
                yield ListedTask(row, _decode_values(line), unmet, pack.rerun.indexes[row] if pack.rerun else None)
            values.close()

        return await asyncio.to_thread(task_list, settings, listed()) if rows else b""
