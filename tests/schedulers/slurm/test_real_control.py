"""Submitting to the real cluster and acting on its jobs, through the command line."""

import asyncio
import shlex

from tests.support.cluster import run_cases
from tests.support.daemon import jobtrail

MIB = 1024 * 1024


async def submit(daemon, *words):
    done = await jobtrail("submit", "--socket", daemon.socket, *words)
    assert done.code == 0, done
    return done.stdout.strip()


async def act(daemon, *words):
    """Each job's result."""
    done = await daemon.cli(*words, "--yes", "--json")
    return {record["job"]: record["result"] for record in done.records}


async def a_command_with_flags(cluster, daemon):
    words = ["two words", "$(id)", "'\"", "--mem=1", ""]
    flags = ["--memory=64M", "--cpus=2", "--time=90s", "--account=physics", "--batch=a b", "--partition=main"]
    script = 'printf "[%s]" "$@" "$WORD" "${TZ-}"; echo oops >&2; exit 3'
    job = await submit(daemon, *flags, "--exclude=n1", "--env", "WORD=a,b $c", "--", "sh", "-c", script, "sh", *words)
    assert (await daemon.cli("wait", job)).code == 1
    found = (await daemon.jobs(job))[job]
    assert (found.exit_code, found.account, found.batch, found.hosts) == (3, "physics", "a b", ["n2"])
    assert found.command == ["sh", "-c", script, "sh", *words]
    assert (found.request.memory_bytes, found.request.cpus, found.request.wall_seconds) == (64 * MIB, 2, 120)
    assert (await daemon.cli("output", job)).stdout == "".join(f"[{word}]" for word in [*words, "a,b $c", ""])
    assert (await daemon.cli("output", job, "--stderr")).stdout == "oops\n"


async def a_batch_script(cluster, daemon):
    folder = await cluster.workdir()
    lines = ["#!/bin/sh", "#SBATCH -J own --array=1-5:2 --mem=50M", "#SBATCH --comment 'my words'", 'echo "$1 $X"']
    await cluster.run(f"printf '%s\\n' {shlex.join(lines)} >{folder}/job.sh")
    array = await submit(daemon, "--memory=70M", "--env=X=y", f"{folder}/job.sh", "an argument")
    found = await daemon.jobs(array)
    assert {job: (each.batch, each.request.memory_bytes) for job, each in found.items()} == {
        f"{array}_{task}": ("own", 70 * MIB) for task in (1, 3, 5)
    }
    assert (await daemon.cli("output", f"{array}_5", "--follow")).stdout == "an argument y\n"
    assert (await cluster.run(f"squeue -h -t all -j {array}_5 -o %k")).startswith("my words jobtrail:")


async def an_array_of_one(cluster, daemon):
    array = await submit(daemon, "--count=1", "--extra=-Mtestbed", "--", "printenv", "SLURM_ARRAY_TASK_ID")
    assert (await daemon.cli("output", f"{array}_0", "--follow")).stdout == "0\n"


async def tasks_on_two_nodes(cluster, daemon):
    job = await submit(
        daemon, "--nodes=2", "--tasks-per-node=2", "--nodelist=n[1-2]", "--", "printenv", "SLURMD_NODENAME"
    )
    assert (await daemon.cli("wait", job)).code == 0
    assert sorted((await daemon.cli("output", job)).stdout.split()) == ["n1", "n1", "n2", "n2"]


async def refusals(cluster, daemon):
    await cluster.run("echo 'queue 1' >job.sub")
    await cluster.run(r"printf '#!/bin/sh\n#SBATCH -W\n' >waits.sh; printf '#!/bin/sh\n#SBATCH -M far\n' >far.sh")
    for words, cause in [
        (["--requirements=true", "--", "true"], "--requirements"),
        (["--partition=nowhere", "--", "true"], "invalid partition"),
        (["--reservation=none", "--", "true"], "reservation"),
        (["job.sub"], "#!"),
        (["waits.sh"], "jobtrail submit --wait"),
        (["far.sh"], "for the cluster far"),
        (["--extra=--clusters=testbed,far", "--", "true"], "for the cluster testbed,far"),
        (["nothing.sh"], "no file nothing.sh"),
    ]:
        done = await jobtrail("submit", "--socket", daemon.socket, "--batch=refused", *words)
        assert done.code == 2 and cause in done.stderr, done
    assert "--exclusive" in await submit(daemon, "--batch=refused", "--exclusive", "--dry-run", "--", "true")
    assert not await cluster.run("squeue -h -t all -n refused")


async def requests_that_no_node_fits(cluster, daemon):
    for flags in (["--disk=1G"], ["--memory=1T", "--count=2"]):
        done = await jobtrail("submit", "--socket", daemon.socket, "--batch=unfit", *flags, "--", "true")
        assert done.code == 2 and "can not be satisfied" in done.stderr, done
    for job in (await cluster.run("squeue -h -r -t all -n unfit -o %i")).split():
        found = await daemon.reaches(job, "failed")
        assert (found.exit_code, found.signal, found.reason) == (None, None, "could not start")
        assert "Its stderr" not in (await daemon.cli("show", job)).stdout


