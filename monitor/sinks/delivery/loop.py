"""Feeds one sink from the store, in order, from a stored cursor. A sink that is slow or down holds up only itself."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Self

from monitor.model.backoff import Backoff
from monitor.model.responses import SinkHealth
from monitor.model.sink import Busy, Rejected
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.feed import EventFeed, NextPoll
from monitor.sinks.delivery.sink_config import SinkConfig, SinkTimeout
from monitor.sinks.delivery.state import DeliveryState
from monitor.sinks.delivery.threads import use_own_threads
from monitor.store.database import Database
from monitor.store.sink_events import StoredEvent

__all__ = ["Delivery", "SinkConfig"]

# The most events in one message, for a sink that takes a digest's events themselves.
DIGEST_EVENTS = 10_000
_MAX_PAUSE_SECONDS = 3600


class _Dropped(Exception):
    """The cursor has been moved past events that were being sent."""


class Delivery:
    def __init__(self, route: SinkConfig, db: Database, state: DeliveryState) -> None:
        self._route, self._db, self._state, self._feed = route, db, state, EventFeed(db, route)
        self._backoff = Backoff(ceiling=min(60, route.keep_undelivered / 4))
        # The last event that the selector can judge.
        self._ready = state.cursor

    @classmethod
    async def load(cls, name: str, route: SinkConfig, db: Database) -> Self:
        return cls(route, db, await DeliveryState.load(name, route, db))

    @property
    def cursor(self) -> int:
        return self._state.cursor

    def health(self) -> SinkHealth:
        return self._state.health(self._feed.digest_due)

    async def run(self, next_poll: NextPoll | None = None) -> None:
        use_own_threads()
        try:
            while True:
                with contextlib.suppress(_Dropped):
                    await self._step(next_poll)
        finally:
            await self._route.close()

    async def _step(self, next_poll: NextPoll | None) -> None:
        if self._ready <= self.cursor:
            self._ready = await self._feed.ready(self.cursor, next_poll)
        rows, end = await self._feed.page(self.cursor, self._ready)
        if not (rows and self._route.digest):
            await self._send_events(rows, end)
            return
        await self._state.advance(rows[0].event.seq - 1)
        self._ready = end = await self._feed.close_window(rows[0], next_poll)
        if send_digest := getattr(self._route.sink, "send_digest", None):
            await self._send_digest(send_digest, rows[0], end)
            return
        rows = []
        async for row in self._feed.rows(self.cursor, end):
            if len(rows) == DIGEST_EVENTS:
                await self._send_events(rows, row.event.seq - 1)
                rows = []
            rows.append(row)
        await self._send_events(rows, end)

    async def _send_digest(self, send: Callable[[Digest], Awaitable[object]], first: StoredEvent, end: int) -> None:
        digest = Digest()
        async for row in self._feed.rows(self.cursor, end, once_per_job=True):
            digest.add(row.event, row.status)
        # Jobs that were relabelled meanwhile may all have left the selection.
        while digest.last_id:
            try:
                await self._route.call(send, digest)
                break
            except Exception as error:
                await self._wait_after(error, first)
        await self._answered(end)

    async def _send_events(self, rows: list[StoredEvent], end: int) -> None:
        route = self._route
        if not rows:
            await self._state.advance(end)
        size = len(rows) if route.sends_batches else getattr(route.sink, "max_events", 0) or len(rows)
        done, has_rejected = 0, False
        while part := [row.event for row in rows[done : done + size]]:
            try:
                await route.send(part)
            except Rejected as error:
                # Only the events that it refuses may be passed over. A batch may merely be too large.
                if len(part) > 1:
                    size = (len(part) + 1) // 2 if route.sends_batches else 1
                    continue
                self._state.rejected(part[0], route.shown(error))
                has_rejected = True
            except Exception as error:
                if isinstance(error, SinkTimeout) and not route.sends_batches:
                    # A slow sink may never get through this many in time.
                    size = (len(part) + 1) // 2
                await self._wait_after(error, rows[done])
                continue
            else:
                if has_rejected and route.sends_batches:
                    # It was an event that was at fault, and not the batch's size.
                    size, has_rejected = len(rows), False
            done += len(part)
            await self._answered(end if done == len(rows) else part[-1].seq)

    async def _answered(self, cursor: int) -> None:
        self._backoff.reset()
        self._state.answered()
        await self._state.advance(cursor)

    async def _wait_after(self, error: Exception, oldest: StoredEvent) -> None:
        self._state.failed(self._route.shown(error))
        before = self._state.droppable_before(oldest.stored_at)
        cursor = await self._drop(before) if oldest.stored_at < before else self.cursor
        has_dropped = cursor > self.cursor
        await self._state.advance(cursor)
        asked = min(error.seconds, _MAX_PAUSE_SECONDS) if isinstance(error, Busy) else 0
        await asyncio.sleep(max(asked, self._backoff.delay()))
        if has_dropped:
            raise _Dropped

    async def _drop(self, stored_before: float) -> int:
        count, last = 0, self.cursor
        async for row in self._feed.rows(self.cursor, self._db.last_seq):
            if row.stored_at >= stored_before:
                break
            count, last = count + 1, row.event.seq
        self._state.dropped(count, last)
        return last
