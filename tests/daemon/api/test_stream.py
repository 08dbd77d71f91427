"""Subscriptions: server-sent events, resuming, and subscribers that misbehave."""

import asyncio
import contextlib
import json
import re
import socket
from pathlib import Path

import pytest

from monitor.daemon.api import event_stream
from tests.support.api import SSE, health_is, http, lives, request, take
from tests.support.daemon import assert_unbroken, eventually
from tests.support.logs import append, held, submit, whole_life

SUBSCRIBE = b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n"


async def frame(response):
    lines = (await response.content.readuntil(b"\n\n")).decode().strip().split("\n")
    return dict(line.split(": ", 1) for line in lines)


async def test_a_subscription_gives_stored_events_and_then_new_ones_each_under_its_id(embedded, log):
    append(log, submit())
    await embedded.follow(log)

    async with request(embedded, "/v1/events", headers=SSE) as response:
        frames = [await frame(response)]
        append(log, held())
        frames.append(await frame(response))

    assert response.content_type == "text/event-stream"
    stored = (await http(embedded, "/v1/events")).body["events"]
    assert [(each["id"], json.loads(each["data"])) for each in frames] == [(each["id"], each) for each in stored]


async def test_last_event_id_resumes_and_wins_over_the_address(embedded, log):
    append(log, whole_life())
    await embedded.follow(log)
    _, second, third = await embedded.events()

    async with request(embedded, "/v1/events?after=1", headers=SSE | {"Last-Event-ID": second.id}) as response:
        assert (await frame(response))["id"] == third.id


async def test_resuming_from_another_store_gets_410(embedded, log):
    await embedded.follow(log)

    answer = await http(embedded, "/v1/events", headers=SSE | {"Last-Event-ID": "another-store:0"})

    assert (answer.status, answer.content_type) == (410, "application/problem+json")


async def test_a_keepalive_moves_the_cursor_past_what_the_selector_left_out(embedded, log, monkeypatch):
    monkeypatch.setattr(event_stream, "KEEPALIVE_SECONDS", 0.1)
    append(log, whole_life())
    await embedded.follow(log)

    async with request(embedded, "/v1/events?status=failed", headers=SSE) as response:
        assert await frame(response) == {"": "keepalive", "id": (await embedded.events())[-1].id}


async def test_the_client_resumes_across_kills_and_gets_each_event_once(daemon, log):
    await daemon.follow(log)
    events = []

    async with contextlib.aclosing(daemon.client.subscribe()) as subscription:
        for cluster in (1, 2):
            append(log, lives(300, cluster))
            events += await take(subscription, 500)
            await daemon.kill()
            await daemon.start()
        events += await take(subscription, 800)

    assert events == await daemon.events()
    assert_unbroken(events)


async def test_a_subscriber_is_told_when_the_daemon_comes_back_with_another_store(embedded, log, folder):
    append(log, submit())
    await embedded.follow(log)

    async with contextlib.aclosing(embedded.client.subscribe()) as subscription:
        await take(subscription, 1)
        await embedded.stop()
        embedded.state_dir.rename(folder / "old")
        await embedded.start()
        with pytest.raises(LookupError, match="another store"):
            await take(subscription, 1)


def memory_of(process):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


@pytest.mark.slow
async def test_subscribers_that_stop_reading_cost_bounded_memory_delay_nobody_and_lose_nothing(daemon, log):
    jobs = [f"1.{proc}" for proc in range(8000)]
    append(log, *(submit(job) + held(job, reason="r" * 1000) for job in jobs))
    await daemon.follow(log)
    before = memory_of(daemon.process)
    # Each is owed about 14 MB.
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(20)]
        for each in stalled:
            each.connect(str(daemon.socket))
            each.sendall(SUBSCRIBE)

        append(log, whole_life("2.0"))
        async with contextlib.aclosing(daemon.client.subscribe()) as subscription:
            assert (await take(subscription, 16_003))[-1].to == "completed"
        assert memory_of(daemon.process) - before < 70 * 2**20

        reader, writer = await asyncio.open_unix_connection(sock=stalled[0], limit=2**25)
        late = await asyncio.wait_for(reader.readuntil(b'"to":"completed"'), 60)
        writer.transport.abort()
        assert list(map(int, re.findall(rb'"seq":(\d+)', late))) == list(range(1, 16_004))
        assert await daemon.stop() == 0


@pytest.mark.slow
async def test_one_subscriber_too_many_is_refused_until_another_leaves(daemon, log):
    await daemon.follow(log)
    with contextlib.ExitStack() as stack:
        for _ in range(event_stream.MAX_SUBSCRIBERS):
            last = stack.enter_context(socket.socket(socket.AF_UNIX))
            last.settimeout(30)
            last.connect(str(daemon.socket))
            last.sendall(SUBSCRIBE)
            assert last.recv(1000).startswith(b"HTTP/1.1 200")

        assert (await http(daemon, "/v1/events", headers=SSE)).status == 429
        with pytest.raises(ConnectionError, match="already 500 subscribers"):
            await take(daemon.client.subscribe(), 1)
        append(log, submit())
        await health_is(daemon, lambda now: now.last_seq == 1)
        last.close()

        async def is_let_in():
            async with request(daemon, "/v1/events", headers=SSE) as response:
                return response.status == 200

        await eventually(is_let_in)
