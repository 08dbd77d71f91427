"""What clients and sinks ask of the store. Records stay encoded: most readers only pass them on."""

import re
from typing import NamedTuple

from msgspec import Raw

from monitor.model.errors import CursorGone, UsageError
from monitor.model.selector import IdPattern, Selector
from monitor.rules.jobs.tracked import TrackingState
from monitor.store import conditions, query_plans
from monitor.store.database import Database
from monitor.store.summaries import summary

__all__ = ["EventPage", "JobPage", "check_cursor", "events", "job_details", "jobs", "summary"]


class JobPage(NamedTuple):
    # Each job's row and record.
    jobs: list[tuple[int, bytes]]
    next: str | None


class EventPage(NamedTuple):
    # Each event's seq and record.
    events: list[tuple[int, bytes]]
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
    return JobPage([(row, record) for _, _, row, record in rows[:limit]], following)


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
    return EventPage(rows, rows[-1][0] if len(rows) == limit else max(last, after))


def check_cursor(db: Database, after: int) -> None:
    if after > db.last_seq:
        raise CursorGone(f"This store has no event {after}: its last is {db.last_seq}. Start again from 0.")
    if 0 < after < db.pruned_seq:
        raise CursorGone(f"Events up to {db.pruned_seq} have been pruned. Start again from 0, the oldest kept.")
