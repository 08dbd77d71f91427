"""A backlog's turns share commits, overlap them, and leave jobs in the store. None of that may show in the result."""

import random
import time
from datetime import UTC

import pytest
from msgspec.structs import replace

from monitor.engine.ingest import job_cache, tracker
from monitor.engine.ingest.tracker import Tracker
from monitor.model.observations import LogOrigin
from monitor.model.positions import LogPosition
from monitor.model.selector import Selector
from monitor.rules.jobs.public_records import to_event, to_job
from monitor.schedulers.htcondor.log.parser import parse
from monitor.store import queries
from monitor.store.database import Database
from monitor.store.source_store import SourceStore
from tests.support import long_logs
from tests.support.logs import START, evicted, execute, released, submit, terminated
from tests.support.parsing import source_jobs_of
from tests.support.story import snapshot

ORIGIN = LogOrigin(file=1, path="/job.log", backfill_before=0)


@pytest.fixture
async def db(folder, monkeypatch):
    monkeypatch.setattr(job_cache, "MOST_JOBS_HELD", 5)
    monkeypatch.setattr(tracker, "_BACKLOG_EVENTS", 10)
    monkeypatch.setattr(tracker, "EVENTS_PER_COMMIT", 100)
    async with Database.open(folder / "store") as opened:
        yield opened


async def read(reader, data, position=None, more=False):
    position = position or LogPosition(file=1, backfill_before=0)
    evidence = parse(data, position.parse, UTC, 0).evidence
    await reader.read([(ORIGIN, evidence)], {ORIGIN.path: position}, more=more)


async def stored(db):
    jobs, events = await queries.jobs(db, Selector(), None, 10_000), await queries.events(db, Selector(), 0, 10_000)
    return (
        [job for _, job in jobs.jobs],
        [replace(event, seq=0, id="") for event in events.events],
    )


@pytest.mark.parametrize("seed", range(3))
async def test_a_campaign_read_in_any_turns_and_abandoned_at_any_point_is_stored_as_if_read_at_once(db, folder, seed):
    long_logs.mixed(folder / "job.log", 200, per_cluster=70)
    data, chance = (folder / "job.log").read_bytes(), random.Random(seed)
    reader, position = await Tracker.load(db, "local"), LogPosition(file=1, backfill_before=0)

    while (offset := position.parse.offset) < len(data):
        await read(reader, data[offset : offset + chance.choice([1500, 9000])], position, more=True)
        if chance.random() < 0.1:
            async with db.between_commits():
                reader = await Tracker.load(db, "local")
                positions = await SourceStore(db, "local").positions()
                position = positions.get(ORIGIN.path, LogPosition(file=1, backfill_before=0))
    await reader.flush()

    (jobs, events), at_once = await stored(db), source_jobs_of(data)
    assert {job.job: job for job in jobs} == {job: to_job(tracked) for job, [tracked] in at_once.jobs.items()}
    assert events == list(map(to_event, at_once.take_changes().transitions))


async def test_a_live_logs_event_is_committed_without_waiting_for_more_of_a_backlog(db):
    reader = await Tracker.load(db, "local")
    backlog = parse(b"".join(submit(f"1.{n}") for n in range(20)), LogPosition(file=1, backfill_before=0).parse, UTC, 0)
    live = parse(submit("2.0"), LogPosition(file=2, backfill_before=0).parse, UTC, 0)

    await reader.read([(replace(ORIGIN, file=2), live.evidence), (ORIGIN, backlog.evidence)], {}, more=True)

    async with db.between_commits():
        assert db.last_seq == 21


@pytest.mark.parametrize("restart", [False, True])
async def test_polls_and_evictions_reach_the_jobs_that_there_was_no_room_for(db, restart):
    reader = await Tracker.load(db, "local")
    await read(reader, b"".join(submit(f"1.{n}") + execute(f"1.{n}") for n in range(20)) + evicted("1.9"))
    await read(reader, submit("2.0", at=5))
    assert len(reader._source_jobs.jobs) < 10
    if restart:
        reader = await Tracker.load(db, "local")

    for looked_at in (time.monotonic(), time.monotonic() + 5):
        await reader.settle_evictions(looked_at, set)
    assert (await queries.summary(db, Selector())).counts == {"running": 19, "idle": 2}

    for at in (100, 200):
        await reader.reconcile(reader.poll_request(), snapshot(START + at), 0)
    assert (await queries.summary(db, Selector())).counts == {"missing": 21}


async def test_a_parallel_nodes_release_makes_no_job_though_its_first_node_has_left_memory(db):
    reader = await Tracker.load(db, "local")
    await read(reader, submit() + execute() + terminated())
    await read(reader, released("1.1"))

    assert (await queries.summary(db, Selector())).counts == {"completed": 1}
