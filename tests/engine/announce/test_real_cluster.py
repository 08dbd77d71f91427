"""Finished groups and alerts on the real Slurm cluster."""

import asyncio

from monitor.model.records import Layout
from tests.support.daemon import eventually
from tests.support.waits import waiting

ALERTS = '[alerts]\nheld_too_long = "2s"\nidle_too_long = "2s"\nnear_time_limit = "5%"\n'


async def test_an_array_and_its_batch_are_announced_and_each_job_has_its_command_and_layout(cluster, daemon):
    await daemon.start_with(cluster.source() + "[alerts]\n")
    folder = await cluster.workdir()
    await cluster.run(f"cd {folder}; printf '#!/bin/sh\\nexit $((SLURM_ARRAY_TASK_ID == 1))\\n' >fit.sh")
    wide = await cluster.run(f"cd {folder}; sbatch --parsable -H -J scan -N2 -n6 -c2 --mem=300M fit.sh --mass 900")
    array = await cluster.run(f"cd {folder}; sbatch --parsable -J scan --array=0-2 fit.sh")

    [first] = await eventually(daemon.announced, timeout=90)
    assert (first.kind, first.name, first.counts) == ("cluster", array, {"completed": 2, "failed": 1})
    await cluster.scontrol(f"release {wide}")

    async def batches():
        return [each for each in await daemon.announced() if each.kind == "batch"]

    async def with_arguments():
        job = (await daemon.jobs(wide))[wide]
        return job if job.command == ["fit.sh", "--mass", "900"] else None

    [batch] = await eventually(batches, timeout=90)
    assert (batch.name, batch.counts, batch.success) == ("scan", {"completed": 3, "failed": 1}, False)
    job = await eventually(with_arguments)
    assert job.layout == Layout(nodes=2, tasks=6, cpus_per_task=2, memory_per_node_bytes=300 * 1024**2)


async def test_each_stuck_job_gets_its_alert_and_a_dead_dependency_fails_a_wait(cluster, daemon):
    # It runs before the daemon looks, or a slow start would count as a wait that is too long.
    slow = await cluster.submit("sleep 600", "--time=2")
    await eventually(lambda: cluster.run(f"squeue -h -t running -j {slow}"), timeout=90, pause=0.3)
    await daemon.start_with(cluster.source() + ALERTS)
    first = await cluster.submit("exit 1", "--begin=now+3600")
    dependent = await cluster.submit("true", f"--dependency=afterok:{first}")
    held = await cluster.submit("true", "--hold")
    await daemon.reaches(dependent, "blocked")
    wait = await waiting(daemon, dependent, "--fail-on-hold")

    async def alerts(count):
        found = {each.job: each for each in await daemon.announced() if each.alert}
        return found if len(found) >= count else None

    await eventually(lambda: alerts(3), timeout=90)
    await cluster.scontrol(f"update job={first} starttime=now")

    assert (await asyncio.wait_for(wait, 90)).code == 1
    found = await eventually(lambda: alerts(4), timeout=90)
    assert {job: each.alert for job, each in found.items()} == {
        first: "idle_too_long",
        held: "held_too_long",
        slow: "near_time_limit",
        dependent: "dependency_never_satisfied",
    }
    assert (found[dependent].problem.kind, found[dependent].backfill) == ("dependency", False)

    await cluster.run(f"scancel {dependent}")
    assert (await daemon.reaches(dependent, "removed")).problem.kind == "dependency"
