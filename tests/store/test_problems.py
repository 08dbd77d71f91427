"""A problem selects jobs and events, also those that an older release stored."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.api import jsonl_sink, lines_of, logs_only, request, sql
from tests.support.daemon import eventually, jobtrail
from tests.support.logs import aborted, append, execute, held, released, submit, whole_life
from tests.support.problems import OVER_MEMORY

OVER_2G = OVER_MEMORY.format(limit=2048, used=2100)


def held_job(job):
    return submit(job) + execute(job) + held(job, reason=OVER_2G, code=34)


async def test_jobs_events_sinks_metrics_and_replay_agree(embedded, log, folder):
    append(log, held_job("1.0"), held_job("1.1"), held_job("1.2"), released("1.1"), aborted("1.2", 9))
    append(log, whole_life("2.0", code=3), whole_life("3.0"))
    sink = jsonl_sink(folder / "out.jsonl") + 'problem = "out_of_memory"\nbackfill = true\n'

    await embedded.follow(log, more=sink)

    assert list(await embedded.jobs(problem="out_of_memory")) == ["1.0", "1.2"]
    assert list(await embedded.jobs(problem="Out-Of-Memory,exit_code", status="held,failed")) == ["1.0", "2.0"]
    assert (await embedded.client.summary(problem="out_of_memory")).counts == {"held": 1, "removed": 1}
    events = await embedded.events(problem="out_of_memory")
    commands = [f"jobtrail release local/1.{n} --memory 4G" for n in range(3)]
    assert [event.problem.advice_command for event in events] == [*commands, "jobtrail rerun local/1.2 --memory 4G"]
    await eventually(lambda: [line["seq"] for line in lines_of(folder / "out.jsonl")] == [each.seq for each in events])
    async with request(embedded, "/metrics") as response:
        assert 'jobtrail_problems{kind="out_of_memory",source="local"} 2.0' in await response.text()
    served = [job["problem"] for job in (await embedded.cli("jobs", "--json")).records]
    # A log file belongs to no source, so its command names none.
    served[0]["advice_command"] = "jobtrail release 1.0 --memory 4G"
    served[2]["advice_command"] = "jobtrail rerun 1.2 --memory 4G"
    assert [job["problem"] for job in (await jobtrail("replay", log, "--json")).records] == served


async def test_every_view_gives_one_job_the_same_problem_and_figure(embedded, log):
    append(log, submit(), execute(), held(reason=OVER_MEMORY.format(limit=1000, used=2900), code=34))
    await embedded.follow(log, more="[alerts]\n")
    [alert] = await eventually(embedded.announced)

    texts = [(await embedded.cli(view, "1.0")).stdout for view in ("show", "report")]

    for text in (*texts, alert.reason):
        assert "over memory limit of 1000 MB" in text and "jobtrail release local/1.0 --memory 4G" in text
        assert set(re.findall(r"--memory (\w+)", text)) == {"4G"}
    assert (await embedded.client.board()).holds == {"over memory limit of 1000 MB": 1}


async def test_an_unknown_kind_is_refused_with_the_nearest(embedded, log):
    await embedded.follow(log)

    with pytest.raises(ValueError, match=r'"out_of_memroy" is not a kind of problem.*out_of_memory'):
        await embedded.jobs(problem="out_of_memroy")


async def test_jobs_and_events_of_format_5_get_their_problems(embedded):
    embedded.state_dir.mkdir()
    store = shutil.copy(Path(__file__).with_name("format_5") / "jobtrail.db", embedded.state_dir)
    # The job that was removed is made to have been held before that.
    [(seq, record)] = sql(
        store,
        """SELECT max(seq), record FROM events
           WHERE status != 'removed' AND job = (SELECT job FROM events WHERE status = 'removed')""",
    )
    hold = json.dumps(json.loads(record) | {"to": "held", "reason": OVER_2G, "hold_code": 34})
    sql(store, f"UPDATE events SET status = 'held', record = '{hold}' WHERE seq = {seq}")

    await embedded.start_with(logs_only())

    found = {job.job: job.problem async for job in embedded.client.jobs(problem="out_of_memory")}
    assert found["2.0"].advice_command == "jobtrail release local/2.0 --memory 256M"
    assert found["4.0"].advice == "Ask for 4 GB of memory next time: --memory 4G"
    assert list(await embedded.jobs(problem="exit_code")) == ["1.1"]
    events = await embedded.events(problem="out_of_memory")
    assert sorted((event.job, event.to) for event in events) == [("2.0", "held"), ("4.0", "held"), ("4.0", "removed")]
