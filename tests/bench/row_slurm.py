"""A poll of 10,000 pending tasks on the real Slurm cluster, beside one of 5."""

import statistics
import time

from tests.bench.rows import Figure, at_most, cpu_seconds
from tests.support.cluster import running_cluster
from tests.support.daemon import Daemon
from tests.support.pool import running_pool

POLLS = 5


async def measure(bench):
    size, daemon = bench.size(10_000, least=5), Daemon(bench.folder)
    with running_pool() as pool, running_cluster(pool) as cluster:
        setup, calls = await cluster.count_commands()

        async def polls():
            """The commands and the daemon's CPU seconds of one."""
            costs = []
            calls.write_text("")
            for _ in range(POLLS):
                before = cpu_seconds(daemon.process.pid)
                await daemon.client.refresh()
                costs.append(cpu_seconds(daemon.process.pid) - before)
            return len(calls.read_text().split()) / POLLS, statistics.median(costs)

        try:
            await daemon.start_with(cluster.source(setup, poll_interval="1h"))
            await cluster.submit("true", "--array=1-5", "--partition=closed")
            await daemon.client.refresh()
            few, _ = await polls()
            array = await cluster.submit("true", f"--array=1-{size}", "--partition=closed")
            began = time.monotonic()
            await daemon.client.refresh()
            first = time.monotonic() - began
            assert (await daemon.client.summary(array)).total == size
            many, cpu = await polls()
        finally:
            await daemon.client.close()
            await daemon.stop()
    work = f"Slurm poll, {size:,} pending tasks"
    yield Figure(work, many, "commands", must=at_most(1, of_peer=True), peer=few, peer_name="5 tasks")
    yield Figure(f"{work}, first sight", first, "s")
    yield Figure(f"{work}, unchanged", cpu * 1000, "ms of CPU")
