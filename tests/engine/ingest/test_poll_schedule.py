"""However many clients ask, a scheduler is not asked more often than it can bear."""

import asyncio

import pytest

from monitor.engine.ingest.poll_schedule import SHORTEST_GAP_SECONDS, PollSchedule
from tests.support.recorded_schedd import RecordedSchedd, ad
from tests.support.sources import outages, source


def pauses(interval, *polls):
    """Returns the pause if a client asks, and if none does, after these polls. Each is its seconds, or "failed"."""
    schedule = PollSchedule(interval)
    for poll in polls:
        schedule.record(0 if poll == "failed" else poll, has_failed=poll == "failed")
    return schedule.pauses()[1:]


@pytest.fixture
def real_gap(monkeypatch):
    monkeypatch.setattr("monitor.engine.ingest.poll_schedule.SHORTEST_GAP_SECONDS", SHORTEST_GAP_SECONDS)


def test_a_client_gets_a_poll_every_ten_seconds_or_every_interval_if_that_is_shorter(real_gap):
    assert [pauses(300, 0.1), pauses(30, 0.1), pauses(2, 0.1)] == [(10, 300), (10, 30), (2, 2)]


def test_a_slow_scheduler_is_asked_less_often(real_gap):
    assert [pauses(30, 8), pauses(30, 40), pauses(30, 1000)] == [(16, 30), (80, 80), (300, 300)]


def test_a_failing_scheduler_is_asked_less_often_until_it_answers(real_gap):
    assert [pauses(30, *["failed"] * count)[0] for count in (1, 2, 3, 2000)] == [10, 20, 30, 30]
    assert 96 <= pauses(30, *["failed"] * 9)[1] <= 120
    assert 480 <= pauses(300, *["failed"] * 9)[1] <= 600
    assert pauses(30, *["failed"] * 9, 0.1) == (10, 30)


def test_a_history_that_fails_is_tried_again_soon_and_then_at_the_usual_interval(real_gap):
    schedule, unasked = PollSchedule(60), []
    for _ in range(5):
        schedule.record(0.1, has_failed=False, is_partial=True)
        unasked.append(schedule.pauses()[2])
    assert unasked == [10, 20, 40, 60, 60]


def test_a_reload_keeps_the_gap_unless_the_new_interval_is_shorter(real_gap):
    polling, same, shorter = PollSchedule(300), PollSchedule(300), PollSchedule(2)
    polling.take_request()
    same.continue_from(polling)
    shorter.continue_from(polling)
    assert shorter.seconds_until_allowed <= 2 < same.seconds_until_allowed <= 10


def test_a_request_during_a_poll_is_told_to_allow_for_the_gap_after_it(real_gap):
    schedule = PollSchedule(300)
    schedule.take_request()
    assert schedule.seconds_until_allowed == 10


@pytest.fixture
async def recorded(folder, embedded):
    schedd = RecordedSchedd(folder / "schedd")
    await embedded.start_with(source("ap", "1h", setup=f"PATH={schedd.env['PATH']}"))
    return schedd


def queue_polls(schedd):
    return sum(call.startswith("condor_q") and "-factory" in call for call in schedd.calls)


@pytest.mark.slow
async def test_requests_between_two_polls_share_the_next_one(recorded, embedded, monkeypatch):
    monkeypatch.setattr("monitor.engine.ingest.poll_schedule.SHORTEST_GAP_SECONDS", 1)
    await embedded.client.refresh()
    before = queue_polls(recorded)
    recorded.answer(queue=[ad("7.0")])
    await asyncio.gather(*(embedded.client.refresh() for _ in range(8)))
    assert queue_polls(recorded) == before + 1
    assert [job.job async for job in embedded.client.jobs()] == ["7.0"]


@pytest.mark.slow
async def test_one_failed_poll_is_no_outage_and_answers_nobody(recorded, embedded):
    recorded.answer(history=[ad("7.0", status=4, ExitCode=0)])
    once = recorded.folder / "failed once"
    recorded.script("condor_history", f"mkdir '{once}' 2>/dev/null && exit 1; cat {recorded.folder}/history.json")
    recorded.script("condor_q", f"mkdir '{once}' 2>/dev/null && exit 1; exit 0")
    [health] = (await embedded.client.refresh()).sources
    assert once.exists() and health.status == "up"
    assert [job.job async for job in embedded.client.jobs()] == ["7.0"]
    assert await outages(embedded, "ap") == []


@pytest.mark.slow
async def test_a_poll_that_times_out_is_an_outage_at_once(recorded, embedded, monkeypatch):
    await embedded.client.refresh()
    monkeypatch.setattr("monitor.engine.ingest.source._TIMED_OUT_SECONDS", 0.05)
    once = recorded.folder / "failed once"
    recorded.script("condor_q", f"mkdir '{once}' 2>/dev/null || exit 0; sleep 0.05; echo timed out >&2; exit 1")
    await embedded.client.refresh()
    assert (await outages(embedded, "ap"))[:1] == ["source.down"]


async def test_two_failed_polls_in_a_row_are_an_outage(recorded, embedded):
    recorded.script("condor_q", "echo the schedd is busy >&2; exit 1")
    [health] = (await embedded.client.refresh()).sources
    assert health.status == "down" and "busy" in health.reason
    assert await outages(embedded, "ap") == ["source.down"]
