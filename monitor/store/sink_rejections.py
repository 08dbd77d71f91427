"""The events that a sink has rejected. Each is kept whole, so that it outlasts the retention of other events."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import json

from monitor.model.records import Event
from monitor.model.responses import Rejection
from monitor.model.times import to_datetime
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.event_rows import EVENT_COLUMNS, EVENT_TABLES
from monitor.store.records import event_of_row
from monitor.store.writes import Write


class RejectedEvent(NamedTuple):
    """An event, with when the sink last rejected it and what the sink said."""

    event: Event
    rejected_at: float
    reason: str


def keeping(sink: str, rejected: Iterable[RejectedEvent]) -> Write:
    """Returns the write that keeps these events, or renews the time and reason of those that are kept already."""
    rows = [(sink, event.seq, time, event.job, reason, json.encode(event)) for event, time, reason in rejected]
    return "INSERT OR REPLACE INTO rejected_events VALUES (?, ?, ?, ?, ?, ?)", rows


def deleting(sink: str, seqs: Collection[int]) -> Write:
    """Returns the write that deletes these kept events."""
    return f"DELETE FROM rejected_events WHERE sink = ? AND seq IN {EACH}", [(sink, json_list(seqs))]


async def count(db: Database, sink: str) -> int:
    """Returns how many events are kept for a sink."""
    [(kept,)] = await db.rows("SELECT count(*) FROM rejected_events WHERE sink = ?", [sink])
    return int(kept)


async def seqs(db: Database, sink: str) -> list[int]:
    """Returns the `seq` of each event that is kept for a sink, in order."""
    return sorted(seq for (seq,) in await db.many_rows("seq", "rejected_events WHERE sink = ?", [sink]))


async def latest(db: Database, sink: str, limit: int) -> list[Rejection]:
    """Describes the last of a sink's kept events, in order."""
    query = "SELECT seq, rejected_at, job, reason FROM rejected_events WHERE sink = ? ORDER BY seq DESC LIMIT ?"
    rows = reversed(await db.rows(query, [sink, limit]))
    return [Rejection(seq=seq, time=to_datetime(time), job=job, reason=reason) for seq, time, job, reason in rows]


async def kept_event(db: Database, sink: str, seq: int) -> Event:
    """Returns one of a sink's kept events."""
    [(record,)] = await db.rows("SELECT record FROM rejected_events WHERE sink = ? AND seq = ?", [sink, seq])
    return db.decode(record, Event)


async def with_events(db: Database, rejections: Iterable[Rejection]) -> list[RejectedEvent]:
    """Returns the events that these rejections name, but for those that have been pruned."""
    by_seq = {each.seq: each for each in rejections}
    rows = await db.rows(f"SELECT {EVENT_COLUMNS} FROM {EVENT_TABLES} WHERE e.seq IN {EACH}", [json_list(by_seq)])
    events = filter(None, (event_of_row(db, row) for row in rows))
    return [RejectedEvent(event, by_seq[event.seq].time.timestamp(), by_seq[event.seq].reason) for event in events]
