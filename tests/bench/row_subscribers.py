"""Many subscribers, while a log grows by 1,000 events a second."""

import asyncio
import contextlib
import time

from tests.bench.live import following, here
from tests.bench.rows import Figure, at_most, cpu_seconds
from tests.support import logs

SUBSCRIBERS, RATE, BATCH = 100, 1000, 5
REQUEST = b"GET /v1/events?%s HTTP/1.0\r\nAccept: text/event-stream\r\n\r\n"


async def measure(bench):
    count = bench.size(10, least=2) * RATE
    # The second is the worst case: no page can be shared, and every event is matched to its job for each.
    for name, work, must, query in [
        ("alike", "with one selector", at_most(1000), lambda _: b"status=idle"),
        ("unlike", "each with its own", None, lambda number: b"status=idle&id=1&id=%d" % (number + 2)),
    ]:
        place = here(bench, name)
        logs.append(place.folder / "job.log")
        async with following(bench, place) as daemon, asyncio.timeout(120):
            hearing = [asyncio.create_task(_hear(daemon, query(number), count)) for number in range(SUBSCRIBERS)]
            await asyncio.sleep(1)
            used, began = cpu_seconds(daemon.process.pid), time.monotonic()
            for first in range(0, count, BATCH):
                await asyncio.sleep(began + first / RATE - time.monotonic())
                logs.append(
                    place.folder / "job.log", *(logs.submit(f"1.{first + n}", logs.now()) for n in range(BATCH))
                )
            lag = max(await asyncio.gather(*hearing)) - began - (count - BATCH) / RATE
            share = (cpu_seconds(daemon.process.pid) - used) / (time.monotonic() - began)
        yield Figure(f"{SUBSCRIBERS} subscribers {work}: the last one's lag", lag * 1000, "ms", must)
        yield Figure("The same: our CPU", share * 100, "% of a core")


async def _hear(daemon, query, count):
    """Returns when it had them all. It only counts them, as decoding would make the bench the slow part."""
    reader, writer = await asyncio.open_unix_connection(daemon.socket)
    with contextlib.closing(writer):
        writer.write(REQUEST % query)
        rest = b""
        while count > 0:
            data = await reader.read(1 << 20)
            assert data, "the daemon hung up"
            whole, _, rest = (rest + data).rpartition(b"\n\n")
            count -= whole.count(b"\ndata: ")
    assert count == 0
    return time.monotonic()
