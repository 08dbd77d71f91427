"""Remembers where output files went when they were moved aside for a rerun."""

from collections.abc import Iterable, Mapping

from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.store.conditions import json_list
from monitor.store.database import Database


async def save(db: Database, source: str, kept: Mapping[str, str], now: float) -> None:
    """Commits the new name of each path, for all the jobs that have ended by now on the scheduler's clock."""
    insert = "INSERT OR REPLACE INTO kept_outputs VALUES (?, ?, ?, (SELECT max(id) FROM jobs), ?)"
    await db.commit([(insert, [(source, path, kept_as, now) for path, kept_as in kept.items()])])


async def places(db: Database, source: str, files: Iterable[tuple[Job, str]]) -> dict[tuple[str, str, str], str]:
    """Returns the new name of each of these jobs' files that was moved, by the job's id and submission and the path."""
    listed = [
        (*split_id(job.job), job.submission, path, job.ended_at.timestamp()) for job, path in files if job.ended_at
    ]
    rows = await db.many_rows(
        "k.rowid, j.name, j.submission, k.path, k.kept_as",
        """json_each(?2) w CROSS JOIN kept_outputs k ON k.source = ?1 AND k.path = json_extract(w.value, '$[3]')
           CROSS JOIN jobs j INDEXED BY jobs_by_id
           ON j.cluster = json_extract(w.value, '$[0]') AND j.proc = json_extract(w.value, '$[1]')
           WHERE j.source = ?1 AND j.submission = json_extract(w.value, '$[2]')
           AND j.id <= k.last_row AND json_extract(w.value, '$[4]') <= k.kept_at""",
        [source, json_list(listed)],
    )
    # The first move after a job's end has its file, and any later one has that of a later try.
    return {(job, submission, path): kept_as for _, job, submission, path, kept_as in sorted(rows, reverse=True)}


async def place_of(db: Database, job: Job, path: str) -> str:
    """Returns where the file is now that the job wrote to this path."""
    return next(iter((await places(db, job.source, [(job, path)])).values()), path)
