"""Polls of a schedd whose history is absent, down, or cut short by the schedd."""

import pytest

from monitor.hosts.host import Host
from monitor.model.polls import PollRequest
from monitor.schedulers.htcondor.backend import BACKEND
from monitor.schedulers.htcondor.poll import history
from monitor.schedulers.scheduler import Scheduler
from tests.support.recorded_schedd import RecordedSchedd, ad
from tests.support.sources import outages, source

UNSET = "echo 'Error: No passed search file and configuration key HISTORY is unset.' >&2; echo [; exit 1"
CURSOR = "vm#9.0#1"


@pytest.fixture
def recorded(folder, monkeypatch):
    schedd = RecordedSchedd(folder / "schedd")
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    schedd.answer(queue=[ad("1.0")])
    return schedd


@pytest.fixture
async def poller(recorded):
    host = Host()
    yield Scheduler(BACKEND, host, options={"schedd": "far.example.org"}).poller
    await host.close()


@pytest.mark.slow
async def test_with_no_history_the_queue_counts_and_a_late_record_still_ends_a_job(embedded, recorded):
    recorded.script("condor_history", UNSET)
    await embedded.start_with(source(poll_interval="1h"))
    [problem] = (await embedded.source()).problems
    assert "HISTORY is unset. A job that leaves the queue" in problem.problem
    recorded.answer(queue=[], history=[ad("1.0", 4, int((await embedded.jobs())["1.0"].since.timestamp()), ExitCode=0)])
    while (await embedded.jobs())["1.0"].status == "idle":
        await embedded.client.refresh()

    recorded.mend()
    await embedded.client.refresh()

    assert await embedded.statuses("1.0") == ["idle", "missing", "completed"]
    assert (await embedded.source()).problems == await outages(embedded, "ap") == []


async def test_a_history_that_has_worked_is_down_for_a_while_before_polls_go_on_without_it(
    poller, recorded, monkeypatch
):
    recorded.script("condor_history", "echo Failed to connect >&2; exit 1")
    down = await poller.poll(PollRequest(history_cursor=CURSOR))
    monkeypatch.setattr(history, "OUTAGE_SECONDS", 0)
    without = await poller.poll(PollRequest(history_cursor=CURSOR))

    assert (down.history_error, down.warning) == ("condor_history failed: Failed to connect", None)
    assert without.history_error is None and "Failed to connect" in without.warning
    for snapshot in (down, without):
        assert ([each.job for each in snapshot.ads], snapshot.history_cursor) == (["1.0"], CURSOR)


async def test_a_scan_that_can_no_longer_reach_the_last_record_is_reported(poller, recorded):
    recorded.answer(history=[ad("20.0", 3)])
    assert (await poller.poll(PollRequest(history_cursor=CURSOR))).warning is None
    only_the_newest = f'case "$*" in *"-constraint GlobalJobId"*) ;; *) cat {recorded.folder}/history.json ;; esac'
    recorded.script("condor_history", only_the_newest)

    assert "out of reach" in (await poller.poll(PollRequest(history_cursor=CURSOR))).warning


async def test_a_spooled_log_is_not_followed(poller, recorded):
    spooled = ad("1.0", Iwd="/var/spool/condor/1/0/cluster1.proc0.subproc0", UserLog="job.log")
    sending = ad("2.0", 5, HoldReasonCode=16, Iwd="/home/me", UserLog="sending.log")
    recorded.answer(queue=[spooled, sending, ad("3.0", Iwd="/home/me", UserLog="job.log")])

    assert list((await poller.poll(PollRequest())).logs) == ["/home/me/job.log"]
