"""Forget what is old, in small transactions so that the tracker is never kept waiting."""

from collections.abc import Collection

from msgspec import json

from monitor.model.positions import SourceState
from monitor.model.status import FINAL
from monitor.store.database import Database
from monitor.store.source_store import SourceStore

BATCH = 5000
_FINAL = ", ".join(f"'{status}'" for status in FINAL)


async def prune_events(db: Database, stored_before: float, delivered: int) -> None:
    """Only ever the oldest, so that what is kept has no gaps."""
    while True:
        query = "SELECT seq, stored_at FROM events WHERE seq <= ? ORDER BY seq LIMIT ?"
        last = 0
        for seq, stored_at in await db.rows(query, [delivered, BATCH]):
            if stored_at >= stored_before:
                break
            last = seq
        if not last:
            return
        # Readers must be turned away before the rows go, not after.
        db.pruned_seq = last
        await db.commit(
            [("DELETE FROM events WHERE seq <= ?", [(last,)]), ("UPDATE meta SET pruned_seq = ?", [(last,)])]
        )


async def prune_dropped_sources(db: Database, configured: Collection[str], stored_before: float) -> None:
    """A source that has left the config has no tracker to prune for it."""
    for source, record in await db.rows("SELECT source, record FROM sources"):
        state, more = db.decode(record, SourceState), source not in configured
        while more:
            more = await prune_jobs(db, source, state, stored_before, skew=0, spare=())


async def prune_jobs(
    db: Database, source: str, state: SourceState, stored_before: float, skew: float, spare: Collection[int]
) -> bool:
    """One batch of ended jobs whose events are gone. Returns whether there may be more."""
    rows = await db.rows(
        f"""SELECT id, json_extract(CAST(memory AS TEXT), '$.heard') FROM jobs
            WHERE status IN ({_FINAL}) AND source = ? AND stored_at < ?
            AND id NOT IN (SELECT value FROM json_each(?)) AND NOT EXISTS (SELECT 1 FROM events WHERE job = jobs.id)
            LIMIT {BATCH}""",
        [source, stored_before, json.encode(list(spare)).decode()],
    )
    if not rows:
        return False
    # One event dated in the future must not silence every job until then.
    state.pruned_until = max(state.pruned_until, min(max(heard for _, heard in rows), stored_before + skew + 1))
    ids = [(row,) for row, _ in rows]
    await db.commit(
        [
            ("DELETE FROM jobs WHERE id = ?", ids),
            ("DELETE FROM job_logs WHERE job = ?", ids),
            ("DELETE FROM factories WHERE source = ? AND NOT open AND since <= ?", [(source, state.pruned_until)]),
            SourceStore(db, source).state_write(state),
        ]
    )
    return len(rows) == BATCH
