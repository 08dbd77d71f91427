"""Totals of use, and a scrape of the metrics, on a million jobs of 15 owners."""

import json
import time

import aiohttp

from monitor.model.times import to_datetime
from monitor.store.database import Database
from monitor.store.job_rows import JobRows
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs
from tests.bench.catching_up import catch_up, timed
from tests.bench.rows import Figure, at_most
from tests.support import long_logs
from tests.support.api import sql
from tests.support.daemon import JOBTRAIL, Daemon

_OWNERS = 15
_COPIES = 50
_TIMES = "first_seen_at", "submitted_at", "started_at", "ended_at", "since"


async def measure(bench):
    jobs, log, daemon = bench.size(20_000, least=100) * _COPIES, bench.folder / "job.log", Daemon(bench.folder)
    store = daemon.state_dir / "jobtrail.db"
    try:
        await catch_up(daemon, log, long_logs.mixed(log, jobs // _COPIES).counts)
        await daemon.stop()
        await _copy_jobs(store)
        await daemon.start(log, "--poll-interval", "off")
        [(last,)] = sql(store, "SELECT max(latest) FROM categories")
        start, end = (to_datetime(long_logs.START + share * (last - long_logs.START)) for share in (0.31, 0.83))
        period = "--from", start.isoformat(), "--to", end.isoformat()
        for name, flags, must in [
            ("by owner", ("--by", "owner"), at_most(1)),
            ("by owner, in a period", ("--by", "owner", *period), at_most(1)),
            ("by day", ("--by", "day"), None),
            ("by host", ("--by", "host"), None),
        ]:
            seconds, totals = await _report(daemon, flags)
            assert totals["total"]["jobs"] == jobs or (period[0] in flags and jobs / 3 < totals["total"]["jobs"] < jobs)
            assert "owner" not in flags or len(totals["rows"]) >= _OWNERS
            yield Figure(f"report {name}, at {jobs:,} jobs, the whole process", seconds, "s", must)
        yield Figure(
            f"A scrape of the metrics at {jobs:,} jobs", await _scrape_milliseconds(daemon), "ms", at_most(200)
        )
    finally:
        await daemon.stop()
        await daemon.client.close()


async def _copy_jobs(store):
    """Stores the jobs again and again, each time later. A log names no owner, so the copies are given theirs here."""
    async with Database.open(store) as db:
        jobs = await read_tracked_jobs(db, "jobs j", "1", [], Purpose.BACKGROUND)
        seconds = max(job.since for job in jobs) - long_logs.START
        for copy in range(1, _COPIES):
            for number, job in enumerate(jobs):
                job.id, job.owner = f"{copy * 1000 + number // 1000}.{number % 1000}", f"user{number % _OWNERS}"
                job.row, job.counted_in = db.new_job_row(), None
                for record in (job, *job.attempts):
                    for name in set(_TIMES).intersection(record.__struct_fields__):
                        setattr(record, name, getattr(record, name) + seconds)
            rows = JobRows(time.time())
            rows.add(jobs)
            await db.commit(rows.writes())


async def _report(daemon, flags):
    """The median of three runs, and what the command printed."""
    times = []
    for _ in range(3):
        seconds, printed = await timed(JOBTRAIL, "report", "--socket", daemon.socket, "--json", *flags)
        times.append(seconds)
    return sorted(times)[1], json.loads(printed)


async def _scrape_milliseconds(daemon):
    async with aiohttp.ClientSession("http://jobtrail", connector=aiohttp.UnixConnector(str(daemon.socket))) as session:
        began = time.monotonic()
        async with session.get("/metrics", raise_for_status=True) as response:
            assert "jobtrail_held_core_seconds_total" in await response.text()
        return (time.monotonic() - began) * 1000
