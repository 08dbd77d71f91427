"""Adds the jobs of a store that is older than the totals of use to those totals."""

import contextlib
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS, decode_job
from monitor.store.usage_sums import UsageRows
from monitor.store.writes import run_writes

JOBS_PER_COMMIT = 10_000
_PROGRESS_SECONDS = 2


def backfill_usage(path: Path, progress: Callable[[str], None]) -> None:
    """Adds the jobs that are left, if any. Each commit says how far it got, so a start after a crash goes on."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        if not db.execute("SELECT 1 FROM usage_backfill").fetchall():
            return
        [(done, total)] = db.execute("SELECT total(id <= (SELECT done FROM usage_backfill)), count(*) FROM jobs")
        due = time.monotonic()
        while True:
            if time.monotonic() >= due:
                due, line = time.monotonic() + _PROGRESS_SECONDS, f"{done:,.0f} of {total:,} jobs"
                structlog.get_logger().info("upgrading the store", done=line)
                progress(f"upgrading the store: {line}")
            if not (count := _add_next_jobs(db)):
                return
            done += count


def _add_next_jobs(db: sqlite3.Connection) -> int:
    query = f"""SELECT {JOB_COLUMNS} FROM jobs j {JOB_JOINS}
                WHERE j.id > (SELECT done FROM usage_backfill) ORDER BY j.id LIMIT {JOBS_PER_COMMIT}"""
    with db:
        db.execute("BEGIN IMMEDIATE")
        jobs, rows = [decode_job(row)[0] for row in db.execute(query)], UsageRows()
        if jobs:
            rows.add(jobs)
            run_writes(db, [*rows.writes(), ("UPDATE usage_backfill SET done = ?", [(jobs[-1].row,)])])
        else:
            db.execute("DELETE FROM usage_backfill")
    return len(jobs)
