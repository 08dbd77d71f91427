"""How far each sink has got in the event stream, and its record of what went wrong."""

from collections.abc import Sequence
from typing import TypeVar

from monitor.store.database import Database
from monitor.store.sink_rejections import RejectedEvent, keeping
from monitor.store.writes import Write

T = TypeVar("T")
_SAVE_CURSOR = "INSERT OR REPLACE INTO sinks VALUES (?, ?)"


async def load(db: Database, sink: str, kind: type[T]) -> tuple[int, T] | None:
    """Returns a sink's cursor and its record of failures, decoded as `kind`. A new sink has neither."""
    query = "SELECT cursor, coalesce(record, '{}') FROM sinks LEFT JOIN sink_failures USING (name) WHERE name = ?"
    for cursor, record in await db.rows(query, [sink]):
        return cursor, db.decode(record, kind)
    return None


async def start_at(db: Database, sink: str, cursor: int) -> None:
    """Stores the cursor of a sink that is starting. A disk that can't be written does not hold up the start."""
    await db.commit_or_queue([(_SAVE_CURSOR, [(sink, cursor)])])


async def save(db: Database, sink: str, cursor: int, failures: bytes | None, rejected: Sequence[RejectedEvent]) -> None:
    """Stores a sink's cursor with the rejected events that it passes, and the JSON record of its failures if given."""
    writes: list[Write] = [(_SAVE_CURSOR, [(sink, cursor)]), keeping(sink, rejected)]
    if failures is not None:
        writes.append(("INSERT OR REPLACE INTO sink_failures VALUES (?, ?)", [(sink, failures)]))
    await db.commit(writes)
