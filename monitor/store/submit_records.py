"""Keeps a record of each `submit` and of what it made, and finds the jobs and factories that an action is about."""

import time
from collections.abc import Iterable

from msgspec import Struct, field, json

from monitor.model.control import JobDescription, SubmitContext
from monitor.model.ids import ClusterId
from monitor.model.observations import Factory
from monitor.model.records import Job
from monitor.model.reruns import RerunNote
from monitor.model.selector import Selector
from monitor.store import conditions, queries
from monitor.store.database import Database
from monitor.store.readers import Purpose

# A key is remembered for this long, and then for as long as its jobs are.
_KEPT_SECONDS = 30 * 86400
# A table that no submit has used is kept for this long after it was last sent.
UNUSED_TABLE_SECONDS = 3600
# A submit's jobs are all made within this long of its start, and a scheduler may date them this much earlier or later.
LONGEST_SECONDS = 1200
CLOCK_SLACK_SECONDS = 5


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
    # The paths of the plan's files.
    files: list[str] = field(default_factory=list)
    # Only if it runs ended jobs again.
    rerun: RerunNote | None = None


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
    # Its intent's.
    rerun: RerunNote | None = None

    @property
    def table_id(self) -> str | None:
        """The id of the table that it was submitted from, if there is one."""
        return self.request.table_id if self.request else None


async def save_intent(db: Database, intent: SubmitIntent) -> None:
    """Stores the intent, which keeps its table from being pruned."""
    key, table_id = intent.context.key, intent.request and intent.request.table_id
    await db.commit(
        [
            ("INSERT OR REPLACE INTO submit_intents VALUES (?, ?, ?)", [(key, time.time(), json.encode(intent))]),
            ("DELETE FROM param_table_uses WHERE key = ?", [(key,)]),
            ("INSERT INTO param_table_uses VALUES (?, ?)", [(key, table_id)] if table_id else []),
        ]
    )


async def intent_with_key(db: Database, key: str) -> SubmitIntent | None:
    """Returns the submit that was begun with this key, if its outcome is still unknown."""
    rows = await db.rows("SELECT record FROM submit_intents WHERE key = ?", [key])
    return db.decode(rows[0][0], SubmitIntent) if rows else None


async def delete_intent(db: Database, key: str) -> None:
    """Deletes the intent of a submit whose jobs are stored, or frees the key of one that is known to have made none."""
    await db.commit([("DELETE FROM submit_intents WHERE key = ?", [(key,)])])


async def save(db: Database, made: SubmitRecord) -> None:
    """Stores the record. Its intent stays until `delete_intent`."""
    now, record = time.time(), json.encode(made)
    rows = [(made.source, cluster, made.context.key, now, record) for cluster in made.clusters]
    await db.commit([("INSERT OR REPLACE INTO submit_records VALUES (?, ?, ?, ?, ?)", rows)])


async def prune(db: Database) -> None:
    """Deletes the old intents, the old records and packs whose jobs are pruned, and the tables that none needs."""
    now = time.time()
    deletions = [
        ("submit_intents WHERE stored_at < ?", [now - _KEPT_SECONDS]),
        (
            """submit_records WHERE stored_at < ? AND NOT EXISTS (
                   SELECT 1 FROM jobs j WHERE j.cluster = submit_records.cluster AND j.source = submit_records.source)
               AND (source, cluster) NOT IN (SELECT source, cluster FROM factories WHERE open)""",
            [now - _KEPT_SECONDS],
        ),
        (
            """packs WHERE stored_at < ? AND id NOT IN (SELECT pack FROM categories WHERE pack IS NOT NULL)""",
            [now - _KEPT_SECONDS],
        ),
        ("kept_outputs WHERE last_row < coalesce((SELECT min(id) FROM jobs), last_row + 1)", []),
        (
            """param_table_uses WHERE key NOT IN (SELECT key FROM submit_intents)
               AND key NOT IN (SELECT key FROM submit_records)""",
            [],
        ),
        (
            """param_tables WHERE stored_at < ? AND id NOT IN (SELECT table_id FROM param_table_uses)
               AND id NOT IN (SELECT table_id FROM packs WHERE table_id IS NOT NULL)""",
            [now - UNUSED_TABLE_SECONDS],
        ),
    ]
    for rows, parameters in deletions:
        # An idle daemon should not write to the disk.
        if await db.rows(f"SELECT 1 FROM {rows} LIMIT 1", parameters):
            await db.commit([(f"DELETE FROM {rows}", [parameters])])


async def intents(db: Database) -> list[SubmitIntent]:
    """Returns the submits that are under way, or whose outcome is still unknown."""
    rows = await db.rows("SELECT record FROM submit_intents")
    return [db.decode(record, SubmitIntent) for (record,) in rows]


async def table_clusters(db: Database, source: str) -> set[ClusterId]:
    """Returns the clusters of a source that were submitted from a table, or that are reruns."""
    rows = await db.many_rows(
        "cluster", "param_table_uses CROSS JOIN submit_records r USING (key) WHERE +r.source = ?", [source]
    )
    reruns = """submit_records WHERE source = ? AND instr(CAST(record AS TEXT), '"rerun":{')"""
    return {cluster for (cluster,) in rows + await db.many_rows("cluster", reruns, [source])}


async def may_have_events(db: Database, intent: SubmitIntent, after: int, end: int) -> bool:
    """Returns whether any event in a range of `seq` is of a job that appeared as this submit's jobs would have."""
    query = """SELECT 1 FROM events e CROSS JOIN jobs j ON j.id = e.job
        WHERE e.seq > ? AND e.seq <= ? AND j.source = ? AND j.first_seen_at BETWEEN ? AND ? LIMIT 1"""
    began = intent.context.time
    times = began - CLOCK_SLACK_SECONDS, began + LONGEST_SECONDS
    return bool(await db.rows(query, [after, end, intent.source, *times]))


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
