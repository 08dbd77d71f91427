"""A report on 100,000 jobs: what the daemon sends, and the memory of `report LOG` and `wait --log` for each job."""

import asyncio
import os
import subprocess
import time

from tests.bench.live import following, here
from tests.bench.rows import Figure, at_most, cpu_seconds, percentile
from tests.support import long_logs
from tests.support.api import request
from tests.support.daemon import JOBTRAIL


async def measure(bench):
    jobs, place = bench.size(100_000), here(bench)
    log, half_log = place.folder / "job.log", bench.folder / "half.log"
    long_logs.mixed(log, jobs)
    long_logs.mixed(half_log, jobs // 2)
    async with following(bench, place) as daemon:
        used, delays = cpu_seconds(daemon.process.pid), []
        reporting = asyncio.create_task(_report_bytes(daemon))
        while not reporting.done():
            began = time.perf_counter()
            await daemon.client.health()
            delays.append((time.perf_counter() - began) * 1000)
            await asyncio.sleep(0.05)
        yield Figure(f"Report on {jobs:,} jobs, with its plots: sent", reporting.result() / 1000, "kB", at_most(1000))
        yield Figure("The same: our CPU", cpu_seconds(daemon.process.pid) - used, "s")
        yield Figure("The same: another client's request meanwhile, p95", percentile(delays, 95), "ms")
    # The difference between two sizes leaves out what the command takes for any log.
    for command in "report", "wait --timeout 0 --log":
        growth = _peak_bytes(bench, command, log) - _peak_bytes(bench, command, half_log)
        work = f"`{command} LOG`: memory for each further job"
        yield Figure(work, growth / (jobs - jobs // 2), "bytes", aim=at_most(200))


async def _report_bytes(daemon):
    async with request(daemon, "/v1/report?plots=true") as response:
        assert response.status == 200
        return len(await response.read())


def _peak_bytes(bench, command, log):
    words = [JOBTRAIL, *command.split(), log, "--socket", bench.folder / "none"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(bench.folder)}) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1, 124)
    return usage.ru_maxrss * 1024
