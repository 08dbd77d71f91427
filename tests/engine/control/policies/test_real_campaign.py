"""A campaign that needs more memory and more time, and has bugs, ends with no help. $CAMPAIGN_JOBS sets its size."""

import asyncio
import contextlib
import os
import random
import re
import socket
from collections import Counter
from pathlib import Path

import pytest

from tests.support.daemon import eventually
from tests.support.local_queue import queue_folder
from tests.support.relay import Relay

pytestmark = pytest.mark.timeout(1200)
JOBS = int(os.environ.get("CAMPAIGN_JOBS", 5))
SEED = int(os.environ.get("CHAOS_SEED", 1))
MB = 1024**2
MEMORY_MB = 40
KINDS = ["twice", "fourfold", "slow", "buggy", *["well"] * 6]
# A job really takes the memory that it needs. Where that is over its limit, it keeps it until it is stopped for that.
WORK = f"""number=${{2:-$SLURM_ARRAY_TASK_ID}}; echo >>"$1/runs.$number"; run=$(wc -l <"$1/runs.$number")
limit=${{SLURM_MEM_PER_NODE:-$(({MEMORY_MB} << (run - 1)))}}
[ -z "$_CONDOR_JOB_AD" ] || limit=$(sed -n 's/^RequestMemory = //p' "$_CONDOR_JOB_AD")
take() {{
    [ "$1" -lt "$limit" ] || keep=600
    head -c "$1M" /dev/zero | tail | {{ head -c 1 >/dev/null; sleep "${{keep:-0}}"; }}
}}
case $((number % {len(KINDS)})) in
    0) take 48 ;;
    1) take 96 ;;
    2) [ "$run" -gt 1 ] || {{
           # Slurm's limits are whole minutes, so the job brings its own end forward.
           [ -z "$SLURM_JOB_ID" ] || scontrol update "JobId=$SLURM_JOB_ID" EndTime=now+1
           sleep 600
       }} ;;
    3) exit 3 ;;
esac"""
# The pool has no cgroups to do this.
MEMORY_HOLD = "periodic_hold = JobStatus == 2 && MemoryUsage > RequestMemory"


def kind(number):
    return KINDS[number % len(KINDS)]


def batch(site):
    """Returns a name that no other test has used on a pool that they share."""
    return f"campaign-{site.files.name}"


def parts(site):
    """Yields the numbers of the jobs of each submit, and their time limit in seconds. Only slow ones can reach it."""
    yield [number for number in range(JOBS) if kind(number) != "slow"], 3600
    yield [number for number in range(JOBS) if kind(number) == "slow"], 60 if site.scheduler == "slurm" else 4


async def submit_by_jobtrail(site):
    for numbers, seconds in parts(site):
        (site.laptop / "rows.csv").write_text("\n".join(["n", *map(str, numbers)]))
        flags = ["--each", "rows.csv", "--batch", batch(site), "--memory", f"{MEMORY_MB}M", "--time", f"{seconds}s"]
        flags += ["--extra", MEMORY_HOLD] if site.scheduler == "htcondor" else []
        await site.submit(*flags, "--max-retries", "5", "--", "./work.sh", site.workdir, "{n}")


async def submit_plainly(site):
    for numbers, seconds in parts(site):
        listed = ",".join(map(str, numbers))
        if site.scheduler == "slurm":
            options = f"-J {batch(site)} --mem={MEMORY_MB}M --time={seconds // 60} --array={listed}"
            await site.run(f"sbatch {options} work.sh {site.workdir}")
        else:
            lines = [
                "executable = work.sh",
                f"arguments = {site.workdir} $(n)",
                f"batch_name = {batch(site)}",
                MEMORY_HOLD,
            ]
            lines += [f"request_memory = {MEMORY_MB}", f"allowed_job_duration = {seconds}", f"queue n in ({listed})"]
            await site.run("cat >job.sub <<'.'\n{}\n.\ncondor_submit job.sub".format("\n".join(lines)))


async def ids_in_history(site):
    """Returns the ids of all the jobs that were submitted from the work folder, by the scheduler's own record."""
    if site.scheduler == "local":
        journals = queue_folder(site.laptop.parent).glob("clusters/*/journal*")
        lines = [line for path in journals for line in path.read_text().splitlines() if '"submitted"' in line]
        return sorted(re.search(r'"job":"([^"]+)"', line)[1] for line in lines)
    if site.scheduler == "slurm":
        return sorted((await site.run("sacct -nXP --array -S now-1days -o JobID")).split())
    ask = f"-constraint 'Iwd == \"{site.workdir}\"' -af:j Iwd | cut -d' ' -f1"
    return sorted(set((await site.run(f"condor_q {ask}; condor_history {ask}")).split()))


