"""A pack of a million tasks on the `local` back end: planned, submitted, and followed for a while under `watch`."""

import asyncio
import contextlib
import itertools
import time
from functools import partial

from monitor.runner.orphans import kill_all
from tests.bench.rows import Figure, at_most, peak_megabytes
from tests.support.allocation import tree_of
from tests.support.daemon import JOBTRAIL, Daemon, eventually, run_command
from tests.support.local_queue import queue_folder, runner_processes

TASKS_PER_ALLOCATION = 5000
FOLLOWED_SECONDS = 60
LONGEST_SECONDS = 1200


async def measure(bench):
    size, daemon, table = bench.size(1_000_000), Daemon(bench.folder), bench.folder / "runs.csv"
    table.write_text("mass,seed,input\n" + "".join(f"{n % 900},{n},data/run-{n:07}.root\n" for n in range(size)))
    # The queue is in the home folder.
    daemon.env = {"HOME": str(bench.folder)}
    words = "--each", table, "--pack", TASKS_PER_ALLOCATION, "--cpus", 1, "--", "true", "{mass}", "{seed}", "{input}"
    boards = []
    try:
        await daemon.start_with('[sources.lab]\nscheduler = "local"\ncpus = 1\n[alerts]\n')
        await daemon.client.refresh()
        began = time.monotonic()
        done = await run_command(JOBTRAIL, "submit", "--socket", daemon.socket, *words, cwd=bench.folder, timeout=600)
        answered = time.monotonic()
        assert done.code == 0, done.stderr
        pack = done.stdout.strip()
        watching = asyncio.create_task(_watch(daemon, pack, boards))
        await eventually(lambda: boards and not boards[-1][1].get("unmaterialized"), LONGEST_SECONDS)
        made = time.monotonic()
        await asyncio.wait([watching], timeout=bench.size(FOLLOWED_SECONDS, least=10))
        watching.cancel()
        megabytes, (followed, counts) = peak_megabytes(daemon.process.pid), boards[-1]
        assert all(sum(counts.values()) == size for _, counts in boards)
        assert counts.get("completed") and not counts.get("failed"), counts
    finally:
        await daemon.client.close()
        await daemon.stop()
        for runner in runner_processes(queue_folder(bench.folder))[:1]:
            kill_all(partial(tree_of, runner.pid))
    times = [answered, *(at for at, _ in boards)]
    work, gap = f"A pack of {size:,} tasks", max(later - at for at, later in itertools.pairwise(times))
    yield Figure(f"{work}: until `submit` answers", answered - began, "s", must=at_most(60))
    yield Figure(f"{work}: until all are stored", made - began, "s")
    yield Figure(f"{work}: run on one core and followed", counts["completed"] / (followed - answered), "tasks/s")
    yield Figure(f"{work}: the longest wait for a new board", gap, "s", must=at_most(10))
    yield Figure(f"{work}: the daemon's peak memory", megabytes, "MB", must=at_most(200))


async def _watch(daemon, pack, boards):
    """Adds the time and the counts of each board, until all of the tasks have ended."""
    async with contextlib.aclosing(daemon.client.boards(pack)) as stream:
        async for board in stream:
            boards.append((time.monotonic(), board.counts))
            if board.is_over:
                return
