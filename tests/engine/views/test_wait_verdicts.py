"""`wait` on nodes whose result is not their job's status, and on jobs whose hold is not what it seems."""

import asyncio
import re

import pytest

from tests.support.logs import CASES, append, execute, held, now, post_script, sample, submit, terminated
from tests.support.recorded_schedd import ad
from tests.support.waits import waiting


def tried(job, code, name="fit"):
    return submit(job, notes=f"DAG Node: {name}") + terminated(job, code=code)


@pytest.mark.parametrize(
    ("events", "named"),
    [
        ([(CASES / "post-script-failed.log").read_bytes()], ["1.0"]),
        ([tried("1.0", 1), post_script("1.0", code=0)], []),
        ([tried("1.0", 0), tried("1.1", 1), post_script("1.0", code=0)], []),
        ([tried("1.0", 1), tried("2.0", 0)], []),
        ([tried("1.0", 0), post_script("1.0", code=1), tried("2.0", 0), post_script("2.0", code=0)], []),
        ([tried("1.0", 1), tried("2.0", 1)], ["2.0"]),
        ([tried("1.0", 1), tried("2.0", 0, "other")], ["1.0"]),
    ],
)
async def test_a_node_is_judged_by_its_last_try_and_its_post_script(events, named, embedded, log):
    append(log, *events)
    await embedded.follow(log)

    finished = await embedded.cli("wait", "--log", log)

    assert finished.code == (1 if named else 0)
    assert re.findall(r"\b\d\.\d\b", finished.stdout + finished.stderr) == named


async def test_a_wait_for_a_node_warns_until_its_result_is_sure(embedded, folder):
    dag_log, nodes_log = folder / "a.dag.dagman.log", folder / "a.dag.nodes.log"
    append(dag_log, submit("1.0"), execute("1.0", at=0))
    append(nodes_log, tried("2.0", 0), tried("3.0", 0, "plot"), post_script("3.0", code=2))
    await embedded.follow(dag_log, nodes_log)

    unsure, sure = await embedded.cli("wait", "2.0"), await embedded.cli("wait", "3.0")

    assert unsure.code == 0 and "DAG 1.0 is still running" in unsure.stderr
    assert (sure.code, sure.stderr) == (1, "")


def of_batch(job, at):
    return submit(job, at, notes='[ JobBatchName = "scan" ]')


async def test_a_wait_for_a_batch_leaves_out_what_an_earlier_batch_left_behind(embedded, log):
    append(log, of_batch("1.0", 0), of_batch("2.0", 0), sample("2.0", now() - 3600))
    await embedded.follow(log)
    wait = await waiting(embedded, "--batch", "scan")

    append(log, of_batch("3.0", now()), terminated("3.0", now()))
    await embedded.reaches("3.0", "completed")
    assert (await embedded.cli("wait", "--batch", "scan", "--timeout", "0.1")).code == 124
    append(log, terminated("2.0", now()))

    finished = await asyncio.wait_for(wait, 30)
    assert (finished.code, finished.stdout) == (0, "2 jobs: 2 completed\n")
    assert "Did not wait for 1.0, of an earlier batch" in finished.stderr


async def test_a_hold_while_input_is_spooled_fails_no_wait_but_a_later_one_does(embedded, log):
    append(log, submit(), held(reason="Spooling input data files", code=16), submit("1.1"))
    await embedded.follow(log)
    wait = await waiting(embedded, "1", "--fail-on-hold")

    append(log, held("1.1"))

    finished = await asyncio.wait_for(wait, 30)
    assert finished.code == 1 and "1.1" in finished.stdout + finished.stderr


@pytest.mark.slow
async def test_a_spooling_hold_that_turns_into_another_fails_the_wait(daemon, schedd):
    spooling = ad(status=5, HoldReasonCode=16)
    schedd.answer(queue=[spooling])
    await daemon.start_with('[sources.ap]\npoll_interval = "0.2s"\n')
    wait = await waiting(daemon, "1.0", "--fail-on-hold")

    schedd.answer(queue=[spooling | {"HoldReasonCode": 13}])

    assert (await asyncio.wait_for(wait, 30)).code == 1
