"""Which events a sink gets, and what becomes of those that it can't take."""

import asyncio
import time

import pytest

from monitor import Rejected
from monitor.sinks.delivery.loop import Delivery
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store.database import Database
from tests.support.api import lines_of, lives, logs_only, sql
from tests.support.daemon import eventually
from tests.support.logs import append, now, submit
from tests.support.recorded_schedd import ad
from tests.support.sink_events import fails, holds, sink, sink_is, submitted, try_sink, wait_until_delivered


@pytest.mark.slow
async def test_each_of_the_selectors_keys_filters_a_sink(embedded, log, folder):
    other = folder / "other.log"
    other.touch()
    filters = {
        "id": ({"id": [1, "far/3.0", "far/2"]}, ["1.0", "3.0"]),
        "source": ({"source": "far"}, ["3.0"]),
        "batch": ({"batch": "sc*"}, ["1.0"]),
        "log": ({"log": "other.log"}, ["3.0"]),
        "status": ({"status": "held", "on": []}, ["2.0"]),
        "type": ({"on": ["job.transition", "source.down"], "id": 2}, ["2.0", "2.0"]),
        "since": ({"since": "2999-01-01"}, []),
        "both": ({"batch": ["scan", "fit"], "id": 2}, ["2.0"]),
    }
    sinks = [sink("jsonl", name, path=name, **{"on": ["idle"], **keys}) for name, (keys, _) in filters.items()]
    await embedded.start_with(logs_only(log) + logs_only(other, name="far") + "".join(sinks))

    append(log, fails("1.0", batch="scan"), holds("2.0", batch="fit"))
    append(other, fails("3.0"))
    await wait_until_delivered(embedded)

    for name, (_, jobs) in filters.items():
        lines = lines_of(folder / name) if (folder / name).exists() else []
        assert sorted(line["job"] for line in lines) == jobs, name


@pytest.mark.slow
async def test_a_filter_on_labels_waits_for_a_poll_even_through_an_outage_that_it_is_told_of(
    daemon, schedd, log, folder
):
    labels = {"batch": "scan", "owner": ad()["Owner"], "dag": "7"}
    sinks = "".join(sink("jsonl", key, path=key, **{key: value}) for key, value in labels.items())
    await daemon.start_with(f'[sources.local]\npoll_interval = 0.2\nlogs = ["{log}"]\n{sinks}')
    await daemon.client.refresh()
    schedd.script("condor_q", "exit 1")
    await eventually(lambda: all((folder / key).exists() for key in labels))

    append(log, submit("8.0", now()), submit("9.0", now(), schedd="<10.9.9.9:9618>"))
    await daemon.reaches("9.0", "idle")
    await daemon.client.refresh()
    schedd.answer(queue=[ad("8.0", JobBatchName="scan", DAGManJobId=7)])
    schedd.mend()
    await wait_until_delivered(daemon)

    for key in labels:
        got = [(line["type"], line["job"], line["batch"]) for line in lines_of(folder / key)]
        assert got == [("source.down", None, None), ("job.transition", "8.0", "scan"), ("source.up", None, None)]


@pytest.mark.slow
async def test_old_logs_send_nobody_anything_and_a_later_sink_starts_from_now(embedded, log, receiver, mailbox):
    append(log, lives(50), submit("2.0"))
    await embedded.follow(log, more="[alerts]\n" + sink("notify", url=mailbox.url, digest="off", on=[]))

    async def has_announced():
        return any([event.type == "group.finished" async for event in embedded.client.events()])

    await eventually(has_announced)
    await wait_until_delivered(embedded)
    assert mailbox.messages == []
    append(log, submitted("3.0"))
    await wait_until_delivered(embedded)
    assert mailbox.texts == ["cluster 3: 1 idle: 3.0"]
    await embedded.stop()

    await embedded.follow(log, more=sink("webhook", url=receiver.url))
    append(log, submitted("4.0"))
    await wait_until_delivered(embedded)

    assert [event["job"] for event in receiver.events] == ["4.0"]


async def test_undelivered_events_are_dropped_at_the_limit_and_only_after_a_warning(daemon, log, receiver):
    receiver.answer = lambda _: 503
    await daemon.start_with(logs_only(log) + sink("webhook", url=receiver.url, keep_undelivered="1s"))
    await daemon.client.refresh()
    began = time.monotonic()
    append(log, submitted("1.0"), submitted("2.0"))

    out = await sink_is(daemon, lambda out: out.dropped and not out.lag)
    waited = time.monotonic() - began
    receiver.answer = lambda _: 200
    append(log, submitted("3.0"))
    [mended] = (await wait_until_delivered(daemon)).sinks

    assert waited >= 1 and out.dropped == mended.dropped == 2 and mended.warning is None
    assert "will be dropped" in out.warning
    assert daemon.output.index("will be dropped") < daemon.output.index("dropped undelivered events")
    assert [event["job"] for event in receiver.events] == ["3.0"]


async def test_a_sample_in_a_jsonl_file_does_not_make_it_repeat_events(embedded, log, folder):
    append(log, lives(1))
    await embedded.follow(log, more=sink("jsonl", path="out"))
    await wait_until_delivered(embedded)
    await embedded.stop()
    sql(embedded.state_dir / "jobtrail.db", "UPDATE sinks SET cursor = 0")

    await try_sink(folder, sink("jsonl", path="out"))
    await embedded.start()
    await wait_until_delivered(embedded)

    assert [line["job"] for line in lines_of(folder / "out")] == ["1.0", "1.0", "1.0", "0.0"]


async def deliver_stored_events(daemon, sink, **settings):
    """Gives a sink all the events in the store of a daemon that has stopped."""
    config = SinkConfig(type="test", sink=sink, on=frozenset(), backfill=True, **settings)
    async with Database.open(daemon.state_dir / "jobtrail.db") as db:
        delivery = await Delivery.load("test", config, db)
        task = asyncio.create_task(delivery.run())
        await eventually(lambda: delivery.health().lag == 0)
        task.cancel()
        await asyncio.wait([task])


class SlowSink:
    """Never gets through more than two events in time, and first fails as it is told to."""

    def __init__(self, error):
        self.errors = [error]
        self.taken = []
        self.is_closed = False

    async def send(self, events):
        if self.errors:
            raise self.errors.pop()
        if len(events) > 2:
            await asyncio.sleep(60)
        self.taken += [event.seq for event in events]

    async def close(self):
        self.is_closed = True


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError()], ids=repr)
async def test_no_failure_ends_a_delivery_and_a_slow_sink_gets_fewer_events_at_a_time(embedded, log, error):
    append(log, lives(1))
    await embedded.follow(log)
    await embedded.stop()
    slow = SlowSink(error)

    await deliver_stored_events(embedded, slow, timeout=0.1)

    assert slow.taken == [1, 2, 3] and slow.is_closed


class RejectingSink:
    """Fails at first, and never takes the second event."""

    def __init__(self):
        self.tries = 0
        self.taken = []

    async def send(self, events):
        self.tries += 1
        if self.tries == 1:
            raise OSError("not yet")
        if any(event.seq == 2 for event in events):
            raise Rejected("not that one")
        self.taken += [event.seq for event in events]


async def test_a_failure_is_tried_again_and_only_a_rejected_event_is_passed_over(embedded, log):
    append(log, lives(1))
    await embedded.follow(log)
    await embedded.stop()
    rejecting = RejectingSink()

    await deliver_stored_events(embedded, rejecting)

    assert rejecting.taken == [1, 3]
