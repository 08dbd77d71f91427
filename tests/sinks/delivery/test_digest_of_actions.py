"""What a digest says of stored jobs that policies have dealt with, and that it counts each job once."""

import contextlib
from datetime import UTC, datetime

import pytest

from monitor.model.records import ACTION, ALERT, Event, Problem, Request
from monitor.model.selector import Selector
from monitor.sinks.delivery import feed
from monitor.sinks.delivery.digest_text import body, title
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.sinks.notify import NotifySink
from monitor.store.database import Database
from monitor.store.event_rows import EventRows
from tests.support.logs import append, execute, held, now, released, terminated
from tests.support.sink_events import OVER_MEMORY, fails, holds

GB = 1024**3
MEMORY = Problem(kind="out_of_memory", summary="over memory limit of 2 GB", heading="over memory limit")
TOO_BIG = OVER_MEMORY.format(n=1)


class Store:
    """The store of a daemon that has stopped, to which a test adds what policies and alerts would."""

    def __init__(self, db, rows):
        self._db, self.rows = db, rows

    async def add(self, job, kind=ACTION, **fields):
        usual = {"policy": "more", "action": "release", "result": "done", "problem": MEMORY} if kind == ACTION else {}
        events = EventRows()
        event = Event(type=kind, time=datetime.now(UTC), source="local", job=job, batch="scan", **usual | fields)
        events.add(self.rows.get(job), event)
        await self._db.commit([], events)

    async def insert(self, table, **columns):
        names, marks = ", ".join(columns), ", ".join("?" * len(columns))
        await self._db.commit([(f"INSERT INTO {table} ({names}) VALUES ({marks})", [tuple(columns.values())])])

    async def rerun(self, old, new, **fields):
        ids = {"old_id": old, "new_id": new, "old_cluster": int(old[0]), "new_cluster": int(new[0])}
        rest = {"source": "local", "policy": "more", "submitted_at": 0, "stored_at": 0}
        await self.insert("reruns", old=self.rows[old], new=self.rows[new], **ids, **rest)
        await self.add(old, action="rerun", rerun_as=new, **fields)

    async def message(self, on=NotifySink.default_keys["on"], **selector):
        settings = {"on": frozenset(on), "backfill": True, "digest": 1, "selector": Selector(**selector)}
        config = SinkConfig(type="notify", sink=None, **settings)
        digest = await feed.EventFeed(self._db, config).digest(0, self._db.last_seq)
        return [title(digest), *body(digest, 6000).splitlines()]


@pytest.fixture
def stored(embedded, log):
    @contextlib.asynccontextmanager
    async def stored(*events):
        append(log, *events)
        await embedded.follow(log)
        await embedded.client.refresh()
        await embedded.stop()
        async with Database.open(embedded.state_dir / "jobtrail.db") as db:
            yield Store(db, dict(await db.rows("SELECT name, id FROM jobs")))

    return stored


async def test_releases_are_summed_up_and_the_holds_that_they_mended_get_no_advice(stored):
    at, jobs = now() + 2, [f"1.{n}" for n in range(12)]
    lives = [holds(job, TOO_BIG, "scan") + released(job, at) + execute(job, at) for job in jobs]
    async with stored(*lives, *(terminated(job, at + 1) for job in jobs[:9])) as store:
        for job in jobs:
            await store.add(job, request=Request(memory_bytes=4 * GB))

        assert await store.message() == [
            "jobtrail: scan: 12 retried by a policy",
            "scan: 12 jobs ran out of memory and were released with 4 GB; 9 have since succeeded",
        ]
        assert await store.message(on=["held"]) == [
            "jobtrail: scan: 12 retried by a policy",
            "scan: 12 retried by a policy (over memory limit of 2 GB)",
        ]


async def test_a_job_that_was_run_three_times_counts_once_and_a_last_failure_is_told(stored):
    codes = {"1.0": 1, "2.0": 1, "3.0": 0, "1.1": 1, "2.1": 7}
    async with stored(*(fails(job, code, "scan") for job, code in codes.items())) as store:
        for old, new, size in [("1.0", "2.0", 4), ("1.1", "2.1", 4), ("2.0", "3.0", 8)]:
            await store.rerun(old, new, request=Request(memory_bytes=size * GB))

        subject, failures, *_, actions = await store.message()

    assert subject == "jobtrail: scan: 1 failed, 1 retried by a policy"
    assert failures == "scan: 1 failed (exit 7): 2.1"
    assert actions == (
        "scan: 2 jobs ran out of memory and were run again with 4 GB to 8 GB; "
        "1 has since succeeded, and 1 has since failed"
    )


async def test_a_retry_that_failed_leaves_the_advice_and_one_to_come_does_not(stored):
    async with stored(holds("1.0", TOO_BIG, "scan"), holds("1.1", TOO_BIG, "scan")) as store:
        await store.add("1.0", result="failed", reason="Permission denied")
        await store.insert("pending_retries", job=store.rows["1.1"], source="local", seq=4)

        subject, *lines = await store.message()

    assert subject == "jobtrail: scan: 1 held, 1 awaiting a policy's retry"
    assert [line.rpartition("Run: ")[2] for line in lines if "release local" in line] == [
        "jobtrail release local/1.0 --memory 4G"
    ]
    assert lines[-1] == "scan: 1 job ran out of memory but could not be released by policy more: Permission denied"


async def test_a_pause_comes_first_and_a_factorys_jobs_are_only_their_owners_news(stored):
    async with stored(fails("1.0", 0, "scan")) as store:
        more = {"action": "raise", "request": Request(wall_seconds=7200), "name": "1", "owner": "bob"}
        await store.add(None, counts={"unmaterialized": 1500}, **more)
        await store.add("1.0", ALERT, alert="policy_paused", policy="more", reason="Its last 10 retries failed.")

        assert await store.message() == [
            "jobtrail: policy more is paused, scan: 1,500 raised",
            "Policy more has paused itself. Its last 10 retries failed. To let it go on: jobtrail policy resume more",
            "scan: 1,500 waiting jobs were given 2 h",
        ]
        assert (await store.message(owners=("alice",)))[1:] == []


async def test_a_job_with_several_events_counts_once(stored):
    at = now() + 2
    held_and_failed = (
        holds("1.0", batch="scan") + released("1.0", at) + execute("1.0", at) + terminated("1.0", at + 75, 1)
    )
    held_twice = holds("1.1", batch="scan") + released("1.1", at) + held("1.1", at + 1)
    async with stored(held_and_failed, held_twice) as store:
        await store.add("1.1", ALERT, alert="held_too_long", reason="Held for over 1 h.")

        subject, counts, *notes = await store.message()

        assert subject == (await store.message(on=[]))[0] == "jobtrail: scan: 1 failed, 1 held"
        assert counts == "scan: 1 failed (exit 1): 1.0; 1 held (by alice): 1.1; 1 of them held too long: 1.1"
        assert "→ 1.0 ran for 1m 15s on node7. See: jobtrail show local/1.0" in notes
        # The failure does not pass this filter, so it must not hide the hold.
        assert "2 held" in (await store.message(problems=("by_user",)))[0]
