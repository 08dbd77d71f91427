"""`jobtrail wait`, left running while a test goes on."""

import asyncio

from tests.support.daemon import eventually


async def waiting(daemon, *arguments):
    """Starts a wait, and returns its task once it has found nothing to end it yet."""

    def connections():
        with open("/proc/net/unix") as table:
            return sum(line.rstrip().endswith(str(daemon.socket)) for line in table)

    before, task = connections(), asyncio.create_task(daemon.cli("wait", *arguments))
    await eventually(lambda: connections() > before or task.done())
    # This is answered after the wait's first look at the jobs.
    assert (await daemon.cli("wait", *arguments, "--timeout", "0.3")).code == 124
    assert not task.done()
    return task
