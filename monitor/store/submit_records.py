"""What `submit` made, and the jobs that an action is about."""

import time
from collections.abc import Iterable

from msgspec import Struct, json

from monitor.model.control import SubmitContext
from monitor.model.ids import ClusterId
from monitor.model.observations import Factory
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.store import conditions, queries
from monitor.store.database import Database

# A key is remembered for this long, and then for as long as its jobs are.
_KEPT_SECONDS = 30 * 86400


class SubmitRecord(Struct, kw_only=True):
    source: str
    ticket: SubmitContext
    clusters: list[ClusterId]
    files: list[str]
    # By the access point's clock. A job that was submitted later has only the same id.
    done_by: float


async def save(db: Database, made: SubmitRecord) -> None:
    now, record = time.time(), json.encode(made)
    rows = [(made.source, cluster, made.ticket.key, now, record) for cluster in made.clusters]
    forget = """DELETE FROM submissions WHERE stored_at < ? AND NOT EXISTS (
                    SELECT 1 FROM jobs j WHERE j.cluster = submissions.cluster AND +j.source = submissions.source)"""
    await db.commit(
        [("INSERT OR REPLACE INTO submissions VALUES (?, ?, ?, ?, ?)", rows), (forget, [(now - _KEPT_SECONDS,)])]
    )


async def with_key(db: Database, key: str) -> SubmitRecord | None:
    rows = await db.rows("SELECT record FROM submissions WHERE key = ? LIMIT 1", [key])
    return db.decode(rows[0][0], SubmitRecord) if rows else None


async def of_clusters(db: Database, source: str, clusters: Iterable[ClusterId]) -> list[SubmitRecord]:
    rows = await db.rows(
        "SELECT DISTINCT record FROM submissions WHERE source = ? AND cluster IN (SELECT value FROM json_each(?))",
        [source, json.encode(list(clusters)).decode()],
    )
    return [db.decode(record, SubmitRecord) for (record,) in rows]


async def jobs(db: Database, selector: Selector) -> dict[int, Job]:
    """By their rows, which rise as jobs are first seen."""
    return {row: job async for row, job in queries.all_jobs(db, selector)}


async def open_factories(db: Database, selector: Selector) -> list[tuple[str, Factory]]:
    where = conditions.of_factories(selector)
    query = f"SELECT j.source, j.record FROM factories j WHERE j.open AND {where}"
    rows = await db.rows(query, where.parameters, for_client=True)
    return [(source, db.decode(record, Factory)) for source, record in rows]
