"""Gives a sink what a job ran and what it wrote to stderr only if its key `include` asks for that."""

import asyncio
import time
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from monitor.model.privacy import reason_without_command
from monitor.model.records import Event
from monitor.model.status import JobStatus
from monitor.store import sink_events, submit_records
from monitor.store.database import Database
from monitor.store.sink_events import StoredEvent

COMMAND, PARAMS, STDERR = PRIVATE_PARTS = ("command", "params", "stderr")
_RECHECK_SECONDS = 0.1


async def wait_for_table_rows(db: Database, after: int, end: int, seconds: float) -> None:
    """Waits while the events in a range may be of a table's jobs that were seen before their submit was recorded.

    It waits for as long as the submit runs, and for up to `seconds` if it is over but gave no clear answer.
    """
    began = time.monotonic()
    for first in await submit_records.intents(db):
        if first.request and first.request.table_id and await submit_records.may_have_events(db, first, after, end):
            while intent := await submit_records.intent_with_key(db, first.context.key):
                is_running = not intent.over_at and time.time() < intent.began_at + submit_records.LONGEST_SECONDS
                if not is_running and time.monotonic() - began > seconds:
                    break
                await asyncio.sleep(_RECHECK_SECONDS)


async def fill_in(db: Database, rows: Sequence[StoredEvent], include: Collection[str]) -> None:
    """Gives each of these events the parts of its job that `include` names, and takes the others out."""
    of_jobs = [row for row in rows if row.event.job] if include else []
    if of_jobs and (COMMAND in include or PARAMS in include):
        jobs = await sink_events.jobs_of(db, of_jobs)
        for row in of_jobs:
            if job := jobs.get(row.job_row):
                row.event.command, row.event.params = job.command, job.params
    if STDERR in include and (failures := [row for row in of_jobs if row.event.to is JobStatus.FAILED]):
        lines = await sink_events.stderr_lines_of(db, failures)
        for row in failures:
            row.event.stderr_line = lines.get(row.job_row)
    for row in rows:
        withhold(row.event, include)


def withhold(event: Event, include: Collection[str]) -> None:
    """Takes the parts that `include` does not name out of an event."""
    if PARAMS not in include:
        event.params = None
    if STDERR not in include:
        event.stderr_line = None
    if COMMAND in include:
        return
    event.command = None
    event.reason = event.reason and reason_without_command(event.reason)
    if (problem := event.problem) and (summary := reason_without_command(problem.summary)) != problem.summary:
        event.problem = replace(problem, summary=summary, heading=reason_without_command(problem.heading))
