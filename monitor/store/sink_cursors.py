"""How far each sink has got in the event stream, and its record of what went wrong."""

from collections.abc import Sequence
from typing import TypeVar

from monitor.store.database import Database
from monitor.store.writes import Write

T = TypeVar("T")
_SAVE_CURSOR = "INSERT OR REPLACE INTO sinks VALUES (?, ?)"


async def load(db: Database, sink: str, kind: type[T]) -> tuple[int, T] | None:
    """Returns a sink's cursor and its record of failures, decoded as `kind`. A new sink has neither."""
    query = "SELECT cursor, coalesce(record, '{}') FROM sinks LEFT JOIN sink_failures USING (name) WHERE name = ?"
    for cursor, record in await db.rows(query, [sink]):
        return cursor, db.decode(record, kind)
    return None


async def start_at(db: Database, sink: str, cursor: int, also: Sequence[Write]) -> None:
    """Stores the cursor of a sink that is starting. A disk that can't be written does not hold up the start."""
    await db.commit_or_queue([(_SAVE_CURSOR, [(sink, cursor)]), *also])


async def save(db: Database, sink: str, cursor: int, failures: bytes | None, also: Sequence[Write]) -> None:
    """Stores a sink's cursor together with these writes, and the JSON record of its failures if given."""
    writes: list[Write] = [(_SAVE_CURSOR, [(sink, cursor)]), *also]
    if failures is not None:
        writes.append(saving_failures(sink, failures))
    await db.commit(writes)


def saving_failures(sink: str, failures: bytes) -> Write:
    """Returns the write that stores the JSON record of a sink's failures."""
    return "INSERT OR REPLACE INTO sink_failures VALUES (?, ?)", [(sink, failures)]
