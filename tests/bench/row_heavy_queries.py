"""The heaviest queries on a million jobs: how long they take, and how long they keep a subscriber waiting."""

import asyncio
import os
import signal
import time

from tests.bench.catching_up import catch_up
from tests.bench.live import subscriber_latencies
from tests.bench.rows import Figure, at_most, percentile
from tests.support import long_logs
from tests.support.daemon import Daemon, run_command

# It asks again and again from a process of its own, so that reading its answers is no work for the subscriber's.
_ASK_FOR_EVER = 'while :; do curl --silent --fail --unix-socket "$1" --output /dev/null "localhost$2" || exit; done'


async def measure(bench):
    jobs, log, daemon = bench.size(1_000_000, least=10), bench.folder / "job.log", Daemon(bench.folder)
    try:
        await catch_up(daemon, log, long_logs.uniform(log, jobs).counts)
        (live := bench.folder / "live.log").touch()
        await daemon.client.track(live)
        for by, query in {"cluster": "by=cluster", "log": f"log={log}"}.items():
            milliseconds = percentile([await _milliseconds(daemon, f"/v1/summary?{query}") for _ in range(20)], 95)
            yield Figure(f"Summary by {by} at {jobs:,} jobs, p95", milliseconds, "ms", at_most(200), at_most(50))
        heavy = {
            "events?batch=absent": "/v1/events?batch=absent",
            "summary?by=cluster": "/v1/summary?by=cluster",
            "jobs?limit=10000": "/v1/jobs?limit=10000",
            "events?limit=10000": "/v1/events?limit=10000",
            "report": "/v1/report",
        }
        for cluster, (name, path) in enumerate(heavy.items(), 2 * jobs):
            delay = await _delay_during(daemon, path, live, cluster)
            yield Figure(f"Append to subscriber during {name}, p95", delay, "ms", at_most(25), at_most(5))
    finally:
        await daemon.stop()
        await daemon.client.close()


async def _milliseconds(daemon, path):
    began = time.monotonic()
    answer = await run_command("curl", "--silent", "--fail", "--unix-socket", daemon.socket, f"localhost{path}")
    assert answer.code == 0
    return (time.monotonic() - began) * 1000


async def _delay_during(daemon, path, live, cluster):
    asking = await asyncio.create_subprocess_exec("sh", "-c", _ASK_FOR_EVER, "sh", daemon.socket, path, process_group=0)
    try:
        delays = await subscriber_latencies(daemon, [live] * 100, 0.02, cluster)
        assert asking.returncode is None, f"{path} failed"
        return percentile(delays, 95)
    finally:
        os.killpg(asking.pid, signal.SIGKILL)
        await asking.wait()
