"""Keeps how far a sink has got, and what it has failed at, rejected and lost. All of it outlasts a restart."""

import time
from collections.abc import Collection, Sequence
from typing import Self

import structlog
from msgspec import Struct, field, json

from monitor.model.records import Event
from monitor.model.responses import Rejection, SinkHealth
from monitor.model.times import to_datetime
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store import owner_cursors, sink_cursors, sink_rejections
from monitor.store.database import Database
from monitor.store.sink_rejections import RejectedEvent
from monitor.store.writes import Write

_REJECTIONS_LISTED = 100
_REJECTION_SHOWN_SECONDS = 86400
_REMINDER_SECONDS = 3600
_OWNERS_COUNTED = 1000


class SinkRecord(Struct):
    """What has gone wrong for a sink or one of its owners. It is stored as JSON, so its field names must stay."""

    # Why the latest try failed, while the sink is failing.
    failure: str | None = None
    failing_since: float | None = None
    rejected: int = 0
    # Rejections from a store of format 5, which did not keep their events.
    rejections: list[Rejection] = field(default_factory=list)
    dropped: int = 0
    # When it was first said that events would be dropped.
    warned_at: float | None = None
    warning: str | None = None
    # Of a sink that sends to each owner: the events that went to nobody, and by source who has heard that it is down.
    no_owner: int = 0
    no_recipient: dict[str, int] = field(default_factory=dict)
    told_of_outage: dict[str, list[str]] = field(default_factory=dict)
    # Of one owner: the seq of each event about a source's health that they are yet to be sent.
    outages: list[int] = field(default_factory=list)


