"""The `nats` sink, against a real NATS server."""

import json
import os
import signal

import pytest

from tests.support.api import http, lives, logs_only, sql
from tests.support.daemon import Daemon, run_command
from tests.support.logs import append
from tests.support.programs import need
from tests.support.sink_events import holds, sink, sink_is, submitted, try_sink, wait_until_delivered


async def test_each_event_goes_to_the_subject_of_its_source_and_status(embedded, log, broker):
    await broker.start()
    append(log, lives(1))

    await embedded.start_with(logs_only(log, name='"ap.example.org"') + sink("nats", url=broker.url))
    await wait_until_delivered(embedded)

    messages, events = await broker.messages(), (await http(embedded, "/v1/events")).body["events"]
    assert [each.subject for each in messages] == [
        f"jobtrail.ap_example_org.{to}" for to in ("idle", "running", "completed")
    ]
    assert [(each.headers["Nats-Msg-Id"], json.loads(each.data)) for each in messages] == [(e["id"], e) for e in events]


@pytest.mark.slow
async def test_two_daemons_a_broker_restart_and_a_kill_leave_each_event_in_the_stream_once(daemon, folder, broker):
    await broker.start()
    (folder / "b").mkdir()
    other = Daemon(folder / "b")
    logs = {daemon: folder / "a.log", other: folder / "b.log"}
    try:
        for each, log in logs.items():
            append(log, lives(100))
            # The broker is killed while a message is on its way, and the answer would be awaited for 10 s.
            await each.start_with(logs_only(log) + sink("nats", url=broker.url, timeout=2))
        await wait_until_delivered(daemon)
        for log in logs.values():
            append(log, lives(100, cluster=2))
        await broker.stop(signal.SIGKILL)
        for log in logs.values():
            append(log, lives(100, cluster=3))
        await sink_is(daemon, lambda out: out.last_error)
        await daemon.kill()
        # As if the kill had come between the broker's answer and the storing of the cursor.
        sql(daemon.state_dir / "jobtrail.db", "UPDATE sinks SET cursor = 100")
        await broker.start()
        await daemon.start()
        stores = [(await wait_until_delivered(each)).store_id for each in logs]
    finally:
        await other.client.close()
        await other.stop()

    ids = [json.loads(message.data)["id"] for message in await broker.messages()]
    for store in stores:
        assert [each for each in ids if each.startswith(store)] == [f"{store}:{seq}" for seq in range(1, 901)]


async def test_a_sites_own_stream_is_used_and_an_event_too_large_for_it_is_passed_over(embedded, log, broker):
    await broker.start()
    async with broker.jetstream() as jetstream:
        await jetstream.add_stream(name="SITE", subjects=["site.>"], max_msg_size=900)
    await embedded.follow(log, more=sink("nats", url=broker.url, subject="site.jobs"))

    append(log, holds("1.0", "x" * 900), submitted("2.0"))
    [out] = (await wait_until_delivered(embedded)).sinks

    assert [json.loads(each.data)["seq"] for each in await broker.messages("SITE")] == [1, 3]
    assert out.rejected == 1


async def test_sink_test_logs_in_with_a_password_from_a_file_and_never_shows_it(folder, broker):
    await broker.start("--user", "me", "--pass", "right-password")
    config = sink("nats", url=broker.url, user="me", password_file="password")
    (folder / "password").write_text("right-password\n")
    good = await try_sink(folder, config)
    (folder / "password").write_text("wrong-password\n")
    bad = await try_sink(folder, config)

    assert good == (
        0,
        "out took the sample: stored as message 1 of the stream JOBTRAIL, on jobtrail.sink-test.failed\n",
        "",
    )
    assert bad.code == 1 and "Authorization Violation" in bad.stderr and "wrong-password" not in bad.stderr


async def test_sink_test_logs_in_with_a_token_from_a_file_and_never_shows_it(folder, broker):
    await broker.start("--auth", "right-token")
    config = sink("nats", url=broker.url, token_file="token")
    (folder / "token").write_bytes(b"right-token\r\n")
    good = await try_sink(folder, config)
    (folder / "token").write_text("wrong-token\n")
    bad = await try_sink(folder, config)

    assert good.code == 0 and "stored as message 1" in good.stdout
    assert bad.code == 1 and "Authorization Violation" in bad.stderr and "wrong-token" not in bad.stderr


@pytest.mark.slow
async def test_tls_needs_a_certificate_that_the_system_trusts(folder, broker):
    need("openssl")
    certificate, key = folder / "certificate", folder / "key"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    await run_command("openssl", *request.split(), "-out", certificate, "-keyout", key)
    await broker.start("--tls", "--tlscert", certificate, "--tlskey", key)
    config = sink("nats", url=broker.url.replace("nats:", "tls:"))

    good = await try_sink(folder, config, env={**os.environ, "SSL_CERT_FILE": str(certificate)})
    bad = await try_sink(folder, config)

    assert good.code == 0 and "stored as message 1" in good.stdout
    assert bad.code == 1 and "certificate verify failed" in bad.stderr


async def test_tls_sends_no_login_to_a_server_without_it(folder, broker):
    await broker.start("--auth", "right-token")
    (folder / "token").write_text("right-token")

    result = await try_sink(folder, sink("nats", url=broker.url.replace("nats:", "tls:"), token_file="token"))

    assert result.code == 1 and "secure connection not available" in result.stderr
