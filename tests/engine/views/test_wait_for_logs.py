"""`wait` on a log with no daemon, on a DAG's nodes, and from Python."""

import asyncio
import os
import signal

import pytest

from monitor import Client
from monitor.cli.waiting import wait_for_logs
from monitor.rules.verdicts.outcome import WaitGoal
from tests.support.api import assert_refused
from tests.support.campaigns import ran
from tests.support.daemon import JOBTRAIL, eventually, jobtrail
from tests.support.logs import CORPUS, START, append, execute, held, submit, terminated, whole_life
from tests.support.recorded_schedd import ad
from tests.support.waits import waiting


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("success/job.log", 0),
        ("shared_log/job.log", 1),
        ("shared_log/job.log 82.0 83", 0),
        ("shared_log/job.log 82.0 99", 4),
        ("late_mat_removed/job.log", 1),
        ("left_held/job.log --fail-on-hold", 1),
        ("left_held/job.log --timeout 0", 124),
        ("dag_retry/job.dag.nodes.log", 0),
        ("dag_post_script/job.dag.dagman.log", 1),
        ("success/truth.json", 2),
        ("success/none.log", 2),
    ],
)
async def test_a_recorded_log_gives_its_true_outcome_with_no_daemon(words, code):
    log, *more = words.split()
    finished = await jobtrail("wait", "--log", CORPUS / log, *more)
    assert finished.code == code and "Traceback" not in finished.stderr


async def alone(log, folder):
    """A wait that has found its log empty."""
    pipe, env = asyncio.subprocess.PIPE, os.environ | {"TMPDIR": str(folder)}
    process = await asyncio.create_subprocess_exec(JOBTRAIL, "wait", "--log", log, stdout=pipe, stderr=pipe, env=env)
    assert b"no job yet" in await asyncio.wait_for(process.stderr.readline(), 60)
    return process


@pytest.mark.slow
async def test_it_follows_a_log_that_grows_and_is_rotated_and_leaves_nothing_behind(log, folder):
    process = await alone(log, folder)
    append(log, submit("1.0"), submit("1.1"), execute("1.0"), terminated("1.0"))
    log.rename(f"{log}.old")
    append(log, execute("1.1", at=11), terminated("1.1", at=12, code=3))

    stdout, _ = await asyncio.wait_for(process.communicate(), 60)

    assert (process.returncode, stdout) == (1, b"1.1 failed  exit 3\n2 jobs: 1 completed, 1 failed\n")
    assert sorted(os.listdir(folder)) == ["job.log", "job.log.old"]


@pytest.mark.slow
async def test_a_kill_leaves_nothing_behind(log, folder):
    process = await alone(log, folder)
    process.terminate()
    assert await asyncio.wait_for(process.wait(), 60) == -signal.SIGTERM
    assert os.listdir(folder) == ["job.log"]


async def test_a_log_that_the_daemon_does_not_follow_is_not_passed_over(embedded, log, folder):
    append(log, whole_life("1.0"))
    append(other := folder / "other.log", whole_life("2.0", code=1))
    await embedded.follow(log)
    assert (await embedded.cli("wait", "--log", log, "--log", other)).stdout.startswith("2.0 failed")
    assert_refused(await embedded.cli("wait", "--log", log, "--log", folder / "none.log"), 4, "none.log")
    assert list(await embedded.jobs()) == ["1.0"]


@pytest.mark.slow
async def test_a_log_that_the_daemon_no_longer_follows_is_read_here(embedded, log, folder):
    append(log, whole_life("1.0"), submit("2.0"))
    await (await embedded.follow(log)).stop()
    await embedded.follow(folder / "other.log")
    append(log, execute("2.0"), terminated("2.0", code=3))
    assert (await embedded.cli("wait", "--log", log, "--timeout", "0")).stdout.startswith("2.0 failed")


