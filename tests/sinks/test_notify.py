"""The `notify` sink, and when its digests go out, against a real mail server and a real HTTP server."""

import asyncio
import json
import os

import pytest
from aiohttp import web

from monitor.sinks.delivery import feed
from tests.support.api import logs_only
from tests.support.daemon import eventually
from tests.support.logs import append, held, now, released, submit, whole_life
from tests.support.recorded_schedd import ad
from tests.support.sink_events import (
    OVER_MEMORY,
    fails,
    holds,
    send_as_digest,
    sink,
    sink_is,
    submitted,
    try_sink,
    wait_until_delivered,
)


class Pauses:
    """Stands in for `asyncio` in the feed, so that the test and not the clock ends each pause of a digest."""

    gather = staticmethod(asyncio.gather)

    def __init__(self):
        self._begun = asyncio.Queue()
        self.waits_for_poll = False

    async def sleep(self, seconds):
        if seconds:
            pause = asyncio.Event()
            self._begun.put_nowait(pause)
            await pause.wait()

    async def wait_for(self, polls, seconds):
        self.waits_for_poll = True
        await asyncio.wait_for(polls, seconds)

    async def next(self):
        """Waits for the next pause to begin, and returns the event that ends it."""
        return await asyncio.wait_for(self._begun.get(), 30)

    async def end_next(self):
        (await self.next()).set()


@pytest.fixture
def pauses(monkeypatch):
    pauses = Pauses()
    monkeypatch.setattr(feed, "asyncio", pauses)
    return pauses


async def test_a_burst_is_one_mail_grouped_by_batch_and_cause(embedded, log, mailbox):
    burst = [holds(f"47.{n}", OVER_MEMORY.format(n=n), "scan") for n in range(1212)]
    burst += [*(fails(f"48.{n}", batch="scan") for n in (22, 7, 9)), whole_life("49.0", now() + 1)]

    await send_as_digest(embedded, log, burst, "notify", url=mailbox.url)

    [message], [text] = mailbox.messages, mailbox.texts
    assert message["Subject"] == "jobtrail: scan: 1,212 held, 3 failed"
    first, second, *_ = text.splitlines()
    assert first == "scan: 1,212 held (over memory limit of 2 GB), 3 failed (exit 1): 48.7, 48.9, 48.22"
    assert second.endswith("jobtrail release local/47 --status held --problem out_of_memory --memory 4G --yes")


async def test_a_file_is_named_only_if_all_the_jobs_lack_that_one(embedded, log, mailbox):
    reason = "Transfer input files failure at access point ap. Details: reading from file /{}: (errno 2) No such file"
    files = {"same": "aaaa", "mixed": "aaba", "own": "abcd"}
    burst = [
        holds(f"{cluster}.{n}", reason.format(name), batch, code=13)
        for cluster, (batch, names) in enumerate(files.items(), 1)
        for n, name in enumerate(names)
    ]

    await send_as_digest(embedded, log, burst, "notify", url=mailbox.url)

    assert mailbox.texts[0].splitlines()[::3] == [
        "same: 4 held (missing input file a): 1.0, 1.1, 1.2, 1.3",
        "mixed: 4 held (missing input file): 2.0, 2.1, 2.2, 2.3",
        "own: 4 held (missing input file): 3.0, 3.1, 3.2, 3.3",
    ]


async def test_a_job_that_is_held_again_counts_once_and_one_that_is_released_is_said_to_be(embedded, log, mailbox):
    at = now() + 5
    events = [holds("1.0"), released("1.0", at), held("1.0", at + 1), holds("1.1"), released("1.1", at)]

    await send_as_digest(embedded, log, events, "notify", url=mailbox.url)

    assert mailbox.first_lines == ["cluster 1: 2 held (by alice): 1.0, 1.1"]
    _, advice, example = mailbox.texts[0].splitlines()
    assert advice.startswith("→ 1 no longer held. ") and advice.endswith("jobtrail release local/1.0")
    assert example == "→ See: jobtrail show local/1.0"


async def test_a_pending_digest_survives_a_kill_and_is_due_when_it_was(daemon, log, mailbox):
    await daemon.start_with(logs_only(log) + sink("notify", url=mailbox.url, digest="1h"))
    await daemon.client.refresh()
    append(log, fails("1.0"))
    before = await sink_is(daemon, lambda out: out.digest_due)

    await daemon.kill()
    append(log, fails("1.1"))
    await daemon.start()
    after = await sink_is(daemon, lambda out: out.digest_due)
    await daemon.reaches("1.1", "failed")
    await daemon.kill()
    await daemon.start_with(logs_only(log) + sink("notify", url=mailbox.url, digest=0.01))
    await wait_until_delivered(daemon)

    assert after.digest_due == before.digest_due
    assert mailbox.first_lines == ["cluster 1: 2 failed (exit 1): 1.0, 1.1"]


async def test_a_batch_that_ends_is_said_once(embedded, log, mailbox, pauses):
    await embedded.follow(log, more="[alerts]\n" + sink("notify", url=mailbox.url, digest="1h", on=["group.finished"]))

    async def batch_has_finished():
        return any(event.kind == "batch" for event in await embedded.announced())

    append(log, fails("1.0", 0, "scan"), fails("1.1", 0, "scan"), fails("2.0", 3, "scan"))
    await eventually(batch_has_finished)
    await pauses.end_next()
    await pauses.end_next()
    await eventually(lambda: mailbox.messages)

    assert mailbox.texts == ["scan: finished with failures: 2 completed, 1 failed"]


