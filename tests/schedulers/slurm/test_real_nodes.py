"""Jobs that span nodes, and the list of nodes, on a real cluster of five."""

import pytest

from tests.support.daemon import eventually
from tests.support.sites import Site

WHERE = ("--", "sh", "-c", "echo $SLURMD_NODENAME/$JOBTRAIL_TASKS")


@pytest.fixture
async def five(cluster_of_five, daemon, folder):
    """A site where a job has one CPU of n1, and n2 is drained."""
    await cluster_of_five.submit("sleep 3000", "--nodelist=n1", "--output=/dev/null", host="slurm-bob")
    await cluster_of_five.as_root("scontrol update nodename=n2 state=drain reason='bad disk'")
    site = Site("slurm", cluster_of_five, daemon, folder)
    await site.start()
    return site


async def settle(site, states="mixed drained idle idle idle"):
    """Waits until the nodes have these states, as one is busy for a moment after its job has ended."""

    async def have_them():
        return [node.state for node in await site.client.nodes()] == states.split()

    await eventually(have_them, 120, 0.5)


async def run(site, *arguments, states="mixed drained idle idle idle"):
    """Submits a job that must succeed, and returns it and the sorted words of its output."""
    await settle(site, states)
    [job] = await site.reach(await site.submit(*arguments), "completed")
    return job, sorted((await site.output(job)).decode().split())


async def test_a_job_gets_the_nodes_that_are_idle(five):
    job, words = await run(five, "--nodes", "idle", "--tasks-per-node", "2", *WHERE)
    assert job.hosts == ["n3", "n4", "n5"] and (job.layout.nodes, job.layout.tasks) == (3, 6)
    assert words == ["n3/6", "n3/6", "n4/6", "n4/6", "n5/6", "n5/6"]

    await five.program("list.sh", "#SBATCH --nodelist=n[1-4] --nodes=1 --ntasks=1\necho $JOBTRAIL_TASKS $SLURM_NTASKS")
    job, words = await run(five, "--nodes", "idle", "--tasks-per-node", "3", "list.sh")
    assert (job.hosts, job.layout.tasks, words) == (["n3", "n4"], 6, ["6", "6"])

    job, _ = await run(five, "--nodes", "idle", "--extra=--gpus-per-node=2", *WHERE)
    assert (job.hosts, job.request.gpus) == (["n3", "n4", "n5"], 6)

    job, _ = await run(five, "--nodes", "all", *WHERE)
    assert job.hosts == ["n1", "n3", "n4", "n5"]

    await settle(five)
    refused = await five.try_submit("--nodes", "idle", "--min-nodes", "4", *WHERE)
    assert refused.code == 2 and "3 of the 5 nodes" in refused.stderr and "3 idle, 1 mixed, 1 drained" in refused.stderr

    await five.testbed.as_root(
        "scontrol create reservation reservationname=theirs starttime=now duration=60 users=bob nodes=n4\n"
        "scontrol create reservation reservationname=ours starttime=now duration=60 users=alice nodes=n5"
    )
    states = "mixed drained idle reserved reserved"
    assert (await run(five, "--nodes", "idle", *WHERE, states=states))[0].hosts == ["n3"]
    in_ours = "--reservation", "ours", "--time", "5m"
    assert (await run(five, "--nodes", "idle", *in_ours, *WHERE, states=states))[0].hosts == ["n5"]


async def test_a_job_is_placed_as_its_flags_say(five):
    job, words = await run(five, "--nodes", "2", "--constraint", "new", *WHERE)
    assert len(job.hosts) == 2 and words == [f"{host}/2" for host in job.hosts]

    job, words = await run(five, "--gpus", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert (job.request.gpus, words) == (2, ["0,1"])

    flags = "--tasks", "4", "--tasks-per-core", "1", "--tasks-per-socket", "2", "--no-smt", "--constraint", "new"
    variables = "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_SOCKET", "SLURM_THREADS_PER_CORE", "JOBTRAIL_TASKS"
    job, words = await run(five, *flags, "--launcher", "none", "--", "printenv", *variables)
    assert (job.layout.tasks, words) == (4, ["1", "1", "2", "4"])

    _, words = await run(five, "--tasks", "2", "--smt", "--launcher", "srun --label", "--", "printenv", "SLURM_HINT")
    assert words == ["0:", "1:", "multithread", "multithread"]

    id = await five.submit("--launcher", "srun", "--sample", "1s", "--", "sleep", "900")

    async def samples():
        return (await five.jobs(id))[0].sample_count and (await five.client.samples(id)).samples

    assert all(sample.partial for sample in await eventually(samples, 120, 0.5))


async def test_the_nodes_are_listed_with_the_filters_of_submit(five):
    await settle(five)

    assert [line.split() for line in (await five.cli("nodes", "--exclude", "n[4-5]")).stdout.splitlines()] == [
        ["NODE", "STATE", "CPUS", "FREE", "MEMORY", "GPUS", "PARTITIONS", "FEATURES", "REASON"],
        ["n1", "mixed", "16", "15", "8", "GiB", "main,closed"],
        ["n2", "drained", "16", "16", "8", "GiB", "main,closed", "bad", "disk"],
        ["n3", "idle", "8", "8", "16", "GiB", "2", "main", "new"],
        ["3", "nodes:", "1", "mixed,", "1", "drained,", "1", "idle"],
    ]
    with_gpus = await five.cli("nodes", "--gpus", "2", "--memory", "10G", "--tasks-per-node", "8", "--json")
    assert [node["name"] for node in with_gpus.records] == ["n3", "n4", "n5"]
    assert [node.state for node in await five.client.nodes(partition="closed")] == ["drained", "drained"]
