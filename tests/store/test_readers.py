"""A long query holds up nobody else, and stops when its caller has left."""

import asyncio

import pytest

from monitor.model.selector import Selector
from monitor.store import queries
from monitor.store.database import Database
from monitor.store.readers import Purpose
from tests.support.api import lives
from tests.support.logs import append

ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture
async def db(embedded, log):
    append(log, lives(400))
    await embedded.follow(log)
    await embedded.stop()
    async with Database.open(embedded.state_dir / "jobtrail.db") as db:
        yield db


async def stop(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_one_long_query_leaves_connections_for_other_clients(db):
    endless = asyncio.create_task(db.rows(ENDLESS, purpose=Purpose.CLIENT))

    assert (await queries.summary(db, Selector())).total == 400

    assert not endless.done()
    await stop([endless])


async def test_streams_and_sources_are_served_while_clients_and_sinks_take_every_connection(db):
    purposes = [Purpose.CLIENT, Purpose.BACKGROUND] * 5
    endless = [asyncio.create_task(db.rows(ENDLESS, purpose=purpose)) for purpose in purposes]

    newest = await queries.events(db, Selector(), db.last_seq - 2, 10)
    assert [event.seq for event in newest.events] == [1199, 1200]
    assert await db.rows("SELECT count(*) FROM jobs", purpose=Purpose.INGEST) == [(400,)]

    assert not any(task.done() for task in endless)
    await stop(endless)


@pytest.mark.parametrize("steps", [0, 1, 3, 200])
async def test_a_query_stops_at_whatever_moment_its_caller_leaves(db, steps):
    endless = [asyncio.create_task(db.rows(ENDLESS, purpose=Purpose.CLIENT)) for _ in range(8)]
    for _ in range(steps):
        await asyncio.sleep(0)

    await stop(endless)

    assert (await queries.summary(db, Selector())).total == 400


async def test_a_clients_query_is_given_up_after_a_time(db, monkeypatch):
    monkeypatch.setattr("monitor.store.database.QUERY_SECONDS", 0.05)

    with pytest.raises(ValueError, match="simpler selector"):
        await db.rows(ENDLESS, purpose=Purpose.CLIENT)


@pytest.mark.parametrize("selector", [[("status", "completed")], [("id", "1.7,1.399")], [("batch", "absent")]])
async def test_pages_of_events_are_the_same_however_few_one_query_passes_over(db, monkeypatch, selector):
    async def listed():
        found, after = [], 0
        while after < db.last_seq:
            events, after = await queries.events(db, Selector.parse(selector), after, 90)
            found += events
        return found

    at_once = await listed()
    monkeypatch.setattr(queries, "_EVENTS_PER_QUERY", 70)

    assert await listed() == at_once
    assert len(at_once) == {"status": 400, "id": 6, "batch": 0}[selector[0][0]]
