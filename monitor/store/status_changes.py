"""Reads jobs' changes of status in bulk: what they add up to over time, and where in the events they are."""

from collections.abc import Collection

from monitor.model.selector import Role, Selector
from monitor.store import query_plans
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose

# A moment, a source, a status that jobs left or None, the status that they entered, and how many did. A moment is a
# time divided by some width in seconds, and rounded up.
Change = tuple[int, str, str | None, str, int]

_MOMENT = "CAST(e.time / {width} AS INTEGER) + (e.time / {width} > CAST(e.time / {width} AS INTEGER))"
_IS_COUNTED = f"c.rerun_by IS NULL AND c.role IS NOT '{Role.ALLOCATION}'"
_LEFT = "CASE WHEN json_valid(CAST(t.record AS TEXT)) THEN json_extract(CAST(t.record AS TEXT), '$.from') END"


async def time_span(db: Database, after: int, until: int) -> list[float]:
    """Returns the times of the earliest and the latest of these events, or nothing if there are none."""
    query = "SELECT min(time), max(time) FROM events WHERE seq > ? AND seq <= ?"
    [times] = await db.rows(query, [after, until], Purpose.CLIENT)
    return [each for each in times if each is not None]


async def between(db: Database, after: int, until: int, width: int) -> list[Change]:
    """Returns the changes that these events made."""
    changes = _changes("events e WHERE e.seq > ? AND e.seq <= ?", width)
    return await db.many_rows("moment, source, old, new, jobs", f"({changes})", [after, until], Purpose.CLIENT)


async def to_present(
    db: Database, sources: Collection[str], after: int, width: int
) -> tuple[list[Change], dict[str, int]]:
    """Returns the changes after an event, and the numbers of these sources' jobs by status, both as of one commit.

    Allocations and tries that have been rerun are not counted, so the changes also take back all that those did.
    """
    not_counted = f"""categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id
        CROSS JOIN events e INDEXED BY events_by_job ON e.job = j.id WHERE NOT ({_IS_COUNTED})"""
    rows = await db.many_rows(
        "moment, source, old, new, jobs",
        f"""({_changes("events e WHERE e.seq > ?", width)}
            UNION ALL {_changes(not_counted, width, sign="-")}
            UNION ALL SELECT NULL, NULL, NULL, status, sum(jobs) FROM categories c
                WHERE {_IS_COUNTED} AND source IN {EACH} GROUP BY status)""",
        [after, json_list(sources)],
        Purpose.CLIENT,
    )
    return [row for row in rows if row[0] is not None], {row[3]: row[4] for row in rows if row[0] is None}


def _changes(events: str, width: int, sign: str = "") -> str:
    moment = _MOMENT.format(width=width)
    return f"""SELECT moment, t.source, {_LEFT} AS old, t.status AS new, {sign}sum(n) AS jobs
        FROM (SELECT {moment} AS moment, e.template, count(*) AS n FROM {events} GROUP BY 1, 2) s
        CROSS JOIN event_templates t ON t.id = s.template WHERE t.status IS NOT NULL GROUP BY 1, 2, 3, 4"""


async def event_range(db: Database, selector: Selector) -> tuple[int, int]:
    """Returns the `seq` after which the selected jobs' transitions begin, and that of their last."""
    parts = await query_plans.plan(db, selector)
    selects = (
        f"""SELECT e.seq FROM {tables} CROSS JOIN events e INDEXED BY events_by_job ON e.job = j.id
            CROSS JOIN event_templates t ON t.id = e.template WHERE t.status IS NOT NULL AND {where}"""
        for tables, where in parts
    )
    query = f"SELECT coalesce(min(seq) - 1, 0), coalesce(max(seq), 0) FROM ({' UNION ALL '.join(selects)})"
    [(after, until)] = await db.rows(query, [each for _, where in parts for each in where.parameters], Purpose.CLIENT)
    return after, until
