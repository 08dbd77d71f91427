"""Reads jobs and events from the store. A damaged record is named, and spoils no other."""

from collections.abc import Sequence
from typing import Any

from monitor.model.ids import cluster_order
from monitor.model.pacing import let_other_tasks_run
from monitor.model.records import Event
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.database import Database
from monitor.store.event_rows import decode_event
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS, decode_job
from monitor.store.readers import Purpose

# A few milliseconds' work. A client's page is read without a pause, as each costs it a share of any catch-up.
_AT_ONCE = 600


async def read_tracked_jobs(
    db: Database, tables: str, condition: str, parameters: Sequence[Any], purpose: Purpose
) -> list[TrackedJob]:
    """Returns the jobs `j` of these tables that meet the condition, in the order of their ids and then their rows."""
    rows = await db.many_rows(JOB_COLUMNS, f"{tables} {JOB_JOINS} WHERE {condition}", parameters, purpose)
    rows.sort(key=lambda row: (cluster_order(row[0]), row[1], row[2]))
    jobs = []
    for count, row in enumerate(rows, 1):
        jobs.append(job_of_row(db, row))
        if count % _AT_ONCE == 0:
            await let_other_tasks_run()
    return jobs


def job_of_row(db: Database, row: Sequence[Any]) -> TrackedJob:
    """Decodes a row that starts with `JOB_COLUMNS`."""
    job, is_damaged = decode_job(row)
    if is_damaged:
        db.note_damaged(f"job {job.source}/{job.id}")
    return job


def event_of_row(db: Database, row: Sequence[Any]) -> Event | None:
    """Decodes a row that starts with `EVENT_COLUMNS`. Returns None if nothing is left of the event."""
    event, is_damaged = decode_event(db.store_id, row)
    if is_damaged:
        db.note_damaged(f"event {row[0]}")
    return event
