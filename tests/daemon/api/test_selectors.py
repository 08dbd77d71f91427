"""One selector serves jobs, summaries and events."""

import os
from datetime import UTC, datetime

import pytest

from monitor import JobID, JobStatus
from tests.support.api import lives, logs_only
from tests.support.logs import START, append, execute, held, now, submit, terminated, whole_life
from tests.support.recorded_schedd import RecordedSchedd, ad


async def selected(daemon, *ids, **filters):
    jobs = [f"{job.source}/{job.job}" async for job in daemon.client.jobs(*ids, **filters)]
    assert (await daemon.client.summary(*ids, **filters)).total == len(jobs)
    return jobs


@pytest.fixture
async def two_sources(embedded, folder):
    append(folder / "a.log", lives(2), whole_life("12.0", code=1), submit("13.0", now()), held("13.0", now()))
    append(folder / "b.log", submit("1.0", at=100), execute("1.0", at=101))
    return await embedded.start_with(logs_only("a.log", name="a") + logs_only("b.log", name="b"))


async def test_an_id_means_a_cluster_or_a_job_on_one_source_or_any(two_sources):
    assert sorted(await selected(two_sources, 1)) == ["a/1.0", "a/1.1", "b/1.0"]
    assert await selected(two_sources, JobID(1, 1)) == ["a/1.1"]
    assert await selected(two_sources, "b/1") == ["b/1.0"]
    assert await selected(two_sources, "a/1.0", "012.000", "12") == ["a/1.0", "a/12.0"]
    assert await selected(two_sources, "2", "c/1") == []


async def test_values_of_one_key_widen_and_different_keys_narrow(two_sources, folder):
    assert await selected(two_sources, status=["failed", JobStatus.HELD]) == ["a/12.0", "a/13.0"]
    assert await selected(two_sources, status="FAILED,2") == ["b/1.0", "a/12.0"]
    assert await selected(two_sources, 1, source="a", status="completed") == ["a/1.0", "a/1.1"]
    assert await selected(two_sources, log=folder / "b.log") == ["b/1.0"]
    assert await selected(two_sources, "b/1", source="a") == []


async def test_since_takes_a_duration_or_a_time(two_sources):
    assert await selected(two_sources, since="1h") == ["a/13.0"]
    assert await selected(two_sources, since=datetime.fromtimestamp(START + 101, UTC)) == ["b/1.0", "a/13.0"]
    assert await selected(two_sources, since="2026-01-10T06:01:42-06:00") == ["a/13.0"]


async def test_for_events_status_is_the_one_entered_and_since_is_their_own_time(two_sources):
    started = await two_sources.events(source="a", status="running")
    recent = await two_sources.events(since="1h")

    assert [event.job for event in started] == ["1.0", "1.1", "12.0"]
    assert [(event.job, event.to) for event in recent] == [("13.0", "idle"), ("13.0", "held")]


async def test_one_job_must_be_named_without_doubt(two_sources):
    assert (await two_sources.client.job("b/1.0")).status == "running"
    assert (await two_sources.client.job(12)).exit_code == 1
    with pytest.raises(ValueError, match=r"Write a/1\.0 or b/1\.0"):
        await two_sources.client.job("1.0")


async def test_a_source_that_left_the_config_shows_only_when_named(two_sources):
    await two_sources.stop()
    await two_sources.start_with(logs_only("b.log", name="b"))

    assert await selected(two_sources) == ["b/1.0"]
    assert await selected(two_sources, "a/12") == await selected(two_sources, 12, source="a") == ["a/12.0"]


async def test_owner_batch_and_dag_select_by_what_job_ads_say(embedded, folder, monkeypatch):
    schedd = RecordedSchedd(folder / "schedd")
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    schedd.answer(
        queue=[
            ad("1.0", Owner="alice", JobBatchName="scan-1"),
            ad("2.0", Owner="bob", JobBatchName="scan-2"),
            ad("3.0", Owner="bob", JobBatchName="fit[a] 'x' & 100%"),
            ad("4.0", Owner="alice"),
            ad("5.0", Owner="alice", DAGManJobId=4, DAGNodeName="A"),
        ]
    )
    await embedded.start_with('[sources.ap]\nowners = ["*"]\n')

    assert await selected(embedded, owner="bob") == ["ap/2.0", "ap/3.0"]
    assert await selected(embedded, batch="scan*") == ["ap/1.0", "ap/2.0"]
    assert await selected(embedded, batch="scan-[!1]") == ["ap/2.0"]
    assert await selected(embedded, batch="fit[a] 'x' & 100%") == ["ap/3.0"]
    assert await selected(embedded, dag=4) == await selected(embedded, dag="ap/4.0") == ["ap/4.0", "ap/5.0"]
    assert [event.job for event in await embedded.events(owner="bob", batch="scan*")] == ["2.0"]
    assert await selected(embedded, owner="' OR 1=1 --") == []


async def test_a_job_in_two_logs_is_selected_by_either(embedded, folder):
    for name in ("job.log", "nodes.log"):
        append(folder / name, whole_life())
    await embedded.follow(folder / "job.log", folder / "nodes.log")

    for name in ("job.log", "nodes.log"):
        assert await selected(embedded, log=os.fspath(folder / name)) == ["local/1.0"]


async def test_a_reused_id_means_its_latest_submission_and_the_earlier_one_is_kept(embedded, log):
    append(log, lives(3), submit("1.0", at=500), execute("1.0", at=501), terminated("1.0", at=502, code=9))
    await embedded.follow(log)

    details = await embedded.client.job("1.0")

    assert (details.exit_code, [event.to for event in details.events]) == (9, ["idle", "running", "failed"])
    assert await embedded.events("1.0") == details.events
    assert await selected(embedded, "1.0", status="completed") == []
    assert await selected(embedded, 1) == ["local/1.0"], "the rest of the older, larger cluster is left out"
    assert await selected(embedded, "1.2") == ["local/1.2"]
    assert len({job.submission async for job in embedded.client.jobs() if job.job == "1.0"}) == 2
