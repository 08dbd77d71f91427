"""Counts the events that tell of problems, alerts and policies' actions, for the metrics."""

from typing import NamedTuple

from monitor.model.records import ACTION, ALERT
from monitor.model.status import JobStatus
from monitor.store.database import Database

_FIELDS = ", ".join(f"json_extract(record, '$.{name}')" for name in ("type", "alert", "policy", "action", "result"))


class EventCount(NamedTuple):
    """How many events were alike in these fields."""

    source: str
    problem: str | None
    type: str
    alert: str | None
    policy: str | None
    action: str | None
    result: str | None
    events: int


async def count_troubles(db: Database, after: int, until: int) -> list[EventCount]:
    """Counts, among these events, the alerts, the actions, and the transitions that gave a job a problem."""
    rows = await db.many_rows(
        f"source, problem, {_FIELDS}, events",
        f"""(SELECT t.source, t.status, t.problem, CAST(t.record AS TEXT) AS record, count(*) AS events
             FROM events e CROSS JOIN event_templates t ON t.id = e.template
             WHERE e.seq > ? AND e.seq <= ? AND (t.status IS NULL OR (t.problem IS NOT NULL
                AND e.job NOT IN (SELECT job_row FROM allocations WHERE job_row NOT NULL)))
             GROUP BY e.template)
            WHERE CASE WHEN NOT json_valid(record) THEN 0
                WHEN status IS NULL THEN json_extract(record, '$.type') IN ('{ALERT}', '{ACTION}')
                -- A job that is removed while it is held keeps the problem that it had.
                ELSE status != '{JobStatus.REMOVED}' OR json_extract(record, '$.from') IS NOT '{JobStatus.HELD}' END""",
        [after, until],
    )
    return list(map(EventCount._make, rows))
