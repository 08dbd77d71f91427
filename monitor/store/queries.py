"""What clients and sinks ask of the store. Records stay encoded: most readers only pass them on."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from monitor.model.errors import CursorGone, Refusal
from monitor.model.records import Sample
from monitor.model.reports import Group, Summary
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.model.text import suggest
from monitor.rules.tracked import Memory
from monitor.store import selection
from monitor.store.database import Database

_GROUPS = {
    "source": "j.source",
    "owner": "j.owner",
    "batch": "j.batch",
    "cluster": "j.source || '/' || j.cluster",
    "dag": "j.source || '/' || j.dag || '.0'",
}


class JobPage(NamedTuple):
    # Each job's row and record.
    jobs: list[tuple[int, bytes]]
    next: str | None


class EventPage(NamedTuple):
    # Each event's seq and record.
    events: list[tuple[int, bytes]]
    next: int


async def jobs(db: Database, selector: Selector, cursor: str | None, limit: int) -> JobPage:
    where = selection.of_jobs(selector)
    if cursor:
        if not re.fullmatch(r"\d{1,18}-\d{1,18}-\d{1,18}", cursor, re.ASCII):
            raise Refusal(f'"{cursor[:80]}" is not a cursor. Pass the "next" of the page before.')
        where.add("(j.cluster, j.proc, j.id) > (?, ?, ?)", *map(int, cursor.split("-")))
    rows = await db.rows(
        f"SELECT j.cluster, j.proc, j.id, j.record FROM jobs j WHERE {where} ORDER BY 1, 2, 3 LIMIT ?",
        [*where.parameters, limit + 1],
        for_client=True,
    )
    following = "-".join(map(str, rows[limit - 1][:3])) if len(rows) > limit else None
    return JobPage([(row, record) for _, _, row, record in rows[:limit]], following)


async def samples(db: Database, job_row: int) -> list[Sample]:
    rows = await db.rows("SELECT memory FROM jobs WHERE id = ?", [job_row], for_client=True)
    return db.decode(rows[0][0], Memory).samples if rows else []


async def story(db: Database, job_row: int) -> list[bytes]:
    query = f"SELECT record FROM events e WHERE job = ? AND {selection.ABOUT_ONE_JOB} ORDER BY seq"
    rows = await db.rows(query, [job_row], for_client=True)
    return [record for (record,) in rows]


async def events(db: Database, selector: Selector, after: int, limit: int, *, for_client: bool = True) -> EventPage:
    """`after` 0 means the oldest that is kept. The page's `next` also passes over what the selector left out."""
    last, where = db.last_seq, selection.of_events(selector)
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


async def summary(db: Database, selector: Selector, by: str | None = None) -> Summary:
    if by is not None and by not in _GROUPS:
        raise Refusal(f'Can\'t group by "{by}". {suggest(by, _GROUPS)}')
    name = _GROUPS[by] if by else "NULL"
    of_jobs, of_factories = selection.of_jobs(selector), selection.of_factories(selector)
    # One statement sees one commit, so a job is never counted both as made and as unmade.
    rows = await db.rows(
        f"""SELECT {name}, j.status, count(*), NULL FROM jobs j WHERE {of_jobs} GROUP BY 2{", 1" if by else ""}
            UNION ALL SELECT {name}, '{JobStatus.UNMATERIALIZED}', j.open * coalesce(j.unmade, 0), j.open
            FROM factories j WHERE {of_factories}""",
        of_jobs.parameters + of_factories.parameters,
        for_client=True,
    )
    groups: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    overall: Counter[str] = Counter()
    for group, status, count, _ in rows:
        if count:
            groups[group][status] += count
            overall[status] += count
    is_open = Counter(row[3] for row in rows)
    result = Summary(
        total=overall.total(), counts=dict(overall), open_factories=is_open[1], abandoned_factories=is_open[0]
    )
    if by:
        result.groups = [
            Group(name=group, total=groups[group].total(), counts=dict(groups[group]))
            for group in sorted(groups, key=lambda group: group or "")
        ]
    return result