class DeliveryState:
    """One sink's cursor and problems. The `record_` methods change only memory, and `advance` stores it all."""

    def __init__(self, name: str, config: SinkConfig, db: Database, cursor: int, problems: SinkRecord) -> None:
        self.name = name
        self._config = config
        self._db = db
        # The seq of the last event that needs no more sending.
        self.cursor = cursor
        self.record = problems
        self._log = structlog.get_logger().bind(sink=name)
        self._stored_problems = json.encode(problems)
        self._logged_failure: str | None = None
        self._reminded_at = 0.0
        # The rejected events that are to be stored with the next cursor.
        self._newly_rejected: list[RejectedEvent] = []
        # How many rejected events are in the store, and the last of them.
        self._kept_count = 0
        self._last_kept: list[Rejection] = []

    @classmethod
    async def load(cls, name: str, config: SinkConfig, db: Database) -> Self:
        """Reads a sink's state. A new sink starts at the next event, or at the oldest if it takes backfill."""
        stored = await sink_cursors.load(db, name, SinkRecord)
        cursor, problems = stored or (db.pruned_seq if config.backfill else db.last_seq, SinkRecord())
        # A sink that no longer sends to each owner takes over what any of them had waiting.
        owners = [] if config.per_owner else await owner_cursors.load(db, name, SinkRecord)
        cursor = min([cursor, *(each for _, each, _ in owners)])
        state = cls(name, config, db, cursor, problems)
        if cursor < db.pruned_seq:
            state._log.warning("events were pruned while this sink was not configured", lost=db.pruned_seq - cursor)
        state.cursor = max(cursor, db.pruned_seq)
        await sink_cursors.start_at(db, name, state.cursor, [owner_cursors.deleting(name, each[0]) for each in owners])
        state._kept_count = await sink_rejections.count(db, name)
        await state._read_last_kept()
        return state

    async def keep_old_rejections(self) -> None:
        """Keeps the events that were rejected in a store of format 5, as far as they have not been pruned."""
        problems = self.record
        if problems.rejections and (found := await sink_rejections.with_events(self._db, problems.rejections)):
            self._newly_rejected += found
            seqs = {each.event.seq for each in found}
            problems.rejections = [each for each in problems.rejections if each.seq not in seqs]
            await self.advance(self.cursor)

    async def advance(self, cursor: int, also: Sequence[Write] = ()) -> None:
        """Stores this cursor, with the events that were rejected up to it, the sink's problems and these writes."""
        record = json.encode(self.record)
        changed = record if record != self._stored_problems else None
        rejected, self._newly_rejected = self._newly_rejected, []
        await sink_cursors.save(
            self._db, self.name, cursor, changed, [sink_rejections.keeping(self.name, rejected), *also]
        )
        if rejected:
            self._kept_count += len(rejected)
            await self._read_last_kept()
        self.cursor = cursor
        self._stored_problems = record

    def clear_failure(self) -> None:
        """Notes that the sink has answered, which ends any failure and any warning of a loss."""
        problems = self.record
        if problems.failure:
            self._log.info("sink works again")
        problems.failure = problems.failing_since = None
        problems.warning = problems.warned_at = None
        self._logged_failure = None
        self._reminded_at = 0

    def record_failure(self, reason: str) -> None:
        """Notes a failed try, and logs it unless the last one failed in the same way."""
        if reason != self._logged_failure:
            self._log.warning("sink failed, and will be tried again", reason=reason)
        self.record.failure = self._logged_failure = reason
        self.record.failing_since = self.record.failing_since or time.time()

    def record_rejection(self, event: Event, reason: str) -> None:
        """Notes and logs an event that the sink has rejected, which is kept from the next `advance` on."""
        self._log.error("sink rejected an event", seq=event.seq, reason=reason)
        self.record.rejected += 1
        self._newly_rejected.append(RejectedEvent(event, time.time(), reason))

    async def renew_rejection(self, event: Event, reason: str) -> None:
        """Stores that the sink has rejected a kept event once more."""
        await self._db.commit([sink_rejections.keeping(self.name, [RejectedEvent(event, time.time(), reason)])])
        await self._read_last_kept()

    async def forget_rejections(self, seqs: Collection[int]) -> None:
        """Deletes these kept events."""
        await self._db.commit([sink_rejections.deleting(self.name, seqs)])
        self._kept_count -= len(seqs)
        await self._read_last_kept()

    async def _read_last_kept(self) -> None:
        self._last_kept = await sink_rejections.latest(self._db, self.name, _REJECTIONS_LISTED)

    def drop_cutoff(self, oldest: float) -> float:
        """Returns the time before which undelivered events are to be dropped, or 0 if none is yet.

        `oldest` is when the oldest of them was stored. Once it has waited for half of `keep_undelivered`, this warns.
        Nothing is dropped until that warning has stood for the other half, even after a long stop of the daemon.
        """
        problems = self.record
        now = time.time()
        limit = self._config.keep_undelivered
        if now - oldest < limit / 2:
            problems.warned_at = problems.warning = None
            return 0
        problems.warned_at = problems.warned_at or now
        start = to_datetime(max(oldest + limit, problems.warned_at + limit / 2))
        problems.warning = (
            f"Undelivered events will be dropped from {start:%Y-%m-%d %H:%M} UTC. "
            "Mend the sink, or raise its keep_undelivered."
        )
        if now - self._reminded_at >= _REMINDER_SECONDS:
            self._reminded_at = now
            self._log.error("sink is about to lose events", reason=problems.warning)
        return now - limit if now - problems.warned_at >= limit / 2 else 0

    def record_drop(self, count: int, last_seq: int) -> None:
        """Notes and logs that this many events, up to `last_seq`, were given up on."""
        self.record.dropped += count
        self._log.error("dropped undelivered events", count=count, after=self.cursor, up_to=last_seq)

    def record_unsent(self, owner: str | None, count: int) -> None:
        """Notes that this many events have no owner, or an owner with no recipient, and logs the first of them."""
        counts = self.record.no_recipient
        if owner is None:
            if not self.record.no_owner:
                self._log.warning("events of jobs with no known owner are sent to nobody")
            self.record.no_owner += count
        elif owner in counts or len(counts) < _OWNERS_COUNTED:
            if owner not in counts:
                self._log.info("an owner has no recipient, so their events are sent to nobody", owner=owner)
            counts[owner] = counts.get(owner, 0) + count

    def health(self, digest_due: float | None) -> SinkHealth:
        """Returns what `jobtrail status` shows of this sink."""
        problems = self.record
        error = problems.failure
        rejections = [*problems.rejections, *self._last_kept][-_REJECTIONS_LISTED:]
        if not error and rejections:
            latest = rejections[-1]
            if time.time() - latest.time.timestamp() < _REJECTION_SHOWN_SECONDS:
                error = f"rejected event {latest.seq}: {latest.reason}"
        return SinkHealth(
            name=self.name,
            type=self._config.type,
            lag=self._db.last_seq - self.cursor,
            last_error=error,
            failing_since=to_datetime(problems.failing_since) if problems.failing_since else None,
            digest_due=to_datetime(digest_due) if digest_due else None,
            rejected=problems.rejected,
            rejections=rejections,
            kept=self._kept_count,
            dropped=problems.dropped,
            warning=problems.warning,
        )


class OwnerState(DeliveryState):
    """The cursor and problems of one owner of a sink that sends to each."""

    def __init__(
        self, of_sink: DeliveryState, owner: str, config: SinkConfig, db: Database, cursor: int, record: SinkRecord
    ) -> None:
        super().__init__(of_sink.name, config, db, max(cursor, db.pruned_seq), record)
        self.owner = owner
        self._of_sink = of_sink
        self._log = self._log.bind(owner=owner)
        # The sink's task also stores this state, and must not undo a commit of the cursor that is under way.
        self._cursor_to_store = self.cursor
        if cursor < db.pruned_seq:
            self._log.warning("events were pruned while this sink was not configured", lost=db.pruned_seq - cursor)

    def saving(self) -> Write:
        """Returns the write that stores this state."""
        return owner_cursors.saving(self.name, self.owner, self._cursor_to_store, json.encode(self.record))

    async def advance(self, cursor: int, also: Sequence[Write] = ()) -> None:
        """Stores this cursor and the owner's problems. What was dropped counts for the sink, as this row will go."""
        self._cursor_to_store = cursor
        self.record.outages[:] = [seq for seq in self.record.outages if seq > cursor]
        if self.record.dropped:
            self._of_sink.record.dropped += self.record.dropped
            self.record.dropped = 0
            also = [*also, sink_cursors.saving_failures(self.name, json.encode(self._of_sink.record))]
        await self._db.commit([self.saving(), *also])
        self.cursor = cursor
