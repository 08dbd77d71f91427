"""The sums that the store keeps agree with the jobs, after any number of commits, an upgrade and a crash in it."""

import contextlib
import itertools
import sqlite3

import pytest
from msgspec.structs import asdict

from monitor.model.times import to_datetime
from monitor.store import schema, usage_backfill
from tests.support import long_logs
from tests.support.api import sql
from tests.support.logs import append

pytestmark = pytest.mark.slow


def overlap(start, end, period):
    return max(0, (min(end, period[1]) - max(start, period[0])).total_seconds()) / 3600


async def test_any_period_agrees_with_the_jobs_own_attempts(embedded, log, folder, monkeypatch):
    monkeypatch.setattr(long_logs, "_SLOTS", 10)
    long_logs.mixed(folder / "whole", 300, per_cluster=40)
    await embedded.follow(log)
    text = (folder / "whole").read_bytes()
    # So that jobs are stored while they wait, run and are held.
    for start in range(0, len(text), 30_000):
        append(log, text[start : start + 30_000])
        await embedded.client.refresh()
    jobs = (await embedded.jobs()).values()
    moments = [to_datetime(long_logs.START + minutes * 60) for minutes in (-5, 0, 7, 60, 200, 333, 600, 9999)]

    for period in itertools.combinations(moments, 2):
        total = (await embedded.client.totals(from_=period[0], to=period[1])).total
        attempts = [attempt for job in jobs for attempt in job.attempts]
        assert total.core_hours_held == pytest.approx(
            sum(overlap(each.started_at, each.ended_at, period) for each in attempts), abs=1e-5
        )
        assert total.core_hours_evicted == pytest.approx(
            sum(overlap(each.started_at, each.ended_at, period) for each in attempts if each.cause == "evicted"),
            abs=1e-5,
        )
        assert total.queue_hours == pytest.approx(
            sum(overlap(job.submitted_at, job.attempts[0].started_at, period) for job in jobs), abs=1e-5
        )
        assert total.failed == sum(job.status == "failed" and period[0] <= job.ended_at < period[1] for job in jobs)
        # This selector is answered run by run.
        by_run = (await embedded.client.totals(from_=period[0], to=period[1], log=log)).total
        assert asdict(total) == pytest.approx(asdict(by_run), abs=1e-5)


async def test_the_jobs_of_an_older_store_are_added_once_through_a_crash(embedded, log, monkeypatch):
    long_logs.mixed(log, 100)
    await embedded.follow(log)
    expected, store = (await embedded.client.totals(by="host")), embedded.state_dir / "jobtrail.db"
    await embedded.stop()
    with contextlib.closing(sqlite3.connect(store)) as db:
        drops = "".join(f"DROP TABLE {table};" for table in ("runs", "usage_sums", "pruned_usage", "usage_backfill"))
        db.executescript(drops + schema.MIGRATIONS[12])
    commits, run_writes, lines = itertools.count(), usage_backfill.run_writes, []

    def crash_in_the_third(db, writes):
        run_writes(db, writes)
        if next(commits) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(usage_backfill, "JOBS_PER_COMMIT", 30)
    monkeypatch.setattr(usage_backfill, "run_writes", crash_in_the_third)
    for _ in range(2):
        with contextlib.suppress(KeyboardInterrupt):
            usage_backfill.backfill_usage(store, lines.append)
    await embedded.start()

    assert lines == ["upgrading the store: 0 of 100 jobs", "upgrading the store: 60 of 100 jobs"]
    assert sql(store, "SELECT * FROM usage_backfill") == []
    found = await embedded.client.totals(by="host")
    assert (found.rows, asdict(found.total)) == (expected.rows, pytest.approx(asdict(expected.total)))
