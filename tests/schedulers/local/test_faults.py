"""The local queue with its daemon, its runner, its journal or a reply broken."""

import asyncio
import contextlib
import random

import pytest

from monitor.model.errors import SourceError
from monitor.schedulers.local.controller import LocalController
from tests.support.daemon import Daemon, assert_unbroken, eventually
from tests.support.local_queue import ESCAPING_TREE, UNTIL_GO, end_queue, escaping_pids, kill_runner, states

pytestmark = pytest.mark.slow

LAB = '[sources.lab]\nscheduler = "local"\ncpus = 2\npoll_interval = "1s"\n'


async def submit(daemon, script, **options):
    return await daemon.client.submit("sh", "-c", script, workdir=str(daemon.state_dir.parent), **options)


@pytest.mark.timeout(900)
async def test_killing_the_daemon_at_random_during_2000_jobs_loses_nothing_and_runs_nothing_twice(lab, folder):
    pauses = random.Random(16)
    for part in range(10):
        script = f"echo {part + 1}.$JOBTRAIL_INDEX >>runs; sleep 0.005; exit $((JOBTRAIL_INDEX % 3))"
        cut_short = asyncio.create_task(submit(lab, script, count=200, key=f"part{part}"))
        await asyncio.sleep(pauses.uniform(0, 0.8))
        await lab.kill()
        cut_short.cancel()
        with contextlib.suppress(asyncio.CancelledError, ConnectionError):
            await cut_short
        await lab.start()
        assert (await submit(lab, script, count=200, key=f"part{part}")).ids == [str(part + 1)]

    assert (await lab.cli("wait", *range(1, 11), "--timeout", "600", timeout=700)).code == 1

    expected = {f"{part}.{index}": index % 3 for part in range(1, 11) for index in range(200)}
    assert sorted((folder / "runs").read_text().split()) == sorted(expected)
    jobs = [job async for job in lab.client.jobs()]
    assert len(jobs) == 2000 and {job.job: job.exit_code for job in jobs} == expected
    assert {job.starts for job in jobs} == {1}
    assert_unbroken(await lab.events())


async def test_after_a_restart_of_the_machine_a_running_job_is_a_node_failure_and_the_queue_goes_on(lab, queue, folder):
    await submit(lab, ESCAPING_TREE, cpus=2)
    await submit(lab, "true")
    pids = await escaping_pids(folder)

    await lab.kill()
    await kill_runner(queue, with_slots=True)
    await lab.start()

    assert (await lab.reaches("1.0", "failed")).problem.kind == "node_failure"
    await lab.reaches("2.0", "completed")
    assert not states(pids)


async def test_a_read_only_source_shows_a_lost_job_and_starts_no_runner(lab, queue):
    await submit(lab, "sleep 600", cpus=2, count=2)
    await lab.stop()
    await kill_runner(queue)
    mark = (queue / "runner.lock").read_text()

    await lab.start_with(f"{LAB}read_only = true")

    assert (await lab.reaches("1.0", "failed")).problem.kind == "node_failure"
    assert "The runner was killed" in (await lab.source()).problems[0].problem
    assert (queue / "runner.lock").read_text() == mark and (await lab.jobs())["1.1"].status == "idle"


@pytest.mark.parametrize("damage", ["garbled", "deleted"])
async def test_a_poll_mends_what_a_journal_has_lost(lab, queue, folder, damage):
    await submit(lab, f"{UNTIL_GO}; exit $JOBTRAIL_INDEX", count=3)
    await lab.reaches("1.1", "running")
    await lab.stop()
    (folder / "go").touch()
    journal = queue / "clusters/1/journal"
    await eventually(lambda: journal.read_text().count('"ended"') == 3)
    if damage == "garbled":
        journal.write_bytes(journal.read_bytes().replace(b'"exit_code":1,', b"\xff" * 14))
    else:
        journal.unlink()

    await lab.start()

    assert [(await lab.reaches(f"1.{index}", "failed")).exit_code for index in (1, 2)] == [1, 2]
    assert (await lab.source()).damaged_events == (damage == "garbled")
    assert_unbroken(await lab.events())


async def test_jobs_are_found_after_a_lost_reply(queue, embedded, monkeypatch):
    async def lose_reply(*_):
        raise SourceError("lost")

    monkeypatch.setattr(LocalController, "read_submitted", lose_reply)
    await embedded.start_with(LAB)

    assert (await submit(embedded, "true", count=2)).ids == ["1"]
    await embedded.reaches("1.1", "completed")


async def test_two_daemons_of_one_user_share_the_queue_and_its_cpus(lab, folder):
    (folder / "other").mkdir()
    other = await Daemon(folder / "other").start_with(LAB)
    try:
        await submit(lab, UNTIL_GO, cpus=2)
        assert (await submit(other, "true")).ids == ["2"]

        await other.reaches("1.0", "running")
        await lab.reaches("2.0", "idle")
        await other.cli("remove", "1.0")
        await lab.reaches("2.0", "completed")
    finally:
        await other.client.close()
        await other.stop()


async def test_an_id_that_is_used_again_after_the_queue_was_deleted_is_another_job(lab, queue):
    await submit(lab, "exit 3")
    await lab.reaches("1.0", "failed")
    await end_queue(queue)

    await submit(lab, "true")

    async def exit_codes():
        return [job.exit_code async for job in lab.client.jobs()] == [3, 0]

    await eventually(exit_codes)
