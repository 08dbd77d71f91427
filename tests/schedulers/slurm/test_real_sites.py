"""The real cluster, as at big sites: with a second cluster, limits on accounting, or a controller that stalls."""

import asyncio
import shlex

from tests.support.cluster import LIMIT_RANGE, SECOND_CLUSTER
from tests.support.daemon import eventually, jobtrail


async def submit(daemon, *words):
    return await jobtrail("submit", "--socket", daemon.socket, *words)


async def write_script(cluster, name, *lines):
    await cluster.run(f"printf '%s\\n' '#!/bin/sh' {shlex.join(lines)} >{name}")


async def test_a_source_follows_the_cluster_that_its_key_or_the_variable_names(cluster, daemon):
    await cluster.as_root(SECOND_CLUSTER)
    local = await cluster.submit("true", "--hold", "--job-name=local")
    await write_script(cluster, "there.sh", "#SBATCH --clusters=second", "echo $SLURM_CLUSTER_NAME")
    await write_script(cluster, "here.sh", "#SBATCH -M testbed")
    by_key = cluster.source('cluster = "second"').replace("sources.slurm", "sources.key")
    by_variable = cluster.source('setup = "export SLURM_CLUSTERS=second"').replace("sources.slurm", "sources.variable")
    await daemon.start_with(by_key + by_variable)

    async def use(source):
        held = (await submit(daemon, "--source", source, "--extra=--hold", "--", "true")).stdout.strip()
        done = await submit(daemon, "--source", source, "--wait", "there.sh")
        assert done.code == 0, done
        assert (await daemon.cli("output", done.stdout.strip())).stdout == "second\n"
        assert (await daemon.cli("remove", held)).code == 0
        refused = await submit(daemon, "--source", source, "here.sh")
        assert refused.code == 2 and "`cluster` key" in refused.stderr, refused

        async def has_usage_from_accounting():
            return (await daemon.client.job(done.stdout.strip())).usage.cpu_seconds is not None

        await eventually(has_usage_from_accounting, 60)

    await asyncio.gather(use("key"), use("variable"))
    assert await cluster.run("squeue -h -t all -o '%i %T'") == f"{local} PENDING"
    assert not await daemon.jobs(batch="local")


async def test_accounting_that_limits_its_range_or_is_closed(cluster, daemon):
    failed = await cluster.submit("exit 3")
    await cluster.run("until sacct -nX -o State | grep -q FAILED; do sleep .2; done")
    await cluster.as_root(LIMIT_RANGE)
    assert "Too wide" in await cluster.run("sacct -S now-1hour 2>&1 || true")
    assert not await cluster.run("squeue -h -t all")
    await daemon.start_with(cluster.source())
    assert (await daemon.cli("wait", failed)).code == 1
    assert (await daemon.client.job(failed)).exit_code == 3

    # The mount ends with this cluster.
    await cluster.as_root("install -m700 /usr/bin/sacct /run/sacct; mount --bind /run/sacct /usr/bin/sacct")
    assert (await submit(daemon, "--batch=closed", "--count=2", "--", "true")).code == 0
    assert (await daemon.cli("wait", "--batch=closed", "--timeout=60")).code == 0
    assert (await daemon.source()).status == "up"


async def test_a_job_gets_the_source_s_defaults_and_nothing_of_the_daemon_s_allocation(cluster, daemon):
    await cluster.run("srun --cpus-per-task=8 --mem=900M --cpu-bind=mask_cpu:0xff00 sh -c 'export -p' >allocation")
    await write_script(cluster, "own.sh", "#SBATCH -A mine --mem-per-cpu=60M", 'srun echo "$SITE $SLURM_CPUS_PER_TASK"')
    defaults = ['account = "physics"', 'memory = "70M"', 'time = "10m"', 'env = {SITE = "here"}', "exclusive = true"]
    await daemon.start_with(cluster.source('setup = ". ~/allocation"', "[sources.slurm.submit]", *defaults))
    command, script = await asyncio.gather(
        submit(daemon, "--wait", "--time=3m", "--no-exclusive", "--", "srun", "env"), submit(daemon, "--wait", "own.sh")
    )
    assert (command.code, script.code) == (0, 0), (command, script)
    variables = (await daemon.cli("output", command.stdout.strip())).stdout.splitlines()
    assert "SITE=here" in variables
    assert not {"SLURM_CPUS_PER_TASK=8", "SLURM_MEM_PER_NODE=900"}.intersection(variables)
    assert not [variable for variable in variables if variable.startswith("SLURM_CPU_BIND")]
    assert (await daemon.cli("output", script.stdout.strip())).stdout == "here \n"
    jobs = [await daemon.client.job(done.stdout.strip()) for done in (command, script)]
    assert [
        (job.account, job.request.cpus, job.request.memory_bytes >> 20, job.request.wall_seconds) for job in jobs
    ] == [
        ("physics", 1, 70, 180),
        ("mine", 16, 16 * 60, 600),
    ]


async def test_a_submit_that_times_out_is_not_known_and_its_retry_finds_the_job(cluster, daemon):
    await daemon.start_with(cluster.source(poll_interval="1h"))
    longer_key = await submit(daemon, "--key=run-10", "--extra=--hold", "--", "true")
    await cluster.as_root("kill -STOP $(cat /run/slurmctld.pid)")
    first = await submit(daemon, "--key=run-1", "--extra=--hold", "--", "true")
    assert (first.code, first.stdout) == (1, ""), first
    assert "Socket timed out" in first.stderr and "is not known" in first.stderr and "--key run-1" in first.stderr
    await daemon.kill()
    await daemon.start()
    await cluster.as_root("kill -CONT $(cat /run/slurmctld.pid)")
    again = await submit(daemon, "--key=run-1", "--workdir=/tmp", "--", "true")
    assert again.code == 0, again
    assert sorted((await cluster.run("squeue -h -t all -o %i")).split()) == (longer_key.stdout + again.stdout).split()
