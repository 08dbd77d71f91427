"""The real cluster with a part of it down, or with nobody watching."""

from tests.support.daemon import eventually

STOP_CONTROLLER = "scontrol shutdown slurmctld; while pgrep -x slurmctld; do sleep .1; done"


async def down_for(daemon, part):
    async def is_named():
        return part in ((await daemon.source()).reason or "")

    await eventually(is_named, 60)
    assert part in (await daemon.cli("status")).stdout


async def is_up(daemon):
    async def check():
        return (await daemon.source()).status == "up"

    await eventually(check, 90)


async def test_status_says_which_part_is_down_and_no_job_changes_wrongly(cluster, daemon):
    await daemon.start_with(cluster.source())
    job = await cluster.submit("sleep 600")
    await daemon.reaches(job, "running")

    await cluster.as_root("kill $(cat /run/slurmdbd.pid); while pgrep -x slurmdbd; do sleep .1; done")
    await down_for(daemon, "slurmdbd")
    meanwhile = await cluster.submit("exit 4")
    assert (await daemon.reaches(meanwhile, "failed")).exit_code == 4
    await cluster.as_root("slurmdbd")
    await is_up(daemon)

    await cluster.as_root(STOP_CONTROLLER)
    await down_for(daemon, "slurmctld")
    assert "slurmdbd" not in (await daemon.source()).reason
    await cluster.as_root("slurmctld")
    await is_up(daemon)
    assert (await daemon.statuses(job))[-2:] in (["running"], ["idle", "running"])


async def test_jobs_that_the_queue_has_forgotten_are_read_from_accounting(cluster, daemon):
    await daemon.start_with(cluster.source())
    array = await cluster.submit("true", "--array=0-8:4", "--hold")
    parts = await cluster.submit("true", "--hold", ":", "--ntasks=2")
    await daemon.reaches(f"{parts}+1", "held")
    await daemon.stop()

    unseen = await cluster.submit("exit 3", "--job-name=a|\nb")
    await cluster.run(f"scancel {array} {parts}; until [ $(squeue -h | wc -l) = 0 ]; do sleep .2; done")
    await cluster.run("until [ $(sacct -nX -o State -S now-1hour -E now -s CA,F | wc -l) = 4 ]; do sleep .2; done")
    # A controller that starts with no state has forgotten them, and uses their ids again.
    await cluster.as_root(f"{STOP_CONTROLLER}; rm -r /var/lib/slurm/slurmctld/*; slurmctld -c")
    await daemon.start()
    found = await daemon.reaches(unseen, "failed")
    assert (found.exit_code, found.batch, len(found.attempts)) == (3, "a|\nb", 1)
    assert not (await daemon.events(unseen))[0].backfill
    cancelled = [f"{array}_0", f"{array}_4", f"{array}_8", f"{parts}+0", f"{parts}+1"]
    statuses = {job: each.status for job, each in (await daemon.jobs()).items()}
    assert statuses == dict.fromkeys(cancelled, "removed") | {unseen: "failed"}

    assert await cluster.submit("true", "--array=4", "--hold") == array
    await daemon.reaches(f"{array}_4", "held")
    await daemon.client.refresh()
    await cluster.run(f"scontrol release {array}")
    await daemon.reaches(f"{array}_4", "completed")
    assert (await daemon.cli("wait", array)).code == 0


async def test_a_poll_of_ten_thousand_tasks_takes_as_many_commands_as_one_of_five(cluster, daemon):
    setup, calls = await cluster.count_commands()
    counts = []
    await daemon.start_with(cluster.source(setup, poll_interval="1h"))
    for size in (5, 10_000):
        array = await cluster.submit("true", f"--array=1-{size}", "--partition=closed")
        await daemon.client.refresh()
        calls.write_text("")
        await daemon.client.refresh()
        counts.append(calls.read_text().split())
        assert (await daemon.client.summary(array)).counts["idle"] == size
    assert counts == [["squeue", "squeue", "sacct"]] * 2


async def test_a_node_that_fails_ends_only_the_job_that_cannot_be_requeued(cluster, daemon):
    await daemon.start_with(cluster.source())
    lost, saved = [await cluster.submit("sleep 600", "--nodelist=n2", how) for how in ("--no-requeue", "--requeue")]
    for job in (lost, saved):
        await daemon.reaches(job, "running")
    await cluster.as_root("scontrol update NodeName=n2 State=DOWN Reason=test")
    found = await daemon.reaches(lost, "failed", 60)
    assert (found.reason, found.hosts) == ("node failure", ["n2"])
    # The node comes back by itself, so by now the other may be running again.
    statuses = await daemon.statuses(saved)
    assert statuses[statuses.index("running") :] in (["running", "idle"], ["running", "idle", "running"])
