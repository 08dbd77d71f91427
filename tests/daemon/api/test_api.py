"""The socket's routes, as any HTTP client sees them."""

import asyncio
import contextlib
import uuid

import pytest

from monitor.store import database
from tests.support.api import health_is, http, lives, logs_only, needs, request
from tests.support.daemon import run_command
from tests.support.logs import append, execute, held, submit, whole_life


async def test_an_event_has_the_fields_of_the_contract(embedded, log):
    append(log, whole_life("48.0", code=3))
    await embedded.follow(log)

    page = (await http(embedded, "/v1/events?after=2")).body

    [event] = page["events"]
    store, seq = event.pop("id").split(":")
    assert (str(uuid.UUID(store)), seq, page["next"]) == (store, "3", 3)
    assert isinstance(event.pop("submission"), str)
    assert event.pop("problem")["kind"] == "exit_code"
    assert event == {
        "seq": 3,
        "type": "job.transition",
        "time": "2026-01-10T12:00:02Z",
        "backfill": True,
        "source": "local",
        "job": "48.0",
        "from": "running",
        "to": "failed",
        "cause": "terminated",
        "via": "log",
        "reason": None,
        "exit_code": 3,
        "signal": None,
        "hold_code": None,
        "owner": None,
        "batch": None,
    }


async def test_a_job_has_the_fields_of_the_contract_and_its_own_route_adds_its_story(embedded, log):
    append(log, whole_life("48.0", code=3))
    await embedded.follow(log)

    page = (await http(embedded, "/v1/jobs")).body
    details = (await http(embedded, "/v1/jobs/local/48.0")).body

    assert [event["to"] for event in details.pop("events")] == ["idle", "running", "failed"]
    assert (details.pop("samples"), details.pop("samples_note")) == ([], None)
    assert (details.pop("stderr_lines"), details.pop("stderr_line")) == (None, None)
    assert (details.pop("allocation_note"), details.pop("tries")) == (None, [])
    assert page == {"jobs": [details], "next": None}
    assert isinstance(details.pop("submission"), str)
    assert list(details.pop("usage")) == [
        "wall_seconds",
        "cpu_seconds",
        "memory_bytes",
        "disk_bytes",
        "sent_bytes",
        "received_bytes",
        "average_gpus",
    ]
    assert [(each["host"], each["cause"]) for each in details.pop("attempts")] == [("node7", "terminated")]
    problem = details.pop("problem")
    assert list(problem) == ["kind", "summary", "advice", "advice_command", "heading", "next_request"]
    assert (problem["kind"], problem["summary"]) == ("exit_code", "exit 3")
    assert details == {
        "source": "local",
        "job": "48.0",
        "status": "failed",
        "since": "2026-01-10T12:00:02Z",
        "activity": None,
        "reason": None,
        "exit_code": 3,
        "signal": None,
        "hold_code": None,
        "hold_subcode": None,
        "starts": 1,
        "hosts": ["node7"],
        "owner": None,
        "account": None,
        "queue": None,
        "batch": None,
        "dag": None,
        "node": None,
        "log": str(log),
        "workdir": None,
        "stdout": None,
        "stderr": None,
        "submitted_at": "2026-01-10T12:00:00Z",
        "started_at": "2026-01-10T12:00:01Z",
        "ended_at": "2026-01-10T12:00:02Z",
        "request": dict.fromkeys(["cpus", "gpus", "memory_bytes", "disk_bytes", "wall_seconds"]),
        "layout": dict.fromkeys(["nodes", "tasks", "cpus_per_task", "memory_per_node_bytes"]),
        "command": None,
        "params": None,
        "success_exit_code": None,
        "hold_before_removal": None,
        "failed_starts": [],
        "failed_start_count": 0,
        "post_script": None,
        "step_out_of_memory": False,
        "sample_count": 0,
        "partial_usage": [],
        "pack": None,
        "allocation": None,
        "rerun_of": None,
        "rerun_as": None,
        "try_number": 1,
    }


@needs("curl")
async def test_curl_can_ask_for_health(embedded, log):
    append(log, whole_life())
    await embedded.follow(log, more='[sinks.diary]\ntype = "log"\n')
    await health_is(embedded, lambda now: now.sinks[0].lag == 0)

    [health] = (
        await run_command("curl", "-sS", "--unix-socket", embedded.socket, "http://localhost/v1/health")
    ).records

    assert health["version"] and health["last_seq"] == 3
    assert [(each["name"], each["unread_bytes"]) for each in health["sources"]] == [("local", 0)]
    [sink] = health["sinks"]
    assert sink.items() >= {"name": "diary", "type": "log", "lag": 0, "last_error": None}.items()


