"""What clients and sinks ask of the store."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from msgspec import Raw

from monitor.model.errors import CursorGone, UsageError
from monitor.model.records import Event, Job
from monitor.model.selector import IdPattern, Selector
from monitor.rules.jobs.tracked import TrackingState
from monitor.store import conditions, query_plans
from monitor.store.database import Database
from monitor.store.summaries import summary

__all__ = [
    "EventPage",
    "JobPage",
    "all_jobs",
    "check_cursor",
    "count_transitions",
    "events",
    "job_details",
    "jobs",
    "sources_holding",
    "summary",
]

_PAGE = 1000


class JobPage(NamedTuple):
    # Each job's row and record.
    jobs: list[tuple[int, Job]]
    next: str | None


class EventPage(NamedTuple):
    events: list[Event]
    next: int


async def jobs(db: Database, selector: Selector, cursor: str | None, limit: int) -> JobPage:
    if cursor and not re.fullmatch(r"\d{1,18}-\d{1,18}-\d{1,18}", cursor, re.ASCII):
        raise UsageError(f'"{cursor[:80]}" is not a cursor. Pass the "next" of the page before.')
    selects, parameters = [], []
    for tables, where, order in await query_plans.plan(db, selector, for_page=True):
        if cursor:
            where.add(f"({order}) > (?, ?, ?)", *map(int, cursor.split("-")))
        selects.append(f"SELECT * FROM (SELECT {order} FROM {tables} WHERE {where} ORDER BY 1, 2, 3 LIMIT ?)")
        parameters += [*where.parameters, limit + 1]
    # Only keys are sorted. The records are fetched for those that make the page.
    rows = await db.rows(
        f"""WITH page (cluster, proc, job) AS ({" UNION ALL ".join(selects)})
            SELECT page.*, record FROM page CROSS JOIN jobs ON id = job""",
        parameters,
        for_client=True,
        long_answer=limit > 1,
    )
    rows.sort()
    following = "-".join(map(str, rows[limit - 1][:3])) if len(rows) > limit else None
    return JobPage([(row, db.decode(record, Job)) for _, _, row, record in rows[:limit]], following)


async def all_jobs(db: Database, selector: Selector) -> AsyncIterator[tuple[int, Job]]:
    """Yields every selected job with its row, reading a page at a time."""
    cursor = None
    while True:
        page = await jobs(db, selector, cursor, _PAGE)
        for found in page.jobs:
            yield found
        if (cursor := page.next) is None:
            return


async def sources_holding(db: Database, patterns: Sequence[IdPattern]) -> list[set[str]]:
    """Returns, for each id, the sources that have such a job, or such a cluster with jobs still to make."""
    rows = await db.rows(
        """WITH wanted AS (SELECT key, json_extract(value, '$[0]') AS cluster, json_extract(value, '$[1]') AS proc
                           FROM json_each(?))
           SELECT key, source FROM wanted CROSS JOIN jobs USING (cluster) WHERE wanted.proc IS NULL
           UNION SELECT key, source FROM wanted CROSS JOIN jobs USING (cluster, proc)
           UNION SELECT key, source FROM wanted JOIN factories USING (cluster)
                 WHERE wanted.proc IS NULL AND coalesce(unmade, 1) > 0""",
        [conditions.listed((each.cluster, each.proc) for each in patterns)],
        for_client=True,
    )
    holders: list[set[str]] = [set() for _ in patterns]
    for index, source in rows:
        if patterns[index].source in (None, source):
            holders[index].add(source)
    return holders


async def job_details(db: Database, id: IdPattern, limit: int) -> list[dict[str, object]]:
    """Records with their events and samples. In one query, so that all three are of the same moment."""
    tables, where, _ = query_plans.by_id(Selector(ids=(id,)))
    rows = await db.rows(
        f"""SELECT record, memory, (SELECT CAST(group_concat(record) AS BLOB) FROM (
                SELECT record FROM events e WHERE job = j.id AND {conditions.ABOUT_ONE_JOB} ORDER BY seq))
            FROM {tables} WHERE {where} LIMIT ?""",
        [*where.parameters, limit],
        for_client=True,
    )
    return [
        db.decode(record, dict)
        | {"events": Raw(b"[%b]" % (told or b"")), "samples": db.decode(memory, TrackingState).samples}
        for record, memory, told in rows
    ]


async def events(db: Database, selector: Selector, after: int, limit: int, *, for_client: bool = True) -> EventPage:
    """`after` 0 means the oldest that is kept. The page's `next` also passes over what the selector left out."""
    last, where = db.last_seq, conditions.of_events(selector)
    rows = await db.rows(
        f"""SELECT e.seq, e.record FROM events e LEFT JOIN jobs j ON j.id = e.job
            WHERE e.seq > ? AND e.seq <= ? AND {where} ORDER BY e.seq LIMIT ?""",
        [after, last, *where.parameters, limit],
        for_client=for_client,
    )
    # Checked after the read, in case of pruning meanwhile.
    check_cursor(db, after)
    return EventPage(
        [db.decode(record, Event) for _, record in rows], rows[-1][0] if len(rows) == limit else max(last, after)
    )


def check_cursor(db: Database, after: int) -> None:
    if after > db.last_seq:
        raise CursorGone(f"This store has no event {after}: its last is {db.last_seq}. Start again from 0.")
    if 0 < after < db.pruned_seq:
        raise CursorGone(f"Events up to {db.pruned_seq} have been pruned. Start again from 0, the oldest kept.")


async def count_transitions(db: Database, after: int, until: int) -> list[tuple[str, str, int]]:
    """Returns how many of these events entered each status, as rows of source, status and count."""
    query = "SELECT source, status, count(*) FROM events WHERE seq > ? AND seq <= ? GROUP BY 1, 2"
    return await db.rows(query, [after, until])
