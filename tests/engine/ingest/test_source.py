"""What the daemon's other parts ask of a source."""

import asyncio
import contextlib
import getpass
import time

import pytest

from monitor.engine.ingest.source import Source
from monitor.engine.ingest.source_config import SourceConfig
from monitor.hosts.host import Host
from monitor.model.errors import NoDaemon
from monitor.model.selector import Selector
from monitor.schedulers.htcondor import ads
from monitor.store import queries
from monitor.store.database import Database
from monitor.tail.read_plan import CHUNK_BYTES
from tests.support import logs
from tests.support.recorded_schedd import ad

# Their submit events take several turns to read.
MANY = 3 * CHUNK_BYTES // len(logs.submit())


@contextlib.asynccontextmanager
async def running(folder, *paths):
    host, config = Host(), SourceConfig(logs=list(map(str, paths)), poll_interval="off", timezone="UTC")
    async with Database.open(folder / "store.db") as db:
        source = await Source.load("ap", config, host, db)
        task = asyncio.create_task(source.run())
        try:
            yield source, db
        finally:
            async with db.between_commits():
                task.cancel()
            await asyncio.wait([task])


async def counts(db):
    return (await queries.summary(db, Selector())).counts


@pytest.mark.slow
async def test_caught_up_means_stored_even_after_another_caller_has_hung_up(folder):
    logs.append(log := folder / "job.log", *(logs.submit(f"1.{proc}") for proc in range(MANY)))
    async with running(folder, log) as (source, db):
        impatient = asyncio.create_task(source.wait_until_read())
        await db.wait_for_events(0)
        impatient.cancel()
        await source.wait_until_read()
        assert await counts(db) == {"idle": MANY}


@pytest.mark.slow
async def test_a_submit_that_took_long_makes_each_job_once(folder):
    log, began = folder / "job.log", int(time.time()) - 60
    logs.append(log, *(logs.submit(f"1.{proc}", logs.now()) for proc in range(MANY)))
    log.chmod(0o600)
    listed = [ads.observe(ad(f"1.{proc}", submitted=began, UserLog=str(log)), "queue", began) for proc in range(MANY)]
    async with running(folder) as (source, db):
        await source.adopt(listed, [], [str(log)], getpass.getuser(), began)
        await source.wait_until_read()
        assert await counts(db) == {"idle": MANY}


async def test_a_source_that_has_ended_keeps_nobody_waiting(folder):
    async with running(folder) as (source, _):
        await source.refresh()
    for asking in (source.refresh, source.wait_until_read, lambda: source.track(["/job.log"])):
        with pytest.raises(NoDaemon, match="being reloaded"):
            await asking()
