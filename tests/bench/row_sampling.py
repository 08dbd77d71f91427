"""What the sampler costs beside a job of 50 processes, at a sample each 10 s."""

import asyncio
import sys
import time
from pathlib import Path

from tests.bench.rows import Figure, at_most, peak_megabytes
from tests.support.daemon import eventually
from tests.support.sampled_job import SampledJob

# Each has memory of its own and memory that all share, and keeps taking and freeing more.
WORKERS = """
import mmap, os, time
shared = b"x" * 10_000_000
for _ in range(49):
    if not os.fork():
        break
own = b"y" * 10_000_000
while True:
    with mmap.mmap(-1, 1_000_000) as fresh:
        fresh.write(own[:1_000_000])
    time.sleep(2)
"""
# A young job is sampled more often.
EARLY_SAMPLES = 5


async def measure(bench):
    with SampledJob(bench.folder, sys.executable) as job:
        del job.env["CUDA_VISIBLE_DEVICES"]
        job.start("python3", "-c", WORKERS, every=10)
        await eventually(lambda: len(job.events("sample")) >= EARLY_SAMPLES)
        [sampler] = job.samplers()
        began, before = time.monotonic(), _cpu_seconds(sampler.pid)
        await asyncio.sleep(10 * bench.size(12))
        share = (_cpu_seconds(sampler.pid) - before) / (time.monotonic() - began)
        assert not job.events("unsampled")
        yield Figure("Sampling 50 processes of 20 MB each 10 s: CPU", 100 * share, "% of a core", at_most(0.2))
        yield Figure("Sampling 50 processes of 20 MB each 10 s: memory", peak_megabytes(sampler.pid), "MB", at_most(20))


def _cpu_seconds(pid):
    """Finer than the ticks of 10 ms in /proc/PID/stat."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
