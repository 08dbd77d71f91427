"""What a sink reads from the store: the events that its filters let through, with what is known of their jobs now."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.positions import SourceState
from monitor.model.records import Event
from monitor.model.selector import Selector
from monitor.store import conditions
from monitor.store.database import Database

# Trackers read through the same connection, so no query may pass over more events than this.
SPAN = 20_000

_ROW = "e.record, e.stored_at, j.status, j.owner, j.batch"
_FROM = "FROM events e LEFT JOIN jobs j ON j.id = e.job WHERE e.seq > ? AND e.seq <= ?"
_SUPERSEDED = (
    "EXISTS (SELECT 1 FROM events l WHERE l.job = e.job AND l.seq > e.seq AND l.seq <= ? AND l.status = e.status)"
)


class StoredEvent(NamedTuple):
    event: Event
    stored_at: float
    # Of its job, as it is now.
    status: str | None
    owner: str | None
    batch: str | None


class SinkEventPage(NamedTuple):
    rows: list[StoredEvent]
    # Where the next page starts, which also passes over what was left out.
    next: int


class SinkEventQuery:
    def __init__(self, db: Database, selector: Selector, statuses: Collection[str], backfill: bool) -> None:
        """`statuses`, if any, are the only ones wanted. Events that have none get through."""
        self._db, self._selector, self._statuses, self._backfill = db, selector, statuses, backfill

    async def page(self, after: int, end: int, limit: int, *, once_per_job: bool = False) -> SinkEventPage:
        """With `once_per_job`, a job that enters a status several times up to `end` gives only the last."""
        where, stop = self._where(self._selector), min(end, after + SPAN)
        if once_per_job:
            where.add(f"NOT {_SUPERSEDED}", end)
        found = await self._db.rows(
            f"SELECT {_ROW} {_FROM} AND {where} ORDER BY e.seq LIMIT ?",
            [after, stop, *where.parameters, limit],
        )
        rows = [StoredEvent(self._db.decode(record, Event), *rest) for record, *rest in found]
        return SinkEventPage(rows, rows[-1].event.seq if len(rows) == limit else stop)

    async def first_unlabelled(self, after: int, end: int, polled: Mapping[str, int]) -> tuple[int, str] | None:
        """The seq and source of an event that the selector can't judge, because no poll has described its job.

        `polled` has, by source, the last event that is not worth waiting for.
        """
        wanted = {"owner": self._selector.owners, "batch": self._selector.batches, "dag": self._selector.dags}
        if not (lacking := [f"j.{label} IS NULL" for label, values in wanted.items() if values]):
            return None
        where = self._where(replace(self._selector, owners=(), batches=(), dags=()))
        # Every poll gives an owner, whereas a job need have no batch or DAG.
        where.add(f"j.id IS NOT NULL AND j.owner IS NULL AND ({' OR '.join(lacking)})")
        for source, seq in polled.items():
            where.add("e.source != ? OR e.seq > ?", source, seq)
        query = f"SELECT e.seq, e.source {_FROM} AND {where} ORDER BY e.seq LIMIT 1"
        return next(iter(await self._db.rows(query, [after, end, *where.parameters])), None)

    async def unpolled_sources(self, after: int, end: int) -> list[str]:
        """Those with a job among the latest of these events that no poll has described."""
        where = self._where(self._selector)
        query = f"SELECT DISTINCT e.source {_FROM} AND j.id IS NOT NULL AND j.owner IS NULL AND {where}"
        return [source for (source,) in await self._db.rows(query, [max(after, end - SPAN), end, *where.parameters])]

    def _where(self, selector: Selector) -> conditions.Where:
        where = conditions.Where()
        if not self._backfill:
            # Far quicker than parsing. Text in an event can't look like this, as its quotes are escaped.
            where.add("NOT instr(e.record, ?)", b'"backfill":true')
        where.any_of("e.status IS NULL OR e.status IN (SELECT value FROM json_each(?))", self._statuses)
        of_jobs = conditions.of_events(selector)
        # An outage hides every job of its source, so it concerns whoever selects any of them.
        of_sources = conditions.of_events(
            Selector(sources=selector.sources, statuses=selector.statuses, since=selector.since)
        )
        where.add(f"({of_jobs}) OR (e.job IS NULL AND {of_sources})", *of_jobs.parameters, *of_sources.parameters)
        return where


async def is_down(db: Database, source: str) -> bool:
    rows = await db.rows("SELECT record FROM sources WHERE source = ?", [source])
    return any(db.decode(record, SourceState).down for (record,) in rows)
