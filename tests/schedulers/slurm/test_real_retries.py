"""What policies need of the real cluster: which jobs to leave alone, raising pending tasks, and a right diagnosis."""

from monitor.model.records import Request
from monitor.schedulers.scheduler import Scheduler
from monitor.schedulers.slurm.backend import BACKEND
from tests.support.cluster import run_cases
from tests.support.daemon import eventually
from tests.support.problems import has_problem

MB = 1024**2


async def all_are(daemon, array, count, status):
    async def are_there():
        jobs = list((await daemon.jobs(array)).values())
        return [job.status for job in jobs] == [status] * count and jobs

    return await eventually(are_there, 180, 0.3)


async def unsafe_jobs(cluster, daemon, controller):
    folder = await cluster.workdir()
    await cluster.write(f"{folder}/.command.run", "#!/bin/sh\nexit 1\n")
    nextflow = await cluster.run(f"cd {folder}; sbatch --parsable .command.run")
    snakemake = await cluster.submit("python -m snakemake --target-jobs a: || exit 1")
    plain, requeued, *awaited = [await cluster.submit("exit 1", "--hold") for _ in range(5)]
    blocked = await cluster.submit("true", f"--dependency=afterok:{awaited[0]}")
    cancelled = await cluster.submit("true", f"--dependency=afterok:{awaited[1]}", "--kill-on-invalid-dep=yes")
    started = await cluster.submit("true", "-d", f"afterany:{awaited[2]}")
    await cluster.scontrol(f"release {','.join([plain, requeued, *awaited])}")
    jobs = [await daemon.reaches(id, "failed", 180) for id in (plain, requeued, nextflow, snakemake, *awaited)]
    await daemon.reaches(cancelled, "removed", 180)
    await daemon.reaches(started, "completed", 180)
    await cluster.scontrol(f"requeuehold {requeued}")
    expected = {
        requeued: "the scheduler retries it itself",
        nextflow: "Nextflow submitted it",
        snakemake: "Snakemake submitted it",
        **{id: f"job {other} depends on it" for id, other in zip(awaited, (blocked, cancelled, started), strict=True)},
    }
    assert await controller.retry_obstacles(jobs) == expected


async def pending_tasks(cluster, daemon, controller):
    array = await cluster.submit("true", "--array=0-3", "--partition=closed", "--mem=100M", "--time=5")
    await cluster.scontrol(f"update JobId={array}_1 MinMemoryNode=900")
    await cluster.scontrol(f"update JobId={array}_2 MinMemoryNode=900 TimeLimit=60")
    first, *_ = await all_are(daemon, array, 4, "idle")
    request = Request(memory_bytes=200 * MB, wall_seconds=600)
    assert await controller.raise_pending([first], request) == [f"{array}_{index}" for index in (0, 1, 3)]
    assert await controller.raise_pending([first], request) == []
    listed = await cluster.run(f"for task in 0 1 2 3; do scontrol -o show job {array}_$task; done")
    figures = [word for word in listed.split() if word.startswith(("TimeLimit=", "MinMemoryNode="))]
    assert [word.partition("=")[2] for word in figures] == [
        *("00:10:00", "200M", "00:10:00", "900M", "01:00:00", "900M", "00:10:00", "200M")
    ]


async def a_task_that_a_person_held(cluster, daemon, controller):
    array = await cluster.submit("true", "--array=0-1", "--partition=closed", "--mem=100M")
    first, _ = await all_are(daemon, array, 2, "idle")
    await cluster.scontrol(f"hold {array}_1")
    assert await controller.raise_pending([first], Request(memory_bytes=200 * MB)) == [f"{array}_0"]


async def the_first_word_of_an_end_has_its_cause(cluster, daemon, controller):
    array = await cluster.submit("head -c 30M /dev/zero | tail | sleep 300", "--array=0-11", "--mem=10M")
    await all_are(daemon, array, 12, "failed")
    ends = [event for event in await daemon.events(array) if event.to == "failed"]
    assert [event.problem.kind for event in ends] == ["out_of_memory"] * 12


async def test_what_a_policy_asks_of_slurm(cluster, daemon, connect):
    await daemon.start_with(cluster.source())
    host = connect("slurm", cluster.ssh_config)
    controller = Scheduler(BACKEND, host, []).controller(host.for_control)
    cases = [unsafe_jobs, pending_tasks, a_task_that_a_person_held, the_first_word_of_an_end_has_its_cause]
    await run_cases(cases, cluster, daemon, controller)


async def test_a_named_exit_code_is_retried_after_a_steps_memory_kill_and_the_log_has_the_warning(cluster, daemon):
    await daemon.start_with(cluster.source() + '[policies.more]\nexit_code = 3\nmemory = "200M"\n')
    step = "srun sh -c 'head -c 40M /dev/zero | tail | sleep 300'"
    job = await cluster.submit(f"[ $SLURM_MEM_PER_NODE = 200 ] && exit; {step}; exit 3", "--mem=20M")
    assert (await daemon.reaches(job, "failed", 180)).exit_code == 3
    # Only accounting's steps show the kill, and they can come after the end.
    await has_problem(daemon, job, "out_of_memory")
    assert (await daemon.cli("wait", job, timeout=600)).code == 0
    assert "the environment is the login's" in daemon.output
