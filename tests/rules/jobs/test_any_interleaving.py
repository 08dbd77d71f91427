"""A simulated schedd's jobs, told to the real tracker and store by logs and polls in any order, with restarts."""

import asyncio
import tempfile
import time
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.engine.ingest.tracker import Tracker
from monitor.model.observations import LogOrigin, ParseState
from monitor.model.selector import Selector
from monitor.schedulers.htcondor.log.parser import parse
from monitor.store import queries
from monitor.store.database import Database
from tests.support import logs
from tests.support.daemon import assert_unbroken
from tests.support.story import ad, snapshot

CODES = {"idle": 1, "running": 2, "removed": 3, "completed": 4, "failed": 4, "held": 5, "suspended": 7}
FINAL = ("completed", "failed", "removed")
# From each status: where a job can go, and what its log then says.
MOVES = {
    "idle": [
        ("running", [logs.execute]),
        ("running", [logs.transfer, logs.execute, logs.sample]),
        ("held", [logs.held]),
        ("removed", [logs.aborted]),
    ],
    "running": [
        ("idle", [logs.evicted]),
        ("held", [logs.evicted, logs.held]),
        ("suspended", [logs.suspended]),
        ("completed", [logs.terminated]),
        ("failed", [lambda job, at: logs.terminated(job, at, code=3)]),
        ("removed", [logs.evicted, logs.aborted]),
    ],
    "suspended": [("running", [logs.resumed]), ("held", [logs.evicted, logs.held])],
    "held": [("idle", [logs.released]), ("removed", [logs.aborted])],
}
FILES = ("job.log", "EventLog", "nodes.log")


class Change(NamedTuple):
    at: int
    job: str
    submitted: int
    status: str
    events: list[bytes]


@st.composite
def histories(draw):
    """Two ids, each of which may be used again after its job has ended."""
    changes, latest, at = [], {}, 0
    for _ in range(draw(st.integers(1, 25))):
        job, at = draw(st.sampled_from(["1.0", "2.0"])), at + draw(st.sampled_from([0, 0, 0, 1, 2, 3, 10]))
        before = latest.get(job)
        if before is None or before.status in FINAL:
            at += 5 * bool(before)
            change = Change(at, job, at, "idle", [logs.submit(job, at)])
        else:
            status, writers = draw(st.sampled_from(MOVES[before.status]))
            change = Change(at, job, before.submitted, status, [write(job, at) for write in writers])
        changes.append(change)
        latest[job] = change
    return changes


class World:
    def __init__(self, db, tracker, history):
        self.db, self.tracker, self.history = db, tracker, history
        self.happened = 0
        self.read = {}

    def events_in(self, file):
        events = [event for change in self.history[: self.happened] for event in change.events]
        return [event for event in events if file != "nodes.log" or event[:3] not in (b"006", b"040")]

    def latest(self):
        return {(change.job, change.submitted): change for change in self.history[: self.happened]}

    async def read_log(self, file, count=1000):
        done = self.read.get(file, 0)
        events = self.events_in(file)[done : done + count]
        self.read[file] = done + len(events)
        origin = LogOrigin(file=FILES.index(file), path=file, backfill_before=0)
        await self.tracker.read([(origin, parse(b"".join(events), ParseState(), UTC, 0).evidence)], {})

    async def poll(self, meanwhile):
        """The poll begins just before the next change, and `meanwhile` more happen until it is applied."""
        upcoming = self.history[self.happened :]
        at = upcoming[0].at if upcoming else self.history[-1].at + 60
        question, queue, history = self.tracker.poll_request(), [], []
        for change in self.latest().values():
            each = ad(
                change.job, CODES[change.status], change.submitted, change.at, ExitCode=3 * (change.status == "failed")
            )
            (history if change.status in FINAL else queue).append(each)
        answer = snapshot(logs.START + at, queue, history)
        self.tracker.expect(answer)
        self.happened += meanwhile
        for file in list(self.read):
            await self.read_log(file)
        await self.tracker.reconcile(question, answer, 0)

    async def let_logs_go_quiet(self):
        def unfinished():
            return {FILES.index(file) for file, done in self.read.items() if done < len(self.events_in(file))}

        for looked_at in (time.monotonic(), time.monotonic() + 5):
            await self.tracker.settle_evictions(looked_at, unfinished)

    async def do(self, step):
        match step:
            case "happen", count:
                self.happened += count
            case "read", file, count:
                await self.read_log(file, count)
            case "poll", meanwhile:
                await self.poll(meanwhile)
            case ("quiet",):
                await self.let_logs_go_quiet()
            case ("restart",):
                self.tracker = await Tracker.load(self.db, "ap")


STEPS = st.one_of(
    st.tuples(st.just("happen"), st.integers(1, 6)),
    st.tuples(st.just("read"), st.sampled_from(FILES), st.integers(1, 12)),
    st.tuples(st.just("quiet")),
    st.tuples(st.just("restart")),
)
POLLS = st.tuples(st.just("poll"), st.integers(0, 3))


async def play(history, steps):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        async with Database.open(Path(folder, "store")) as db:
            world = World(db, await Tracker.load(db, "ap"), history)
            for step in steps:
                await world.do(step)
            jobs = (await queries.jobs(db, Selector(), None, 1000)).jobs
            events = (await queries.events(db, Selector(), 0, 1000)).events
    return (
        [job for _, job in jobs],
        events,
    )


def check(history, jobs, events):
    assert_unbroken(events)
    lives = {}
    for change in history:
        lives.setdefault((change.job, change.submitted), []).append(change.status)
    assert sorted((job.job, job.submitted_at.timestamp() - logs.START) for job in jobs) == sorted(lives)
    for job in jobs:
        life = lives[job.job, job.submitted_at.timestamp() - logs.START]
        told = [event.to for event in events if (event.job, event.submission) == (job.job, job.submission)]
        remaining = iter(life)
        assert all(status in remaining for status in told), (told, life)
        assert job.status == life[-1]


@pytest.mark.slow
@given(histories(), st.lists(STEPS | POLLS, max_size=30))
def test_logs_polls_and_restarts_tell_only_what_happened_and_end_in_the_truth(history, steps):
    check(history, *asyncio.run(play(history, [*steps, ("happen", 25), ("poll", 0), ("quiet",)])))


@pytest.mark.slow
@given(histories(), st.lists(STEPS, max_size=30))
def test_logs_alone_do_too_and_count_each_start_once(history, steps):
    ending = [("happen", 25), *(("read", file, 1000) for file in FILES), ("quiet",)]
    jobs, events = asyncio.run(play(history, steps + ending))
    check(history, jobs, events)
    assert sum(job.starts for job in jobs) == sum(event[:3] == b"001" for change in history for event in change.events)
