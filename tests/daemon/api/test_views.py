"""The routes of the wait, the board and the report: their answers, their limits, and how clients take a refusal."""

import asyncio
import contextlib
import json
import os
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from monitor import Client
from monitor.daemon.api import board_stream, view_routes
from monitor.engine.ingest.source import Source
from monitor.engine.views.board import BoardView
from monitor.engine.views.wait import Wait
from monitor.model.backoff import Backoff
from monitor.model.times import parse_time
from tests.support.api import SSE, assert_refused, http, lives, request
from tests.support.campaigns import ran
from tests.support.daemon import eventually, jobtrail
from tests.support.logs import append, execute, now, submit, terminated, whole_life


async def next_data(response):
    while not (line := await response.content.readline()).startswith(b"data: "):
        assert line, "the stream ended"
    return json.loads(line.removeprefix(b"data: "))


async def test_a_plain_request_to_wait_gets_one_useful_answer(embedded, log):
    append(log, whole_life("1.0"), *(whole_life(f"1.{n}", code=3) for n in range(1, 26)), submit("2.0"))
    await embedded.follow(log)

    failed = (await http(embedded, "/v1/wait?id=1")).body
    assert (failed["success"], failed["counts"], failed["more_jobs"]) == (False, {"completed": 1, "failed": 25}, 5)
    assert [(job["job"], job["exit_code"]) for job in failed["jobs"]] == [(f"1.{n}", 3) for n in range(1, 21)]
    assert (await http(embedded, "/v1/wait?id=2&timeout=0")).body["success"] is None
    assert (await http(embedded, "/v1/wait?id=1.0,2&any")).body["success"] is True
    statuses = {
        "wait?id=9": 404,
        "wait?any=perhaps": 400,
        "wait?timeout=soon": 400,
        "board?by=x": 400,
        "report?id=9": 404,
    }
    assert {path: (await http(embedded, f"/v1/{path}")).status for path in statuses} == statuses
    assert (await http(embedded, "/v1/board?by=x", headers=SSE)).status == 400


async def test_a_checkpoint_may_be_larger_than_any_other_body_and_is_checked(embedded, log):
    append(log, whole_life("1.0"))
    await embedded.follow(log)
    checkpoint = {"store_id": "other", "seq": 9, "ids": ["local/1"], "dags": [], "are_ids_matched": True}
    jobs = {f"local/1.{n}/{'7' * 1000}": ["completed", True] for n in range(1, 1200)}

    resumed = await http(embedded, "/v1/wait?id=1", "POST", json=checkpoint | {"jobs": jobs})
    refused = await http(embedded, "/v1/wait?id=1", "POST", json=checkpoint | {"jobs": {"x": ["idle", False]}})

    assert (resumed.body["counts"], refused.status) == ({"completed": 1200}, 400)


async def test_after_a_restart_a_wait_keeps_the_jobs_that_it_chose(embedded, log):
    append(log, submit("1.0"), execute("1.0"), submit("2.0"), submit("3.0"))
    await embedded.follow(log)
    counts = []
    by_status, by_id = (
        embedded.client._remote_wait(ids, options | {"jobs": True}, counts.append)
        for ids, options in [([], {"status": "running"}), (["3.0"], {})]
    )
    results = asyncio.gather(by_status.result(None), by_id.result(None))
    await eventually(lambda: len(counts) == 2)
    await embedded.stop()
    append(log, terminated("1.0"), execute("2.0"), whole_life("3.0", at=100))
    await embedded.start()

    assert [(result.success, result.counts) for result in await results] == [
        (True, {"completed": 1}),
        (False, {"missing": 1}),
    ]
    assert [job.job for job in by_status.jobs + by_id.jobs] == ["1.0", "3.0"]


async def test_subscribers_to_one_board_share_it_even_with_a_relative_since(embedded, log, monkeypatch):
    append(log, submit("1.0", now()))
    await embedded.follow(log)
    followed, follow = [], BoardView.follow
    monkeypatch.setattr(BoardView, "follow", lambda view: followed.append(view) or follow(view))

    async with contextlib.AsyncExitStack() as stack:
        paths = ["since=1h"] * 5 + ["since=2h"]
        streams = [await stack.enter_async_context(request(embedded, f"/v1/board?{p}", headers=SSE)) for p in paths]
        assert [(await next_data(stream))["counts"] for stream in streams] == [{"idle": 1}] * 6
        append(log, execute("1.0", now()), terminated("1.0", now()))
        for stream in streams:
            while not (await next_data(stream))["is_over"]:
                pass

    assert len(followed) == 2


@pytest.mark.slow
async def test_a_board_subscriber_that_stops_reading_holds_up_nobody(embedded, log):
    # Each frame is larger than the socket's buffers.
    append(log, *(submit(f"{cluster}.0") for cluster in range(1, 3001)))
    await embedded.follow(log)
    reader, writer = await asyncio.open_unix_connection(embedded.socket, limit=100)
    with contextlib.closing(writer):
        writer.write(b"GET /v1/board HTTP/1.0\r\nAccept: text/event-stream\r\n\r\n")
        await reader.readline()
        async with contextlib.aclosing(embedded.client.boards()) as boards:
            for started in range(1, 4):
                append(log, execute(f"{started}.0"))
                while (await anext(boards)).counts.get("running") != started:
                    pass