async def test_a_summary_counts_by_status_overall_and_per_group(embedded, log):
    append(log, lives(2), submit("2.0"), execute("2.0"), submit("2.1"), held("2.1"))
    await embedded.follow(log)

    overall = (await http(embedded, "/v1/summary")).body
    grouped = (await http(embedded, "/v1/summary?by=cluster&status=completed,held")).body

    assert (overall["total"], overall["counts"]) == (4, {"completed": 2, "running": 1, "held": 1})
    ended, held_at = "2026-01-10T12:00:02Z", "2026-01-10T12:00:05Z"
    assert grouped["groups"] == [
        {"name": "local/1", "total": 2, "counts": {"completed": 2}, "changed_at": ended, "first_ended_at": ended},
        {"name": "local/2", "total": 1, "counts": {"held": 1}, "changed_at": held_at, "first_ended_at": None},
    ]


async def test_pages_of_jobs_hold_each_job_once_in_numeric_order_while_more_arrive(embedded, log):
    append(log, lives(11, cluster=10), lives(4, cluster=9))
    await embedded.follow(log)

    page = (await http(embedded, "/v1/jobs?limit=5")).body
    listed = page["jobs"]
    append(log, lives(3, cluster=2))
    await embedded.client.refresh()
    while page["next"]:
        page = (await http(embedded, f"/v1/jobs?limit=5&cursor={page['next']}")).body
        assert page["jobs"]
        listed += page["jobs"]

    assert [job["job"] for job in listed] == [f"9.{n}" for n in range(4)] + [f"10.{n}" for n in range(11)]


async def test_pages_of_events_pass_over_what_the_selector_leaves_out(embedded, log):
    append(log, lives(3), submit("2.0"))
    await embedded.follow(log)

    pages = [(await http(embedded, f"/v1/events?status=running&limit=2&after={after}")).body for after in (0, 5, 10)]

    assert [([event["seq"] for event in page["events"]], page["next"]) for page in pages] == [
        ([2, 5], 5),
        ([8], 10),
        ([], 10),
    ]


@pytest.mark.slow
async def test_a_page_is_never_larger_than_the_limit_on_pages(embedded, log):
    append(log, lives(3400))
    await embedded.follow(log)

    assert len((await http(embedded, "/v1/events")).body["events"]) == 1000
    assert len((await http(embedded, "/v1/events?limit=999999")).body["events"]) == 10_000


@pytest.mark.parametrize("limit", [499, 500, 501, 1000, 1001, 1500])
async def test_a_long_page_is_full_and_its_cursor_leads_to_the_rest(embedded, log, limit):
    append(log, lives(1000))
    await embedded.follow(log)

    jobs = (await http(embedded, f"/v1/jobs?limit={limit}")).body
    rest = (await http(embedded, f"/v1/jobs?cursor={jobs['next']}")).body["jobs"] if jobs["next"] else []
    events = (await http(embedded, f"/v1/events?status=running&limit={limit}")).body
    later = (await http(embedded, f"/v1/events?status=running&after={events['next']}")).body["events"]

    assert len(jobs["jobs"]) == len(events["events"]) == min(limit, 1000)
    assert (jobs["next"] is None) == (limit >= 1000)
    assert [job["job"] for job in jobs["jobs"] + rest] == [f"1.{n}" for n in range(1000)]
    assert [event["job"] for event in events["events"] + later] == [f"1.{n}" for n in range(1000)]


PROBLEMS = [
    ("GET", "/v1/jobs?id=abc", None, 400, "not a job id"),
    ("GET", "/v1/jobs?id=" + "9" * 30, None, 400, "not a job id"),
    ("GET", "/v1/jobs?status=runing", None, 400, 'Did you mean "running"'),
    ("GET", "/v1/jobs?stauts=held", None, 400, 'Did you mean "status"'),
    ("GET", "/v1/jobs?since=lately", None, 400, "not a time"),
    ("GET", "/v1/jobs?since=0001-01-01T00:00%2B14:00", None, 400, "not a time"),
    ("GET", "/v1/jobs?limit=0", None, 400, "above zero"),
    ("GET", "/v1/jobs?cursor=%FF%00", None, 400, "not a cursor"),
    ("GET", "/v1/jobs?id=" + ",".join(["1"] * 20_001), None, 400, "up to 20,000 values"),
    ("GET", "/v1/summary?by=colour", None, 400, "Choose from"),
    ("GET", "/v1/events?after=-1", None, 400, "not a cursor"),
    ("GET", "/v1/events?after=7", None, 410, "its last is 6"),
    ("GET", f"/v1/events?after={uuid.UUID(int=1)}:1", None, 410, "another store"),
    ("GET", "/v1/jobs/local/1", None, 400, "several jobs"),
    ("GET", "/v1/jobs/local/%FF", None, 400, "not a job id"),
    ("GET", "/v1/jobs/local/7.0", None, 404, "no job local/7.0"),
    ("GET", "/v1/jobs/other/1.0", None, 404, "no job other/1.0"),
    ("GET", "/v2/jobs", None, 404, "/v1/jobs"),
    ("DELETE", "/v1/jobs", None, 405, "GET"),
    ("POST", "/v1/track", b"paths", 400, "must be JSON"),
    ("POST", "/v1/track", b'{"paths": ["\xff"]}', 400, "must be JSON"),
    ("POST", "/v1/track", b'{"path": "a"}', 400, "unknown field"),
    ("POST", "/v1/track", b'{"paths": ["a\\u0000"]}', 400, "not a path"),
    ("POST", "/v1/track", b'{"paths": ["a"], "cwd": "/\\u0000"}', 400, "not a path"),
    ("POST", "/v1/track", b'{"paths": ["a"], "source": "locl"}', 400, 'Did you mean "local"'),
    ("POST", "/v1/track", b'{"paths": ["%s"]}' % (b"**/" * 1000), 400, "Shorten it"),
    ("POST", "/v1/track", b" " * (2**20 + 1), 413, "1048576"),
]


