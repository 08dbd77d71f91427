"""A pack that is stored as a submit would store it, and whose log and journals a test writes by hand."""

import itertools

from msgspec import json

from monitor.model.control import JobDescription, SubmitContext
from monitor.model.locations import STORE_NAME
from monitor.model.pack_journal import AllocationBegan, AllocationDone, TaskEnded, TaskStarted
from monitor.model.pack_plan import PackTasks
from monitor.model.tables import Table
from monitor.schedulers.pack_files import allocation_files
from monitor.store import packs, param_tables, submit_records
from monitor.store.database import Database
from monitor.store.packs import Allocation, Pack
from monitor.store.tasks import TaskStore
from tests.support.logs import START, append

# Allocation 2 is the job 7.2.
CLUSTER = 7


def began(at=1, host="node7", journal=1):
    return AllocationBegan(time=START + at, journal=journal, host=host)


def started(row, at=2):
    return TaskStarted(time=START + at, row=row)


def ended(row, at=3, **fields):
    return TaskEnded(time=START + at, row=row, **fields)


def done(at=9, why="finished"):
    return AllocationDone(time=START + at, why=why)


def journal_text(*lines):
    """The bytes of these records. Bytes among them stay as they are."""
    return b"".join(line if isinstance(line, bytes) else json.encode(line) + b"\n" for line in lines)


class StoredPack:
    """Its table has the one column `n`. `at` is seconds after START, as in the logs."""

    def __init__(self, folder, *sizes, source="local", at=0, blockers=None, **request):
        """Each of `sizes` is the task count of one allocation. `blockers` gives the rows that some rows wait for."""
        self.folder, self.source, self.at = folder / "pack", source, at
        self.folder.mkdir(exist_ok=True)
        self.log = self.folder / "job.log"
        self.log.touch()
        self._sizes, self._blockers, self._request = sizes, blockers or {}, request
        self.pack = self.record = None

    async def store(self, db, is_answered=True):
        """Stores the pack and its allocations, and if `is_answered` also the record of their submit."""
        count, starts = sum(self._sizes), [0, *itertools.accumulate(self._sizes)]
        table = await param_tables.save(db, Table.of(["n"], ([str(row)] for row in range(count))))
        request = JobDescription(
            command=["fit", "{n}"],
            each=table,
            pack=max(self._sizes),
            depends_column="after" if self._blockers else None,
            **self._request,
        )
        time = START + self.at
        context = SubmitContext(key="pack", workdir="/work", folder=str(self.folder), user="alice", time=time)
        id = await packs.new_id(db, context.key)
        self.pack = Pack(
            id=id, source=self.source, context=context, request=request, task_count=count, is_accepted=True
        )
        blockers = [self._blockers.get(row, ()) for row in range(count)] if self._blockers else []
        tasks = PackTasks(
            count=count,
            blocker_rows=list(itertools.chain(*blockers)),
            blocker_starts=[0, *itertools.accumulate(map(len, blockers))] if blockers else (),
        )
        allocations = [
            Allocation(pack=id, number=number, rows=range(*ends), key="pack-0")
            for number, ends in enumerate(itertools.pairwise(starts))
        ]
        await db.commit([*packs.pack_writes(self.pack, tasks), *packs.allocation_writes(self.source, allocations)])
        context = SubmitContext(key="pack-0", workdir="/work", folder=str(self.folder), user="alice", time=time)
        self.record = submit_records.SubmitRecord(
            source=self.source, context=context, clusters=[CLUSTER], files=[], done_by=time + 1
        )
        if is_answered:
            await submit_records.save(db, self.record)

    async def store_for(self, daemon):
        """Stores it before the daemon starts, which then makes its tasks."""
        daemon.state_dir.mkdir(mode=0o700, exist_ok=True)
        async with Database.open(daemon.state_dir / STORE_NAME) as db:
            await self.store(db)
            await db.commit(TaskStore(db, self.pack).made_writes(0, []))

    def journal(self, number=0):
        return self.folder / allocation_files(number).journal

    def write(self, *lines, number=0):
        """Appends to an allocation's journal."""
        append(self.journal(number), journal_text(*lines))
