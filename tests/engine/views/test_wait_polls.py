"""A wait asks the scheduler only where its answer depends on that, and says when logs can't be read."""

import asyncio

import pytest

from monitor.engine.ingest import poll_schedule
from monitor.engine.ingest.poll_schedule import PollSchedule
from monitor.engine.ingest.source import Source
from monitor.model.responses import LogProblem
from tests.support.daemon import eventually
from tests.support.logs import START, append, execute, submit, terminated, whole_life
from tests.support.recorded_schedd import RecordedSchedd, ad


@pytest.fixture
def schedd(folder, monkeypatch):
    schedd = RecordedSchedd(folder / "schedd")
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    return schedd


async def start_rarely_polled(embedded, log, monkeypatch):
    """Starts the daemon, and returns the list that gains an entry whenever a client asks it for a poll."""
    await embedded.start_with(f'[sources.local]\nlogs = ["{log}"]\npoll_interval = "1h"')
    requests, request = [], PollSchedule.request
    monkeypatch.setattr(PollSchedule, "request", lambda schedule: requests.append(schedule) or request(schedule))
    return requests


@pytest.mark.parametrize("selection", ["1.0", "1", "log"])
async def test_a_wait_on_one_known_active_job_costs_no_poll(embedded, log, schedd, monkeypatch, selection):
    append(log, submit(), execute())
    schedd.answer(queue=[ad("1.0", 2, START, START + 1)])
    requests = await start_rarely_polled(embedded, log, monkeypatch)
    ids, filters = ([], {"log": str(log)}) if selection == "log" else ([selection], {})
    updates = []

    wait = asyncio.create_task(embedded.client._remote_wait(ids, filters, updates.append).result(None))
    await eventually(lambda: updates)
    append(log, terminated())

    assert (await wait).success and not requests


@pytest.mark.slow
async def test_a_wait_on_ended_jobs_does_not_wait_out_the_gap_between_polls(embedded, log, schedd, monkeypatch):
    append(log, whole_life("1.0"), submit("2.0"))
    schedd.answer(history=[ad("1.0", 4, START, START + 2, ExitCode=0)], queue=[ad("2.0", 1, START)])
    requests = await start_rarely_polled(embedded, log, monkeypatch)
    monkeypatch.setattr(poll_schedule, "SHORTEST_GAP_SECONDS", 3600)
    await embedded.client.refresh()
    requests.clear()
    append(log, execute("2.0"), terminated("2.0", code=3))

    verdicts = [(await embedded.client.wait(id, timeout=0)).success for id in ("1", "1.0", "2")]

    assert verdicts == [True, True, False] and not requests


@pytest.mark.slow
async def test_an_old_hold_or_an_old_job_under_the_id_does_not_decide_a_wait(embedded, log, schedd, monkeypatch):
    schedd.answer(queue=[ad("1.0", 5, START, HoldReasonCode=1)], history=[ad("2.0", 4, START, ExitCode=0)])
    await start_rarely_polled(embedded, log, monkeypatch)
    schedd.answer(queue=[], history=[ad("1.0", 4, START, START + 9, ExitCode=0)])
    assert (await embedded.client.wait("1.0", fail_on_hold=True)).success

    schedd.answer(history=[ad("2.0", 4, ExitCode=1)])
    monkeypatch.setattr(Source, "can_poll_now", True)
    monkeypatch.setattr("monitor.engine.views.wait_polls._PRECAUTION_SECONDS", 60)
    assert not (await embedded.client.wait("2.0")).success


async def test_jobs_wait_and_watch_say_that_a_log_can_not_be_read(embedded, log, monkeypatch):
    append(log, submit("1.0"), whole_life("2.0"))
    await embedded.follow(log)
    health = Source.health

    def unreadable(source):
        # The tests may run as root, who can read any file.
        found = health(source)
        found.problems = [LogProblem("/runs/new.log", "not a user log"), LogProblem("/runs", "unreadable: closed")]
        return found

    monkeypatch.setattr(Source, "health", unreadable)
    for words in "jobs", "wait 1 --timeout 0", "wait 2", "watch --once":
        finished = await embedded.cli(*words.split())
        assert "This may be behind, as local can't read /runs: closed.\n" in finished.stdout + finished.stderr
