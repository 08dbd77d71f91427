"""What a policy asks of the real pool: which jobs to leave alone, and to raise those that wait."""

import pytest

from monitor.hosts.programs import SchedulerPrograms
from monitor.model.records import Request
from monitor.schedulers.htcondor.control.controller import CondorController
from monitor.schedulers.tools import SchedulerTools
from tests.support.daemon import eventually

MB = 2**20
HELD_AT_ONCE = "periodic_hold = true", "requirements = false"


@pytest.fixture
async def controller(pool, connect):
    shell = connect("ap", pool.ssh_config).for_control
    return CondorController(SchedulerTools(SchedulerPrograms("condor_q", None, ""), shell))


async def jobs_with(user, statuses):
    """Waits until each of these jobs has its status, and returns them."""

    async def have_them():
        await user.client.refresh()
        jobs = await user.daemon.jobs(*statuses)
        return {name: job.status for name, job in jobs.items()} == statuses and list(jobs.values())

    return await eventually(have_them, 120, 0.5)


async def test_jobs_that_somebody_else_retries_or_has_stopped_are_left_alone(pool_user, controller):
    user, itself = pool_user, "the scheduler retries it itself, by its"
    await user.run("cp work.sh .command.run; mkdir -p .snakemake/htcondor")
    cases = [
        ("held", None, *HELD_AT_ONCE),
        # The schedd does nothing about a hold for this one.
        ("held", None, *HELD_AT_ONCE, "max_retries = 2"),
        ("held", f"{itself} periodic_release", *HELD_AT_ONCE, "periodic_release = NumJobStarts > 5"),
        ("held", f"{itself} retry_request_memory", *HELD_AT_ONCE, '+TransformOnEvict = "RequestMemory"'),
        ("held", "a person held it", "hold = true"),
        ("held", "Nextflow submitted it", *HELD_AT_ONCE, "executable = .command.run"),
        ("held", "Snakemake submitted it", *HELD_AT_ONCE, "log = .snakemake/htcondor/1.log"),
        ("failed", None),
        ("failed", f"{itself} max_retries", "max_retries = 1"),
        ("failed", f"{itself} on_exit_remove", "on_exit_remove = ExitCode != 7"),
        ("removed", None, "requirements = false", "periodic_remove = true"),
        ("removed", "a person removed it", "requirements = false"),
    ]
    ids = [f"{await user.pool.submit('0 1', *lines, folder=user.workdir, log=None)}.0" for _, _, *lines in cases]
    await user.run(f"condor_rm {ids[-1]}")
    jobs = await jobs_with(user, {job: case[0] for job, case in zip(ids, cases, strict=True)})
    assert await controller.retry_obstacles(jobs) == {
        job: case[1] for job, case in zip(ids, cases, strict=True) if case[1]
    }


async def test_waiting_jobs_and_those_yet_to_be_made_are_raised_and_none_is_lowered(pool_user, controller):
    user = pool_user

    async def submit(*lines, count):
        first_is_held = "requirements = false", "periodic_hold = ProcId == 0"
        return await user.pool.submit("0 0", *first_is_held, *lines, count=count, folder=user.workdir)

    plain = await submit("request_memory = 20 + 60 * $(Process)", '+JobFlavour = "espresso"', count=3)
    factory = await submit("max_materialize = 2", "allowed_job_duration = 60", count=4)
    by_row = await submit("max_materialize = 2", "request_memory = 20 + 60 * $(Process)", count=4)
    other = await submit(count=2)
    held = await jobs_with(user, {f"{cluster}.0": "held" for cluster in (plain, factory, by_row)})

    request = Request(memory_bytes=100 * MB, wall_seconds=3600)
    changed = await controller.raise_pending(held, request)
    assert sorted(changed) == sorted([f"{plain}.1", f"{plain}.2", f"{factory}.1", factory, f"{by_row}.1"])
    assert await controller.raise_pending(held, request) == []
    assert await controller.raise_pending(held, Request(memory_bytes=50 * MB)) == []
    assert await user.queue(plain, "RequestMemory MaxRuntime") == ["20", "undefined", "100", "3600", "140", "3600"]
    assert await user.queue(other, "RequestMemory AllowedJobDuration") == ["32", "undefined"] * 2

    await user.run(f"condor_rm {factory}.1 {by_row}.1")

    async def have_made_more():
        return [await user.queue(cluster, "ProcId") for cluster in (factory, by_row)] == [["0", "2"]] * 2

    await eventually(have_made_more, 60, 0.3)
    assert await user.queue(factory, "RequestMemory AllowedJobDuration") == ["32", "60", "100", "3600"]
    assert await user.queue(by_row, "RequestMemory") == ["20", "140"]
