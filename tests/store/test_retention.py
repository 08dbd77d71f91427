"""Retention prunes ended jobs and delivered events, never active jobs or positions, and what it forgot stays so."""

import asyncio
import contextlib
import time

import pytest

from tests.support.api import SSE, assert_refused, delivered, http, jsonl_sink, lines_of, lives, logs_only, sql, take
from tests.support.daemon import eventually
from tests.support.logs import START, append, execute, now, submit, terminated, whole_life
from tests.support.recorded_schedd import RecordedSchedd, ad

BRIEF = '[daemon]\nretention = "1s"\n'


async def only_these_remain(daemon, *jobs, **filters):
    async def check():
        # Pruning may overtake the listing of events.
        with contextlib.suppress(LookupError):
            return list(await daemon.jobs(**filters)) == list(jobs) and not await daemon.events()

    await eventually(check)


async def test_an_active_job_outlives_its_events_and_seq_goes_on(embedded, log):
    append(log, lives(3), submit("2.0"), execute("2.0"))
    await embedded.start_with(BRIEF + logs_only(log))

    await only_these_remain(embedded, "2.0")
    await embedded.stop()
    await embedded.follow(log)
    append(log, terminated("2.0"))
    await embedded.reaches("2.0", "completed")

    assert [(event.seq, event.from_, event.to) for event in await embedded.events()] == [(12, "running", "completed")]


async def test_age_counts_from_when_it_was_stored_so_an_old_log_is_kept_in_full(embedded, log, monkeypatch):
    rounds = []

    async def count_round(*_):
        rounds.append(None)

    monkeypatch.setattr("monitor.daemon.wiring._PRUNE_SECONDS", 0.01)
    monkeypatch.setattr("monitor.store.retention.prune_dropped_sources", count_round)
    append(log, whole_life(at=-400 * 86400))
    await embedded.follow(log)
    rounds.clear()

    await eventually(lambda: len(rounds) > 1)

    assert await embedded.statuses("1.0") == ["idle", "running", "completed"]


@pytest.mark.slow
async def test_a_cursor_from_before_pruning_gets_410_and_0_means_the_oldest_kept(embedded, log):
    append(log, lives(2))
    await embedded.start_with(BRIEF + logs_only(log))
    await only_these_remain(embedded)
    await embedded.stop()
    append(log, submit("2.0", now()))
    await embedded.follow(log)

    for headers in ({}, SSE):
        answer = await http(embedded, "/v1/events?after=5", headers=headers)
        assert (answer.status, answer.content_type) == (410, "application/problem+json")
    assert_refused(await embedded.cli("events", "--after", "5"), 2, "pruned")
    assert [event.seq for event in await embedded.events(after=6)] == [7]
    assert await embedded.events(after=0) == await take(embedded.client.subscribe(), 1)


@pytest.mark.slow
async def test_a_subscriber_holds_back_no_pruning_and_is_told_of_the_gap(embedded, log):
    await embedded.start_with(BRIEF + logs_only(log))
    heard = []

    async with contextlib.aclosing(embedded.client.subscribe()) as subscription:
        append(log, submit("1.0"))
        heard += await take(subscription, 1)
        append(log, lives(4000, cluster=2))
        await embedded.client.refresh()
        await only_these_remain(embedded, "1.0")
        with pytest.raises(LookupError, match="pruned"):
            async with asyncio.timeout(60):
                async for event in subscription:
                    heard.append(event)

    assert [event.seq for event in heard] == list(range(1, len(heard) + 1))


@pytest.mark.slow
@pytest.mark.parametrize("restart", [False, True])
async def test_reading_a_log_again_does_not_bring_pruned_jobs_back(embedded, folder, restart):
    text = lives(3) + submit("2.0", at=1) + whole_life("3.0", at=50)
    append(folder / "job.log", text)
    await embedded.start_with(BRIEF + logs_only(folder / "*.log"))
    await only_these_remain(embedded, "2.0")

    if restart:
        await embedded.stop()
    append(folder / "copy.log", text, whole_life("4.0", at=60))
    if restart:
        await embedded.start()
    await embedded.client.refresh()

    assert (await embedded.client.health()).last_seq == 13 + 3
    await only_these_remain(embedded, "2.0")


@pytest.mark.slow
async def test_events_and_their_jobs_wait_for_a_sink_that_lags(embedded, log, folder):
    append(log, whole_life("1.0"))
    archive = folder / "events.jsonl"
    await embedded.follow(log, more=jsonl_sink(archive))
    await delivered(embedded, 3)
    await embedded.stop()
    archive.unlink()
    archive.mkdir()
    append(log, whole_life("2.0", at=20))
    await embedded.start_with(BRIEF + logs_only(log) + jsonl_sink(archive))
    stored_by = time.time()

    async def has_had_its_chance():
        return list(await embedded.jobs()) == ["2.0"] and time.time() > stored_by + 2

    await eventually(has_had_its_chance)

    assert [event.seq for event in await embedded.events()] == [4, 5, 6]
    archive.rmdir()
    await only_these_remain(embedded)
    assert [line["seq"] for line in lines_of(archive)] == [4, 5, 6]


@pytest.mark.slow
async def test_an_ended_job_that_is_still_queued_is_kept_and_never_reported_again(embedded, folder, monkeypatch):
    schedd = RecordedSchedd(folder / "schedd")
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    left, gone = (ad(job, 4, START, START + 5, ExitCode=0) for job in ("1.0", "2.0"))
    schedd.answer(queue=[left], history=[gone])
    await embedded.start_with(BRIEF + '[sources.ap]\npoll_interval = "0.2s"\n')
    await only_these_remain(embedded, "1.0")
    await embedded.stop()
    await embedded.start()
    await embedded.client.refresh()
    assert list(await embedded.jobs()) == ["1.0"]

    removed = left | {"JobStatus": 3, "LastJobStatus": 4, "EnteredCurrentStatus": int(time.time())}
    schedd.answer(queue=[], history=[removed, gone])
    await only_these_remain(embedded)
    await embedded.client.refresh()

    assert (await embedded.client.health()).last_seq == 2


async def test_the_ended_jobs_of_a_source_that_left_the_config_are_pruned_too(embedded, log):
    append(log, lives(2), submit("2.0"))
    await embedded.start_with(logs_only(log, name="old"))
    await embedded.stop()

    await embedded.start_with(BRIEF + logs_only(name="new"))

    await only_these_remain(embedded, "2.0", source="old")
    assert (await embedded.client.summary(source="old")).counts == {"idle": 1}


@pytest.mark.slow
async def test_pruning_takes_as_many_batches_as_it_needs_and_frees_every_table(embedded, log, monkeypatch):
    monkeypatch.setattr("monitor.store.retention.ROWS_PER_BATCH", 7)
    append(log, lives(100))
    await embedded.start_with(BRIEF + logs_only(log))

    await only_these_remain(embedded)

    tables = (
        "jobs",
        "events",
        "event_templates",
        "categories",
        "cluster_counts",
        "log_counts",
        "log_sets",
        "log_set_members",
        "positions",
    )
    counts = sql(
        embedded.state_dir / "jobtrail.db", "SELECT " + ",".join(f"(SELECT count(*) FROM {t})" for t in tables)
    )
    assert counts == [(0, 0, 0, 0, 0, 0, 0, 0, 1)]
