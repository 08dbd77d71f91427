"""Each problem that the real cluster can be made to have: the printed advice is followed, and the job then succeeds."""

import asyncio

from tests.support.daemon import eventually
from tests.support.problems import advised_flags, has_problem, run_as_printed, submit_again

USE_MEMORY = "head -c 60M /dev/zero | tail | sleep 5"
ALLOW_PREEMPTION = """cat >>/etc/slurm/slurm.conf <<END
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=n1 PriorityTier=2
END
scontrol shutdown slurmctld; while pgrep -x slurmctld; do sleep .1; done; slurmctld"""


async def succeeds(cluster, daemon, *arguments):
    """Submits through jobtrail, and returns the job when it has completed."""
    job = await daemon.reaches(await submit_again(daemon, await cluster.workdir(), *arguments), "completed", 180)
    assert job.problem is None
    return job


async def memory(cluster, daemon):
    job = await cluster.submit(USE_MEMORY, "--mem=50M")
    problem = await has_problem(daemon, job, "out_of_memory", with_figure=True)
    await succeeds(cluster, daemon, *advised_flags(problem), "--", "sh", "-c", USE_MEMORY)


async def time(cluster, daemon):
    job = await cluster.submit("sleep 600", "--time=1")
    await daemon.reaches(job, "running", 120)
    await cluster.scontrol(f"update JobId={job} EndTime=now+2")
    flags = advised_flags(await has_problem(daemon, job, "out_of_time", with_figure=True))
    assert (await succeeds(cluster, daemon, *flags, "--", "true")).request.wall_seconds >= 120


async def by_user(cluster, daemon):
    job = await cluster.submit("true", "--hold")
    await run_as_printed(daemon, (await has_problem(daemon, job, "by_user")).advice_command)
    assert (await daemon.reaches(job, "completed", 120)).problem is None


async def cannot_start(cluster, daemon):
    # A file stands where the folder should be, as newer versions make a folder that is only absent.
    folder = f"{await cluster.workdir()}/logs"
    await cluster.run(f"touch {folder}")
    problem = await has_problem(daemon, await cluster.submit("true", f"--output={folder}/out"), "cannot_start")
    assert problem.advice.startswith("Make the folder of the output")
    await cluster.run(f"rm {folder}; mkdir {folder}")
    await daemon.reaches(await cluster.submit("true", f"--output={folder}/out"), "completed", 120)


async def dependency(cluster, daemon):
    first = await cluster.submit("exit 3")
    second = await cluster.submit("true", f"--dependency=afterok:{first}")
    assert (await has_problem(daemon, first, "exit_code")).summary == "exit 3"
    await has_problem(daemon, second, "dependency")
    [alert] = await eventually(lambda: daemon.announced(second))
    assert (alert.alert, alert.problem.kind) == ("dependency_never_satisfied", "dependency")
    await cluster.run(f"scancel {second}")
    assert (await daemon.reaches(second, "removed")).problem.kind == "dependency"
    rerun = await cluster.submit("true")
    await daemon.reaches(await cluster.submit("true", f"--dependency=afterok:{rerun}"), "completed", 120)


async def signal(cluster, daemon):
    assert (await has_problem(daemon, await cluster.submit("kill -KILL $$"), "signal")).summary == "signal 9"


async def a_group(cluster, daemon):
    """More jobs than an action takes without a question, beside one that the command must leave alone."""
    array, other = await cluster.submit("true", "--array=0-11", "--hold"), await cluster.submit("true", "--hold")
    await has_problem(daemon, other, "by_user")
    [hold] = (await daemon.client.report(array)).holds
    await run_as_printed(daemon, hold.advice_command)

    async def finished():
        return [event for event in await daemon.announced(array) if event.kind == "cluster"]

    [event] = await eventually(finished, 180, 0.3)
    assert (event.counts, (await daemon.jobs(other))[other].status) == ({"completed": 12}, "held")


async def preempted(cluster, daemon):
    job = await cluster.submit("sleep 600", "--nodelist=n1", "--no-requeue")
    await daemon.reaches(job, "running", 120)
    await succeeds(cluster, daemon, "--partition", "urgent", "--cpus", "16", "--", "true")
    await has_problem(daemon, job, "preempted")


async def node_failure(cluster, daemon):
    job = await cluster.submit("sleep 600", "--nodelist=n2", "--no-requeue")
    await daemon.reaches(job, "running", 120)
    await cluster.as_root("scontrol update NodeName=n2 State=DOWN Reason=test")
    await has_problem(daemon, job, "node_failure")
    await succeeds(cluster, daemon, "--", "true")


async def test_the_advice_for_each_problem_mends_the_job(cluster, daemon):
    await cluster.as_root(ALLOW_PREEMPTION)
    await daemon.start_with(f"{cluster.source()}[alerts]\n")

    async with asyncio.TaskGroup() as tasks:
        for story in (memory, time, by_user, cannot_start, dependency, signal, a_group):
            tasks.create_task(story(cluster, daemon))

    # These would take the nodes from the others.
    await asyncio.gather(preempted(cluster, daemon), node_failure(cluster, daemon))
