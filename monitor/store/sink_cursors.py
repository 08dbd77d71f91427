"""How far each sink has got in the event stream, and its record of what went wrong."""

from typing import TypeVar

from monitor.store.database import Database, Write

T = TypeVar("T")


async def load(db: Database, sink: str, kind: type[T]) -> tuple[int, T] | None:
    """Returns a sink's cursor and its record of failures, decoded as `kind`. A new sink has neither."""
    query = "SELECT cursor, coalesce(record, '{}') FROM sinks LEFT JOIN sink_troubles USING (name) WHERE name = ?"
    for cursor, record in await db.rows(query, [sink]):
        return cursor, db.decode(record, kind)
    return None


async def save(db: Database, sink: str, cursor: int, failures: bytes | None) -> None:
    """Stores a sink's cursor, and with it the JSON record of its failures if one is given."""
    writes: list[Write] = [("INSERT OR REPLACE INTO sinks VALUES (?, ?)", [(sink, cursor)])]
    if failures is not None:
        writes.append(("INSERT OR REPLACE INTO sink_troubles VALUES (?, ?)", [(sink, failures)]))
    await db.commit(writes)
