"""Pages of jobs in a chosen order. A cursor is a place in that order, so jobs that come and go shift no other job."""

import base64
import time
from typing import Annotated, Any, NamedTuple

from msgspec import DecodeError, Meta, Struct, json
from msgspec.structs import replace

from monitor.model.errors import UsageError
from monitor.model.ids import cluster_order
from monitor.model.pacing import let_other_tasks_run
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.model.text import check_choice
from monitor.model.times import to_datetime
from monitor.rules.jobs.public_records import to_job
from monitor.store import conditions, query_plans
from monitor.store.database import Database
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS
from monitor.store.readers import Purpose
from monitor.store.records import job_of_row

_LABEL = "(SELECT {} FROM categories WHERE id = j.category)"
_IS_RUNNING = f"+j.category IN (SELECT id FROM categories WHERE status = '{JobStatus.RUNNING}')"
# What each order goes by before the id. It is a whole number or text, as a cursor must repeat it exactly.
_VALUES = {
    "id": None,
    "status": _LABEL.format("status"),
    "batch": _LABEL.format("lower(batch)"),
    "owner": _LABEL.format("lower(owner)"),
    "host": "j.host",
    "since": "CAST(j.since * 1e6 AS INTEGER)",
    "time": f"CASE WHEN {_IS_RUNNING} THEN max(0, CAST({{now}} - j.since AS INTEGER)) ELSE j.wall_seconds END",
    "memory": "j.memory_bytes",
}
# A few milliseconds' work.
_JOBS_AT_ONCE = 250

_Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class _Cursor(Struct, array_like=True):
    sort: str
    # Whether the page is the one before this place.
    is_backward: bool
    # Running jobs are timed up to this moment on every page.
    now: _Integer
    # A job's value, cluster, proc and row.
    place: tuple[_Integer | str | None, _Integer | str, _Integer, _Integer] | None


class SortedPage(NamedTuple):
    """Some jobs, with the cursors of the pages on either side where there are such."""

    jobs: list[Job]
    next: str | None
    previous: str | None


async def page(db: Database, selector: Selector, sort: str, cursor: str | None, limit: int) -> SortedPage:
    """Returns up to `limit` selected jobs. `sort` is a key, with a minus in front for the highest first.

    Jobs with no value come last either way, and jobs with the same value are in the order of their ids.
    """
    check_choice("sort", sort.removeprefix("-"), _VALUES)
    start = _decode(cursor, sort) if cursor else _Cursor(sort, False, int(time.time()), None)
    rows = await _latest_rows(db, selector, start, limit + 1) if sort == "-since" and not start.is_backward else []
    if len(rows) <= limit:
        rows = await _rows(db, selector, start, limit + 1)
    has_more, rows = len(rows) > limit, rows[:limit]
    if start.is_backward:
        if not has_more:
            # It is the first page, which is to be full.
            return await page(db, selector, sort, None, limit)
        rows.reverse()
    jobs = []
    for count, row in enumerate(rows, 1):
        jobs.append(to_job(job_of_row(db, row)))
        if count % _JOBS_AT_ONCE == 0:
            await let_other_tasks_run()

    def beyond(row: list[Any], is_backward: bool) -> str:
        text = json.encode(_Cursor(sort, is_backward, start.now, (row[-1], *row[:3])))
        return base64.urlsafe_b64encode(text).decode().rstrip("=")

    previous = beyond(rows[0], True) if rows and cursor else None
    return SortedPage(jobs, beyond(rows[-1], False) if has_more else None, previous)


async def _latest_rows(db: Database, selector: Selector, start: _Cursor, limit: int) -> list[Any]:
    """Returns the rows by latest change from just the hours that should fill the page. They may turn out too few."""
    where = conditions.on_categories(selector)
    if start.place:
        where.add("c.latest * 1e6 < ?", start.place[0])
    query = f"""SELECT max(hour) FROM (SELECT hour, sum(jobs) OVER (ORDER BY hour DESC) AS later
                                       FROM categories c WHERE {where}) WHERE later >= ?"""
    [(hour,)] = await db.rows(query, [*where.parameters, limit], Purpose.CLIENT)
    if hour is None or (selector.since and selector.since.timestamp() >= hour * 3600):
        return []
    return await _rows(db, replace(selector, since=to_datetime(hour * 3600)), start, limit)


async def _rows(db: Database, selector: Selector, start: _Cursor, limit: int) -> list[Any]:
    """Returns the rows nearest to the cursor's place, nearest first. Each is `JOB_COLUMNS` and then the value."""
    is_descending, value = start.sort.startswith("-"), _VALUES[start.sort.removeprefix("-")]
    goes_down, value = is_descending != start.is_backward, value and value.format(now=start.now)
    # SQLite puts numbers before text, and text before blobs.
    unknown = "-1e300" if is_descending else "x''"
    keys, marks = ["j.cluster", "j.proc", "j.id"], "?, ?, ?"
    place: tuple[object, ...] | None = start.place and start.place[1:]
    if value:
        keys, marks, place = [f"coalesce({value}, {unknown})", *keys], f"coalesce(?, {unknown}), {marks}", start.place
    beyond, order = "<" if goes_down else ">", ", ".join(f"{key} DESC" if goes_down else key for key in keys)
    selects, parameters = [], []
    for tables, where in await query_plans.plan(db, selector, goes_down):
        if place:
            where.add(f"({', '.join(keys)}) {beyond} ({marks})", *place)
            if not value:
                # An index can seek to this.
                where.add(f"(j.cluster, j.proc) {beyond}= (?, ?)", *place[:2])
        selects.append(f"SELECT * FROM (SELECT j.id FROM {tables} WHERE {where} ORDER BY {order} LIMIT ?)")
        parameters += [*where.parameters, limit]
    # Only keys are sorted. The records are fetched for those that make the page.
    found = f"({' UNION ALL '.join(selects)}) page CROSS JOIN jobs j ON j.id = page.id {JOB_JOINS}"
    rows = await db.many_rows(f"{JOB_COLUMNS}, {value or 'NULL'}", found, parameters, Purpose.CLIENT)
    rows.sort(
        key=lambda row: ((row[-1] is None) != is_descending, row[-1], cluster_order(row[0]), *row[1:3]),
        reverse=goes_down,
    )
    return rows[:limit]


def _decode(cursor: str, sort: str) -> _Cursor:
    try:
        found = json.decode(base64.urlsafe_b64decode(f"{cursor}=="), type=_Cursor)
    except (ValueError, DecodeError):
        found = None
    if not (found and found.place and found.sort == sort):
        raise UsageError(f'"{cursor[:80]}" is not a cursor of sort={sort}. Pass the "next" of the page before.')
    return found
