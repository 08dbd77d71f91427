"""Noticing a write on another host, through a shell that has other work too."""

import asyncio
import contextlib

from monitor.tail.wakeups import RemoteWakeups
from tests.support import logs
from tests.support.daemon import eventually


@contextlib.asynccontextmanager
async def listening(shell, *paths):
    woken = []
    wakeups = RemoteWakeups(woken.extend, shell)
    wakeups.watch(set(map(str, paths)))
    task = asyncio.create_task(wakeups.run())
    try:
        yield wakeups, woken
    finally:
        task.cancel()
        await asyncio.wait([task])


async def wakes_for(log, woken):
    async def check():
        woken.clear()
        logs.append(log, logs.submit())
        await asyncio.sleep(0.05)
        return str(log) in woken

    # More than once, as a wait's own start also counts as a write.
    for _ in range(5):
        await eventually(check)


async def test_writes_are_noticed_before_and_after_the_shell_does_other_work(connect, ssh_server, transport):
    shell = connect("box", ssh_server.ssh_config, transport).for_searches
    log, other = ssh_server.home / "it's $(a) job.log", ssh_server.home / "other.log"
    log.touch()
    other.touch()
    async with listening(shell, log) as (wakeups, woken):
        await wakes_for(log, woken)
        # At every stage of a wait's start, and each well within the minute that a wait lasts.
        async with asyncio.timeout(45):
            for number in range(30):
                assert (await shell.run(f"echo {number}", doing="echo")).output == b"%d\n" % number
                await asyncio.sleep(number / 2000)
        wakeups.watch({str(other)})
        await wakes_for(other, woken)
    assert ssh_server.logins_tried == 1
