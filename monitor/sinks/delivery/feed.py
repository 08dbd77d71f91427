"""Which of the store's events are a sink's, and when they are ready for it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from monitor.model.records import TRANSITION
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store import sink_events
from monitor.store.database import Database
from monitor.store.sink_events import SPAN, SinkEventPage, StoredEvent

NextPoll = Callable[[str], Awaitable[None]]

_PAGE = 1000
# Tallying a page of this many holds keeps other tasks waiting for about 15 ms.
_DIGEST_PAGE = 200
# How long events wait for their jobs' labels, in all, during one outage of their source.
_OUTAGE_SECONDS = 600
# A digest stays open while its events come closer together than the first, for up to the second.
_QUIET_SECONDS, _OVERTIME_SECONDS = 1.5, 30


class EventFeed:
    def __init__(self, db: Database, route: SinkConfig) -> None:
        self._db, self._route = db, route
        self._filter = sink_events.SinkEventQuery(
            db, route.selector, () if TRANSITION in route.on else route.on, route.backfill
        )
        selector = route.selector
        self._relabels = bool(route.digest or selector.owners or selector.batches or selector.dags)
        # By source: the last event that a poll has had its chance to label, and when an outage was first waited for.
        self._polled: dict[str, int] = {}
        self._down_since: dict[str, float] = {}
        self.digest_due: float | None = None

    async def page(self, after: int, end: int, limit: int = _PAGE, *, once_per_job: bool = False) -> SinkEventPage:
        page = await self._filter.page(after, end, limit, once_per_job=once_per_job)
        rows = [row for row in page.rows if self._route.takes(row.event)]
        for row in rows if self._relabels else ():
            row.event.owner, row.event.batch = row.event.owner or row.owner, row.event.batch or row.batch
        return SinkEventPage(rows, page.next)

    async def rows(self, after: int, end: int, *, once_per_job: bool = False) -> AsyncIterator[StoredEvent]:
        while after < end:
            rows, after = await self.page(after, end, _DIGEST_PAGE, once_per_job=once_per_job)
            for row in rows:
                yield row

    async def ready(self, after: int, next_poll: NextPoll | None) -> int:
        """Waits until some events can be judged by the selector, and returns the last of them."""
        await self._db.wait_for_events(after)
        end = min(self._db.last_seq, after + SPAN)
        while next_poll and (waiting := await self._filter.first_unlabelled(after, end, self._polled)):
            seq, source = waiting
            if seq > after + 1:
                return seq - 1
            await self._poll(source, next_poll)
        return end

    async def close_window(self, first: StoredEvent, next_poll: NextPoll | None) -> int:
        """Waits until the digest that this event opens is due, and returns its end.

        The window runs from when the event was stored, so a restart neither loses it nor starts it again.
        """
        length = self._route.digest
        self.digest_due = min(first.stored_at, time.time()) + length
        await asyncio.sleep(self.digest_due - time.time())
        latest = time.monotonic() + min(_OVERTIME_SECONDS, 3 * length)
        while time.monotonic() < latest and await self._is_bursting():
            pass
        end, last = first.event.seq, self._db.last_seq
        while end < last:
            end = await self.ready(end, next_poll)
        if next_poll:
            # A digest goes by batch, which a new job's log may not name.
            sources = await self._filter.unpolled_sources(first.event.seq - 1, end)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*map(next_poll, sources)), min(_OVERTIME_SECONDS, length))
        self.digest_due = None
        return end

    async def _is_bursting(self) -> bool:
        before = self._db.last_seq
        await asyncio.sleep(min(_QUIET_SECONDS, self._route.digest))
        return await anext(self.rows(before, self._db.last_seq), None) is not None

    async def _poll(self, source: str, next_poll: NextPoll) -> None:
        last = self._db.last_seq
        await next_poll(source)
        if not await sink_events.is_down(self._db, source):
            self._down_since.pop(source, None)
        elif time.monotonic() - self._down_since.setdefault(source, time.monotonic()) < _OUTAGE_SECONDS:
            await asyncio.sleep(1)
            return
        self._polled[source] = last
