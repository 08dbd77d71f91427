"""A table of 100,000 rows on the `local` back end, from the start of `jobtrail submit` to its end."""

import time

from tests.bench.rows import Figure, at_most, peak_megabytes
from tests.support.daemon import JOBTRAIL, Daemon, run_command


async def measure(bench):
    size, daemon, table = bench.size(100_000), Daemon(bench.folder), bench.folder / "runs.csv"
    table.write_text("mass,seed,input\n" + "".join(f"{n % 900},{n},data/run-{n:07}.root\n" for n in range(size)))
    # The queue is in the home folder, and its runner ends when that is deleted.
    daemon.env = {"HOME": str(bench.folder)}
    words = "--socket", daemon.socket, "--each", table, "--", "sh", "-c", "sleep 600", "{mass}", "{seed}", "{input}"
    try:
        await daemon.start_with('[sources.lab]\nscheduler = "local"\ncpus = 1\n')
        await daemon.client.refresh()
        began = time.monotonic()
        done = await run_command(JOBTRAIL, "submit", *words, cwd=bench.folder, timeout=600)
        seconds = time.monotonic() - began
        assert done.code == 0, done.stderr
        assert (await daemon.client.summary(done.stdout.split())).total == size
        assert (await daemon.client.job(f"{done.stdout.strip()}.0")).params["input"] == "data/run-0000000.root"
        megabytes = peak_megabytes(daemon.process.pid)
    finally:
        await daemon.client.close()
        await daemon.stop()
    yield Figure(f"Submit a table of {size:,} rows to `local`, with its own time", seconds, "s", must=at_most(5))
    yield Figure(f"Submit a table of {size:,} rows, the daemon's peak memory", megabytes, "MB")
