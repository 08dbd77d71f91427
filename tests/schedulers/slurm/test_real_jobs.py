"""Real jobs on the real cluster, over SSH. Jobs of every kind run at once, as a timeout alone takes half a minute."""

import asyncio

from tests.support.daemon import assert_unbroken, eventually

MIB = 1024 * 1024
USE_MEMORY = "head -c {size} /dev/zero | tail | sleep {seconds}"
# Each cluster has a new /run, and uses the same ids as the last.
UNTIL_TOLD = "until [ -e /run/go-$SLURM_JOB_ID ]; do sleep .2; done"


async def ends(daemon, job, status, exit_code=None, signal=None, reason=None):
    found = await daemon.reaches(job, status, 120)
    assert (found.exit_code, found.signal, found.reason) == (exit_code, signal, reason), found
    return found


async def story(daemon, job):
    """Whether a poll catches it pending at first is a matter of luck."""
    statuses = await daemon.statuses(job)
    return statuses[1:] if statuses[0] == "idle" else statuses


async def success(cluster, daemon):
    await ends(daemon, await cluster.submit("true"), "completed", 0)


async def exit_3(cluster, daemon):
    await ends(daemon, await cluster.submit("exit 3"), "failed", 3)


async def a_signal(cluster, daemon):
    await ends(daemon, await cluster.submit("kill -KILL $$"), "failed", signal=9)


async def a_timeout(cluster, daemon):
    job = await cluster.submit("sleep 600", "--time=1")
    await daemon.reaches(job, "running", 60)
    await cluster.scontrol(f"update JobId={job} EndTime=now+2")
    await ends(daemon, job, "failed", reason="timeout")
    assert await story(daemon, job) == ["running", "failed"]


async def out_of_memory(cluster, daemon):
    job = await cluster.submit(USE_MEMORY.format(size="60M", seconds=600), "--mem=30M")
    await ends(daemon, job, "failed", signal=9)


async def cancel_while_pending(cluster, daemon):
    job = await cluster.submit("true", "--partition=closed")
    await daemon.reaches(job, "idle")
    await cluster.run(f"scancel {job}")
    assert (await ends(daemon, job, "removed", reason="cancelled")).starts == 0
    assert await daemon.statuses(job) == ["idle", "removed"]


async def cancel_while_running(cluster, daemon):
    job = await cluster.submit("trap '' TERM; sleep 600")
    await daemon.reaches(job, "running", 60)
    await cluster.run(f"scancel {job}")
    await ends(daemon, job, "removed", reason="cancelled")
    assert await story(daemon, job) == ["running", "removed"]


async def hold_and_release(cluster, daemon):
    job = await cluster.submit(UNTIL_TOLD, "--partition=closed")
    await daemon.reaches(job, "idle")
    await cluster.scontrol(f"hold {job}")
    assert (await daemon.reaches(job, "held")).reason == "JobHeldUser"
    await cluster.scontrol(f"release {job}")
    await daemon.reaches(job, "idle")
    await cluster.scontrol(f"update JobId={job} Partition=main")
    await daemon.reaches(job, "running", 60)
    await cluster.run(f"touch /run/go-{job}")
    assert (await ends(daemon, job, "completed", 0)).queue == "main"
    assert await daemon.statuses(job) == ["idle", "held", "idle", "running", "completed"]


async def a_requeue(cluster, daemon):
    job = await cluster.submit(UNTIL_TOLD)
    await daemon.reaches(job, "running", 60)
    await cluster.scontrol(f"requeue {job}")
    await daemon.reaches(job, "idle")
    await daemon.reaches(job, "running", 60)
    await cluster.run(f"touch /run/go-{job}")
    found = await ends(daemon, job, "completed", 0)
    assert (found.starts, len(found.attempts)) == (2, 2)
    assert await story(daemon, job) == ["running", "idle", "running", "completed"]


async def a_dependency(cluster, daemon):
    first = await cluster.submit(UNTIL_TOLD)
    second, never = [await cluster.submit("true", f"--dependency={kind}:{first}") for kind in ("afterok", "afternotok")]
    await daemon.reaches(second, "blocked")
    await cluster.run(f"touch /run/go-{first}")
    await ends(daemon, second, "completed", 0)

    async def is_hopeless():
        return (await daemon.reaches(never, "blocked")).reason == "DependencyNeverSatisfied"

    await eventually(is_hopeless)
    assert await daemon.statuses(never) == ["blocked"]


async def a_stepped_array(cluster, daemon):
    array = await cluster.submit("exit $((SLURM_ARRAY_TASK_ID == 8))", "--array=0-20:4%2", "--hold")
    await daemon.reaches(f"{array}_20", "held")
    tasks = [f"{array}_{task}" for task in range(0, 21, 4)]
    assert list(await daemon.jobs(array)) == tasks
    await cluster.scontrol(f"release {array}")
    assert (await daemon.cli("wait", array)).code == 1
    found = await daemon.jobs(array)
    assert {job: found[job].exit_code for job in found} == dict.fromkeys(tasks, 0) | {f"{array}_8": 1}
    assert (await daemon.cli("wait", f"{array}_4")).code == 0


