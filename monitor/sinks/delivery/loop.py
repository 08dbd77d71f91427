"""Sends the store's events to one sink, in order, and tries again until the sink has taken or rejected each."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Coroutine
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from monitor.model.backoff import Backoff
from monitor.model.errors import DaemonRefused
from monitor.model.records import Event
from monitor.model.responses import Resent, SinkHealth
from monitor.model.sink import Busy, Rejected
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.feed import EventFeed, NextPoll
from monitor.sinks.delivery.reports import ReportMaker, add_reports
from monitor.sinks.delivery.resend import Resender
from monitor.sinks.delivery.sink_config import SinkConfig, SinkTimeout
from monitor.sinks.delivery.state import DeliveryState
from monitor.sinks.delivery.threads import use_own_threads
from monitor.store.database import Database
from monitor.store.sink_events import StoredEvent

T = TypeVar("T")

# The most events in one message, for a sink that takes a digest's events and not only their counts.
_MAX_DIGEST_EVENTS = 10_000
_FIRST_RETRY_SECONDS = 1.0
_MAX_RETRY_SECONDS = 60
# The longest pause that a receiver can ask for.
_MAX_BUSY_SECONDS = 3600
_ANSWER_HIDDEN = "the reason is shown only to the user that the daemon runs as"


class _EventsDropped(Exception):
    """The events that were being sent have waited too long, and the cursor has been moved past them."""


class _SinkFailed(Exception):
    """Carries a sink's error, to tell it from an error of the store."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Delivery:
    """The task that delivers events to one sink. Each sink has its own, so one that is slow holds up only itself."""

    def __init__(
        self, config: SinkConfig, db: Database, state: DeliveryState, make_report: ReportMaker | None = None
    ) -> None:
        self._make_report = make_report
        self._config = config
        self._db = db
        self._state = state
        self._feed = EventFeed(db, config)
        self._backoff = Backoff(_FIRST_RETRY_SECONDS, min(_MAX_RETRY_SECONDS, config.keep_undelivered / 4))
        # The seq of the last event that is known not to need a poll before the selector is applied to it.
        self._ready_up_to = state.cursor
        self._resender = Resender(config, db, state, self._send)
        # A sink is never called while an earlier call is under way.
        self._sending = asyncio.Lock()
        # The tasks that do what users have asked for. It is None unless the delivery is running.
        self._requests: set[asyncio.Task[Any]] | None = None

    @classmethod
    async def load(cls, name: str, config: SinkConfig, db: Database, make_report: ReportMaker | None = None) -> Self:
        """Makes the delivery for the sink of this name, which goes on from its stored cursor."""
        return cls(config, db, await DeliveryState.load(name, config, db), make_report)

    @property
    def cursor(self) -> int:
        """The seq of the last event that needs no more sending."""
        return self._state.cursor

    def health(self, for_own_user: bool = True) -> SinkHealth:
        """Returns what `jobtrail status` shows of this sink, to the daemon's own user or to another."""
        health = self._state.health(self._feed.digest_due)
        if self._config.include and not for_own_user:
            # A receiver's answer can quote the event, with its command or its stderr.
            health.last_error = health.last_error and _ANSWER_HIDDEN
            health.rejections = [replace(each, reason=_ANSWER_HIDDEN) for each in health.rejections]
        return health

    async def run(self, next_poll: NextPoll | None = None) -> None:
        """Delivers events until it is cancelled, and then closes the sink."""
        use_own_threads()
        requests = self._requests = set()
        try:
            await self._state.keep_old_rejections()
            await self._keep_delivering(next_poll)
        finally:
            self._requests = None
            for task in requests:
                task.cancel()
            await asyncio.gather(*requests, return_exceptions=True)
            await self._config.close()

    async def resend(self, seqs: Collection[int]) -> Resent:
        """Sends these rejected events again, or all if none is named. Raises NoMatch for one that is not kept."""
        return await self._run_request(lambda: self._resender.resend(seqs))

    async def discard(self, seqs: Collection[int]) -> int:
        """Deletes these rejected events, or all if none is named, and returns their number. It raises as `resend`."""
        return await self._run_request(lambda: self._resender.discard(seqs))

    async def _run_request(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Runs the work in a task that ends with the delivery, and that a client can't stop by hanging up."""

        async def run() -> T:
            use_own_threads()
            return await work()

        if self._requests is not None:
            task = asyncio.create_task(run())
            self._requests.add(task)
            task.add_done_callback(self._requests.discard)
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()
        raise DaemonRefused(f"The sink {self._state.name} was stopped or changed meanwhile. Try again.")

    async def _send(self, events: list[Event]) -> object:
        async with self._sending:
            return await self._config.send(events)

    async def _keep_delivering(self, next_poll: NextPoll | None) -> None:
        while True:
            await self._deliver_next(next_poll)

    async def _deliver_next(self, next_poll: NextPoll | None) -> None:
        """Waits for events after the cursor, and delivers one page of them or one digest, unless they are dropped."""
        with contextlib.suppress(_EventsDropped):
            await self._deliver_page_or_digest(next_poll)

    async def _deliver_page_or_digest(self, next_poll: NextPoll | None) -> None:
        if self._ready_up_to <= self.cursor:
            self._ready_up_to = await self._feed.wait_until_ready(self.cursor, next_poll)
        rows, end = await self._feed.page(self.cursor, self._ready_up_to)
        if rows and self._config.sends_counts and not self._config.digest:
            for row in rows:
                await self._send_digest_counts(row, row.event.seq)
            return
        if not (rows and self._config.digest):
            await self._send_events(rows, end)
            return
        first = rows[0]
        await self._state.advance(first.event.seq - 1)
        end = await self._feed.wait_until_digest_due(first, next_poll)
        self._ready_up_to = end
        if self._config.sends_counts:
            await self._send_digest_counts(first, end)
        else:
            await self._send_digest_events(end)

    async def _send_digest_counts(self, first: StoredEvent, end: int) -> None:
        digest = await self._feed.digest(self.cursor, end)
        # It is empty if a poll has given all its jobs labels that the selector does not match.
        if not digest.last_event_id:
            await self._record_answer(end)
            return
        if self._config.attach_report and self._make_report:
            await add_reports(digest, self._make_report)
        while True:
            try:
                return await self._try_digest(digest, end)
            except _SinkFailed as failure:
                await self._pause_after_failure(failure.error, first)

    async def _try_digest(self, digest: Digest, end: int) -> None:
        """Sends a digest once, and leaves the cursor at `end`. Raises `_SinkFailed` if the sink did not take it."""
        try:
            await self._config.call(self._config.sink.send_digest, digest)  # type: ignore[attr-defined]
        except Exception as error:
            raise _SinkFailed(error) from None
        await self._record_answer(end)

    async def _send_digest_events(self, end: int) -> None:
        rows: list[StoredEvent] = []
        async for row in self._feed.rows(self.cursor, end):
            if len(rows) == _MAX_DIGEST_EVENTS:
                await self._send_events(rows, row.event.seq - 1)
                rows = []
            rows.append(row)
        await self._send_events(rows, end)

    async def _send_events(self, rows: list[StoredEvent], end: int) -> None:
        """Sends these events, in as many calls as the sink needs, and leaves the cursor at `end`."""
        if not rows:
            await self._state.advance(end)
            return
        config = self._config
        size = len(rows) if config.sends_batches else getattr(config.sink, "max_events", 0) or len(rows)
        done = 0
        has_rejected = False
        while part := [row.event for row in rows[done : done + size]]:
            half = (len(part) + 1) // 2
            try:
                await self._send(part)
            except Rejected as error:
                # Only the events that it refuses may be passed over. A batch may merely be too large.
                if len(part) > 1:
                    size = half if config.sends_batches else 1
                    continue
                self._state.record_rejection(part[0], config.redact(error))
                has_rejected = True
            except Exception as error:
                if isinstance(error, SinkTimeout) and not config.sends_batches:
                    # A slow sink may never get through this many in time.
                    size = half
                await self._pause_after_failure(error, rows[done])
                continue
            else:
                if has_rejected and config.sends_batches:
                    # It was an event that was at fault, and not the batch's size.
                    size = len(rows)
                    has_rejected = False
            done += len(part)
            await self._record_answer(end if done == len(rows) else part[-1].seq)

    async def _record_answer(self, cursor: int) -> None:
        """Stores that the sink has taken or rejected every event up to this one."""
        self._backoff.reset()
        self._state.clear_failure()
        await self._state.advance(cursor)

    async def _pause_after_failure(self, error: Exception, oldest: StoredEvent) -> None:
        """Records a failure and waits until the next try. Raises `_EventsDropped` if `oldest` was given up on."""
        self._state.record_failure(self._config.redact(error))
        cutoff = self._state.drop_cutoff(oldest.stored_at)
        cursor = await self._drop_events(cutoff) if oldest.stored_at < cutoff else self.cursor
        has_dropped = cursor > self.cursor
        await self._state.advance(cursor)
        asked_seconds = min(error.seconds, _MAX_BUSY_SECONDS) if isinstance(error, Busy) else 0
        await asyncio.sleep(max(asked_seconds, self._backoff.delay()))
        if has_dropped:
            raise _EventsDropped

    async def _drop_events(self, stored_before: float) -> int:
        """Records as dropped the undelivered events from before this time, and returns the last one's seq."""
        count = 0
        last_seq = self.cursor
        async for row in self._feed.rows(self.cursor, self._db.last_seq):
            if row.stored_at >= stored_before:
                break
            count += 1
            last_seq = row.event.seq
        self._state.record_drop(count, last_seq)
        return last_seq
