"""A burst of holds on the real pool."""

import shlex

from tests.support.daemon import eventually
from tests.support.receivers import Mailbox
from tests.support.sink_events import sink, wait_until_delivered

JOBS = 5000


async def test_5000_jobs_held_at_once_make_one_message_whose_command_releases_them(pool, daemon):
    mailbox = await Mailbox().start()
    source = f'[sources.ap]\nssh = "ap"\nssh_config = "{pool.ssh_config}"\npoll_interval = "5s"\n'
    await daemon.start_with(source + sink("notify", url=mailbox.url, digest="10s", batch="burst"))
    cluster = await pool.submit("0 0", "batch_name = burst", "requirements = false", count=JOBS)
    try:

        async def all_are(status):
            await daemon.client.refresh()
            return (await daemon.client.summary(batch="burst")).counts == {status: JOBS}

        await eventually(lambda: all_are("idle"), timeout=120)
        await pool.run(f"condor_hold {cluster}")
        await eventually(lambda: all_are("held"), timeout=120)
        await wait_until_delivered(daemon)

        assert mailbox.first_lines == ["burst: 5,000 held (by alice)"]

        released = await daemon.cli(*shlex.split(mailbox.texts[0].partition("Run: jobtrail ")[2].splitlines()[0]))

        assert released.code == 0, released.stderr
        await eventually(lambda: all_are("idle"), timeout=120)
    finally:
        await daemon.stop()
        await mailbox.stop()
        await pool.run(f"condor_rm {cluster}")

        async def is_empty():
            return not await pool.run(f"condor_q {cluster} -af ProcId")

        await eventually(is_empty, timeout=120, pause=1)