async def test_a_burst_at_the_end_of_a_window_is_not_cut_in_two(embedded, log, mailbox, pauses):
    await embedded.follow(log, more=sink("notify", url=mailbox.url, digest="1h"))
    append(log, fails("1.0"))
    await pauses.end_next()

    for job in ("1.1", "1.2", "1.3"):
        pause = await pauses.next()
        append(log, fails(job))
        await embedded.reaches(job, "failed")
        pause.set()
    await pauses.end_next()
    await wait_until_delivered(embedded)

    assert mailbox.first_lines == ["cluster 1: 4 failed (exit 1): 1.0, 1.1, 1.2, 1.3"]


async def test_a_hold_while_input_is_spooled_is_no_alarm(embedded, log, mailbox, receiver):
    sinks = sink("notify", url=mailbox.url, digest="off") + sink("notify", "all", url=mailbox.url, digest="off", on=[])
    await embedded.follow(log, more=sinks + sink("webhook", "hook", url=receiver.url, on="held"))

    append(log, holds("1.0", "Spooling input data files", code=16))
    await wait_until_delivered(embedded)

    assert sorted(mailbox.texts) == ["cluster 1: 1 idle: 1.0", "cluster 1: 1 spooling: 1.0"]
    assert not receiver.requests


async def test_a_sink_can_take_only_some_problems(embedded, log, receiver):
    await embedded.follow(log, more=sink("webhook", url=receiver.url, problem=["out_of_memory", "exit_code"]))

    append(log, holds("1.0"), holds("2.0", OVER_MEMORY.format(n=1)), released("2.0", now() + 2), fails("3.0"))
    await wait_until_delivered(embedded)

    sent = [(event["job"], event["to"], event["problem"]["kind"]) for event in receiver.events]
    assert sent == [("2.0", "held", "out_of_memory"), ("3.0", "failed", "exit_code")]


async def test_a_service_that_is_down_brings_the_others_no_repeats(embedded, log, mailbox, receiver):
    receiver.answer = lambda _: 500
    await embedded.follow(log, more=sink("notify", url=[f"json://{receiver.address}/", mailbox.url], digest=0.1))

    append(log, fails("1.0"), submitted("2.0"))
    out = await sink_is(embedded, lambda out: out.last_error)
    receiver.answer = lambda _: 200
    await wait_until_delivered(embedded)

    assert "500" in out.last_error
    assert [json.loads(each.body)["message"] for each in receiver.taken] == mailbox.texts != []


@pytest.mark.slow
async def test_an_address_that_is_refused_brings_the_others_no_repeats_and_the_answer_is_shown(embedded, log, mailbox):
    mailbox.unknown = {"new@example.org"}
    await embedded.follow(log, more=sink("notify", url=f"{mailbox.url},new@example.org", digest="off"))

    append(log, holds("1.0"), holds("2.0"))
    out = await sink_is(embedded, lambda out: out.last_error)
    mailbox.unknown = set()
    await wait_until_delivered(embedded)

    assert "550" in out.last_error and "no such user" in out.last_error
    assert [message["To"] for message in mailbox.messages] == ["me@example.org", "new@example.org"] * 2


async def test_sink_test_shows_a_chats_own_answer_but_no_secret(folder, receiver):
    receiver.answer = lambda _: web.Response(status=404, text="no channel for SECRET-token")

    result = await try_sink(folder, sink("notify", url=f"mmost://{receiver.address}/SECRET-token"))

    assert result.code == 1 and "no channel for ***" in result.stderr and "SECRET" not in result.stderr


async def test_sink_test_sends_a_mail_at_once(folder, mailbox):
    result = await try_sink(folder, sink("notify", url=mailbox.url))

    assert result == (0, "out took the sample: accepted by E-Mail\n", "")
    assert mailbox.texts == ["sample: 1 failed (only a test of this sink): 0.0"]


async def test_more_hung_services_than_the_daemon_has_threads_hold_up_no_log(daemon, log, receiver):
    # As many as asyncio's default executor has threads.
    hung = min(32, os.cpu_count() + 4)
    arrived = []
    receiver.answer = lambda body: arrived.append(body) or asyncio.sleep(60, 200)
    sinks = "".join(sink("notify", f"s{n}", url=f"json://{receiver.address}/", digest="off") for n in range(hung))
    await daemon.start_with(logs_only(log) + sinks)
    await daemon.client.refresh()
    append(log, fails("1.0"))
    await eventually(lambda: len(arrived) == hung)

    append(log, submitted("2.0"))

    # Less than the time for which a hung service holds its thread.
    await daemon.reaches("2.0", "idle", timeout=20)
    await daemon.kill()


async def test_a_digest_waits_for_the_poll_that_names_a_new_jobs_batch(
    embedded, schedd, log, mailbox, pauses, monkeypatch
):
    for name, value in schedd.env.items():
        monkeypatch.setenv(name, value)
    source = f'[sources.local]\npoll_interval = "1h"\nlogs = ["{log}"]\n'
    await embedded.start_with(source + sink("notify", url=mailbox.url, digest="1h"))
    append(log, submit("8.0", now() + 1), held("8.0", now() + 1))
    # The window, and then the pause in which no more events come.
    await pauses.end_next()
    await pauses.end_next()
    await eventually(lambda: pauses.waits_for_poll)

    schedd.answer(queue=[ad("8.0", 5, JobBatchName="scan")])
    await wait_until_delivered(embedded)

    assert mailbox.first_lines == ["scan: 1 held (by alice): 8.0"]
