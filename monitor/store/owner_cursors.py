"""How far each owner has had their messages from a sink that sends one to each person."""

from typing import TypeVar

from monitor.rules.jobs.table import ACTIVE
from monitor.store.conditions import sql_list
from monitor.store.database import Database
from monitor.store.writes import Write

T = TypeVar("T")


async def load(db: Database, sink: str, kind: type[T]) -> list[tuple[str, int, T]]:
    """Returns each owner who has events waiting, with their cursor and their record, decoded as `kind`."""
    rows = await db.rows("SELECT owner, cursor, record FROM owner_cursors WHERE sink = ?", [sink])
    return [(owner, cursor, db.decode(record, kind)) for owner, cursor, record in rows]


def saving(sink: str, owner: str, cursor: int, record: bytes) -> Write:
    """Returns the write that stores an owner's cursor and record."""
    return "INSERT OR REPLACE INTO owner_cursors VALUES (?, ?, ?, ?)", [(sink, owner, cursor, record)]


def deleting(sink: str, owner: str) -> Write:
    """Returns the write that forgets an owner who has nothing waiting."""
    return "DELETE FROM owner_cursors WHERE sink = ? AND owner = ?", [(sink, owner)]


async def owners_with_unended_jobs(db: Database, source: str) -> list[str]:
    """Returns the owners who have a job on this source that has not ended."""
    query = f"""SELECT DISTINCT owner FROM categories
        WHERE status IN {sql_list(ACTIVE)} AND source = ? AND jobs > 0 AND owner IS NOT NULL"""
    return [owner for (owner,) in await db.rows(query, [source])]
