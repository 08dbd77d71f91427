"""Converts a store of format 5 or older, whose records are JSON, to the compact format.

The new store is built in a file beside the old one, and takes its name in one step when it is whole.
A kill at any moment therefore leaves one whole store, and the next start begins again.
"""

import contextlib
import itertools
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import structlog
from msgspec import DecodeError, Struct, convert, json

from monitor.model.errors import UsageError
from monitor.model.observations import Factory, Observation
from monitor.model.records import Event, Job
from monitor.model.samples import Sample
from monitor.model.status import Cause, JobStatus
from monitor.rules.advice.problem_table import ProblemTable
from monitor.rules.jobs.tracked import PendingEviction, SeenEvents, TrackedAttempt, TrackedJob
from monitor.store import disk_errors, schema
from monitor.store.event_rows import EventRows
from monitor.store.job_rows import JobRows, mark_damaged
from monitor.store.old_problems import OldProblems
from monitor.store.source_store import factories_write
from monitor.store.writes import run_writes

_ROWS_AT_ONCE = 5000
_PROGRESS_SECONDS = 2
# The new store is under a third of the size of a large old one.
_ROOM_SHARE, _ROOM_BYTES = 0.4, 1024 * 1024
# The tables whose rows stay as they are, by their new names.
_COPIED = {
    "sources": "sources",
    "patterns": "patterns",
    "positions": "positions",
    "sinks": "sinks",
    "sink_failures": "sink_troubles",
    "group_totals": "tallies",
    "group_cursors": "tallied",
    "announced": "said",
    "submit_records": "submissions",
}
_OLD_JOBS = """SELECT id, source, cluster, proc, born, status, since, owner, batch, log, stored_at,
        CAST(record AS BLOB), CAST(memory AS BLOB), (SELECT json_group_array(log) FROM old.job_logs WHERE job = j.id),
        EXISTS (SELECT 1 FROM old.jobs n
                WHERE (n.cluster, n.proc, +n.source) = (j.cluster, j.proc, j.source) AND n.id != j.id)
    FROM old.jobs j ORDER BY id"""


class _OldEviction(Struct):
    evidence: Observation
    file: int
    backfill: bool


class _OldTracking(Struct):
    """What the rules remembered about a job, under the names of format 5."""

    born: float
    heard: float = 0
    as_of: float = 0
    cause: Cause | None = None
    backfill: bool = False
    announced: tuple[int, ...] = ()
    polled: float = 0
    global_id: str | None = None
    scheduler_address: str | None = None
    applied: SeenEvents | None = None
    files: dict[int, SeenEvents] | None = None
    eviction: _OldEviction | None = None
    before_missing: JobStatus | None = None
    running_since: float | None = None
    run_seconds: float = 0
    executing: bool = False
    samples: tuple[Sample, ...] = ()


def upgrade_store(
    path: Path, format: int, progress: Callable[[str], None], problem_table_of: Callable[[str], ProblemTable]
) -> None:
    """Replaces the store with one of the latest format. Raises UsageError, and changes nothing, if there is no room."""
    draft = path.with_name(f"{path.name}.upgrading")
    draft.unlink(missing_ok=True)
    needed = int(sum(part.stat().st_size for part in path.parent.glob(f"{path.name}*") if part.is_file()) * _ROOM_SHARE)
    if (free := shutil.disk_usage(path.parent).free) < needed + _ROOM_BYTES:
        raise _no_room(path, f"It needs {(needed + _ROOM_BYTES) / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free")
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as old:
            schema.migrate(old, format, schema.COMPACT_FORMAT - 1)
            # This empties the old store's WAL into it and deletes that, which would otherwise damage the new store.
            old.execute("PRAGMA journal_mode = MEMORY")
        draft.touch(0o600)
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as new:
            _fill(new, path, progress, OldProblems(new, problem_table_of))
        schema.replace_durably(draft, path)
    except (sqlite3.Error, OSError) as error:
        if disk_errors.may_pass(error):
            raise _no_room(path, f"The cause is that {disk_errors.cause_of(path, error)}") from None
        raise
    finally:
        draft.unlink(missing_ok=True)
    structlog.get_logger().info("store was upgraded", format=schema.latest_format())


def _no_room(path: Path, why: str) -> UsageError:
    return UsageError(
        f"Can't upgrade the store {path} to the new format. {why}. Nothing is lost. Mend that, and start again."
    )