async def check_the_end(site, waited):
    jobs = {job.job: job async for job in site.client.jobs(batch=batch(site))}
    last_tries = [job for job in jobs.values() if not job.rerun_as]
    failed = [job for job in last_tries if job.status != "completed"]
    kinds = Counter(map(kind, range(JOBS)))
    assert waited.code == 1, waited
    assert len(last_tries) == JOBS and sorted(jobs) == await ids_in_history(site)
    assert [(job.exit_code, job.rerun_of, job.starts) for job in failed] == [(3, None, 1)] * kinds["buggy"]
    named = set(re.findall(r"\b\d+[._]\d+\b", waited.stdout + waited.stderr)) & jobs.keys()
    assert named and named <= {job.job for job in failed}, waited
    assert f"{JOBS - kinds['buggy']} completed, {kinds['buggy']} failed" in waited.stdout, waited

    # No request was doubled more often than it had to be.
    memory = Counter(job.request.memory_bytes // (MEMORY_MB * MB) for job in last_tries)
    assert (memory[2], memory[4], memory.total() - memory[1]) == (
        kinds["twice"],
        kinds["fourfold"],
        memory[2] + memory[4],
    )
    runs = {int(path.suffix[1:]): len(path.read_text()) for path in site.files.glob("runs.*")}
    assert {runs[number] for number in range(JOBS) if kind(number) in ("buggy", "well")} == {1}
    actions = [event async for event in site.client.events(batch=batch(site)) if event.type == "job.action"]
    problems = Counter(event.problem.kind for event in actions if event.result == "done")
    assert (
        problems["out_of_memory"] == kinds["twice"] + 2 * kinds["fourfold"] and problems["out_of_time"] >= kinds["slow"]
    )
    assert not any(policy.paused or policy.failed_actions for policy in await site.client.policies())
    print(f"{len(jobs)} jobs in {len({re.split('[._]', id)[0] for id in jobs})} submits, after {dict(problems)}")


async def wait(site):
    return await site.cli("wait", "--batch", batch(site), timeout=None)


@contextlib.asynccontextmanager
async def ssh_port(scheduler, testbed):
    """Gives a port on loopback for the testbed's SSH server. Slurm's has none, so each connection starts one."""
    if scheduler != "slurm":
        yield testbed.ssh_port if testbed else 0
        return
    command, servers = re.search(r"ProxyCommand (.*)", testbed.ssh_config.read_text())[1].split(), []

    async def serve(listener):
        while True:
            with (await asyncio.get_running_loop().sock_accept(listener))[0] as connection:
                connection.setblocking(True)
                servers.append(await asyncio.create_subprocess_exec(*command, stdin=connection, stdout=connection))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        serving = asyncio.create_task(serve(listener))
        try:
            yield listener.getsockname()[1]
        finally:
            serving.cancel()
            await asyncio.wait_for(asyncio.gather(*(each.wait() for each in servers)), 60)


@pytest.fixture
async def relay(scheduler, testbed):
    """The network to the testbed. Name it before `site`, which needs it to remove its jobs."""
    async with ssh_port(scheduler, testbed) as port, Relay(port) as relay:
        yield relay


async def restart(site, tables="", port=None):
    """Starts the site's daemon again with these further tables, and with its SSH going to this port."""
    text = site.daemon.state_dir.with_name("jobtrail.toml").read_text()
    if port and site.testbed:
        direct = re.sub(r"ProxyCommand .*", "HostName 127.0.0.1", site.testbed.ssh_config.read_text())
        known = re.search(r"UserKnownHostsFile (.*)", direct)[1]
        (site.laptop / "known_hosts").write_text("* " + Path(known).read_text().partition(" ")[2])
        (site.laptop / "ssh_config").write_text(f"Port {port}\n{direct.replace(known, f'{site.laptop}/known_hosts')}")
        text = text.replace(str(site.testbed.ssh_config), str(site.laptop / "ssh_config"))
    await site.daemon.stop()
    await site.daemon.start_with(text + tables)
    await site.client.refresh()


async def strike(site, relay, waiting):
    """Kills the daemon and cuts SSH, by turns soon after a policy has begun to act and at any moment."""
    luck, faults = random.Random(SEED), Counter()

    def rounds():
        return site.daemon.output.count("retrying jobs")

    while faults.total() < 4 + JOBS // 12 and not waiting.done():
        if is_aimed := faults.total() % 2 == 0:
            await eventually(lambda before=rounds(): rounds() > before or waiting.done(), 1000, 0.02)  # noqa: B008
        # An action takes from a moment to several seconds, by how busy the machine is.
        await asyncio.sleep(2 ** luck.uniform(-4, 3) if is_aimed else luck.uniform(0, 5))
        if site.testbed and luck.random() < 0.5:
            faults["cuts"] += 1
            relay.cut()
            await asyncio.sleep(luck.uniform(0, 2))
            relay.mend()
        else:
            faults["kills"] += 1
            await site.daemon.kill()
            await asyncio.sleep(luck.uniform(0, 2))
            await site.daemon.start()
    print(dict(faults))


async def test_a_campaign_ends_with_no_help_though_the_daemon_is_killed_and_ssh_is_cut(relay, site):
    await site.program("work.sh", WORK)
    await restart(site, port=relay.port)
    await submit_by_jobtrail(site)
    async with asyncio.TaskGroup() as tasks:
        waiting = tasks.create_task(wait(site))
        await strike(site, relay, waiting)
    await check_the_end(site, waiting.result())


@pytest.mark.parametrize("scheduler", ["htcondor", "slurm"])
async def test_a_campaign_that_was_submitted_without_us_ends_with_no_help(site):
    await site.program("work.sh", WORK)
    await restart(site, f'[policies.usual]\nbatch = "{batch(site)}"\nmax_retries = 5\n')
    await submit_plainly(site)
    await check_the_end(site, await wait(site))
