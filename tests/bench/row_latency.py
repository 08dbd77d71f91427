"""From an append to a log until a subscriber has its event."""

import asyncio

from tests.bench.live import following, here, on_testbed, subscriber_latencies
from tests.bench.rows import Figure, at_most, percentile
from tests.support import logs, long_logs
from tests.support.pool import running_pool

WATCH_Q = {"peer": 500, "peer_name": "condor_watch_q's refresh"}


async def measure(bench):
    yield Figure("A local append, p95", await _p95(bench, here(bench), 0.02), "ms", at_most(25), at_most(5), **WATCH_Q)
    yield Figure("The same beside a backlog, slowest of 10", await _beside_a_backlog(bench), "ms", at_most(1000))
    with running_pool() as pool:
        over_ssh = await _p95(bench, on_testbed(pool), 0.047)
    yield Figure("An append over SSH on loopback, p95", over_ssh, "ms", at_most(1000), at_most(100))


async def _p95(bench, place, pause):
    log = place.folder / "job.log"
    logs.append(log, logs.submit(at=logs.now()))
    async with following(bench, place) as daemon:
        await asyncio.sleep(1)
        return percentile(await subscriber_latencies(daemon, [log] * bench.size(200, least=40), pause), 95)


async def _beside_a_backlog(bench):
    place, old = here(bench, "beside"), bench.folder / "old.log"
    long_logs.mixed(old, 50_000, first_cluster=2)
    logs.append(place.folder / "job.log", logs.submit(at=logs.now()))
    async with following(bench, place) as daemon:
        old.rename(place.folder / old.name)
        delays = await subscriber_latencies(daemon, [place.folder / "job.log"] * 10, 0.02)
        assert (await daemon.source()).unread_bytes, "the backlog ended too soon to be in the way"
    return max(delays)
