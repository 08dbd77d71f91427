"""What clients and views ask of the store: pages of jobs and of events, and one job's details."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from monitor.model.errors import CursorGone, UsageError
from monitor.model.ids import ClusterId, split_id
from monitor.model.pacing import let_other_tasks_run
from monitor.model.records import Event, Job
from monitor.model.responses import JobDetails
from monitor.model.selector import IdPattern, Selector, Tries
from monitor.rules.jobs.public_records import to_job, to_samples
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import conditions, query_plans
from monitor.store.database import Database
from monitor.store.event_rows import EVENT_COLUMNS, EVENT_TABLES
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS
from monitor.store.readers import Purpose
from monitor.store.records import event_of_row, job_of_row, read_tracked_jobs
from monitor.store.summaries import count_problems, running_since, summary

__all__ = [
    "EventPage",
    "JobPage",
    "all_jobs",
    "check_cursor",
    "count_problems",
    "count_transitions",
    "events",
    "job_details",
    "jobs",
    "running_since",
    "sources_holding",
    "summary",
]

# Each of these is a few milliseconds' work.
_PAGE = 500
_EVENTS_AT_ONCE = 600
# One query passes over no more events than this, so that clients take turns on the connections.
_EVENTS_PER_QUERY = 50_000
# A reader that is no further behind than this is keeping up, and is served on the connection for streams.
_STREAM_EVENTS = 1000
_JOB_CURSOR = re.compile(r"(.{1,200})-(\d{1,18})-(\d{1,18})", re.ASCII)


class JobPage(NamedTuple):
    """Some of the selected jobs, each with its row in the store, and the cursor for the next page if there is one."""

    jobs: list[tuple[int, Job]]
    next: str | None


class EventPage(NamedTuple):
    """Some of the selected events, and the `seq` to go on after. That also passes over what the selector left out."""

    events: list[Event]
    next: int


async def jobs(db: Database, selector: Selector, cursor: str | None, limit: int) -> JobPage:
    """Returns up to `limit` selected jobs after the cursor, in the order of their ids."""
    after = _parse_job_cursor(cursor) if cursor else None
    parts, found = await query_plans.plan(db, selector), None
    for _, where in parts:
        if after:
            where.add("(j.cluster, j.proc) >= (?, ?) AND (j.cluster, j.proc, j.id) > (?, ?, ?)", *after[:2], *after)
    if after and selector.tries is Tries.FOLLOWED:
        # The last part follows every link each time, so it is left out of a page whose clusters have no rerun.
        own = await _first_jobs(db, parts[:-1], limit + 1)
        query = "SELECT 1 FROM reruns WHERE new_cluster BETWEEN ? AND ? AND policy IS NOT NULL LIMIT 1"
        if len(own) > limit and not await db.rows(query, [after[0], split_id(own[-1].id)[0]], Purpose.CLIENT):
            found = own
    found = found or await _first_jobs(db, parts, limit + 1)
    records = [(job.row or 0, to_job(job)) for job in found[:limit]]
    if len(found) <= limit:
        return JobPage(records, None)
    cluster, proc = split_id(found[limit - 1].id)
    return JobPage(records, f"{cluster}-{proc}-{found[limit - 1].row}")


async def _first_jobs(db: Database, parts: Sequence[query_plans.QueryPart], count: int) -> list[TrackedJob]:
    selects = [
        f"SELECT * FROM (SELECT j.cluster, j.proc, j.id FROM {tables} WHERE {where} ORDER BY 1, 2, 3 LIMIT ?)"
        for tables, where in parts
    ]
    parameters = [each for _, where in parts for each in (*where.parameters, count)]
    # Only keys are sorted. The records are fetched for those that make the page.
    page = f"({' UNION ALL '.join(selects)}) page CROSS JOIN jobs j ON j.id = page.id"
    return await read_tracked_jobs(db, page, "1", parameters, Purpose.CLIENT)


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
    rows = await db.many_rows(
        "key, source",
        """(WITH wanted AS (SELECT key, json_extract(value, '$[0]') AS cluster, json_extract(value, '$[1]') AS proc
                            FROM json_each(?))
            SELECT key, s.source FROM wanted w CROSS JOIN sources s WHERE w.proc IS NULL AND (
                EXISTS (SELECT 1 FROM jobs INDEXED BY jobs_by_id WHERE cluster = w.cluster AND source = s.source)
                OR EXISTS (SELECT 1 FROM factories
                           WHERE source = s.source AND cluster = w.cluster AND coalesce(unmade, 1) > 0))
            UNION SELECT key, source FROM wanted CROSS JOIN jobs USING (cluster, proc))""",
        [conditions.json_list((each.cluster, each.proc) for each in patterns)],
        Purpose.CLIENT,
    )
    holders: list[set[str]] = [set() for _ in patterns]
    for index, source in rows:
        if patterns[index].source in (None, source):
            holders[index].add(source)
    return holders


async def job_details(db: Database, id: IdPattern, limit: int) -> list[JobDetails]:
    """Returns up to `limit` jobs with this id, each with its events and samples, all as of one moment."""
    tables, where = query_plans.by_id(Selector(ids=(id,)))
    rows = await db.many_rows(
        f"""{JOB_COLUMNS}, json((SELECT json_group_array(json_array({EVENT_COLUMNS})) FROM {EVENT_TABLES}
                                WHERE e.job = page.id AND t.is_about_job))""",
        f"(SELECT j.id FROM {tables} WHERE {where} LIMIT ?) page CROSS JOIN jobs j ON j.id = page.id {JOB_JOINS}",
        [*where.parameters, limit],
        Purpose.CLIENT,
    )
    details = []
    for row in rows:
        job = job_of_row(db, row)
        details.append(JobDetails(**asdict(to_job(job)), events=await _decode(db, row[-1]), samples=to_samples(job)))
    return details


async def events(db: Database, selector: Selector, after: int, limit: int, until: int | None = None) -> EventPage:
    """Returns up to `limit` selected events after this `seq`, oldest first. 0 means from the oldest that is kept."""
    last = db.last_seq if until is None else min(until, db.last_seq)
    where, span = conditions.on_events(selector), _EVENTS_PER_QUERY
    found: list[Event] = []
    reached = max(after, db.pruned_seq)
    purpose = Purpose.STREAM if db.last_seq - reached <= _STREAM_EVENTS else Purpose.CLIENT
    if conditions.names_only_jobs(selector) and purpose is Purpose.CLIENT:
        named, parameter = conditions.named_rows(selector.ids)
        where.add(f"e.seq IN (SELECT seq FROM events WHERE job IN ({named}))", parameter)
        span = last
    while reached < last and len(found) < limit:
        end, room = min(last, reached + span), limit - len(found)
        page = f"SELECT e.seq FROM {EVENT_TABLES} WHERE e.seq > ? AND e.seq <= ? AND {where} ORDER BY e.seq LIMIT ?"
        parameters = [reached, end, *where.parameters, room]
        rows = await db.many_rows(EVENT_COLUMNS, f"{EVENT_TABLES} WHERE e.seq IN ({page})", parameters, purpose)
        found += await _decode(db, rows)
        reached = max(row[0] for row in rows) if len(rows) == room else end
    # It is checked after the read, in case of pruning meanwhile.
    check_cursor(db, after)
    return EventPage(found, max(reached, after))


def check_cursor(db: Database, after: int) -> None:
    """Raises CursorGone unless a reader can go on after this `seq` without a gap."""
    if after > db.last_seq:
        raise CursorGone(f"This store has no event {after}: its last is {db.last_seq}. Start again from 0.")
    if 0 < after < db.pruned_seq:
        raise CursorGone(f"Events up to {db.pruned_seq} have been pruned. Start again from 0, the oldest kept.")


async def count_transitions(db: Database, after: int, until: int) -> list[tuple[str, str, int]]:
    """Returns how many of these events entered each status, as rows of source, status and count.

    Those of allocations are left out.
    """
    return await db.rows(
        """SELECT t.source, t.status, count(*) FROM events e CROSS JOIN event_templates t ON t.id = e.template
            WHERE e.seq > ? AND e.seq <= ? AND e.job NOT IN (SELECT job_row FROM allocations WHERE job_row NOT NULL)
            GROUP BY 1, 2""",
        [after, until],
    )


async def _decode(db: Database, rows: list[Any]) -> list[Event]:
    found = []
    for count, row in enumerate(sorted(rows), 1):
        if event := event_of_row(db, row):
            found.append(event)
        if count % _EVENTS_AT_ONCE == 0:
            await let_other_tasks_run()
    return found


def _parse_job_cursor(cursor: str) -> tuple[ClusterId, int, int]:
    match = _JOB_CURSOR.fullmatch(cursor)
    if not match:
        raise UsageError(f'"{cursor[:80]}" is not a cursor. Pass the "next" of the page before.')
    return split_id(match[1])[0], int(match[2]), int(match[3])
