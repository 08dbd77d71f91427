"""Keeps the end of each failed job's stderr, and finds the failures whose stderr is yet to be read."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.rules.advice.stderr_lines import TellingLine
from monitor.rules.jobs.public_records import to_job
from monitor.store import conditions
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs

_PAGE = 5000
_RECHECK_SECONDS = 0.05
# A failure that is still unread after this long waits for a poll or a host, so no view waits for it.
_RECENT_SECONDS = 60
_IS_NEW_FAILURE = f"t.status = '{JobStatus.FAILED}' AND NOT t.backfill"
_IS_UNREAD = "NOT EXISTS (SELECT 1 FROM stderr_tails WHERE job = e.job)"
_EVENTS = "events e CROSS JOIN event_templates t ON t.id = e.template"


class Failure(NamedTuple):
    """The event of a job's failure."""

    seq: int
    job_row: int
    # By our clock.
    stored_at: float


class KeptTail(NamedTuple):
    """The end of one job's stderr."""

    job_row: int
    data: bytes
    line: TellingLine | None


async def last_id(db: Database) -> int:
    """Returns a number that grows whenever a job's stderr is kept."""
    [(last,)] = await db.rows("SELECT coalesce(max(id), 0) FROM stderr_tails", (), Purpose.CLIENT)
    return int(last)


async def telling_lines(db: Database, selector: Selector) -> dict[str, TellingLine]:
    """Returns the telling line of each selected job by "source/job/submission". It is for the daemon's own user."""
    after, last, where = 0, await last_id(db), conditions.on_jobs(selector)
    lines: dict[str, TellingLine] = {}
    while after < last:
        [(end,)] = await db.rows(
            f"SELECT max(id) FROM (SELECT id FROM stderr_tails WHERE id > ? ORDER BY id LIMIT {_PAGE})",
            [after],
            Purpose.CLIENT,
        )
        end = min(end or last, last)
        rows = await db.many_rows(
            "j.source || '/' || j.name || '/' || j.submission, s.line, s.folded",
            f"""stderr_tails s CROSS JOIN jobs j ON j.id = s.job
                WHERE s.id > ? AND s.id <= ? AND s.line IS NOT NULL AND {where}""",
            [after, end, *where.parameters],
            Purpose.CLIENT,
        )
        lines |= {key: TellingLine(text, folded) for key, text, folded in rows}
        after = end
    return lines


async def wait_until_read(db: Database, selector: Selector, seconds: float) -> None:
    """Waits up to this long for the stderr of the selected jobs that have just failed to be kept or given up on."""
    where, until = conditions.on_jobs(replace(selector, since=None)), db.last_seq
    query = f"""SELECT 1 FROM stderr_cursors k CROSS JOIN {_EVENTS} CROSS JOIN jobs j ON j.id = e.job
        WHERE EXISTS (SELECT 1 FROM event_templates t WHERE t.source = k.source AND t.last_seq > k.seq
                      AND {_IS_NEW_FAILURE})
        AND e.seq > k.seq AND e.seq <= ? AND t.source = k.source AND {_IS_NEW_FAILURE} AND {_IS_UNREAD}
        AND e.stored_at > ? AND {where} LIMIT 1"""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while await db.rows(query, [until, time.time() - _RECENT_SECONDS, *where.parameters], Purpose.CLIENT):
                await asyncio.sleep(_RECHECK_SECONDS)


async def tail_of(db: Database, job: Job) -> bytes | None:
    """Returns the end of the job's stderr as it was when the job failed, or None if it was not kept."""
    rows = await db.rows(
        """SELECT s.tail FROM jobs j INDEXED BY jobs_by_id CROSS JOIN stderr_tails s ON s.job = j.id
           WHERE j.cluster = ? AND j.proc = ? AND j.source = ? AND j.submission = ?""",
        [*split_id(job.job), job.source, job.submission],
        Purpose.CLIENT,
    )
    try:
        return zlib.decompress(rows[0][0]) if rows else None
    except zlib.error:
        db.note_damaged(f"stderr of {job.source}/{job.job}")
        return None


class StderrStore:
    """Reads and writes what the keeper of one source's stderr needs."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def cursor(self, first: int) -> int:
        """Returns the `seq` up to which all failures are dealt with. A source that has none is given `first`."""
        if rows := await self._db.rows("SELECT seq FROM stderr_cursors WHERE source = ?", [self._source]):
            return int(rows[0][0])
        await self.save_cursor(first)
        return first

    async def save_cursor(self, seq: int) -> None:
        """Commits that the stderr of each failure up to this event is kept, or can't be."""
        await self._db.commit([("INSERT OR REPLACE INTO stderr_cursors VALUES (?, ?)", [(self._source, seq)])])

    async def failures(self, after: int, until: int) -> list[Failure]:
        """Returns the failures among these events that are not backfill and whose stderr is not kept, in order."""
        rows = await self._db.many_rows(
            "e.seq, e.job, e.stored_at",
            f"{_EVENTS} WHERE e.seq > ? AND e.seq <= ? AND t.source = ? AND {_IS_NEW_FAILURE} AND {_IS_UNREAD}",
            [after, until, self._source],
        )
        return sorted(Failure(*row) for row in rows)

    async def jobs(self, failures: Iterable[Failure]) -> dict[int | None, Job]:
        """Returns the jobs of these failures by their rows."""
        rows = [json_list(failure.job_row for failure in failures)]
        found = await read_tracked_jobs(self._db, "jobs j", f"j.id IN {EACH}", rows, Purpose.BACKGROUND)
        return {job.row: to_job(job) for job in found}

    async def save(self, tails: Iterable[KeptTail]) -> None:
        """Commits these tails, but for any whose job has been pruned meanwhile."""
        rows = await asyncio.to_thread(
            lambda: [(*(tail.line or (None, None)), zlib.compress(tail.data), tail.job_row) for tail in tails]
        )
        insert = """INSERT OR IGNORE INTO stderr_tails (job, line, folded, tail)
                    SELECT id, ?, ?, ? FROM jobs WHERE id = ?"""
        await self._db.commit([(insert, rows)])
