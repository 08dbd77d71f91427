"""`monitor.Client`, also against a daemon from the future."""

import contextlib
import json

import pytest
from aiohttp import web

from monitor import Client, Event, Job, JobStatus
from tests.support.api import http, lives, take
from tests.support.daemon import jobtrail
from tests.support.logs import append, whole_life


async def test_jobs_and_events_come_as_records_through_all_their_pages(embedded, log):
    append(log, lives(1100))
    await embedded.follow(log)

    jobs, events = await embedded.jobs(), await embedded.events(after=100)

    assert len(jobs) == 1100 and type(jobs["1.1099"]) is Job and jobs["1.1099"].status is JobStatus.COMPLETED
    assert [event.seq for event in events] == list(range(101, 3301)) and type(events[0]) is Event


async def test_errors_are_the_built_in_ones(embedded, log):
    with pytest.raises(ConnectionError, match="jobtrail run"):
        await embedded.client.health()
    with pytest.raises(ConnectionError):
        await take(embedded.client.subscribe(after="some-store:5"), 1)
    await embedded.follow(log)
    with pytest.raises(ValueError, match="not a job id"):
        await embedded.jobs("one")
    with pytest.raises(ValueError, match="not a cursor"):
        await take(embedded.client.subscribe(after="a:\n"), 1)
    with pytest.raises(LookupError, match=r"no job 5\.0"):
        await embedded.client.job("5.0")
    with pytest.raises(LookupError, match="no event 9"):
        await embedded.events(after=9)


async def test_the_socket_is_found_in_the_environment(embedded, log, monkeypatch):
    await embedded.follow(log)
    monkeypatch.setenv("JOBTRAIL_SOCKET", str(embedded.socket))

    async with Client() as client:
        assert (await client.health()).store_id == (await embedded.client.health()).store_id


@contextlib.asynccontextmanager
async def serving(path, handler):
    runner = web.ServerRunner(web.Server(handler))
    await runner.setup()
    await web.UnixSite(runner, path).start()
    yield
    await runner.cleanup()


@pytest.fixture
async def newer(embedded, log, folder):
    """The socket of a server that gives today's answers with what a later release might add."""
    append(log, whole_life())
    await embedded.follow(log)
    health, job = (await http(embedded, "/v1/health")).body, (await http(embedded, "/v1/jobs/local/1.0")).body
    first = job.pop("events")[0]
    common = {name: first[name] for name in ("time", "backfill", "source")}
    events = [
        first | {"colour": "red"},
        first | {"from": "idle", "to": "napping", "cause": "yawned", "via": "rumour"},
        common | {"type": "job.alert", "job": "1.0", "alert": "held_too_long", "reason": "since Friday"},
        common | {"type": "job.moved", "from": {"pool": "a"}, "job": 7},
        first | {"from": "napping", "to": "running"},
    ]
    events = [event | {"seq": seq, "id": f"store:{seq}"} for seq, event in enumerate(events, 1)]
    job |= {"status": "napping", "colour": "red", "usage": {"joules": 5}}
    health["sources"][0] |= {"status": "dozing", "colour": "red"}
    answers = {
        "/v1/health": health | {"colour": "red"},
        "/v1/summary": {
            "total": 1,
            "counts": {"napping": 1},
            "open_factories": 0,
            "abandoned_factories": 0,
            "colour": "red",
        },
        "/v1/jobs": {"jobs": [job], "next": None, "colour": "red"},
        "/v1/jobs/local/1.0": job | {"events": events},
    }

    async def handle(request):
        if request.headers["Accept"] == "text/event-stream":
            frames = (f"event: x\nid: {each['id']}\ndata: {json.dumps(each)}\n\n: hello\n\n" for each in events)
            return web.Response(text="".join(frames))
        page = {"events": events[int(request.query.get("after", 0)) :], "next": len(events)}
        return web.json_response(answers.get(request.path, page))

    async with serving(folder / "newer.sock", handle):
        yield folder / "newer.sock"


async def test_unknown_fields_types_causes_and_statuses_do_not_stop_the_client(newer):
    async with Client(newer) as client, contextlib.aclosing(client.subscribe()) as subscription:
        events = [event async for event in client.events()]

        assert [(event.type, event.from_, event.to) for event in events] == [
            ("job.transition", None, "idle"),
            ("job.transition", "idle", "napping"),
            ("job.alert", None, None),
            ("job.moved", None, None),
            ("job.transition", "napping", "running"),
        ]
        assert events[-1].to is JobStatus.RUNNING
        assert await take(subscription, 5) == (await client.job("1.0")).events == events
        assert [job.status async for job in client.jobs()] == ["napping"]


@pytest.mark.parametrize("command", ["jobs", "jobs --json", "show 1.0", "events", "events --json", "status"])
async def test_the_commands_show_a_status_that_they_do_not_know(newer, command):
    result = await jobtrail(*command.split(), "--socket", newer)

    assert (result.code, result.stderr) == (0, "")
    assert "napping" in result.stdout


@pytest.mark.parametrize("status", [200, 404])
async def test_another_program_on_the_socket_is_no_daemon(folder, status):
    async def handle(_):
        return web.Response(text="<html>", status=status)

    async with serving(folder / "other.sock", handle), Client(folder / "other.sock") as client:
        with pytest.raises(ConnectionError, match="--socket"):
            await client.health()
