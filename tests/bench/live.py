"""A daemon that follows logs alone, here or on the testbed, and the time that an append takes to be heard."""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from tests.support import logs
from tests.support.daemon import Daemon


class Place(NamedTuple):
    name: str
    # One folder, as we write to it and as the daemon is told of it.
    folder: Path
    told: str
    arguments: tuple = ()


def here(bench, name="logs"):
    (bench.folder / name).mkdir()
    return Place("local", bench.folder / name, str(bench.folder / name))


def on_testbed(pool, name="logs"):
    (pool.root / "home/alice" / name).mkdir()
    return Place("SSH", pool.root / "home/alice" / name, f"/home/alice/{name}", pool.ssh_arguments)


@contextlib.asynccontextmanager
async def following(bench, place):
    home = bench.folder / f"daemon-{place.name}-{place.folder.name}"
    home.mkdir()
    daemon = Daemon(home)
    try:
        await daemon.start(place.told, *place.arguments, "--poll-interval", "off")
        await daemon.client.refresh()
        yield daemon
    finally:
        await daemon.client.close()
        await daemon.stop()


async def subscriber_latencies(daemon, paths, pause, cluster=999_999):
    """Appends a new job to each path in turn."""
    delays, after = [], (await daemon.client.health()).last_seq
    async with contextlib.aclosing(daemon.client.subscribe(cluster, after=after)) as events:
        for proc, path in enumerate(paths):
            hearing = asyncio.ensure_future(anext(events))
            await asyncio.sleep(pause)
            began = time.perf_counter()
            logs.append(path, logs.submit(f"{cluster}.{proc}", logs.now()))
            assert (await asyncio.wait_for(hearing, 120)).job == f"{cluster}.{proc}"
            delays.append((time.perf_counter() - began) * 1000)
    return delays
