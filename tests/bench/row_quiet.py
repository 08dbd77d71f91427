"""Measures what it costs to follow many quiet logs, each with an idle job, and how soon a write to one is noticed."""

import asyncio
import subprocess

from tests.bench.live import following, here, on_testbed, subscriber_latencies
from tests.bench.rows import Figure, at_most, cpu_seconds
from tests.support import logs
from tests.support.daemon import eventually
from tests.support.pool import running_pool

SECONDS = 20
WRITES = 10


async def measure(bench):
    count = bench.size(10_000)
    place = _filled(here(bench), count)
    async with following(bench, place) as daemon:
        [ours] = await _percent_of_a_core(daemon, daemon.process.pid)
        yield Figure(f"{count:,} quiet logs, local", ours, "% of a core", at_most(3), at_most(1))
        yield await _slowest_write(daemon, place, count)
    with running_pool() as pool:
        place = _filled(on_testbed(pool), count)
        async with following(bench, place) as daemon:
            ours, theirs = await _percent_of_a_core(daemon, daemon.process.pid, _sshd(pool))
            yield Figure(f"{count:,} quiet logs over SSH", ours, "% of a core", at_most(3), at_most(1))
            yield Figure("The same, on the access point", theirs, "% of a core")
            many = await _processes_a_second(pool)
            yield await _slowest_write(daemon, place, count)
        async with following(bench, _filled(on_testbed(pool, "few"), 5)):
            few = await _processes_a_second(pool)
        # Rounds and searches fall at either end of the time that is counted.
        yield Figure("Processes started there", many, "a second", at_most(1.2, of_peer=True), None, few, "5 logs")


def _sshd(pool):
    """Returns the process id of the testbed's sshd, as seen from outside its namespace."""
    first = subprocess.check_output(["pgrep", "-P", (pool.folder / "pid").read_text().strip()], text=True)
    return int(subprocess.check_output(["pgrep", "-xP", first.strip(), "sshd"]))


def _filled(place, count):
    for job in range(1, count + 1):
        logs.append(place.folder / f"{job}.log", logs.submit(f"{job}.0", logs.now()))
    return place


async def _percent_of_a_core(daemon, *pids):
    async def has_settled():
        before = cpu_seconds(daemon.process.pid)
        await asyncio.sleep(1)
        return cpu_seconds(daemon.process.pid) - before < 0.1

    await eventually(has_settled)
    before = list(map(cpu_seconds, pids))
    await asyncio.sleep(SECONDS)
    return [(cpu_seconds(pid) - used) * 100 / SECONDS for pid, used in zip(pids, before, strict=True)]


async def _processes_a_second(pool):
    """Returns how many processes start on the testbed each second. It numbers them by itself, from 1 up."""
    first, last = (await pool.as_root("sh -c 'echo $$'; sleep 5; sh -c 'echo $$'")).split()
    return (int(last) - int(first)) / 5


async def _slowest_write(daemon, place, count):
    """Writes to the oldest logs, one after another. No `tail -F` watches those."""
    oldest = [place.folder / f"{job}.log" for job in range(1, min(count, WRITES) + 1)]
    delays = await subscriber_latencies(daemon, oldest, 0.1)
    work = f"A write to one of them, {place.name}, to its subscriber: slowest of {len(oldest)}"
    return Figure(work, max(delays), "ms", at_most(5000), at_most(1000))
