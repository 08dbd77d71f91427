"""One daemon on both testbeds."""

import json

from tests.support.daemon import eventually


async def test_one_daemon_serves_both_schedulers(pool, cluster, daemon, folder):
    archive, batch = folder / "events.jsonl", folder.name
    await daemon.start_with(
        cluster.source()
        + f'[sources.ap]\nssh = "ap"\nssh_config = "{pool.ssh_config}"\npoll_interval = "1s"\n'
        + f'[sinks.archive]\ntype = "jsonl"\npath = "{archive}"\n[alerts]\nheld_too_long = "1s"\n'
    )

    def archived(kind):
        lines = archive.read_text().rpartition("\n")[0].splitlines() if archive.exists() else []
        return [event for event in map(json.loads, lines) if (event["type"], event.get("batch")) == (kind, batch)]

    condor = await pool.submit("0 0", f"batch_name = {batch}", count=2)
    array = await cluster.submit("exit $SLURM_ARRAY_TASK_ID", "--array=0,3", "--hold", f"--job-name={batch}")
    alerts = await eventually(lambda: archived("job.alert"), 60)
    assert (alerts[0]["source"], alerts[0]["alert"]) == ("slurm", "held_too_long")
    await cluster.run(f"scontrol release {array}")

    assert (await daemon.cli("wait", f"ap/{condor}", f"slurm/{array}_0")).code == 0
    assert (await daemon.cli("wait", "--batch", batch)).code == 1
    watched = await daemon.cli("watch", "--batch", batch, "--by", "cluster", "--once")
    assert f"ap/{condor}" in watched.stdout and f"slurm/{array}" in watched.stdout and "exit 3" in watched.stdout
    report = await daemon.cli("report", "--batch", batch, "--csv")
    assert len(report.stdout.splitlines()) == 5
    assert f"{condor}.1" in report.stdout and f"{array}_3" in report.stdout

    def clusters():
        finished = [event for event in archived("group.finished") if event["kind"] == "cluster"]
        return len(finished) == 2 and {event["source"]: (event["name"], event["counts"]) for event in finished}

    assert await eventually(clusters) == {
        "ap": (condor, {"completed": 2}),
        "slurm": (array, {"completed": 1, "failed": 1}),
    }
