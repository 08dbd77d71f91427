"""A log event that is dated ahead of the host's clock."""

import pytest

from tests.support.logs import START, append, execute, now, submit
from tests.support.recorded_schedd import ad


@pytest.mark.slow
async def test_polls_still_correct_its_job_and_status_warns_of_its_log(daemon, schedd, log):
    at = now() - 60
    append(log, submit(at=at), execute(at=at + 7200))
    schedd.answer(queue=[ad("1.0", 5, START + at, START + at + 30, HoldReasonCode=1, UserLog=str(log))])
    await daemon.start_with('[sources.ap]\npoll_interval = "0.2s"\n')

    job = await daemon.reaches("1.0", "held")

    assert job.since.timestamp() <= START + now() + 1
    [problem] = (await daemon.source()).problems
    assert problem.path == str(log) and "min in the future" in problem.problem
    assert daemon.output.count("a log is ahead of the clock") == 1
