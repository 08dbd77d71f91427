"""Keeps a record of each `submit` and of what it made, and finds the jobs and factories that an action is about."""

import time
from collections.abc import Iterable

from msgspec import Struct, field, json

from monitor.model.control import JobDescription, SubmitContext
from monitor.model.ids import ClusterId
from monitor.model.observations import Factory
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.store import conditions, queries
from monitor.store.database import Database
from monitor.store.readers import Purpose

# A key is remembered for this long, and then for as long as its jobs are.
_KEPT_SECONDS = 30 * 86400
_DELETE_INTENT = "DELETE FROM submit_intents WHERE key = ?"


class SubmitIntent(Struct, kw_only=True):
    """A submit that was begun, and of which it is not yet known whether it made jobs."""

    source: str
    context: SubmitContext
    command: tuple[str, ...]
    # By the daemon's clock: when it was begun, and when its script was first seen to be over.
    began_at: float
    over_at: float | None = None
    # All that was asked for, with the source's defaults filled in. An intent from an earlier release lacks it.
    request: JobDescription | None = None


class SubmitRecord(Struct, kw_only=True):
    """What one submit made: its clusters, and the files that `remove --clean` may delete."""

    source: str
    context: SubmitContext = field(name="ticket")
    clusters: list[ClusterId]
    files: list[str]
    # By the scheduler's clock. A job that was submitted later has only the same id.
    done_by: float
    # A record from an earlier release lacks the rest. The first two are its intent's, and the others its result's.
    request: JobDescription | None = None
    command: tuple[str, ...] = ()
    first_rows: list[int] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)


async def save_intent(db: Database, intent: SubmitIntent) -> None:
    """Stores the intent, and deletes those that are too old to be asked about."""
    now = time.time()
    await db.commit(
        [
            (
                "INSERT OR REPLACE INTO submit_intents VALUES (?, ?, ?)",
                [(intent.context.key, now, json.encode(intent))],
            ),
            ("DELETE FROM submit_intents WHERE stored_at < ?", [(now - _KEPT_SECONDS,)]),
        ]
    )


async def intent_with_key(db: Database, key: str) -> SubmitIntent | None:
    """Returns the submit that was begun with this key, if its outcome is still unknown."""
    rows = await db.rows("SELECT record FROM submit_intents WHERE key = ?", [key])
    return db.decode(rows[0][0], SubmitIntent) if rows else None


async def delete_intent(db: Database, key: str) -> None:
    """Frees the key of a submit that is known to have made no job."""
    await db.commit([(_DELETE_INTENT, [(key,)])])


async def save(db: Database, made: SubmitRecord) -> None:
    """Stores the record in place of its intent, and deletes old ones whose jobs have been pruned."""
    now, record = time.time(), json.encode(made)
    rows = [(made.source, cluster, made.context.key, now, record) for cluster in made.clusters]
    forget = """DELETE FROM submit_records WHERE stored_at < ? AND NOT EXISTS (
                    SELECT 1 FROM jobs j WHERE j.cluster = submit_records.cluster
                    AND j.source = submit_records.source)"""
    await db.commit(
        [
            ("INSERT OR REPLACE INTO submit_records VALUES (?, ?, ?, ?, ?)", rows),
            (_DELETE_INTENT, [(made.context.key,)]),
            (forget, [(now - _KEPT_SECONDS,)]),
        ]
    )


async def with_key(db: Database, key: str) -> SubmitRecord | None:
    """Returns the record of the submit that was made with this key, if there was one."""
    rows = await db.rows("SELECT record FROM submit_records WHERE key = ? LIMIT 1", [key])
    return db.decode(rows[0][0], SubmitRecord) if rows else None


async def of_clusters(db: Database, source: str, clusters: Iterable[ClusterId]) -> list[SubmitRecord]:
    """Returns the records of the submits that made any of these clusters."""
    rows = await db.rows(
        "SELECT DISTINCT record FROM submit_records WHERE source = ? AND cluster IN (SELECT value FROM json_each(?))",
        [source, json.encode(list(clusters)).decode()],
    )
    return [db.decode(record, SubmitRecord) for (record,) in rows]


async def jobs(db: Database, selector: Selector) -> dict[int, Job]:
    """Returns the selected jobs by their rows, which rise as jobs are first seen."""
    return {row: job async for row, job in queries.all_jobs(db, selector)}


async def open_factories(db: Database, selector: Selector) -> list[tuple[str, Factory]]:
    """Returns the selected factories that still have jobs to make, each with its source."""
    where = conditions.on_factories(selector)
    query = f"SELECT f.source, f.record FROM factories f WHERE f.open AND {where}"
    rows = await db.rows(query, where.parameters, Purpose.CLIENT)
    return [(source, db.decode(record, Factory)) for source, record in rows]
