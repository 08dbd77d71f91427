"""Accounting that is closed to users, or that answers only about a short span of time."""

import pytest

from tests.support.recorded_slurm import T0, accounted, queued

DOWN = "sacct: error: Problem talking to the database: Connection refused"


def ended(job, ago):
    return accounted(job, Submit=T0 - ago - 9, Start=T0 - ago - 8, End=T0 - ago)


async def test_the_first_poll_narrows_its_query_until_it_is_allowed(slurm):
    # The second ends just where two windows meet.
    rows = [ended("1", 600), ended("2", 19_440), ended("3", 80_000)]
    snapshot = await slurm.poll([], rows, later=0, widest=30_000)
    assert (snapshot.history_error, sorted(event.job for event in slurm.events)) == (None, ["1", "2", "3"])


@pytest.mark.slow
async def test_the_newest_jobs_are_read_first_and_the_rest_by_later_polls(slurm):
    rows = [ended("1", 600), ended("2", 40_000)]
    await slurm.poll([], rows, widest=3600)
    assert [event.job for event in slurm.events] == ["1"]
    slurm.restart()
    await slurm.poll([], rows, widest=3600)
    assert [event.job for event in slurm.events] == ["1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("words", [DOWN, "Please use the web portal."])
async def test_accounting_that_has_never_answered_is_soon_taken_to_be_closed(slurm, words):
    assert (await slurm.poll([queued(state="RUNNING")], words)).history_error
    assert not (await slurm.poll([queued(state="COMPLETED")], words)).history_error
    await slurm.poll([], [ended("8", 600)])
    assert (slurm.statuses("7"), slurm.statuses("8")) == (["running", "completed"], ["completed"])
    assert (await slurm.poll([], words)).history_error


async def test_a_denial_is_no_outage(slurm):
    await slurm.poll()
    snapshot = await slurm.poll([], "sacct: error: slurmdbd: Access/permission denied")
    assert snapshot.history_error is None and "permission denied" in snapshot.warning
