"""Events that a receiver rejects are kept, and can be sent again or discarded."""

import asyncio
import json

import pytest
from aiohttp import web

from monitor.store import retention
from monitor.store.database import Database
from tests.support.api import assert_refused, sql
from tests.support.daemon import eventually
from tests.support.logs import append
from tests.support.sink_events import sink, sink_is, submitted, wait_until_delivered


@pytest.fixture
async def rejecting(embedded, log, receiver):
    """A daemon whose webhook has rejected the events 1, 2 and 3. The receiver now takes everything."""
    receiver.answer = lambda _: web.Response(status=422, text="no such field")
    await embedded.follow(log, more=sink("webhook", url=receiver.url))
    append(log, *(submitted(f"1.{n}") for n in range(3)))
    await wait_until_delivered(embedded)
    receiver.answer = lambda _: 200
    return embedded


async def test_they_outlast_a_restart_and_the_retention_and_are_sent_again_as_they_were(rejecting, receiver):
    await rejecting.stop()
    async with Database.open(rejecting.state_dir / "jobtrail.db") as db:
        await retention.prune_events(db, float("inf"), db.last_seq)
        assert db.pruned_seq == 3
    await rejecting.start()

    status = await rejecting.cli("status")
    resent = await rejecting.cli("sink", "resend", "out")
    [out] = (await rejecting.client.health()).sinks

    assert "rejected event 2 of 1.1: HTTP 422" in status.stdout and "jobtrail sink resend out" in status.stdout
    assert resent == (0, "out took 3 of 3 events.\n", "")
    assert [each.body for each in receiver.taken] == [each.body for each in receiver.requests[:3]]
    assert (out.kept, out.rejections, out.last_error, out.rejected) == (0, [], None, 3)


async def test_what_is_rejected_again_or_meets_a_failure_stays(rejecting, receiver):
    receiver.answer = lambda body: {"1.0": 400, "1.1": 200, "1.2": 503}[json.loads(body)["subject"]]

    resent = await rejecting.cli("sink", "resend", "out", "--json")
    [out] = (await rejecting.client.health()).sinks

    assert resent.code == 1 and "still kept" in resent.stderr
    assert resent.records == [{"delivered": 1, "rejected": 1, "unsent": 1, "reason": "HTTP 503 Service Unavailable"}]
    assert [(each.seq, each.reason[:8]) for each in out.rejections] == [(1, "HTTP 400"), (3, "HTTP 422")]
    assert (out.kept, out.rejected) == (2, 3)


@pytest.mark.slow
async def test_some_can_be_chosen_and_a_wrong_number_or_name_does_nothing(rejecting, receiver):
    assert_refused(await rejecting.cli("sink", "discard", "out", "1", "9"), 4, "No rejected event 9")
    with pytest.raises(LookupError, match='no sink "ouy"'):
        await rejecting.client.resend("ouy")

    assert await rejecting.client.discard("out", 2) == 1
    assert (await rejecting.client.resend("out", 3, 3)).delivered == 1

    [out] = (await rejecting.client.health()).sinks
    assert [event["seq"] for event in receiver.events] == [3]
    assert (out.kept, [each.seq for each in out.rejections]) == (1, [1])


async def test_two_requests_at_once_send_each_event_once(rejecting, receiver):
    await asyncio.gather(rejecting.client.resend("out"), rejecting.client.resend("out"))

    assert [event["seq"] for event in receiver.events] == [1, 2, 3]


async def test_a_stop_during_a_resend_loses_no_event(rejecting, receiver):
    arrived = []
    receiver.answer = lambda body: arrived.append(body) or asyncio.sleep(60, 200)
    resending = asyncio.create_task(rejecting.client.resend("out"))
    await eventually(lambda: arrived)

    await rejecting.stop()
    with pytest.raises(ConnectionError):
        await resending
    await rejecting.start()

    assert (await rejecting.client.health()).sinks[0].kept == 3


async def test_one_that_an_earlier_release_only_noted_is_kept_if_the_store_still_has_it(rejecting, receiver):
    await rejecting.stop()
    store = rejecting.state_dir / "jobtrail.db"
    noted = {"rejected": 1, "rejections": [{"seq": 2, "time": "2026-01-01T00:00:00Z", "job": "1.1", "reason": "no"}]}
    sql(store, "DELETE FROM rejected_events")
    sql(store, f"UPDATE sink_failures SET record = '{json.dumps(noted)}'")
    await rejecting.start()

    out = await sink_is(rejecting, lambda out: out.kept)
    await rejecting.client.resend("out")

    assert [each.reason for each in out.rejections] == ["no"]
    assert [event["seq"] for event in receiver.events] == [2]
