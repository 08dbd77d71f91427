"""hold, release, suspend, resume and remove, on the real pool over SSH."""

import time

from tests.support.daemon import eventually


def results(done):
    return {record["job"]: record["result"] for record in done.records}


async def test_release_raises_the_request_of_the_held_jobs_alone(desk):
    cluster, cli = await desk.idle("--count", "3", "--memory", "32M", "--batch", "raise"), desk.daemon.cli
    reason = r"""it's $(wrong), "C:\new\" ok"""
    held = await cli("hold", f"{cluster}.1", "--reason", reason)
    assert (held.code, held.stdout) == (0, f"{cluster}.1 held\n")
    assert reason in (await desk.daemon.reaches(f"{cluster}.1", "held")).reason
    tried = await cli("release", "--batch", "raise", "--memory", "1G", "--dry-run", "--json")
    assert list(results(tried).values()) == ["skipped", "planned", "skipped"]
    assert await desk.queue(cluster, "JobStatus RequestMemory") == ["1", "32", "5", "32", "1", "32"]
    done = await cli("release", "--batch", "raise", "--memory", "1G", "--json")
    assert list(results(done).values()) == ["skipped", "done", "skipped"]
    assert await desk.queue(cluster, "JobStatus RequestMemory") == ["1", "32", "1", "1024", "1", "32"]
    assert (await cli("release", cluster)).code == 1
    assert (await desk.client.why(f"{cluster}.0")).summary == "No slot meets TARGET.Cpus > 999."


async def test_suspend_resume_and_remove_with_clean(desk):
    await desk.write("keep.txt", "mine")
    cluster = await desk.submit("--count", "2", "--extra", "error = own.err", "--", "./work.sh", "600", "0")
    job = await desk.daemon.reaches(f"{cluster}.0", "running", 90)
    await eventually(
        lambda: (desk.files / job.log.removeprefix(f"{desk.workdir}/")).read_text().count("\n001 ") == 2, 90
    )
    for action, status in (("suspend", "suspended"), ("resume", "running")):
        assert (await desk.daemon.cli(action, job.job)).code == 0
        await desk.daemon.reaches(job.job, status)
    await desk.run(f"echo mine >$(dirname {job.log})/notes.txt")
    assert (await desk.client.remove(job.job, clean=True)).cleaned == [job.stdout]
    assert job.log in (await desk.client.remove(cluster, clean=True, dry_run=True)).cleaned
    assert job.log in (await desk.client.remove(cluster, clean=True)).cleaned
    left = sorted(path.name for path in desk.files.rglob("*") if not path.is_dir())
    assert left == ["keep.txt", "notes.txt", "own.err", "work.sh"]
    assert {job.status for job in (await desk.daemon.jobs(cluster)).values()} == {"removed"}


async def test_a_doubtful_selector_does_nothing(desk):
    cluster, cli = await desk.idle("--count", "11", "--batch", "many"), desk.daemon.cli
    for arguments, code, cause in (
        ((), 2, "Say which jobs"),
        ((cluster,), 2, "11 jobs would be removed. Add --yes"),
        ((f"{cluster}.0", "999999"), 4, "No job matches 999999"),
        (("--batch", "other", "--yes"), 4, "No job matches"),
    ):
        done = await cli("remove", *arguments)
        assert done.code == code and cause in done.stderr, done
    plan = await desk.client.remove(batch="many", dry_run=True)
    later = await desk.idle("--batch", "many")
    assert len((await desk.client.remove(batch="many", as_of=plan.as_of)).jobs) == 11
    assert await desk.queue(later) == ["1"]


async def test_many_jobs_take_one_command(desk):
    await desk.wrap("condor_hold", 'echo >>$here/ran; exec /usr/bin/condor_hold "$@"')
    clusters = [await desk.idle("--count", "300") for _ in range(2)]
    done = await desk.daemon.cli("hold", *clusters, "--yes", "--json")
    assert list(results(done).values()) == ["done"] * 600
    assert (desk.files / "ran").read_text() == "\n"


async def test_a_factory_is_removed_with_the_jobs_that_it_has_yet_to_make(desk):
    cluster = await desk.idle("--count", "50", "--extra", "max_idle = 2")
    assert (await desk.daemon.cli("outcome", cluster)).stdout == "running\n"
    assert "50 jobs would be removed" in (await desk.daemon.cli("remove", cluster)).stderr
    assert results(await desk.daemon.cli("remove", cluster, "--yes", "--json"))[cluster] == "done"
    assert not (await desk.client.wait(cluster, timeout=60)).success
    assert not await desk.run(f"condor_q -factory {cluster} -af ClusterId")


async def test_an_id_that_is_now_another_jobs_is_left_alone(desk):
    cluster = await desk.pool.submit("0 0", "hold = true", folder=desk.workdir)
    log = (desk.files / "job.log").read_text()
    await desk.write("old.log", log.replace(time.strftime("%Y-", time.gmtime()), "2020-", 1))
    await desk.daemon.stop()
    desk.daemon.state_dir = desk.daemon.state_dir.with_name("fresh")
    await desk.daemon.start(f"{desk.workdir}/old.log", *desk.pool.ssh_arguments, "--poll-interval", "off")
    done = await desk.daemon.cli("remove", cluster)
    assert (done.code, done.stdout) == (1, f"{cluster}.0 skipped: its id is now another job's\n")
    assert await desk.queue(cluster) == ["5"]


async def test_another_owners_job_is_reported_as_refused(desk):
    await desk.start('owners = ["*"]')
    ours, theirs = await desk.idle(), await desk.pool.submit("0 0", "requirements = false", host="ap-bob")
    try:
        done = await desk.daemon.cli("hold", ours, theirs, "--json")
    finally:
        await desk.pool.run(f"condor_rm {theirs}", "ap-bob")
    assert (done.code, results(done)) == (1, {f"{ours}.0": "done", f"{theirs}.0": "failed"})


async def test_with_the_schedd_down_an_action_fails_and_a_file_is_still_read(desk):
    await desk.wrap("condor_q", '[ ! -e $here/down ] && exec /usr/bin/condor_q "$@"')
    job = await desk.client.job(await desk.idle())
    await desk.run(f"touch down; echo so far >{job.stdout}")
    done = await desk.daemon.cli("hold", job.job)
    assert (done.code, done.stdout) == (1, f"{job.job} not held: condor_q failed: exit 1\n")
    assert await desk.output(job.job) == b"so far\n"


async def test_a_read_only_source_is_only_read(desk):
    cluster = await desk.idle()
    await desk.start("read_only = true")
    for done in (await desk.daemon.cli("remove", cluster), await desk.try_submit("--", "true")):
        assert done.code == 2 and "read-only" in done.stderr
    assert await desk.queue("") == ["1"]
    assert await desk.output(cluster) == b""