def _fill(new: sqlite3.Connection, path: Path, progress: Callable[[str], None], problems: OldProblems) -> None:
    new.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000")
    schema.create_tables(new, "")
    new.execute("ATTACH ? AS old", [os.fspath(path)])
    [(total,)] = new.execute("SELECT (SELECT count(*) FROM old.jobs) + (SELECT count(*) FROM old.events)")
    done, due = 0, time.monotonic()
    new.execute("BEGIN")
    for count in itertools.chain([0], _convert_jobs(new, problems), _convert_events(new, problems)):
        done += count
        if time.monotonic() >= due:
            due, line = time.monotonic() + _PROGRESS_SECONDS, f"{done:,} of {total:,} records"
            structlog.get_logger().info("upgrading the store", done=line)
            progress(f"upgrading the store: {line}")
    for source, record in new.execute("SELECT source, CAST(record AS BLOB) FROM old.factories").fetchall():
        try:
            run_writes(new, [factories_write(source, [json.decode(record, type=Factory)])])
        except (DecodeError, UnicodeDecodeError):
            structlog.get_logger().error("a stored record is damaged", record=f"a job factory of {source}")
    for table, old_table in _COPIED.items():
        new.execute(f"INSERT INTO main.{table} SELECT * FROM old.{old_table}")
    new.execute("UPDATE main.meta SET (store_id, last_seq, pruned_seq) = (SELECT * FROM old.meta)")
    new.execute("COMMIT")


def _convert_jobs(new: sqlite3.Connection, problems: OldProblems) -> Iterator[int]:
    """Yields the number of jobs in each batch that it has converted."""
    old = new.execute(_OLD_JOBS)
    while batch := old.fetchmany(_ROWS_AT_ONCE):
        rows = JobRows(stored_at=min(row[10] for row in batch))
        for row in batch:
            job = _convert_job(row)
            problems.add_to(job)
            rows.add([job], stored_at=row[10])
        run_writes(new, rows.writes())
        yield len(batch)


def _convert_events(new: sqlite3.Connection, problems: OldProblems) -> Iterator[int]:
    """Yields the number of events in each batch that it has converted."""
    old = new.execute(
        "SELECT seq, stored_at, job, source, status, time, CAST(record AS BLOB) FROM old.events ORDER BY seq"
    )
    while batch := old.fetchmany(_ROWS_AT_ONCE):
        rows = EventRows()
        for _, _, job_row, source, status, seconds, record in batch:
            try:
                event = json.decode(record, type=Event)
            except (DecodeError, UnicodeDecodeError):
                rows.add_damaged(job_row, source, status, seconds)
            else:
                event.problem = problems.of_event(job_row, event)
                rows.add(job_row, event)
        run_writes(new, rows.writes([row[0] for row in batch], [row[1] for row in batch]))
        yield len(batch)


def _convert_job(row: tuple[Any, ...]) -> TrackedJob:
    id, source, cluster, proc, first_seen_at, status, since, owner, batch, log, _, record, tracking, logs, shares_id = (
        row
    )
    job = TrackedJob.new(source, f"{cluster}.{proc}", str(int(first_seen_at)), first_seen_at)
    job.row, job.status, job.since, job.owner, job.batch, job.log = id, JobStatus(status), since, owner, batch, log
    job.seen_in_logs, job.shares_id = tuple(json.decode(logs)), bool(shares_id)
    try:
        _add_public_record(job, json.decode(record, type=Job))
        _add_tracking(job, json.decode(tracking, type=_OldTracking))
    except (DecodeError, UnicodeDecodeError):
        mark_damaged(job)
        structlog.get_logger().error("a stored record is damaged", record=f"job {source}/{job.id}")
    return job


def _add_public_record(job: TrackedJob, old: Job) -> None:
    job.id, job.submission, job.dag, job.hosts = old.job, old.submission, old.dag, tuple(old.hosts)
    for name in [
        "activity",
        "reason",
        "exit_code",
        "signal",
        "hold_code",
        "hold_subcode",
        "starts",
        "account",
        "queue",
        "node",
    ]:
        setattr(job, name, getattr(old, name))
    job.workdir, job.stdout, job.stderr = old.workdir, old.stdout, old.stderr
    job.submitted_at, job.started_at, job.ended_at = map(_seconds, (old.submitted_at, old.started_at, old.ended_at))
    for name in old.usage.__struct_fields__:
        setattr(job, name, getattr(old.usage, name))
    for name in old.request.__struct_fields__:
        setattr(job, f"requested_{name}", getattr(old.request, name))
    job.attempts = tuple(
        TrackedAttempt(
            each.started_at.timestamp(),
            each.host,
            _seconds(each.ended_at),
            convert(each.cause, Cause | None),
            each.cpu_seconds,
            each.memory_bytes,
            each.disk_bytes,
        )
        for each in old.attempts
    )


def _add_tracking(job: TrackedJob, old: _OldTracking) -> None:
    job.last_evidence_at, job.status_as_of, job.status_cause = old.heard, old.as_of, old.cause
    job.backfill, job.submit_seconds, job.first_polled_at = old.backfill, old.announced, old.polled
    job.global_id, job.scheduler_address = old.global_id, old.scheduler_address
    job.applied, job.files = old.applied or SeenEvents(), old.files or {}
    if old.eviction:
        job.eviction = PendingEviction(old.eviction.evidence, old.eviction.file, old.eviction.backfill)
    job.status_before_missing, job.running_since = old.before_missing, old.running_since
    job.logged_run_seconds, job.is_executing = old.run_seconds, old.executing
    job.samples = tuple((each.time.timestamp(), each.memory_bytes, each.disk_bytes) for each in old.samples)


def _seconds(moment: datetime | None) -> float | None:
    return None if moment is None else moment.timestamp()
