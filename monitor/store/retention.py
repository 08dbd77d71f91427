"""Deletes old events and ended jobs, in small transactions so that no source is kept waiting."""

from collections.abc import Collection

from monitor.model.positions import SourceState
from monitor.model.status import FINAL
from monitor.store import usage_sums
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.job_counts import CountChanges
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs
from monitor.store.source_store import SourceStore
from monitor.store.writes import Write

ROWS_PER_BATCH = 5000
_TABLES_BY_JOB = ("announced", "stderr_tails", "samples", "journals")
# A pack's jobs go together, so that its counts and its outcome stay whole.
_PACKS_IN_USE = f"""SELECT pack FROM categories
    WHERE role = 'task' AND (status NOT IN {sql_list(FINAL)} OR latest >= ?)"""
# Clusters that reruns link go together too, so that no job loses some of its tries.
_LINKED_CLUSTERS_IN_USE = f"""WITH RECURSIVE
    pairs (one, other) AS (SELECT old_cluster, new_cluster FROM reruns WHERE source = ?1
                           UNION SELECT new_cluster, old_cluster FROM reruns WHERE source = ?1),
    in_use (cluster) AS (
        SELECT old_cluster FROM reruns WHERE new IS NULL AND source = ?1
        UNION SELECT one FROM (SELECT DISTINCT one FROM pairs) WHERE EXISTS (
            SELECT 1 FROM jobs j INDEXED BY jobs_by_id CROSS JOIN categories c ON c.id = j.category
            WHERE j.cluster = one AND j.source = ?1 AND (
                j.stored_at >= ?2 OR c.status NOT IN {sql_list(FINAL)} OR c.role = 'task' AND c.latest >= ?4
                OR j.id IN (SELECT value FROM json_each(?3)) OR EXISTS (SELECT 1 FROM events WHERE job = j.id)))
        UNION SELECT other FROM in_use CROSS JOIN pairs ON one = cluster)
    SELECT cluster FROM in_use"""
_DELETE_UNUSED_LOG_SETS: list[Write] = [
    (f"DELETE FROM {table} WHERE NOT EXISTS (SELECT 1 FROM log_counts l WHERE l.log_set = {table}.{id})", [()])
    for table, id in [("log_sets", "id"), ("log_set_members", "log_set")]
]


async def prune_events(db: Database, stored_before: float, delivered: int) -> None:
    """Deletes the events up to the `seq` that is delivered that were stored before then. What is kept has no gaps."""
    began_at = db.pruned_seq
    while True:
        [(last,)] = await db.rows(
            """WITH oldest AS (SELECT seq, stored_at FROM events WHERE seq <= ?1 ORDER BY seq LIMIT ?2)
               SELECT max(seq) FROM oldest
               WHERE seq < coalesce((SELECT min(seq) FROM oldest WHERE stored_at >= ?3), ?1 + 1)""",
            [delivered, ROWS_PER_BATCH, stored_before],
        )
        if last is None:
            break
        # Readers must be turned away before the rows go, not after.
        db.pruned_seq = last
        await db.commit(
            [("DELETE FROM events WHERE seq <= ?", [(last,)]), ("UPDATE meta SET pruned_seq = ?", [(last,)])]
        )
    if db.pruned_seq > began_at:
        await db.commit([("DELETE FROM event_templates WHERE last_seq <= ?", [(db.pruned_seq,)])])


async def prune_dropped_sources(db: Database, configured: Collection[str], stored_before: float) -> None:
    """Prunes the jobs of the sources that have left the config, which have no tracker to do it."""
    for source, record in await db.rows("SELECT source, record FROM sources"):
        state, more = db.decode(record, SourceState), source not in configured
        while more:
            more = await prune_jobs(db, source, state, stored_before, skew=0, spare=())


async def prune_jobs(
    db: Database, source: str, state: SourceState, stored_before: float, skew: float, spare: Collection[int]
) -> bool:
    """Deletes one batch of old, ended jobs whose events are gone, but for the rows in `spare`.

    It advances `state.pruned_until`, and returns whether there may be more.
    """
    old = f"""SELECT j.id FROM categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id
        WHERE c.status IN {sql_list(FINAL)} AND c.source = ? AND c.first_stored_at < ? AND j.stored_at < ?
        AND (c.pack IS NULL OR c.pack NOT IN ({_PACKS_IN_USE}))
        AND j.id NOT IN {EACH} AND NOT EXISTS (SELECT 1 FROM events WHERE job = j.id)
        AND +j.cluster NOT IN {EACH} LIMIT {ROWS_PER_BATCH}"""
    in_use = await db.rows(_LINKED_CLUSTERS_IN_USE, [source, stored_before, json_list(spare), stored_before + skew])
    kept = json_list(cluster for (cluster,) in in_use)
    parameters = [source, stored_before, stored_before, stored_before + skew, json_list(spare), kept]
    jobs = await read_tracked_jobs(
        db, f"({old}) old CROSS JOIN jobs j ON j.id = old.id", "1", parameters, Purpose.BACKGROUND
    )
    if not jobs:
        return False
    # One event dated in the future must not silence every job until then.
    latest_evidence = min(max(job.last_evidence_at for job in jobs), stored_before + skew + 1)
    state.pruned_until = max(state.pruned_until, latest_evidence)
    counts, rows, more = CountChanges(), [(json_list(job.row for job in jobs),)], len(jobs) == ROWS_PER_BATCH
    for job in jobs:
        assert job.counted_in
        counts[job.counted_in].jobs -= 1
    await db.commit(
        [
            *usage_sums.prune_writes([job.row for job in jobs]),
            (f"DELETE FROM jobs WHERE id IN {EACH}", rows),
            *((f"DELETE FROM {table} WHERE job IN {EACH}", rows) for table in _TABLES_BY_JOB),
            # A later job could be given the row.
            *((f"DELETE FROM reruns WHERE {column} IN {EACH}", rows) for column in ("old", "new")),
            (f"UPDATE allocations SET job_row = NULL, is_closed = 1 WHERE job_row IN {EACH}", rows),
            *counts.writes({}, stored_before),
            *([] if more else _DELETE_UNUSED_LOG_SETS),
            ("DELETE FROM factories WHERE source = ? AND NOT open AND since <= ?", [(source, state.pruned_until)]),
            SourceStore(db, source).state_write(state),
        ]
    )
    return more
