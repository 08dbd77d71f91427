"""The real pool's global event log, which its schedd and shadows rotate themselves."""

import pytest

from tests.support.daemon import assert_unbroken

EVENT_LOG = "/var/log/condor/RotatingLog"
SETTINGS = "/etc/condor/config.d/99-rotation.conf"


@pytest.fixture
async def event_log(pool):
    """Makes the pool rotate it at about every other job, and keep this many parts."""

    async def keep(parts):
        settings = f"EVENT_LOG = {EVENT_LOG}\nEVENT_LOG_MAX_SIZE = 4000\nEVENT_LOG_MAX_ROTATIONS = {parts}"
        await pool.as_root(f"rm -f {EVENT_LOG}*; echo '{settings}' >{SETTINGS}; condor_reconfig")
        await pool.as_root(
            "timeout 60 sh -c 'until condor_config_val -schedd EVENT_LOG | grep Rotating; do sleep 0.2; done'"
        )

    yield keep
    await pool.as_root(f"rm -f {SETTINGS}; condor_reconfig")


async def run_jobs(pool, count):
    workdir = await pool.workdir()
    cluster = await pool.submit("0 $(Process)", count=count, folder=workdir)
    await pool.run(f"condor_wait -wait 100 {workdir}/job.log")
    return {f"{cluster}.{proc}": ["idle", "running", "failed" if proc else "completed"] for proc in range(count)}


async def assert_stories(daemon, stories):
    for job, story in stories.items():
        await daemon.reaches(job, story[-1])
    assert {job: await daemon.statuses(job) for job in stories} == stories
    assert_unbroken(await daemon.events())
    assert (await daemon.source()).damaged_events == 0


async def test_numbered_rotations_lose_nothing_with_the_daemon_up_or_down(pool, event_log, daemon):
    await event_log(100)
    await daemon.follow(*pool.ssh_arguments, EVENT_LOG)
    stories = await run_jobs(pool, 16)
    await daemon.kill()
    parts_before = int(await pool.run(f"ls {EVENT_LOG}.* | wc -l"))
    stories |= await run_jobs(pool, 16)
    assert int(await pool.run(f"ls {EVENT_LOG}.* | wc -l")) > parts_before + 2 > 4
    await daemon.start()
    await assert_stories(daemon, stories)


async def test_rotation_to_old_loses_nothing(pool, event_log, daemon):
    await event_log(1)
    await daemon.follow(pool.root / EVENT_LOG.lstrip("/"))
    stories = {}
    # The pool keeps only one part, so the daemon is given time to read before a second rotation destroys it.
    for _ in range(3):
        stories |= await run_jobs(pool, 2)
        await daemon.client.refresh()
    assert await pool.run(f"ls {EVENT_LOG}.old")
    await assert_stories(daemon, stories)