async def a_heterogeneous_job(cluster, daemon):
    job = await cluster.submit("exit 3", "--hold", "--ntasks=1", ":", "--ntasks=2")
    await daemon.reaches(f"{job}+1", "held")
    await cluster.scontrol(f"release {job}")
    assert (await daemon.cli("wait", job)).code == 1
    found = await daemon.jobs(job)
    assert {job: (each.status, each.request.cpus) for job, each in found.items()} == {
        f"{job}+0": ("failed", 1),
        f"{job}+1": ("failed", 2),
    }


EVERY_KIND = (
    success,
    exit_3,
    a_signal,
    a_timeout,
    out_of_memory,
    cancel_while_pending,
    cancel_while_running,
    hold_and_release,
    a_requeue,
    a_dependency,
    a_stepped_array,
    a_heterogeneous_job,
)


async def tasks_of_one_range(cluster, daemon):
    array = await cluster.submit("true", "--array=1-9", "--partition=closed")
    await daemon.reaches(f"{array}_9", "idle")
    await cluster.scontrol(f"hold {array}_2")
    await daemon.reaches(f"{array}_2", "held")
    await cluster.run(f"scancel {array}_5")
    await ends(daemon, f"{array}_5", "removed", reason="cancelled")
    await cluster.run(f"scancel {array}")
    assert (await daemon.cli("wait", array)).code == 1
    for task in range(1, 10):
        expected = ["idle", "held", "removed"] if task == 2 else ["idle", "removed"]
        assert await daemon.statuses(f"{array}_{task}") == expected


async def a_task_that_is_requeued_after_its_end(cluster, daemon):
    array = await cluster.submit("exit $SLURM_ARRAY_TASK_ID", "--array=0-1")
    assert (await daemon.cli("wait", array)).code == 1
    await cluster.scontrol(f"requeue {array}_0")
    await daemon.reaches(f"{array}_0", "idle")
    assert (await daemon.cli("wait", array)).code == 1
    assert [job.status for job in (await daemon.jobs(array)).values()] == ["completed", "failed"]


async def a_full_record(cluster, daemon):
    folder = await cluster.workdir()
    script = f"srun sh -c '{USE_MEMORY.format(size='20M', seconds=3)}'; timeout 1 yes >/dev/null; true"
    options = ["-N2", "--mem=100M", "--time=90", "--account=physics", "-J", "scan", "-D", folder, "-e", "%x.%j.err"]
    job = await cluster.submit(script, *options)

    async def with_usage():
        found = await ends(daemon, job, "completed", 0)
        return found.usage.memory_bytes and found

    found = await eventually(with_usage)
    assert (found.owner, found.queue, found.account, found.batch) == ("alice", "main", "physics", "scan")
    assert (found.hosts, found.stdout, found.stderr) == (
        ["n1", "n2"],
        f"{folder}/slurm-{job}.out",
        f"{folder}/scan.{job}.err",
    )
    assert (found.request.cpus, found.request.memory_bytes, found.request.wall_seconds) == (2, 200 * MIB, 5400)
    assert 20 * MIB < found.usage.memory_bytes < 200 * MIB
    assert found.usage.cpu_seconds is not None and found.usage.wall_seconds >= 4


async def no_folder_for_output(cluster, daemon):
    job = await cluster.submit("true", "--output=/nowhere/out")
    await ends(daemon, job, "failed", signal=53, reason="can't open its input or output file")


async def odd_names(cluster, daemon):
    for name in ("a|b", "\nline\n\n999|RUNNING\n", "bad\udcff`é$(x)"):
        job = await cluster.submit("exit 3", "--job-name", name)
        assert (await ends(daemon, job, "failed", 3)).batch == name.replace("\udcff", "\ufffd")
    assert not await daemon.jobs("999")


async def test_every_kind_of_job_ends_right(cluster, daemon):
    variables = "SQUEUE_STATES=F SQUEUE_PARTITION=none SQUEUE_ARRAY=1 SACCT_FORMAT=User SLURM_TIME_FORMAT=relative"
    await daemon.start_with(cluster.source(f'setup = "export {variables} TZ=Asia/Tokyo"'))
    others = await cluster.submit("true", host="slurm-bob")
    kinds = (
        *EVERY_KIND,
        tasks_of_one_range,
        a_task_that_is_requeued_after_its_end,
        a_full_record,
        no_folder_for_output,
        odd_names,
    )
    await asyncio.gather(*(kind(cluster, daemon) for kind in kinds))
    assert not await daemon.jobs(others)
    events = [event async for event in daemon.client.events()]
    assert_unbroken(events)
    assert not [event for event in events if event.backfill or event.type == "source.down" or event.to == "missing"]
    # One id has a second submission, from its requeue.
    assert len({(event.job, event.submission) for event in events if event.to}) == len(await daemon.jobs()) + 1


async def test_without_accounting_they_end_right_too(cluster_without_accounting, daemon):
    cluster = cluster_without_accounting
    await daemon.start(*cluster.arguments, "--poll-interval", "1s")

    async def leaves_unseen(cluster, daemon):
        array = await cluster.submit("true", "--array=1-3", "--hold")
        await daemon.reaches(f"{array}_2", "held")
        await cluster.run(f"scancel {array}_2")
        await daemon.reaches(f"{array}_2", "missing")

    await asyncio.gather(*(kind(cluster, daemon) for kind in (*EVERY_KIND, leaves_unseen)))
    assert_unbroken([event async for event in daemon.client.events()])
    assert (await daemon.source()).status == "up"
