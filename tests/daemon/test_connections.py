"""Silent connections lock nobody out, and no error is logged without bound."""

import asyncio
import contextlib
import logging
import resource
import socket

import pytest

from monitor.daemon import repeat_limiter, wiring
from monitor.daemon.api import http_server
from monitor.daemon.open_files import WANTED_OPEN_FILES, ConnectionLimits
from monitor.daemon.repeat_limiter import BURST, RepeatLimiter
from tests.support.api import SSE, after_running, http, logs_only, request
from tests.support.daemon import eventually
from tests.support.logs import append, submit, whole_life
from tests.support.pool import free_port

HALF_REQUESTS = [b"", b"GET /metrics HTTP/1.1\r\nHo", b"GET /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"]


def under_limit(soft, hard):
    return "sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh"


@pytest.mark.slow
@pytest.mark.parametrize(("hard", "raised_to"), [(2000, 2000), (WANTED_OPEN_FILES + 1, WANTED_OPEN_FILES)])
async def test_the_limit_on_open_files_is_raised_but_not_far(daemon, log, hard, raised_to):
    if hard > resource.getrlimit(resource.RLIMIT_NOFILE)[1]:
        pytest.skip("the hard limit on open files is too low")
    daemon.prefix = under_limit(1024, hard)

    await daemon.follow(log)

    assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (raised_to, hard)


@pytest.mark.slow
async def test_more_silent_connections_than_open_files_stop_no_client_scrape_stream_or_log(daemon, folder):
    port = free_port()
    daemon.prefix = under_limit(128, 128)
    await daemon.start_with(f"[daemon]\nmetrics_listen = {port}\n" + logs_only(folder / "*.log"))
    append(folder / "first.log", submit("1.0"))

    async with contextlib.AsyncExitStack() as stack:
        events = await stack.enter_async_context(contextlib.aclosing(daemon.client.subscribe(after=0)))
        assert (await anext(events)).job == "1.0"
        for family, address in [(socket.AF_UNIX, str(daemon.socket)), (socket.AF_INET, ("127.0.0.1", port))]:
            for number in range(130):
                silent = stack.enter_context(socket.socket(family))
                silent.connect(address)
                silent.send(HALF_REQUESTS[number % 3])

        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert b"jobtrail_jobs" in await reader.read()
        writer.close()
        append(folder / "second.log", whole_life("2.0"))
        await daemon.reaches("2.0", "completed")
        assert (await anext(events)).job == "2.0"

    assert "warning" not in daemon.output and "error" not in daemon.output


async def test_idle_connections_time_out_but_a_quiet_stream_does_not(embedded, log, monkeypatch):
    await embedded.follow(log)
    async with request(embedded, "/v1/events", headers=SSE) as stream:
        monkeypatch.setattr(http_server, "IDLE_SECONDS", 0.1)
        for sent in [*HALF_REQUESTS, b"GET /v1/health HTTP/1.1\r\nHost: a\r\n\r\n"]:
            reader, writer = await asyncio.open_unix_connection(embedded.socket)
            writer.write(sent)
            with contextlib.suppress(ConnectionResetError):
                await asyncio.wait_for(reader.read(), 30)
            writer.close()

        append(log, submit())

        assert b"id: " in await stream.content.readline()


async def test_past_the_limit_on_busy_connections_a_client_is_told_so(embedded, log, monkeypatch):
    monkeypatch.setattr(wiring, "connection_limits", lambda: ConnectionLimits(on_socket=10, on_metrics_port=2))
    await embedded.follow(log)

    async with contextlib.AsyncExitStack() as streams:
        for _ in range(9):
            assert (await streams.enter_async_context(request(embedded, "/v1/events", headers=SSE))).status == 200
        refused = await http(embedded, "/v1/health")

    assert refused.status == 429 and "busy with 9 requests" in refused.body["detail"]

    async def answers():
        return (await http(embedded, "/v1/health")).status == 200

    await eventually(answers)


FLOOD = """
import asyncio, structlog
from monitor.daemon.supervisor import Supervisor
apply = Supervisor.apply
async def flood(self, config):
    for number in range(200):
        asyncio.get_running_loop().call_exception_handler({"message": f"lost {number}", "exception": OSError()})
        structlog.get_logger().warning("ours", number=number)
        structlog.get_logger().info("news")
    structlog.get_logger().warning("another kind")
    return await apply(self, config)
Supervisor.apply = flood
"""


@pytest.mark.slow
async def test_an_error_that_repeats_is_counted_instead_of_logged_whoever_logs_it(daemon, log):
    daemon.prefix = after_running(FLOOD)

    await daemon.follow(log)
    await daemon.stop()

    output = daemon.output
    assert [output.count(text) for text in ("lost ", "ours number", "news", "another kind")] == [BURST, BURST, 200, 1]
    assert '150 more of "asyncio: OSError" were left out' in output and '150 more of "ours"' in output


async def test_a_kind_is_logged_again_in_its_next_window(monkeypatch, caplog):
    monkeypatch.setattr(repeat_limiter, "PROBLEM_WINDOW_SECONDS", 0.1)
    limiter = RepeatLimiter(caplog.handler, limits_info=False)
    record = logging.makeLogRecord({"name": "library", "levelno": logging.ERROR, "msg": "failed"})

    # With the lock held, the window can't end early.
    with limiter.lock:
        for _ in range(BURST + 3):
            limiter.handle(record)
    await eventually(lambda: len(caplog.messages) > BURST)
    limiter.handle(record)

    assert caplog.messages[BURST:] == ['3 more of "library" were left out', "failed"]