async def pending_tasks(cluster, daemon):
    array = await submit(daemon, "--count=4", "--partition=closed", "--", "true")
    tasks = [f"{array}_{task}" for task in range(4)]
    refused = await daemon.cli("remove", array, "--reason=wrong input")
    assert refused.code == 2 and "`remove` has no --reason" in refused.stderr, refused
    assert await act(daemon, "hold", *tasks[1:3]) == dict.fromkeys(tasks[1:3], "done")
    await daemon.reaches(tasks[2], "held")
    assert "JobHeldUser" in (await daemon.cli("show", tasks[2], "--why")).stdout
    assert "Partition closed is down" in (await daemon.cli("show", tasks[3], "--why")).stdout
    released = await act(daemon, "release", array, "--memory=300M")
    assert [task for task in tasks if released.get(task) == "done"] == tasks[1:3]
    await daemon.reaches(tasks[2], "idle")
    assert [job.request.memory_bytes // MIB for job in (await daemon.jobs(array)).values()] == [200, 300, 300, 200]
    assert await act(daemon, "remove", tasks[0]) == {tasks[0]: "done"}
    await daemon.reaches(tasks[0], "removed")
    await act(daemon, "remove", array)
    for task in tasks:
        await daemon.reaches(task, "removed")


async def a_running_job(cluster, daemon):
    job = await submit(daemon, "--", "sleep", "600")
    await daemon.reaches(job, "running")
    steps = {"suspend": "suspended", "resume": "running", "hold": "held", "remove": "removed"}
    for action, status in steps.items():
        assert await act(daemon, action, job) == {job: "done"}
        await daemon.reaches(job, status)
    assert (await daemon.statuses(job))[-5:] == ["running", *steps.values()]


async def running_tasks_beside_a_pending_range(cluster, daemon):
    array = await submit(daemon, "--extra=--array=0-3%2", "--", "sleep", "600")
    tasks = [f"{array}_{task}" for task in range(4)]

    async def suspend_and_resume(task, other):
        await daemon.reaches(task, "running")
        await daemon.reaches(other, "running")
        for action, status in {"suspend": "suspended", "resume": "running"}.items():
            async with asyncio.timeout(40):
                assert await act(daemon, action, task) == {task: "done"}
            await daemon.reaches(task, status)
        assert "suspended" not in await daemon.statuses(other)

    await suspend_and_resume(tasks[0], tasks[1])
    await act(daemon, "remove", *tasks[:2])
    await suspend_and_resume(tasks[3], tasks[2])


async def what_slurm_denies(cluster, daemon):
    job = await cluster.submit("true", "--partition=closed")
    await cluster.as_root(f"scontrol hold {job}")
    await daemon.reaches(job, "held")
    done = await daemon.cli("release", job)
    assert done.code == 1 and "permission denied" in done.stdout + done.stderr, done


async def a_heterogeneous_job(cluster, daemon):
    job = await cluster.submit("true", "--begin=now+1hour", ":", "--ntasks=2")
    await daemon.reaches(f"{job}+1", "idle")
    for action, status in {"hold": "held", "release": "idle", "remove": "removed"}.items():
        assert await act(daemon, action, job) == {f"{job}+0": "done", f"{job}+1": "done"}
        await daemon.reaches(f"{job}+1", status)


async def a_running_heterogeneous_job(cluster, daemon):
    job = await cluster.submit("srun --het-group=0,1 sleep 600", ":", "--ntasks=2")
    await daemon.reaches(f"{job}+1", "running", 60)
    for action in ("suspend", "hold"):
        assert await act(daemon, action, f"{job}+1") == {f"{job}+1": "failed"}
    assert await act(daemon, "hold", job) == {f"{job}+0": "done", f"{job}+1": "done"}
    await daemon.reaches(f"{job}+0", "held")
    assert "suspended" not in await daemon.statuses(f"{job}+0")


async def test_submit_output_why_and_the_five_actions(cluster, daemon):
    await daemon.start_with(cluster.source())
    cases = (
        a_command_with_flags,
        a_batch_script,
        tasks_on_two_nodes,
        refusals,
        pending_tasks,
        a_running_job,
        what_slurm_denies,
        a_heterogeneous_job,
        requests_that_no_node_fits,
        running_tasks_beside_a_pending_range,
        an_array_of_one,
        a_running_heterogeneous_job,
    )
    await run_cases(cases, cluster, daemon)


async def test_a_job_whose_reply_was_lost_is_found_and_not_submitted_again(cluster, daemon):
    folder = await cluster.workdir()
    mute = '#!/bin/sh\n/usr/bin/sbatch "$@" >/dev/null\necho "sbatch: error: Socket timed out" >&2; exit 1\n'
    await cluster.run(f"cd {folder}; printf %s {shlex.quote(mute)} >sbatch; chmod +x sbatch; echo '#!/bin/sh' >job.sh")
    await daemon.start_with(cluster.source(f'setup = "PATH={folder}:$PATH"'))
    ids = [await submit(daemon, "--", "true"), await submit(daemon, f"{folder}/job.sh")]
    assert sorted((await cluster.run("squeue -h -t all -o %i")).split()) == ids
