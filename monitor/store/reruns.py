"""Keeps the links between a job's tries. A link is open until its new try is stored, and complete from then on."""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from monitor.model.ids import ClusterId, split_id
from monitor.model.records import Job
from monitor.model.responses import Try
from monitor.model.selector import Selector
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import conditions
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS
from monitor.store.readers import Purpose
from monitor.store.records import job_of_row, read_tracked_jobs
from monitor.store.writes import Write

# Unless a factory is to make it, a job shows up within this long of its submit or never.
_LATE_SECONDS = 600
# The jobs `j` of the source ?1 that the parameter ?2 lists, each as a `w` of [cluster, proc, submission, ...].
_LISTED_JOBS = """json_each(?2) w CROSS JOIN jobs j INDEXED BY jobs_by_id
    ON j.cluster = json_extract(w.value, '$[0]') AND j.proc = json_extract(w.value, '$[1]')
    AND j.source = ?1 AND j.submission = json_extract(w.value, '$[2]')"""


# The id and the submission of a job, and the id of its new try.
Link = tuple[str, str, str]


class NextTry(NamedTuple):
    """What a job was rerun as."""

    id: str
    # None for a rerun by hand.
    policy: str | None


class OpenLink(NamedTuple):
    """A link whose new try has not been stored as such."""

    old_row: int
    old_id: str
    new_id: str
    policy: str | None
    # By the scheduler's clock. A job that is older has only the same id as the new try.
    submitted_at: float


async def next_tries(db: Database, source: str, jobs: Iterable[Job]) -> dict[str, NextTry]:
    """Returns, by its id, what each of these jobs was rerun as. Unlike `rerun_as`, that includes unmade jobs."""
    rest = f"{_LISTED_JOBS} CROSS JOIN reruns r ON r.old = j.id"
    listed = json_list((*split_id(job.job), job.submission) for job in jobs)
    rows = await db.many_rows("r.old_id, r.new_id, r.policy", rest, [source, listed])
    return {old_id: NextTry(new_id, policy) for old_id, new_id, policy in rows}


async def count_links(db: Database) -> int:
    """Returns how many links are complete, which changes whenever a new try is stored."""
    [(count,)] = await db.rows("SELECT count(*) FROM reruns WHERE new IS NOT NULL", (), Purpose.CLIENT)
    return int(count)


async def replacements(db: Database, selector: Selector) -> dict[str, str]:
    """Returns the next try of each job that the selector leaves out for having one, both as "source/job/submission"."""
    where = conditions.on_jobs(replace(selector, only_replaced=True))
    rows = await db.many_rows(
        ", ".join(f"{job}.source || '/' || {job}.name || '/' || {job}.submission" for job in "jn"),
        f"reruns r CROSS JOIN jobs j ON j.id = r.old CROSS JOIN jobs n ON n.id = r.new WHERE {where}",
        where.parameters,
        Purpose.CLIENT,
    )
    return dict(rows)


async def tries_of(db: Database, job: Job) -> list[Try]:
    """Returns every try of a job that has had several, from the first."""
    rows = await db.many_rows(
        f"{JOB_COLUMNS}, (SELECT policy FROM reruns WHERE new = j.id)",
        f"""(WITH RECURSIVE tries (job) AS (
                 SELECT j.id FROM {_LISTED_JOBS}
                 UNION SELECT CASE WHEN old = job THEN new ELSE old END
                 FROM tries CROSS JOIN reruns WHERE old = job OR new = job)
             SELECT job FROM tries) t CROSS JOIN jobs j ON j.id = t.job {JOB_JOINS}""",
        [job.source, json_list([(*split_id(job.job), job.submission)])],
        Purpose.CLIENT,
    )
    tries = [Try(**asdict(to_job(job_of_row(db, row))), policy=row[-1]) for row in rows]
    return sorted(tries, key=lambda each: each.try_number) if len(tries) > 1 else []


