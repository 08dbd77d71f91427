"""Reads one sink's events from the store, and decides when they are ready to be sent.

A job's labels are its owner, batch and DAG. A user log often does not name them, so a sink that selects or groups by
them has to wait for a poll.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from monitor.model.errors import UsageError
from monitor.model.records import ACTION, TRANSITION
from monitor.sinks.delivery import digest_commands, private
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store import sink_events, stderr_tails
from monitor.store.database import Database
from monitor.store.digest_conditions import RETRIED
from monitor.store.sink_events import SPAN, SinkEventPage, StoredEvent

# Takes the name of a source, and returns when that source has been polled once more.
NextPoll = Callable[[str], Awaitable[None]]

_PAGE_SIZE = 1000
# How long events wait for their jobs' labels, in all, during one outage of their source.
_OUTAGE_SECONDS = 600
_OUTAGE_RETRY_SECONDS = 1.0
# A digest that is due stays open until no event has come for this long.
_QUIET_SECONDS = 1.5
# The longest that events are put off for a burst to end, and again for each of a poll, stderr and a policy.
_MAX_DELAY_SECONDS = 30


class EventFeed:
    """The events that pass one sink's filters. Ranges of them are given by `seq`: above `after`, and up to `end`."""

    def __init__(self, db: Database, config: SinkConfig) -> None:
        self._db = db
        self._config = config
        selector = config.selector
        statuses = () if TRANSITION in config.on else config.on
        self._query = sink_events.SinkEventQuery(
            db, selector, statuses, config.backfill, renews_problems=bool(config.digest), needs_owner=config.per_owner
        )
        self._fills_in_labels = bool(
            config.digest or config.per_owner or selector.owners or selector.batches or selector.dags
        )
        # For each source, the seq of the last event whose job a poll has had its chance to label.
        self._polled_up_to: dict[str, int] = {}
        # For each source that is down, when events first waited for it.
        self._down_since: dict[str, float] = {}
        # When the digest that is being gathered will be sent, as a Unix time.
        self.digest_due: float | None = None

    async def page(self, after: int, end: int) -> SinkEventPage:
        """Returns the first of the sink's events in a range, and the seq after which the next page starts."""
        page = await self._query.page(after, end, _PAGE_SIZE)
        rows = [row for row in page.rows if self._config.takes(row.event)]
        await self._fill_in(rows)
        return SinkEventPage(rows, page.next)

    async def rows(self, after: int, end: int) -> AsyncIterator[StoredEvent]:
        """Yields all of the sink's events in a range."""
        while after < end:
            rows, after = await self.page(after, end)
            for row in rows:
                yield row

    async def digest(self, after: int, end: int) -> Digest:
        """Counts the sink's events in a range. A job counts once, for the last status that it entered."""
        await self._wait_for_policies(after, end)
        on = self._config.on
        tells_actions = (not on or ACTION in on) and not self._config.selector.statuses
        digest = Digest()
        async for groups in self._query.alike(after, end, by_stderr=private.STDERR in self._config.include):
            taken = [each for each in groups if self._config.takes(each.first.event)]
            await self._fill_in([each.first for each in taken])
            for first, jobs, clusters, sequel in taken:
                # The policy's own event tells of it, in this digest or the next.
                if not (tells_actions and sequel.policy_step == RETRIED):
                    digest.add(first.event, first.is_current, jobs, clusters, sequel)
        digest.examples = await sink_events.jobs_named(self._db, digest.example_names(), after, end)
        await digest_commands.add_commands(self._db, digest)
        for key, batch in digest.batches.items():
            if self._config.attach_report and key and "batch" in batch.finished:
                batch.since = await sink_events.after_last_finish(self._db, *key, up_to=after)
        return digest

    async def wait_until_ready(self, after: int, next_poll: NextPoll | None) -> int:
        """Waits for new events whose jobs have the labels that the selector needs, and returns the last one's seq."""
        await self._db.wait_for_events(after)
        end = min(self._db.last_seq, after + SPAN)
        while next_poll and (unlabelled := await self._query.first_unlabelled(after, end, self._polled_up_to)):
            seq, source = unlabelled
            if seq > after + 1:
                end = seq - 1
                break
            await self._wait_for_poll(source, next_poll)
        if self._config.include:
            await self._wait_for_private_parts(after, end, next_poll)
        return end

    async def wait_until_digest_due(self, first: StoredEvent, next_poll: NextPoll | None) -> int:
        """Waits until the digest that starts with this event is due, and returns the seq at which it ends.

        The time runs from when the event was stored, so a restart neither loses the digest nor starts it again.
        """
        window = self._config.digest
        self.digest_due = min(first.stored_at, time.time()) + window
        await asyncio.sleep(self.digest_due - time.time())
        deadline = time.monotonic() + min(_MAX_DELAY_SECONDS, 3 * window)
        while time.monotonic() < deadline and await self._more_events_come():
            pass
        end = first.event.seq
        last_seq = self._db.last_seq
        while end < last_seq:
            end = await self.wait_until_ready(end, next_poll)
        # A digest goes by batch, which a new job's log may not name.
        await self._wait_for_first_polls(first.event.seq - 1, end, next_poll, min(_MAX_DELAY_SECONDS, window))
        self.digest_due = None
        return end

    async def _fill_in(self, rows: list[StoredEvent]) -> None:
        """Gives these events the labels that their jobs have gained since, and the private parts that are wanted."""
        if self._fills_in_labels:
            for row in rows:
                event = row.event
                event.owner = event.owner or row.owner
                event.batch = event.batch or row.batch
        await private.fill_in(self._db, rows, self._config.include)

    async def _wait_for_first_polls(self, after: int, end: int, next_poll: NextPoll | None, seconds: float) -> None:
        """Waits up to this long for a poll of each source that has, in a range, a job that no poll has described."""
        if next_poll:
            sources = await self._query.unpolled_sources(after, end)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*map(next_poll, sources)), seconds)

    async def _wait_for_private_parts(self, after: int, end: int, next_poll: NextPoll | None) -> None:
        """Waits for the poll that gives new jobs their commands, for their rows, and for the stderr of failed ones."""
        await self._wait_for_first_polls(after, end, next_poll, _MAX_DELAY_SECONDS)
        await private.wait_for_table_rows(self._db, after, end, _MAX_DELAY_SECONDS)
        if private.STDERR in self._config.include:
            # A query that takes too long raises this, and the events then go without.
            with contextlib.suppress(UsageError):
                selector = replace(self._config.selector, statuses=(), problems=())
                await stderr_tails.wait_until_read(self._db, selector, _MAX_DELAY_SECONDS)

    async def _wait_for_policies(self, after: int, end: int) -> None:
        """Waits until policies have retried, or passed over, the jobs that were held or ended in a range."""
        news = self._db.policy_news
        deadline = time.monotonic() + _MAX_DELAY_SECONDS
        while news.sources and (left := deadline - time.monotonic()) > 0:
            changed = news.changed
            if not await self._query.awaits_policy(after, end):
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), left)

    async def _more_events_come(self) -> bool:
        """Waits for a moment, and says whether the sink got any new event meanwhile."""
        before = self._db.last_seq
        await asyncio.sleep(min(_QUIET_SECONDS, self._config.digest))
        return await anext(self.rows(before, self._db.last_seq), None) is not None

    async def _wait_for_poll(self, source: str, next_poll: NextPoll) -> None:
        """Waits for a source's next poll. A failed poll counts only once the outage has lasted too long."""
        last_seq = self._db.last_seq
        await next_poll(source)
        if await sink_events.is_down(self._db, source):
            down_since = self._down_since.setdefault(source, time.monotonic())
            if time.monotonic() - down_since < _OUTAGE_SECONDS:
                await asyncio.sleep(_OUTAGE_RETRY_SECONDS)
                return
        else:
            self._down_since.pop(source, None)
        self._polled_up_to[source] = last_seq
