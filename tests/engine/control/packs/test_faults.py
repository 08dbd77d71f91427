"""Packs on each real scheduler, while their allocations and the daemon are ended in every way.

Set PACK_TASKS for a larger pack than the default.
"""

import asyncio
import os
import random

import pytest

from tests.support.daemon import assert_unbroken, eventually
from tests.support.running_packs import RUNNER, PackOnSite

TASKS = int(os.environ.get("PACK_TASKS", "200"))
ALLOCATIONS = 2
# Each allocation's tasks come in this many parts, of which each waits for a file of its own.
GATES = 4
# A submit that is cut by the daemon's death can leave a doubt that only ten minutes settle.
PATIENCE_SECONDS = 900
FINAL = "completed", "failed", "removed"
# Keeps its own record of each start and end. The first task to find the folder `crash` kills its whole allocation.
TASK = f"""echo $JOBTRAIL_INDEX >>"$1/runs"; echo $JOBTRAIL_INDEX $(date +%s) >>"$1/starts"
until [ -e "$1/$2" ]; do sleep 0.5; done
if [ -e "$1/crash" ] && rmdir "$1/crash"; then kill -KILL {RUNNER}; sleep 600; fi
echo $JOBTRAIL_INDEX $3 >>"$1/ends"
exit $3"""

pytestmark = pytest.mark.parametrize(
    ("scheduler", "flags"),
    [
        pytest.param("local", (), marks=pytest.mark.slow, id="local"),
        pytest.param("slurm", (), id="slurm"),
        pytest.param("htcondor", (), id="htcondor"),
        pytest.param("htcondor", ("--extra", "should_transfer_files = YES"), id="unshared"),
    ],
)


class Faults:
    """Ends a pack's allocations as their scheduler would."""

    def __init__(self, site, pack):
        self.site, self.pack = site, pack

    async def running(self):
        """Waits until each allocation that has not ended is running, and returns their ids."""

        async def are_running():
            jobs = [job for job in await self.pack.allocations() if job.status not in FINAL]
            return all(job.status == "running" and not job.activity for job in jobs) and [job.job for job in jobs]

        return await eventually(are_running, PATIENCE_SECONDS, 0.5)

    async def kill_daemon(self):
        await self.site.daemon.kill()
        await self.site.daemon.start()

    async def requeue(self, how=""):
        ids = await self.running()
        starts = {job.job: job.starts for job in await self.pack.allocations()}
        if self.site.scheduler == "htcondor":
            await self.site.run(f"condor_vacate_job {how} {' '.join(ids)}")
        elif self.site.scheduler == "slurm":
            await self.site.testbed.scontrol(f"requeue {','.join(ids)}")
        else:
            await self.hold_and_release(ids)
        await self.kill_daemon()

        async def have_started_again():
            waiting = [job for job in await self.pack.allocations() if job.job in ids and job.starts == starts[job.job]]
            return all(job.status in FINAL for job in waiting)

        await eventually(have_started_again, PATIENCE_SECONDS, 1)

    async def time_out(self):
        id, *_ = await self.running()
        if self.site.scheduler == "slurm":
            await self.site.testbed.scontrol(f"update JobId={id} EndTime=now+2")
        else:
            await self.hold_and_release([id], "--time", "6s")

        async def has_left():
            return (await self.site.jobs(id))[0].status in FINAL

        await eventually(has_left, PATIENCE_SECONDS, 0.5)
        # At some point of the replacement.
        await asyncio.sleep(random.uniform(0, 2))
        await self.kill_daemon()
        return id

    async def hold_and_release(self, ids, *flags):
        assert (await self.site.cli("hold", *ids)).code == 0
        for id in ids:
            await self.site.reach(id, "held")
        assert (await self.site.cli("release", *ids, *flags)).code == 0


def last_records(path):
    """Returns the last number that each row's task wrote into a file."""
    return dict(map(int, line.split()) for line in path.read_text().splitlines())


