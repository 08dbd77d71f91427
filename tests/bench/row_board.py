"""The daemon's CPU for one subscriber to a board and for 100, while jobs start and end."""

import asyncio
import contextlib
import time

from tests.bench.live import following, here
from tests.bench.rows import Figure, at_most, cpu_seconds
from tests.support import logs

SUBSCRIBERS = 100
JOBS_A_SECOND = 50
CLUSTERS = 20
REQUEST = b"GET /v1/board?since=1h HTTP/1.0\r\nAccept: text/event-stream\r\n\r\n"


async def measure(bench):
    jobs = bench.size(20, least=2) * JOBS_A_SECOND
    alone = await _share_of_a_core(bench, 1, jobs)
    together = await _share_of_a_core(bench, SUBSCRIBERS, jobs)
    work = f"{SUBSCRIBERS} subscribers to one board: our CPU"
    yield Figure(work, together, "% of a core", at_most(2, of_peer=True), peer=alone, peer_name="one subscriber")


async def _share_of_a_core(bench, subscribers, jobs):
    place = here(bench, f"board-{subscribers}")
    logs.append(log := place.folder / "job.log")
    async with following(bench, place) as daemon, asyncio.timeout(120):
        have_first_board = asyncio.Barrier(subscribers + 1)
        watching = [asyncio.create_task(_watch(daemon, have_first_board, jobs)) for _ in range(subscribers)]
        await have_first_board.wait()
        used, began = cpu_seconds(daemon.process.pid), time.monotonic()
        for number in range(jobs):
            await asyncio.sleep(began + number / JOBS_A_SECOND - time.monotonic())
            proc, cluster = divmod(number, CLUSTERS)
            logs.append(log, logs.whole_life(f"{cluster + 1}.{proc}", logs.now()))
        await asyncio.gather(*watching)
        return 100 * (cpu_seconds(daemon.process.pid) - used) / (time.monotonic() - began)


async def _watch(daemon, have_first_board, jobs):
    """Returns when a board shows that all the jobs have completed."""
    reader, writer = await asyncio.open_unix_connection(daemon.socket)
    with contextlib.closing(writer):
        writer.write(REQUEST)
        await reader.readuntil(b"\n\n")
        await have_first_board.wait()
        while b'"counts":{"completed":%d},"open' % jobs not in await reader.readuntil(b"\n\n"):
            pass
