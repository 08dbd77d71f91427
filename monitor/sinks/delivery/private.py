"""Gives a sink what a job ran and what it wrote to stderr only if its key `include` asks for that."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from monitor.model.privacy import reason_without_command
from monitor.model.records import Event
from monitor.model.status import JobStatus
from monitor.store import sink_events
from monitor.store.database import Database
from monitor.store.sink_events import StoredEvent

COMMAND, PARAMS, STDERR = PRIVATE_PARTS = ("command", "params", "stderr")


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