@pytest.mark.parametrize(("method", "path", "body", "status", "words"), PROBLEMS, ids=lambda value: str(value)[:40])
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_bad_request_gets_a_problem_that_says_why(embedded, log, method, path, body, status, words):
    append(log, lives(2))
    await embedded.follow(log)

    answer = await http(embedded, path, method, data=body)

    assert (answer.status, answer.content_type, answer.body["status"]) == (status, "application/problem+json", status)
    assert words in answer.body["detail"]


async def test_what_is_not_http_or_never_ends_is_cut_off_and_leaves_no_traceback(daemon, log):
    await daemon.follow(log)

    for start in (
        b"\x1b[2J\x00 hello\r\n\r\n",
        b"GET /v1/jobs?id=" + b"1" * 2**21,
        b"GET / HTTP/1.1\r\nA: " + b"a" * 2**16,
    ):
        reader, writer = await asyncio.open_unix_connection(daemon.socket)
        writer.write(start)
        with contextlib.suppress(ConnectionError):
            assert b" 400 " in await asyncio.wait_for(reader.read(), 30)
        writer.transport.abort()

    assert (await daemon.source()).status == "up"
    assert "Traceback" not in daemon.output and "\x1b" not in daemon.output


async def slow_selector(embedded, log):
    """Each of these globs is tried on each job, which would take many minutes."""
    append(log, lives(5000))
    await embedded.follow(log)
    return "/v1/summary?id=1&" + "&".join(f"batch={n}*" for n in range(100, 20_000))


async def test_a_query_that_takes_too_long_is_refused(embedded, log, monkeypatch):
    path = await slow_selector(embedded, log)
    monkeypatch.setattr(database, "QUERY_SECONDS", 0.2)

    answer = await http(embedded, path)

    assert answer.status == 400 and "simpler selector" in answer.body["detail"]
    monkeypatch.setattr(database, "QUERY_SECONDS", 20)
    assert (await embedded.client.summary()).total == 5000


async def test_a_slow_query_holds_up_no_source_and_ends_with_its_client(embedded, log, monkeypatch):
    path = await slow_selector(embedded, log)
    monkeypatch.setattr(database, "QUERY_SECONDS", 600)
    slow = asyncio.create_task(http(embedded, path))

    for cluster in range(2, 6):
        append(log, lives(1, cluster))
        await embedded.client.refresh()

    assert (await embedded.client.health()).last_seq == 15_012
    assert not slow.done()
    slow.cancel()
    assert (await embedded.client.summary()).total == 5004


async def test_a_wrong_method_is_told_the_right_ones(embedded, log):
    await embedded.follow(log)

    async with request(embedded, "/v1/track") as response:
        assert (response.status, response.headers["Allow"]) == (405, "POST")


async def test_track_needs_a_source_when_there_are_several(embedded, log):
    await embedded.start_with(logs_only(name="one") + logs_only(name="two"))
    append(log, whole_life())

    refused = await http(embedded, "/v1/track", "POST", json={"paths": [str(log)]})
    accepted = await http(embedded, "/v1/track", "POST", json={"paths": [str(log)], "source": "two"})

    assert refused.status == 400 and "one, two" in refused.body["detail"]
    assert accepted.body == {"source": "two", "paths": [str(log)]}
    assert (await embedded.reaches("1.0", "completed")).source == "two"


async def test_a_bug_in_a_route_is_logged_and_answered_as_a_problem(embedded, log, monkeypatch, capsys):
    await embedded.follow(log)
    monkeypatch.setattr("monitor.store.queries.summary", None)

    answer = await http(embedded, "/v1/summary")

    assert (answer.status, answer.content_type) == (500, "application/problem+json")
    assert "TypeError" in capsys.readouterr().out