async def test_a_report_is_sent_without_its_jobs(embedded, log):
    append(log, *(ran(f"1.{n}", seconds=10 + n % 7, memory=1 + n) for n in range(1000)))
    await embedded.follow(log)
    async with request(embedded, "/v1/report?plots=true") as response:
        body = await response.read()
    plots = json.loads(body)["plots"]

    assert len(body) < 40_000
    assert sum(jobs for _, jobs in plots["run_seconds"]["completed"]) == 1000
    assert sum(bar["jobs"] for bar in plots["memory"]) == 1000
    assert [plots["memory"][index]["used_bytes"] >> 20 for index in (0, -1)] == [3, 1000]


async def test_past_a_limit_the_commands_show_the_daemons_own_message(embedded, log, monkeypatch):
    append(log, lives(1))
    await embedded.follow(log)
    monkeypatch.setattr(view_routes, "MAX_WAITS", 0)
    monkeypatch.setattr(board_stream, "MAX_BOARD_SUBSCRIBERS", 0)

    waited = await embedded.cli("wait", "1", "--timeout", "0.3")

    assert waited.code == 124 and "already 0 waits" in waited.stderr and "No daemon" not in waited.stderr
    with pytest.raises(ConnectionError, match="0 subscribers"):
        await anext(embedded.client.boards())


async def test_after_a_fault_in_the_daemon_a_wait_backs_off_and_forces_no_poll(embedded, log, monkeypatch):
    append(log, lives(1))
    await embedded.follow(log)
    forced, delays, run, delay = [], [], Wait.run, Backoff.delay

    async def failing_thrice(wait, seconds, may_force_poll):
        forced.append(may_force_poll)
        if len(forced) <= 3:
            raise sqlite3.OperationalError
        return await run(wait, seconds, may_force_poll=may_force_poll)

    monkeypatch.setattr(Wait, "run", failing_thrice)
    monkeypatch.setattr(Backoff, "delay", lambda backoff: delays.append(delay(backoff)) or 0)
    updates = []

    result = await embedded.client._remote_wait([1], {}, updates.append).result(None)

    assert result.success and forced == [True, False, False, False]
    assert delays[0] >= 0.5 and delays[2] >= 2
    assert ["met a bug" in update.warning for update in updates] == [True]


async def test_while_the_store_is_stalled_a_wait_answers_from_it_or_says_why_not(embedded, log, monkeypatch):
    append(log, whole_life("1.0"), submit("2.0"))
    await embedded.follow(log)

    async def stall(source):
        source.tracker._db.error = "Can't write: the disk is full."
        await asyncio.Future()

    monkeypatch.setattr(Source, "refresh", stall)
    # The disk is not really full, so any commit in the background would end the stall.
    monkeypatch.setattr("monitor.store.database.Database._end_stall", lambda db: None)
    for words, code in ("1", 0), ("2 --timeout 0.1", 124), ("9 --timeout 0.1", 124):
        finished = await embedded.cli("wait", *words.split())
        assert (finished.code, "the disk is full" in finished.stderr) == (code, True)


async def test_a_daemon_without_the_routes_is_said_to_be_older(folder):
    async def handle(_):
        problem = {"status": 404, "detail": "There is no such route. Choose from: /v1/health."}
        return web.json_response(problem, status=404, content_type="application/problem+json")

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.UnixSite(runner, folder / "old.sock").start()
    for command in "wait", "watch", "report", "report --csv":
        assert_refused(
            await jobtrail(*command.split(), "1", "--socket", folder / "old.sock"), 3, "older release", "Restart"
        )
    await runner.cleanup()


async def test_methods_take_the_list_of_ids_that_submit_returns_and_refuse_unknown_keywords(embedded, log):
    append(log, whole_life("1.0"), whole_life("2.0"), submit("3.0"))
    client = (await embedded.follow(log)).client

    assert [job.job for job in await client.wait(["1", "2"])] == ["1.0", "2.0"]
    assert (await client.summary(["1", "2"], 3)).total == 3
    assert (await client.job(["3"])).job == "3.0"
    with pytest.raises(ValueError, match="empty"):
        await client.remove([], source="local")
    with pytest.raises(ValueError, match="memory"):
        await client.release(3, memory=5)
    with pytest.raises(TypeError, match="memory"):
        await client.submit("true", memory=5)


async def test_since_takes_today_and_yesterday_as_local_midnight(embedded, log):
    append(log, submit("1.0", now() - 3 * 86400), submit("2.0", now()))
    await embedded.follow(log)
    today, yesterday = parse_time("Today").astimezone(), parse_time(" YESTERDAY").astimezone()

    assert (today.hour, today.minute, yesterday.hour, today.date() - yesterday.date()) == (0, 0, 0, timedelta(days=1))
    assert timedelta(0) <= datetime.now(UTC) - today < timedelta(hours=25)
    assert [job["job"] for job in (await embedded.cli("jobs", "--since", "yesterday", "--json")).records] == ["2.0"]


async def test_a_log_is_read_with_no_daemon_under_a_tmpdir_too_long_for_a_socket(log, folder):
    append(log, lives(2))
    (scratch := folder / ("t" * 120)).mkdir()
    for words in ["wait", "--log", log], ["report", log]:
        finished = await jobtrail(*words, env=os.environ | {"TMPDIR": str(scratch)})
        assert (finished.code, finished.stdout.splitlines()[0]) == (0, "2 jobs: 2 completed")
    assert not list(scratch.iterdir())


async def test_with_no_daemon_here_the_client_says_where_it_runs(folder, monkeypatch):
    monkeypatch.setattr("monitor.client.connection.daemon_elsewhere", lambda _: "It runs on login2.")
    with pytest.raises(ConnectionError, match=r"No daemon answers .* It runs on login2"):
        await Client(folder / "none").health()
