"""hold, release, suspend, resume and remove, on the real pool over SSH."""

import time

from tests.support.daemon import eventually


def results(done):
    return {record["job"]: record["result"] for record in done.records}


async def test_release_raises_the_request_of_the_held_jobs_alone(pool_user):
    cluster, cli = await pool_user.idle("--count", "3", "--memory", "32M", "--batch", "raise"), pool_user.daemon.cli
    reason = r"""it's $(wrong), "C:\new\" ok"""
    held = await cli("hold", f"{cluster}.1", "--reason", reason)
    assert (held.code, held.stdout) == (0, f"{cluster}.1 held\n")
    assert reason in (await pool_user.daemon.reaches(f"{cluster}.1", "held")).reason
    tried = await cli("release", "--batch", "raise", "--memory", "1G", "--dry-run", "--json")
    assert list(results(tried).values()) == ["skipped", "planned", "skipped"]
    assert await pool_user.queue(cluster, "JobStatus RequestMemory") == ["1", "32", "5", "32", "1", "32"]
    done = await cli("release", "--batch", "raise", "--memory", "1G", "--json")
    assert list(results(done).values()) == ["skipped", "done", "skipped"]
    assert await pool_user.queue(cluster, "JobStatus RequestMemory") == ["1", "32", "1", "1024", "1", "32"]
    assert (await cli("release", cluster)).code == 1
    assert (await pool_user.client.why(f"{cluster}.0")).summary == "No slot meets TARGET.Cpus > 999."


async def test_suspend_resume_and_remove_with_clean(pool_user):
    await pool_user.write("keep.txt", "mine")
    cluster = await pool_user.submit("--count", "2", "--extra", "error = own.err", "--", "./work.sh", "600", "0")
    job = await pool_user.daemon.reaches(f"{cluster}.0", "running", 90)
    await eventually(
        lambda: (pool_user.files / job.log.removeprefix(f"{pool_user.workdir}/")).read_text().count("\n001 ") == 2, 90
    )
    for action, status in (("suspend", "suspended"), ("resume", "running")):
        assert (await pool_user.daemon.cli(action, job.job)).code == 0
        await pool_user.daemon.reaches(job.job, status)
    await pool_user.run(f"echo mine >$(dirname {job.log})/notes.txt")
    assert (await pool_user.client.remove(job.job, clean=True)).cleaned == [job.stdout]
    assert job.log in (await pool_user.client.remove(cluster, clean=True, dry_run=True)).cleaned
    assert job.log in (await pool_user.client.remove(cluster, clean=True)).cleaned
    left = sorted(path.name for path in pool_user.files.rglob("*") if not path.is_dir())
    assert left == ["keep.txt", "notes.txt", "own.err", "work.sh"]
    assert {job.status for job in (await pool_user.daemon.jobs(cluster)).values()} == {"removed"}


async def test_a_doubtful_selector_does_nothing(pool_user):
    cluster, cli = await pool_user.idle("--count", "11", "--batch", "many"), pool_user.daemon.cli
    for arguments, code, cause in (
        ((), 2, "Say which jobs"),
        ((cluster,), 2, "11 jobs would be removed. Add --yes"),
        ((f"{cluster}.0", "999999"), 4, "No job matches 999999"),
        (("--batch", "other", "--yes"), 4, "No job matches"),
    ):
        done = await cli("remove", *arguments)
        assert done.code == code and cause in done.stderr, done
    plan = await pool_user.client.remove(batch="many", dry_run=True)
    later = await pool_user.idle("--batch", "many")
    assert len((await pool_user.client.remove(batch="many", as_of=plan.as_of)).jobs) == 11
    assert await pool_user.queue(later) == ["1"]


async def test_many_jobs_take_one_command(pool_user):
    await pool_user.wrap("condor_hold", 'echo >>$here/ran; exec /usr/bin/condor_hold "$@"')
    clusters = [await pool_user.idle("--count", "300") for _ in range(2)]
    done = await pool_user.daemon.cli("hold", *clusters, "--yes", "--json")
    assert list(results(done).values()) == ["done"] * 600
    assert (pool_user.files / "ran").read_text() == "\n"


async def test_a_factory_is_removed_with_the_jobs_that_it_has_yet_to_make(pool_user):
    cluster = await pool_user.idle("--count", "50", "--extra", "max_idle = 2")
    assert (await pool_user.daemon.cli("outcome", cluster)).stdout == "running\n"
    assert "50 jobs would be removed" in (await pool_user.daemon.cli("remove", cluster)).stderr
    assert results(await pool_user.daemon.cli("remove", cluster, "--yes", "--json"))[cluster] == "done"
    assert not (await pool_user.client.wait(cluster, timeout=60)).success
    assert not await pool_user.run(f"condor_q -factory {cluster} -af ClusterId")


async def test_an_id_that_is_now_another_jobs_is_left_alone(pool_user):
    cluster = await pool_user.pool.submit("0 0", "hold = true", folder=pool_user.workdir)
    log = (pool_user.files / "job.log").read_text()
    await pool_user.write("old.log", log.replace(time.strftime("%Y-", time.gmtime()), "2020-", 1))
    await pool_user.daemon.stop()
    pool_user.daemon.state_dir = pool_user.daemon.state_dir.with_name("fresh")
    await pool_user.daemon.start(
        f"{pool_user.workdir}/old.log", *pool_user.pool.ssh_arguments, "--poll-interval", "off"
    )
    done = await pool_user.daemon.cli("remove", cluster)
    assert (done.code, done.stdout) == (1, f"{cluster}.0 skipped: its id is now another job's\n")
    assert await pool_user.queue(cluster) == ["5"]


async def test_another_owners_job_is_reported_as_refused(pool_user):
    await pool_user.start('owners = ["*"]')
    ours, theirs = await pool_user.idle(), await pool_user.pool.submit("0 0", "requirements = false", host="ap-bob")
    try:
        done = await pool_user.daemon.cli("hold", ours, theirs, "--json")
    finally:
        await pool_user.pool.run(f"condor_rm {theirs}", "ap-bob")
    assert (done.code, results(done)) == (1, {f"{ours}.0": "done", f"{theirs}.0": "failed"})


async def test_with_the_schedd_down_an_action_fails_and_a_file_is_still_read(pool_user):
    await pool_user.wrap("condor_q", '[ ! -e $here/down ] && exec /usr/bin/condor_q "$@"')
    job = await pool_user.client.job(await pool_user.idle())
    await pool_user.run(f"touch down; echo so far >{job.stdout}")
    done = await pool_user.daemon.cli("hold", job.job)
    assert (done.code, done.stdout) == (1, f"{job.job} not held: condor_q failed: exit 1\n")
    assert await pool_user.output(job.job) == b"so far\n"


async def test_a_read_only_source_is_only_read(pool_user):
    cluster = await pool_user.idle()
    await pool_user.start("read_only = true")
    for done in (await pool_user.daemon.cli("remove", cluster), await pool_user.try_submit("--", "true")):
        assert done.code == 2 and "read-only" in done.stderr
    assert await pool_user.queue("") == ["1"]
    assert await pool_user.output(cluster) == b""
