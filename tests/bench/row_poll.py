"""What a poll costs a real schedd, and us, with a long queue and with a long history."""

import asyncio
import time

from tests.bench.rows import Figure, at_most, cpu_seconds
from tests.support.daemon import Daemon, eventually
from tests.support.pool import running_pool

POLLS = 10
# Runs the real tool, and notes how long it took.
SPY = """#!/bin/bash
TIMEFORMAT="${0##*/} %U %S"; { time "/usr/bin/${0##*/}" "$@" 2>&3; } 3>&2 2>>~/calls
"""
SETUP = 'setup = "PATH=$HOME/spies:$PATH"'


async def measure(bench):
    jobs, daemon = bench.size(50_000, least=10), Daemon(bench.folder)
    with running_pool() as pool:
        spies = pool.root / "home/alice/spies"
        spies.mkdir()
        for tool in ("condor_q", "condor_history", "condor_config_val"):
            (spies / tool).write_text(SPY)
            (spies / tool).chmod(0o755)
        site = Site(pool, daemon)
        try:
            await site.submit(5)
            await daemon.start_with(
                f'[sources.ap]\nssh = "ap"\nssh_config = "{pool.ssh_config}"\npoll_interval = "1h"\n{SETUP}\n'
            )
            await daemon.client.refresh()
            small = await site.polls(2)
            for start in range(0, jobs, 10_000):
                await site.submit(min(10_000, jobs - start))
            await site.until_settled()
            async for figure in _long_queue(site, jobs, small):
                yield figure
            async for figure in _long_history(site, small):
                yield figure
        finally:
            await daemon.client.close()
            await daemon.stop()


async def _long_queue(site, jobs, small):
    large = await site.polls(POLLS)
    peer = await site.schedd_seconds(site.pool.run("condor_q -json >/dev/null"))
    what = f"A poll of {jobs:,} jobs"
    yield Figure(f"{what}: commands", large.commands, "", at_most(1, of_peer=True), None, small.commands, "of 5 jobs")
    bounds = at_most(0.5, of_peer=True), at_most(0.1, of_peer=True)
    yield Figure(f"{what}: schedd CPU", large.schedd * 1000, "ms", *bounds, peer * 1000, "condor_q -json")
    yield Figure(f"{what}: our CPU", large.ours * 1000, "ms")
    yield Figure(f"{what}: slowest answer meanwhile", large.slowest * 1000, "ms")


async def _long_history(site, small):
    await site.pool.run(f"condor_rm {site.clusters[1]}")
    await eventually(lambda: site.lacks(site.clusters[1]), timeout=300, pause=1)
    await site.until_settled()
    ended = (await site.daemon.client.summary(status="removed")).total
    long = await site.polls(2)
    work = f"A poll with {ended:,} in the history: condor_history CPU"
    yield Figure(work, long.history * 1000, "ms", at_most(2, of_peer=True), None, small.history * 1000, "with none")


class Cost:
    commands = schedd = ours = history = slowest = 0


class Site:
    def __init__(self, pool, daemon):
        self.pool, self.daemon, self.clusters = pool, daemon, []
        self._calls = pool.root / "home/alice/calls"

    async def submit(self, count):
        lines = "requirements = false", "output = out.$(Process)", "batch_name = bench"
        self.clusters.append(await self.pool.submit("0 0", *lines, count=count))

    async def lacks(self, cluster):
        return not await self.pool.run(f"condor_q {cluster} -limit 1 -af ProcId")

    async def until_settled(self):
        """A poll takes again what changed in the seconds before the last."""
        await asyncio.sleep(6)
        await self.daemon.client.refresh()

    async def polls(self, count):
        """The mean cost of a poll that finds a few jobs held, new and ended. Each is checked."""
        cost, client = Cost(), self.daemon.client
        for _ in range(count):
            cluster = await self.pool.submit("0 0", "requirements = false", count=3, log=None)
            await self.pool.run(f"condor_hold {cluster}.0; condor_rm {cluster}.1")
            self._calls.write_text("")
            before, asking = cpu_seconds(self.daemon.process.pid), asyncio.create_task(self._keep_asking(cost))
            cost.schedd += await self.schedd_seconds(client.refresh()) / count
            asking.cancel()
            cost.ours += (cpu_seconds(self.daemon.process.pid) - before) / count
            calls = [line.split() for line in self._calls.read_text().splitlines()]
            cost.commands += len(calls) / count
            cost.history += sum(float(a) + float(b) for tool, a, b in calls if tool == "condor_history") / count
            assert (await client.summary(cluster)).counts == {"held": 1, "removed": 1, "idle": 1}
        cost.commands = round(cost.commands, 2)
        return cost

    async def schedd_seconds(self, work):
        """Of the workers that it forks for queries. Its own time goes on matchmaking, polled or not."""
        before = await self._workers_ticks()
        await work
        return (await self._workers_ticks() - before) / 100

    async def _workers_ticks(self):
        wait = 'p=$(pgrep -ox condor_schedd); while pgrep -xP "$p" condor_schedd >/dev/null; do sleep 0.05; done'
        return sum(map(int, (await self.pool.as_root(f"{wait}; cut -d' ' -f16,17 /proc/$p/stat")).split()))

    async def _keep_asking(self, cost):
        while True:
            began = time.monotonic()
            await self.daemon.client.summary(f"{self.clusters[0]}.0")
            cost.slowest = max(cost.slowest, time.monotonic() - began)
            await asyncio.sleep(0.1)
