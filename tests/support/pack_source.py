"""A stored pack with a running source that follows it, inside the test's process."""

import asyncio
import contextlib

from monitor.engine.ingest.source import Source
from monitor.engine.ingest.source_config import SourceConfig
from monitor.hosts.host import Host
from monitor.model.selector import Selector
from monitor.rules.jobs.public_records import to_job
from monitor.store import queries
from monitor.store.tasks import TaskStore
from tests.support.daemon import eventually
from tests.support.logs import append
from tests.support.stored_pack import StoredPack


class PackSource:
    """A source with no polls, and nothing that submits or replaces allocations."""

    def __init__(self, db, folder):
        self.db, self.folder, self.other_log = db, folder, folder / "all.log"
        self.other_log.touch()
        self._running = None

    async def pack(self, *sizes, is_answered=True, **options):
        self.stored = StoredPack(self.folder, *sizes, **options)
        await self.stored.store(self.db, is_answered)
        self.record = self.stored.pack
        await self.start()
        await self.source.packs.make_tasks(self.record)
        return self.stored

    async def start(self):
        config = SourceConfig(logs=[str(self.stored.log), str(self.other_log)], poll_interval="off", timezone="UTC")
        self.source = await Source.load("local", config, Host(), self.db)
        self._running = asyncio.create_task(self.source.run())

    async def stop(self):
        async with self.db.between_commits():
            self._running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._running

    async def read(self, *events):
        append(self.stored.log, *events)
        await self.source.read_logs()
        await self.source.read_journals()

    async def tasks(self):
        tasks = await TaskStore(self.db, self.record).load(range(self.record.task_count))
        return list(map(to_job, tasks.values()))

    async def statuses(self):
        return [task.status for task in await self.tasks()]

    async def reaches(self, *statuses):
        async def is_so():
            return await self.statuses() == list(statuses)

        await eventually(is_so, timeout=90)

    async def events(self):
        return (await queries.events(self.db, Selector(), 0, 10**6)).events

    async def close(self, *numbers):
        return await self.source.packs.close(self.record, numbers)
