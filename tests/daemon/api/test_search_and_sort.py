"""`search` and `sort` of /v1/jobs, and /v1/timeline."""

import pytest

from monitor.daemon.api import request_parsing
from monitor.engine.views import timeline
from monitor.model.errors import UsageError
from monitor.model.ids import split_id
from monitor.store import retention
from tests.support.api import http
from tests.support.logs import START, append, execute, held, sample, submit, terminated, whole_life
from tests.support.recorded_schedd import ad

POLLED = '[sources.ap]\npoll_interval = "1h"\n'


async def found(daemon, **filters):
    jobs = [job.job async for job in daemon.client.jobs(**filters)]
    assert (await daemon.client.summary(search=filters["search"])).total == len(jobs)
    return " ".join(jobs)


@pytest.mark.slow
async def test_a_search_finds_each_word_and_hides_what_is_private_from_others(embedded, schedd, monkeypatch):
    quoting = "Failed to execute '/bin/fit' with arguments s3cret: (errno=2: 'No such file')"
    schedd.answer(
        queue=[
            ad("1.0", JobBatchName="Mass_Scan", Cmd="/bin/fit", Arguments="--key s3cret 100%", Iwd="/home/hidden"),
            ad("1.1", status=5, HoldReason=quoting, HoldReasonCode=6, Owner="bob"),
            ad("21.0", status=2, RemoteHost="slot1@Nöde7", Cmd="/bin/plot", Arguments="s3cret --key"),
        ]
    )
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    await embedded.start_with(POLLED)
    expected = {
        "mass_scan": "1.0",
        "1.0": "1.0 21.0",
        "ap/1.": "1.0 1.1",
        "BOB held": "1.1",
        "bob idle": "",
        "nöde7": "21.0",
        "s3cret": "1.0 1.1 21.0",
        "--key s3cret": "1.0 21.0",
        '"--key s3cret"': "1.0",
        "%": "1.0",
        "m_ss": "",
        "' OR 1 --": "",
        # These are in the records' bytes, but in no field that is searched.
        "hidden": "",
        "\0": "",
        " ": "1.0 1.1 21.0",
    }
    assert {text: await found(embedded, search=text) for text in expected} == expected
    planned = await embedded.client.remove(search='"--key s3cret"', dry_run=True)
    assert [entry.job for entry in planned.jobs] == ["1.0"]
    with pytest.raises(UsageError, match="The search is empty"):
        await embedded.client.remove(source="ap", search=" ", dry_run=True)
    with pytest.raises(UsageError, match="up to 20 words"):
        await found(embedded, search="a " * 21)
    assert (await http(embedded, "/v1/board?search=a")).status == 400

    monkeypatch.setattr(request_parsing, "is_own_user", lambda _: False)
    expected = {"s3cret": "", "bin/": "", "errno=2": "1.1", "mass_scan": "1.0", "nöde7": "21.0"}
    assert {text: await found(embedded, search=text) for text in expected} == expected


async def test_pages_in_any_order_have_each_job_once_whatever_comes_meanwhile(embedded, log):
    for number in range(11):
        job = f"{9 + number % 3}.{number}"
        append(log, submit(job))
        if number % 4:
            append(log, execute(job, 1, f"node{number % 3}"), sample(job, 2, number % 5 + 1))
            append(log, held(job, 5) if number == 5 else terminated(job, 10 + number % 5 * 2000, code=number % 2))
    await embedded.follow(log)
    values = {
        "id": lambda job: 0,
        "status": lambda job: job.status,
        "batch": lambda job: job.batch,
        "host": lambda job: job.hosts[-1] if job.hosts else None,
        "since": lambda job: job.since,
        "time": lambda job: job.usage.wall_seconds,
        "memory": lambda job: job.usage.memory_bytes,
    }
    jobs = [job async for job in embedded.client.jobs()]

    async def page(sort, cursor=None):
        body = (await http(embedded, "/v1/jobs", params={"sort": sort, "limit": 4, "cursor": cursor or ""})).body
        return [job["job"] for job in body["jobs"]], body["next"], body["previous"]

    for key, value in values.items():
        for sign in "", "-":
            by_id = sorted(jobs, key=lambda job: split_id(job.job), reverse=bool(sign))
            known = sorted((job for job in by_id if value(job) is not None), key=value, reverse=bool(sign))
            first = await page(sign + key)
            second = await page(sign + key, first[1])
            third = await page(sign + key, second[1])
            assert first[0] + second[0] + third[0] == [job.job for job in known + [j for j in by_id if j not in known]]
            assert first[2] is third[1] is None
            assert (await page(sign + key, third[2]))[0] == second[0]
            assert (await page(sign + key, second[2]))[0] == first[0]

    first = await page("-since")
    second = await page("-since", first[1])
    append(log, whole_life("30.0", at=50_000))
    await embedded.client.refresh()
    assert await page("-since", first[1]) == second
    assert [job.job async for job in embedded.client.jobs(sort="-id", status="completed")][:2] == ["30.0", "11.2"]
    for query in "sort=size", "sort=--id", "sort=id&cursor=é", f"sort=host&cursor={first[1]}":
        assert (await http(embedded, f"/v1/jobs?{query}")).status == 400


async def test_the_timeline_follows_new_events_and_outlasts_pruning(embedded, log, monkeypatch):
    monkeypatch.setattr(timeline, "_EVENTS_PER_QUERY", 2)
    client = (await embedded.follow(log)).client
    assert (await client._timeline()).times == []
    append(log, whole_life("1.0"), whole_life("1.1", at=4, code=1), submit("1.2", 6))
    await client.refresh()
    assert await client._timeline() == (await client.report()).timeline

    async def counts_at(*seconds):
        found = await client._timeline()
        assert len(found.times) <= 241
        moments = (sum(time.timestamp() < START + each for time in found.times) for each in seconds)
        return [{status: counts[at] for status, counts in found.counts.items() if counts[at]} for at in moments]

    append(log, execute("1.2", 40_000), terminated("1.2", 80_000))
    await client.refresh()
    ended = {"completed": 1, "failed": 1}
    expected = [ended | {"idle": 1}, ended | {"running": 1}, ended | {"completed": 2}]
    assert await counts_at(20_000, 60_000, 80_000) == expected
    db = embedded.supervisor.db
    await retention.prune_events(db, float("inf"), db.last_seq - 2)
    assert await counts_at(60_000, 80_000) == expected[1:]