class LinkStore:
    """Reads and writes the links of one source."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def add(self, links: Sequence[Link], policy: str | None, submitted_at: float) -> None:
        """Commits an open link from each job to the id of its new try, unless the job has a link."""
        statement = f"""INSERT OR IGNORE INTO reruns
            SELECT j.id, j.source, j.name, j.cluster, json_extract(w.value, '$[3]'), json_extract(w.value, '$[4]'), ?3,
                   CASE WHEN ?3 IS NOT NULL THEN coalesce((SELECT origin FROM reruns WHERE new = j.id), j.id) END,
                   ?4, ?5, NULL
            FROM {_LISTED_JOBS}"""
        listed = json_list((*split_id(old), submission, new, split_id(new)[0]) for old, submission, new in links)
        await self._db.commit([(statement, [(self._source, listed, policy, submitted_at, time.time())])])

    async def open_clusters(self) -> set[ClusterId]:
        """Returns the clusters in which a new try is expected."""
        rest = "(SELECT DISTINCT new_cluster FROM reruns WHERE new IS NULL AND source = ?)"
        return {cluster for (cluster,) in await self._db.many_rows("new_cluster", rest, [self._source], Purpose.INGEST)}

    async def open_links(self, new_ids: Collection[str]) -> list[OpenLink]:
        """Returns the open links to these ids."""
        rows = await self._db.many_rows(
            "old, old_id, new_id, policy, submitted_at",
            f"reruns INDEXED BY reruns_by_new WHERE new IS NULL AND source = ? AND new_id IN {EACH}",
            [self._source, json_list(new_ids)],
            Purpose.INGEST,
        )
        return [OpenLink(*row) for row in rows]

    async def tasks(self, ids: Collection[str]) -> list[TrackedJob]:
        """Returns those of these tasks that are stored."""
        return await read_tracked_jobs(
            self._db,
            """json_each(?) w CROSS JOIN jobs j INDEXED BY jobs_by_id
               ON j.cluster = json_extract(w.value, '$[0]') AND j.proc = json_extract(w.value, '$[1]')""",
            "j.source = ?",
            [json_list(map(split_id, ids)), self._source],
            Purpose.INGEST,
        )

    async def unanswered_submits(self) -> list[str]:
        """Returns the keys of the submits of reruns that may have made jobs, and have no links yet."""
        rows = await self._db.rows(
            """SELECT i.key FROM (SELECT key, CAST(record AS TEXT) AS text FROM submit_intents) i
               WHERE json_extract(text, '$.source') = ?1 AND json_extract(text, '$.rerun') IS NOT NULL
               AND coalesce(json_extract(text, '$.over_at'), ?2) >= ?2
               AND NOT EXISTS (SELECT 1 FROM submit_records s CROSS JOIN reruns r ON r.new_cluster = s.cluster
                               WHERE s.key = i.key AND r.source = s.source AND r.stored_at >= s.stored_at)""",
            [self._source, time.time() - _LATE_SECONDS],
            Purpose.INGEST,
        )
        return [key for (key,) in rows]

    async def drop_hopeless(self) -> None:
        """Deletes the open links whose new tries will never exist, so that the old ones count as the last."""
        hopeless = """reruns WHERE new IS NULL AND source = ?1 AND coalesce(
            (SELECT NOT open AND (unmade IS NOT 0 OR stored_at < ?2) FROM factories
             WHERE source = ?1 AND cluster = new_cluster), stored_at < ?2)"""
        parameters = [self._source, time.time() - _LATE_SECONDS]
        if await self._db.rows(f"SELECT 1 FROM {hopeless} LIMIT 1", parameters, Purpose.INGEST):
            await self._db.commit([(f"DELETE FROM {hopeless}", [parameters])])


def completion_write(rows: Sequence[tuple[int, int]]) -> Write:
    """Returns the write that completes links, each given as the rows of its old try and its new one."""
    return "UPDATE reruns SET new = ?2 WHERE old = ?1", rows