async def test_each_task_ends_as_its_own_record_says_and_no_finished_one_runs_again(site, flags):
    size, codes = TASKS // ALLOCATIONS, [row % 7 if row % 5 == 0 else 0 for row in range(TASKS)]
    rows = [f"t{row},gate{row % size * GATES // size},{codes[row]}" for row in range(TASKS)]
    pack = await PackOnSite.submit(site, rows, "--pack", str(size), "--concurrency", "4", *flags, task=TASK)
    faults = Faults(site, pack)

    await eventually(pack.runs, PATIENCE_SECONDS)
    pack.open("gate0")
    await faults.requeue()
    pack.open("gate1")
    timed_out = await faults.time_out()
    pack.open("gate2")
    await faults.requeue("-fast")
    await site.run("mkdir crash")
    await site.daemon.kill()
    pack.open("gate3")
    await eventually(lambda: not (site.files / "crash").exists(), PATIENCE_SECONDS)
    await site.daemon.start()
    waited = await site.cli("wait", pack.id, timeout=PATIENCE_SECONDS)

    tasks, runs = await site.jobs(pack.id), pack.runs()
    assert waited.code == 1 and last_records(site.files / "ends") == dict(enumerate(codes))
    assert [(task.status, task.exit_code) for task in tasks] == [("failed" if n else "completed", n) for n in codes]
    last_starts = last_records(site.files / "starts")
    assert not [task.job for row, task in enumerate(tasks) if last_starts[row] > task.ended_at.timestamp()]
    allocations = {job.job: job for job in await pack.allocations_end()}
    assert max(runs.values()) > 1 and len(allocations) >= ALLOCATIONS + 2
    # With no shared folder the runner stops in time to send its results.
    assert allocations[timed_out].problem.kind == "out_of_time" or (flags and allocations[timed_out].exit_code == 75)
    assert_unbroken(await site.daemon.events())


async def test_a_cancelled_allocation_is_not_replaced_and_what_waited_for_it_is_removed(site, flags):
    rows = ["a,never", "b,go", "after-a,,,a", "after-b,,,b"]
    pack = await PackOnSite.submit(site, rows, "--pack", "1", "--depends-column", "after", *flags)
    await eventually(lambda: len(pack.runs()) == 2, PATIENCE_SECONDS)

    async def allocation_of_first():
        return (await site.jobs(f"{pack.id}.0"))[0].allocation

    allocation = await eventually(allocation_of_first, PATIENCE_SECONDS)

    if cancel := {"htcondor": "condor_rm", "slurm": "scancel"}.get(site.scheduler):
        await site.daemon.kill()
        await site.run(f"{cancel} {allocation}")
        await site.daemon.start()
    else:
        assert (await site.cli("remove", allocation)).code == 0
    pack.open("go")

    cancelled, _, dependant, _ = await pack.reach("removed", "completed", "removed", "completed")
    assert (cancelled.problem.kind, dependant.problem.kind) == ("by_user", "dependency")
    assert len(await pack.allocations_end()) <= 4 and pack.runs() == {0: 1, 1: 1, 3: 1}


async def test_tasks_and_then_their_whole_pack_are_removed(site, flags):
    rows = ["a,never", "b,never", "c,never", *["d,never"] * 6]
    pack = await PackOnSite.submit(site, rows, "--pack", "3", "--max-running", "1", *flags)
    await eventually(pack.runs, PATIENCE_SECONDS)

    async def is_removed():
        await site.cli("remove", f"{pack.id}.0", f"{pack.id}.1", timeout=PATIENCE_SECONDS)
        return [task.status for task in await site.jobs(pack.id)][:2] == ["removed"] * 2

    await eventually(is_removed, PATIENCE_SECONDS, 1)
    await eventually(lambda: pack.runs().total() > 1, PATIENCE_SECONDS)
    done = await site.cli("remove", pack.id)

    assert done.stdout == f"{pack.id} removed: 7 tasks and their allocations\n"
    await pack.reach(*["removed"] * 9)
    await pack.allocations_end()
    assert (pack.runs()[0], pack.runs()[1]) == (1, 0)
