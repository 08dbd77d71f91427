"""Delivers a sink's events to each owner apart, for `per = "owner"`.

One task sorts the events by owner. Each owner with events waiting has a delivery of their own, with its own stored
cursor, so an address that fails holds up nobody else.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Self

import structlog

from monitor.model.records import SOURCE_DOWN, SOURCE_UP, Event
from monitor.model.responses import FailingRecipient, SinkHealth
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.feed import EventFeed, NextPoll
from monitor.sinks.delivery.loop import Delivery
from monitor.sinks.delivery.reports import ReportMaker
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.sinks.delivery.state import DeliveryState, OwnerState, SinkRecord
from monitor.sinks.delivery.threads import use_own_threads
from monitor.store import owner_cursors
from monitor.store.database import Database

# After this long with no answer to one owner's message, the next owner's is sent as well.
_TURN_SECONDS = 2
_OWNERS_LISTED = 100


class PerOwnerDelivery(Delivery):
    """Sorts a sink's events by owner, and runs a delivery for each owner who has some waiting."""

    def __init__(
        self, config: SinkConfig, db: Database, state: DeliveryState, make_report: ReportMaker | None = None
    ) -> None:
        super().__init__(config, db, state, make_report)
        self._owners: dict[str, _OwnerDelivery] = {}
        self._sorted = asyncio.Condition()
        self._turn = asyncio.Lock()

    @classmethod
    async def load(cls, name: str, config: SinkConfig, db: Database, make_report: ReportMaker | None = None) -> Self:
        """Makes the delivery for the sink of this name, in which each owner goes on from their stored cursor."""
        delivery = await super().load(name, config, db, make_report)
        # Only owners fail from here on. A failure from before the sink had `per` would be shown for ever.
        delivery._state.clear_failure()
        for owner, cursor, record in await owner_cursors.load(db, name, SinkRecord):
            delivery._add_owner(owner, cursor, record).last_seq = delivery._state.cursor
        return delivery

    @property
    def cursor(self) -> int:
        """The seq of the last event that no owner still needs."""
        return min([self._state.cursor, *(each.cursor for each in self._owners.values())])

    def health(self, for_own_user: bool = True) -> SinkHealth:
        """Returns what `jobtrail status` shows of this sink. It is failing while any of its owners is."""
        health, record = super().health(for_own_user), self._state.record
        of_owners = {owner: each.health(for_own_user) for owner, each in self._owners.items()}
        failing = sorted((each.failing_since, owner) for owner, each in of_owners.items() if each.failing_since)
        health.lag = self._db.last_seq - self.cursor
        health.digest_due = min(filter(None, (each.digest_due for each in of_owners.values())), default=None)
        health.no_owner, health.no_recipient = record.no_owner, dict(record.no_recipient)
        health.failing_recipients = [
            FailingRecipient(
                owner=owner, since=since, error=of_owners[owner].last_error or "", warning=of_owners[owner].warning
            )
            for since, owner in failing[:_OWNERS_LISTED]
        ]
        if failing:
            first = health.failing_recipients[0]
            others = f" and {len(failing) - 1:,} more" if len(failing) > 1 else ""
            health.failing_since, health.last_error = first.since, f"for {first.owner}{others}: {first.error}"
            health.warning = first.warning and f"For {first.owner}: {first.warning}"
        return health

    async def _keep_delivering(self, next_poll: NextPoll | None) -> None:
        async with asyncio.TaskGroup() as tasks:
            new = list(self._owners)
            while True:
                for owner in new:
                    tasks.create_task(self._deliver_to(owner))
                new = await self._sort_next(next_poll)

    async def _sort_next(self, next_poll: NextPoll | None) -> list[str]:
        """Waits for events, and stores who is to get them. Returns the owners who had none waiting."""
        if self._ready_up_to <= self._state.cursor:
            self._ready_up_to = await self._feed.wait_until_ready(self._state.cursor, next_poll)
        rows, end = await self._feed.page(self._state.cursor, self._ready_up_to)
        affected = {row.event.source: await self._affected(row.event) for row in rows if row.event.type == SOURCE_DOWN}
        # Nothing is awaited from here to the commit, so no owner's delivery ends in between.
        had_events, changed = set(self._owners), set()
        unsent: Counter[str | None] = Counter()
        for row in rows:
            is_outage = row.event.type in (SOURCE_DOWN, SOURCE_UP)
            for owner in self._owners_to_tell(row.event, affected) if is_outage else [row.owner or row.event.owner]:
                if owner is None or not self._config.has_recipient(owner):
                    unsent[owner] += 1
                    continue
                delivery = self._owners.get(owner) or self._add_owner(owner, row.event.seq - 1, SinkRecord())
                delivery.last_seq = row.event.seq
                if is_outage:
                    delivery.state.record.outages.append(row.event.seq)
                changed.add(delivery.state)
        for owner, count in unsent.items():
            self._state.record_unsent(owner, count)
        new = [owner for owner in self._owners if owner not in had_events]
        await self._state.advance(end, [state.saving() for state in changed])
        async with self._sorted:
            self._sorted.notify_all()
        return new

    async def _affected(self, outage: Event) -> list[str]:
        """Returns those of the sink's owners whose jobs can't be seen while a source is down."""
        selected = self._config.selector.owners
        owners = await owner_cursors.owners_with_unended_jobs(self._db, outage.source)
        return [owner for owner in owners if self._config.has_recipient(owner) and (not selected or owner in selected)]

    def _owners_to_tell(self, outage: Event, affected: dict[str, list[str]]) -> Sequence[str]:
        """Returns who is to hear that a source is down, or up again. Those who heard the one also hear the other."""
        told = self._state.record.told_of_outage
        if outage.type == SOURCE_DOWN:
            told[outage.source] = affected[outage.source]
            return affected[outage.source]
        return told.pop(outage.source, affected.get(outage.source, ()))

    def _add_owner(self, owner: str, cursor: int, record: SinkRecord) -> "_OwnerDelivery":
        config = self._config.for_owner(owner)
        state = OwnerState(self._state, owner, config, self._db, cursor, record)
        feed = _OwnerFeed(self._db, config, state, self._wait_until_sorted)
        self._owners[owner] = _OwnerDelivery(config, self._db, state, self._make_report, feed, self._turn)
        return self._owners[owner]

    async def _wait_until_sorted(self, after: int) -> int:
        """Waits until an event after this one has been sorted, and returns the seq of the last that has."""
        async with self._sorted:
            await self._sorted.wait_for(lambda: self._state.cursor > after)
        return self._state.cursor

    async def _deliver_to(self, owner: str) -> None:
        """Sends an owner their events, for as long as they have any waiting."""
        use_own_threads()
        delivery = self._owners[owner]
        if self._config.has_recipient(owner):
            await delivery.catch_up()
        else:
            structlog.get_logger().warning(
                "dropped the events of a former recipient", sink=self._state.name, owner=owner
            )
        del self._owners[owner]
        await self._db.commit([owner_cursors.deleting(self._state.name, owner)])


