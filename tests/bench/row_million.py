"""A store of a million jobs: filling it, asking it, and starting on it."""

import random
import shutil
import time
from collections import Counter, defaultdict

import aiohttp

from monitor.model.times import to_datetime
from tests.bench.catching_up import catch_up
from tests.bench.rows import Figure, at_most, percentile
from tests.support import long_logs
from tests.support.daemon import Daemon

_ROUNDS = 100


async def measure(bench):
    jobs, log, daemon = bench.size(1_000_000, least=10), bench.folder / "job.log", Daemon(bench.folder)
    try:
        tenth = await catch_up(daemon, log, long_logs.uniform(log, jobs // 10).counts)
        await daemon.stop()
        shutil.rmtree(daemon.state_dir)
        whole = await catch_up(daemon, log, long_logs.uniform(log, jobs).counts)
        work, smaller = f"Catch-up, {jobs:,} jobs", f"{jobs // 10:,} jobs"
        yield Figure(work, whole.seconds, "s", at_most(12, of_peer=True), None, tenth.seconds, smaller)
        flat = at_most(1.1, of_peer=True)
        yield Figure(f"{work}, peak memory", whole.megabytes, "MB", at_most(113), flat, tenth.megabytes, smaller)

        async for figure in _queries(daemon, log, jobs):
            yield figure

        await daemon.kill()
        began = time.monotonic()
        await daemon.start()
        assert (await daemon.client.summary()).total >= jobs
        yield Figure("Restart on that store after kill -9, until it answers", time.monotonic() - began, "s", at_most(2))
    finally:
        await daemon.stop()
        await daemon.client.close()


async def _queries(daemon, log, jobs):
    more = log.with_name("more.log")
    counts = Counter(long_logs.mixed(more, jobs // 10, first_cluster=jobs).counts) + Counter(completed=jobs)
    questions = _questions(log, more, jobs)
    async with aiohttp.ClientSession("http://jobtrail", connector=aiohttp.UnixConnector(str(daemon.socket))) as session:

        async def ask_all(times):
            for kind, path in next(questions):
                began = time.monotonic()
                async with session.get(path, raise_for_status=True) as response:
                    await response.read()
                times[kind].append((time.monotonic() - began) * 1000)

        busy, quiet = defaultdict(list), defaultdict(list)
        await daemon.client.track(more)
        while not busy or (len(busy["one job"]) < _ROUNDS and (await daemon.client.summary()).counts != counts):
            await ask_all(busy)
        await daemon.client.refresh()
        assert (await daemon.client.summary()).counts == counts
        for _ in range(_ROUNDS):
            await ask_all(quiet)

    for times, when, limits in [(quiet, "", (5, 20, 50)), (busy, ", during a catch-up", (100, 100, 100))]:
        p95 = {kind: percentile(each, 95) for kind, each in times.items()}
        worst = {
            "one job": p95.pop("one job"),
            "the summary": p95.pop("the summary"),
            "slowest page": max(p95.values()),
        }
        for (kind, milliseconds), limit in zip(worst.items(), limits, strict=True):
            yield Figure(f"Query at {jobs:,} jobs{when}: {kind}, p95", milliseconds, "ms", at_most(limit))


def _questions(log, more, jobs):
    """Rounds of (kind, path). Pages are of 1,000 jobs, under selectors that match all, some, the last and none."""
    chance = random.Random(1)
    while True:
        cluster, proc = divmod(chance.randrange(jobs), 1000)
        since = to_datetime(long_logs.START + chance.randrange(jobs) * 0.8).strftime("%Y-%m-%dT%H:%M:%SZ")
        cursor = f"cursor={cluster + 1}-{proc}-0"
        pages = {
            "all": cursor,
            "common status": f"status=completed&{cursor}",
            "rare statuses": "status=failed,removed,held",
            "cluster": f"id={cluster + 1}",
            "batch": "batch=absent*",
            "owner": "owner=nobody",
            "dag": f"dag={cluster + 1}",
            "log": f"log={log}&{cursor}",
            "last log": f"log={more}",
            "log and status": f"log={log}&status=removed",
            "since": f"since={since}",
            "log and since": f"log={log}&since={since}",
        }
        yield [
            ("one job", f"/v1/jobs/local/{cluster + 1}.{proc}"),
            ("the summary", "/v1/summary"),
            *((kind, f"/v1/jobs?{query}") for kind, query in pages.items()),
        ]
