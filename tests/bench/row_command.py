"""`jobtrail jobs ID`, from the start of its process to the end."""

import statistics
import subprocess
import time

from tests.bench.live import following, here
from tests.bench.rows import Figure, at_most
from tests.support import logs
from tests.support.daemon import JOBTRAIL
from tests.support.pool import running_pool

RUNS = 21


async def measure(bench):
    place = here(bench)
    logs.append(place.folder / "job.log", *(logs.whole_life(f"1.{proc}") for proc in range(1000)))
    async with following(bench, place) as daemon:
        ours = statistics.median(_seconds(JOBTRAIL, "jobs", "1.7", "--socket", daemon.socket) for _ in range(RUNS))
    with running_pool() as pool:
        cluster = await pool.submit("0 0", "requirements = false", count=1000)
        timed = (
            f"for _ in $(seq {RUNS}); do a=$(date +%s%N); condor_q {cluster}.7 >&2; echo $(($(date +%s%N) - a)); done"
        )
        peer = statistics.median(map(int, (await pool.run(timed)).split())) / 1e6
    yield Figure("`jobtrail jobs ID`", ours * 1000, "ms", at_most(250), at_most(1, of_peer=True), peer, "condor_q ID")


def _seconds(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began