class _OwnerFeed(EventFeed):
    """One owner's events, as far as they have been sorted."""

    def __init__(
        self, db: Database, config: SinkConfig, state: OwnerState, wait_until_sorted: Callable[[int], Awaitable[int]]
    ) -> None:
        super().__init__(db, config)
        self._query.narrow_to_owner(state.owner, state.record.outages)
        self._wait_until_sorted = wait_until_sorted

    async def wait_until_ready(self, after: int, next_poll: NextPoll | None) -> int:
        return await self._wait_until_sorted(after)


class _OwnerDelivery(Delivery):
    """Sends one owner their messages."""

    def __init__(
        self,
        config: SinkConfig,
        db: Database,
        state: OwnerState,
        make_report: ReportMaker | None,
        feed: EventFeed,
        turn: asyncio.Lock,
    ) -> None:
        super().__init__(config, db, state, make_report)
        self.state, self._feed, self._turn = state, feed, turn
        # The seq of the last event that was sorted to this owner.
        self.last_seq = state.cursor

    async def catch_up(self) -> None:
        """Returns when the owner has had every event that was sorted to them."""
        while self.cursor < self.last_seq:
            await self._deliver_next(None)

    async def _try_digest(self, digest: Digest, end: int) -> None:
        # With one message under way at a time, a kill repeats at most that one. A retry must not keep others waiting.
        async with contextlib.nullcontext() if self.state.record.failure else _taking_turn(self._turn):
            await super()._try_digest(digest, end)


@contextlib.asynccontextmanager
async def _taking_turn(turn: asyncio.Lock) -> AsyncIterator[None]:
    """Holds the lock until the block ends, but for no longer than `_TURN_SECONDS`."""
    await turn.acquire()
    timer = asyncio.create_task(asyncio.sleep(_TURN_SECONDS))
    timer.add_done_callback(lambda _: turn.release())
    try:
        yield
    finally:
        timer.cancel()
