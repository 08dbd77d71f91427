"""Finds the latest events of some types, such as alerts, which can be few among millions of transitions."""

from collections.abc import Sequence

from monitor.model.records import Event
from monitor.store.conditions import json_list
from monitor.store.database import Database
from monitor.store.event_rows import EVENT_COLUMNS, EVENT_TABLES
from monitor.store.readers import Purpose
from monitor.store.records import event_of_row

# One query passes over no more events than this, so that clients take turns on the connections.
_EVENTS_PER_QUERY = 100_000
# A damaged record is not JSON, and only a transition has a status.
_TEMPLATES = """SELECT id, last_seq FROM event_templates WHERE status IS NULL AND last_seq > ?
    AND CASE WHEN json_valid(CAST(record AS TEXT)) THEN json_extract(CAST(record AS TEXT), '$.type') END
        IN (SELECT value FROM json_each(?))"""


async def latest_events(db: Database, types: Sequence[str], after: int, limit: int) -> list[Event]:
    """Returns the last `limit` events of these types that come after this `seq`, newest first. None is a transition."""
    after = max(after, db.pruned_seq)
    templates = await db.rows(_TEMPLATES, [after, json_list(types)], Purpose.CLIENT)
    ids, end = json_list(id for id, _ in templates), max((last_seq for _, last_seq in templates), default=0)
    found: list[Event] = []
    while end > after and len(found) < limit:
        start = max(after, end - _EVENTS_PER_QUERY)
        page = """SELECT seq FROM events WHERE seq > ? AND seq <= ? AND template IN (SELECT value FROM json_each(?))
            ORDER BY seq DESC LIMIT ?"""
        parameters = [start, end, ids, limit - len(found)]
        rows = await db.many_rows(EVENT_COLUMNS, f"{EVENT_TABLES} WHERE e.seq IN ({page})", parameters, Purpose.CLIENT)
        found += [event for row in sorted(rows, reverse=True) if (event := event_of_row(db, row))]
        end = start
    return found
