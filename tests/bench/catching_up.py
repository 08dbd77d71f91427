"""Timing a daemon, and its peers, on a log that is already there."""

import asyncio
import os
import sys
import time
from typing import NamedTuple

from tests.bench.rows import peak_megabytes
from tests.support.api import sql
from tests.support.daemon import run_command

_LONGEST_SECONDS = 1800
_OFFICIAL_READER = """
import sys, htcondor2
state = {}
for event in htcondor2.JobEventLog(sys.argv[1]).events(stop_after=0):
    state[event.cluster, event.proc] = event.type
print(len(state))
"""


class CatchUp(NamedTuple):
    seconds: float
    megabytes: float
    store_bytes: int


async def catch_up(daemon, log, counts):
    """From the process's start until the store has every job's end. The daemon is left running."""

    # Or the daemon's first commit would wait for the log to reach the disk.
    os.sync()
    # With a prefix it is a new process, so that the time and the memory of its imports count.
    daemon.prefix = ("env",)
    began = time.monotonic()
    await daemon.start(log, "--poll-interval", "off")
    # Each question takes time from the work, so they come seldom until it is nearly done.
    while (stored := (await daemon.client.summary()).counts) != counts:
        assert time.monotonic() - began < _LONGEST_SECONDS, stored
        left = sum(max(0, jobs - stored.get(status, 0)) for status, jobs in counts.items())
        await asyncio.sleep(0.5 if left > 15_000 else 0.05)
    seconds = time.monotonic() - began
    [(size,)] = sql(
        daemon.state_dir / "jobtrail.db", "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    )
    return CatchUp(seconds, peak_megabytes(daemon.process.pid), size)


async def timed(*command, **options):
    """Seconds, and what it printed."""
    began = time.monotonic()
    finished = await run_command(*command, timeout=_LONGEST_SECONDS, **options)
    assert finished.code == 0, finished.stderr
    return time.monotonic() - began, finished.stdout


async def official_reader(log, jobs):
    seconds, printed = await timed(sys.executable, "-c", _OFFICIAL_READER, log)
    assert int(printed) == jobs
    return seconds