async def test_with_no_daemon_a_dags_log_shows_its_held_nodes(folder):
    append(folder / "a.dag.dagman.log", submit("1.0"), execute("1.0"))
    append(folder / "a.dag.nodes.log", submit("2.0", notes="DAG Node: B"), held("2.0"))
    finished = await jobtrail("wait", "--log", folder / "a.dag.dagman.log", "--fail-on-hold")
    assert finished.code == 1 and finished.stdout.startswith("2.0 (node B) held")


async def test_a_nodes_log_that_is_not_on_this_machine_goes_by_its_dagman_job(embedded, folder):
    append(dagman := folder / "a.dag.dagman.log", submit("1.0"), execute("1.0"))
    append(nodes := folder / "a.dag.nodes.log", submit("2.0", notes="DAG Node: A"), execute("2.0"), terminated("2.0"))
    await embedded.follow(dagman, nodes)
    dagman.unlink(), nodes.unlink()
    assert (await embedded.cli("wait", "--log", nodes, "--timeout", "0")).code == 124


@pytest.mark.slow
async def test_a_dags_id_sees_a_node_of_its_sub_dag_held_before_any_poll_is_due(daemon, log, schedd):
    dags = [ad("1.0", 2), ad("2.0", 2, DAGManJobId=1), ad("8.0", 2), ad("9.0", 5, DAGManJobId=8)]
    schedd.answer(queue=dags)
    await daemon.start(log, "--poll-interval", "1h")
    wait = await waiting(daemon, "1", "--fail-on-hold")

    schedd.answer(queue=[*dags, ad("3.0", 5, START, START + 5, DAGManJobId=2, DAGNodeName="B")])
    append(log, submit("3.0", notes="DAG Node: B"), held("3.0"))

    finished = await wait
    assert finished.code == 1 and finished.stdout.startswith("3.0 (node B) held")
    assert (await daemon.cli("wait", "1", "--timeout", "0")).code == 124


async def test_from_python_it_returns_the_jobs_with_their_exit_status_and_use(embedded, log):
    append(log, ran("1.0", memory=7), submit("1.1"), submit("2.0"))
    client = (await embedded.follow(log)).client
    wait = asyncio.create_task(client.wait(1, source=(name for name in ["local"])))
    first = await client.wait(1, any=True)
    append(log, ran("1.1", code=3, memory=9).removeprefix(submit("1.1")))
    await eventually(wait.done)

    jobs = wait.result()
    assert [(job.exit_code, job.usage.memory_bytes >> 20) for job in jobs] == [(0, 7), (3, 9)] and not jobs.success
    assert [job.job for job in first] == ["1.0"] and first.success
    with pytest.raises(TimeoutError):
        await client.wait("2.0", timeout=0)
    with pytest.raises(LookupError):
        await client.wait(99)
    with pytest.raises(ValueError, match="not a status"):
        await client.wait(2, until="done")


@pytest.mark.slow
async def test_the_first_node_of_a_new_dag_is_seen_held_before_any_poll_is_due(daemon, folder, schedd):
    append(log := folder / "a.dag.dagman.log", submit("1.0"), execute("1.0"))
    schedd.answer(queue=[dagman := ad("1.0", 2, START, UserLog=str(log))])
    await daemon.start("--poll-interval", "1h")
    wait = await waiting(daemon, "1", "--fail-on-hold")

    schedd.answer(queue=[dagman, ad("2.0", 5, DAGManJobId=1, DAGNodeName="A")])

    finished = await wait
    assert finished.code == 1 and finished.stdout.startswith("2.0 (node A) held")


async def test_a_finished_log_has_an_outcome_though_reading_it_outlasts_the_timeout(log, folder):
    append(log, whole_life("1.0"))
    long_past = asyncio.get_running_loop().time() - 3600
    async with Client(folder / "none") as client:
        assert await wait_for_logs(client, [], {}, [str(log)], WaitGoal(), long_past, False) == 0
