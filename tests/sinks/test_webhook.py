"""The `webhook` sink, against a real HTTP server and the standards' own libraries."""

import asyncio
import base64
import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook

from tests.support.api import http, logs_only
from tests.support.daemon import eventually
from tests.support.logs import append
from tests.support.sink_events import fails, send_as_digest, sink, sink_is, submitted, try_sink, wait_until_delivered

SECRET, NEXT_SECRET = (f"whsec_{base64.b64encode(bytes(range(n, n + 32))).decode()}" for n in (0, 50))


@pytest.fixture
def secret_file(folder):
    (folder / "hook.secret").write_bytes(f"{SECRET}\r\n".encode())
    return folder / "hook.secret"


async def test_each_event_is_a_signed_cloud_event_with_the_sinks_own_headers(
    embedded, log, receiver, folder, secret_file
):
    secret_file.write_text(f"{SECRET}\n\n{NEXT_SECRET}")
    (folder / "token").write_text("Bearer abcdefgh\n")
    headers = {"headers": {"X-Site": "north"}, "header_files": {"Authorization": "token"}}
    await embedded.follow(log, more=sink("webhook", url=receiver.url, secret_file=secret_file, **headers))

    append(log, fails("1.0"))
    await wait_until_delivered(embedded)

    assert receiver.events == (await http(embedded, "/v1/events")).body["events"] != []
    for request in receiver.requests:
        Webhook(SECRET).verify(request.body, request.headers)
        Webhook(NEXT_SECRET).verify(request.body, request.headers)
        event = from_http_event(HTTPMessage(request.headers, request.body))
        assert event.get_id() == event.get_data()["id"] == request.headers["webhook-id"]
        assert (event.get_type(), event.get_source(), event.get_subject()) == (
            "job.transition",
            "/jobtrail/local",
            "1.0",
        )
        assert (request.headers["x-site"], request.headers["authorization"]) == ("north", "Bearer abcdefgh")
    await embedded.stop()
    await eventually(lambda: not receiver.connections)


@pytest.mark.slow
async def test_every_event_arrives_in_order_past_a_failing_receiver_and_a_kill(daemon, log, receiver, secret_file):
    receiver.answer = lambda _: 200 if len(receiver.requests) < 5 else 503
    await daemon.start_with(logs_only(log) + sink("webhook", url=receiver.url, secret_file=secret_file))
    await daemon.client.refresh()
    append(log, *(fails(f"1.{n}") for n in range(10)))
    stuck = await sink_is(daemon, lambda out: out.last_error)

    await daemon.kill()
    append(log, *(fails(f"2.{n}") for n in range(10)))
    await daemon.start()
    receiver.answer = lambda _: 200
    health = await wait_until_delivered(daemon)

    assert (stuck.lag, stuck.last_error) == (15, "HTTP 503 Service Unavailable") and stuck.failing_since
    assert [Webhook(SECRET).verify(each.body, each.headers)["data"]["seq"] for each in receiver.taken] == [
        *range(1, 41)
    ]
    assert (health.sinks[0].last_error, health.sinks[0].failing_since) == (None, None)


@pytest.mark.parametrize(
    "spell", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)], ids=["seconds", "date"]
)
async def test_retry_after_is_honoured(embedded, log, receiver, spell):
    receiver.answer = lambda _: 200 if receiver.requests else web.Response(status=429, headers={"Retry-After": spell()})
    await embedded.follow(log, more=sink("webhook", url=receiver.url))

    append(log, submitted("1.0"))
    await wait_until_delivered(embedded)

    first, second = receiver.requests
    assert second.at - first.at >= 0.9


@pytest.mark.parametrize("status", [302, 401, 404, 406, 410, 415, 500])
async def test_an_answer_that_is_not_about_the_event_costs_no_event(embedded, log, receiver, status):
    receiver.answer = lambda _: 200 if receiver.requests else web.Response(status=status, headers={"Location": "/new"})
    await embedded.follow(log, more=sink("webhook", url=receiver.url))

    append(log, submitted("1.0"))
    await wait_until_delivered(embedded)

    assert [request.status for request in receiver.requests] == [status, 200]


async def test_a_rejected_event_is_passed_over_and_still_on_record_after_a_restart(embedded, log, receiver):
    receiver.answer = lambda body: web.Response(status=422, text="not\n2.0") if b'"2.0"' in body else 200
    await embedded.follow(log, more=sink("webhook", url=receiver.url))

    append(log, submitted("1.0"), submitted("2.0"), submitted("3.0"))
    await wait_until_delivered(embedded)
    await embedded.stop()
    await embedded.start()
    [out] = (await wait_until_delivered(embedded)).sinks

    assert [event["job"] for event in receiver.events] == ["1.0", "3.0"]
    assert (out.rejected, [(each.seq, each.job) for each in out.rejections], out.failing_since) == (
        1,
        [(2, "2.0")],
        None,
    )
    assert out.last_error.startswith("rejected event 2: HTTP 422") and out.last_error.endswith("not 2.0")


async def test_a_receiver_that_hangs_times_out_and_holds_up_no_other_sink(embedded, log, receiver):
    receiver.answer = lambda _: asyncio.sleep(60, 200)
    await embedded.follow(log, more=sink("webhook", url=receiver.url, timeout=1) + sink("jsonl", "file", path="out"))

    append(log, submitted("1.0"))
    out = await sink_is(embedded, lambda out: out.last_error)
    await eventually(log.with_name("out").exists)
    receiver.answer = lambda _: 200
    await wait_until_delivered(embedded)

    assert out.last_error == "timed out: no answer within 1 s" and len(receiver.events) == 1


@pytest.mark.slow
async def test_a_digest_is_one_signed_batch_which_is_halved_if_it_is_too_large(embedded, log, receiver, secret_file):
    receiver.answer = lambda body: 413 if len(json.loads(body)) > 700 else 200
    burst = [submitted(f"1.{n}") for n in range(1200)]

    await send_as_digest(embedded, log, burst, "webhook", url=receiver.url, secret_file=secret_file)

    batches = [Webhook(SECRET).verify(each.body, each.headers) for each in receiver.requests]
    assert list(map(len, batches)) == [1200, 600, 600]
    assert [each["data"]["seq"] for each in batches[1] + batches[2]] == [*range(1, 1201)]
    assert {each.headers["content-type"] for each in receiver.requests} == {"application/cloudevents-batch+json"}


async def test_the_events_after_a_rejected_one_are_one_batch_again(embedded, log, receiver):
    receiver.answer = lambda body: 422 if b'"job":"1.0"' in body else 200

    health = await send_as_digest(embedded, log, [submitted(f"1.{n}") for n in range(64)], "webhook", url=receiver.url)

    assert [len(each.json) for each in receiver.taken] == [1, 62] and health.sinks[0].rejected == 1


async def test_sink_test_reports_the_receivers_answer(folder, receiver, secret_file):
    config = sink("webhook", url=receiver.url, secret_file=secret_file, on=["held"])
    receiver.answer = lambda _: web.Response(text="thanks")
    good = await try_sink(folder, config)
    receiver.answer = lambda _: web.Response(status=401, text="who?")
    bad, unknown = await try_sink(folder, config), await try_sink(folder, config, "ouy")

    assert good == (0, "out took the sample: HTTP 200 OK: thanks\n", "")
    assert bad == (1, "", "jobtrail: out failed: HTTP 401 Unauthorized: who?\n")
    assert unknown.code == 2 and 'no sink "ouy"' in unknown.stderr
    first, second = (Webhook(SECRET).verify(each.body, each.headers) for each in receiver.requests)
    assert first["id"] != second["id"]
