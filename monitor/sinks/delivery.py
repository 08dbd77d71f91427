"""Feeds one sink from the store, in order, from a stored cursor. A sink that is slow or down holds up only itself."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self

import structlog
from msgspec import Struct

from monitor.model.backoff import Backoff
from monitor.model.records import Event
from monitor.model.reports import SinkHealth
from monitor.model.selector import Selector
from monitor.model.sink import Rejected, Sink
from monitor.store import queries
from monitor.store.database import Database

BATCH = 1000


class Route(Struct, frozen=True, kw_only=True):
    """A sink, and which events go to it."""

    type: str
    sink: Sink
    # Statuses entered, and event types. Empty means all.
    on: frozenset[str]
    backfill: bool

    def takes(self, event: Event) -> bool:
        return (self.backfill or not event.backfill) and (not self.on or event.type in self.on or event.to in self.on)


class Delivery:
    def __init__(self, name: str, route: Route, db: Database, cursor: int) -> None:
        self._name, self._route, self._db, self.cursor = name, route, db, cursor
        self._log = structlog.get_logger().bind(sink=name)
        self._last_error: str | None = None

    @classmethod
    async def load(cls, name: str, route: Route, db: Database) -> Self:
        stored = await db.rows("SELECT cursor FROM sinks WHERE name = ?", [name])
        cursor = stored[0][0] if stored else db.pruned_seq if route.backfill else db.last_seq
        delivery = cls(name, route, db, cursor)
        if cursor < db.pruned_seq:
            delivery._log.warning("events were pruned while this sink was not configured", lost=db.pruned_seq - cursor)
        await delivery._advance(max(cursor, db.pruned_seq))
        return delivery

    async def run(self, next_poll: Callable[[str], Awaitable[None]]) -> None:
        while True:
            await self._db.wait_for_events(self.cursor)
            page = await queries.events(self._db, Selector(), self.cursor, BATCH, for_client=False)
            stored = (self._db.decode(record, Event) for _, record in page.events)
            if events := list(filter(self._route.takes, stored)):
                await self._send(events)
            await self._advance(page.next)

    def health(self) -> SinkHealth:
        lag = self._db.last_seq - self.cursor
        return SinkHealth(name=self._name, type=self._route.type, lag=lag, last_error=self._last_error)

    async def _send(self, events: list[Event]) -> None:
        backoff = Backoff(ceiling=60)
        while True:
            try:
                await self._route.sink.send(events)
            except Rejected as error:
                if len(events) == 1:
                    self._last_error = f"rejected event {events[0].seq}: {error}"
                    self._log.error("sink rejected an event", seq=events[0].seq, reason=str(error))
                else:
                    # Only the events that it refuses may be passed over.
                    for event in events:
                        await self._send([event])
                return
            except Exception as error:
                reason = str(error) or type(error).__name__
                if reason != self._last_error:
                    self._log.warning("sink failed, and will be tried again", reason=reason)
                self._last_error = reason
                await asyncio.sleep(backoff.delay())
            else:
                if self._last_error:
                    self._log.info("sink works again")
                self._last_error = None
                return

    async def _advance(self, cursor: int) -> None:
        await self._db.commit([("INSERT OR REPLACE INTO sinks VALUES (?, ?)", [(self._name, cursor)])])
        self.cursor = cursor
