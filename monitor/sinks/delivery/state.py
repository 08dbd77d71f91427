"""Keeps how far a sink has got, and what it has failed at, rejected and lost. All of it outlasts a restart."""

import time
from collections.abc import Collection
from typing import Self

import structlog
from msgspec import Struct, field, json

from monitor.model.records import Event
from monitor.model.responses import Rejection, SinkHealth
from monitor.model.times import to_datetime
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store import sink_cursors, sink_rejections
from monitor.store.database import Database
from monitor.store.sink_rejections import RejectedEvent

_REJECTIONS_LISTED = 100
_REJECTION_SHOWN_SECONDS = 86400
_REMINDER_SECONDS = 3600


class _Problems(Struct):
    """What has gone wrong with a sink. It is stored as JSON beside the cursor, so its field names must stay."""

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


class DeliveryState:
    """One sink's cursor and problems. The `record_` methods change only memory, and `advance` stores it all."""

    def __init__(self, name: str, config: SinkConfig, db: Database, cursor: int, problems: _Problems) -> None:
        self.name = name
        self._config = config
        self._db = db
        # The seq of the last event that needs no more sending.
        self.cursor = cursor
        self._problems = problems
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
        stored = await sink_cursors.load(db, name, _Problems)
        cursor, problems = stored or (db.pruned_seq if config.backfill else db.last_seq, _Problems())
        state = cls(name, config, db, cursor, problems)
        if cursor < db.pruned_seq:
            state._log.warning("events were pruned while this sink was not configured", lost=db.pruned_seq - cursor)
        state.cursor = max(cursor, db.pruned_seq)
        await sink_cursors.start_at(db, name, state.cursor)
        state._kept_count = await sink_rejections.count(db, name)
        await state._read_last_kept()
        return state

    async def keep_old_rejections(self) -> None:
        """Keeps the events that were rejected in a store of format 5, as far as they have not been pruned."""
        problems = self._problems
        if problems.rejections and (found := await sink_rejections.with_events(self._db, problems.rejections)):
            self._newly_rejected += found
            seqs = {each.event.seq for each in found}
            problems.rejections = [each for each in problems.rejections if each.seq not in seqs]
            await self.advance(self.cursor)

    async def advance(self, cursor: int) -> None:
        """Stores this cursor, with the events that were rejected up to it, and the sink's problems."""
        record = json.encode(self._problems)
        changed = record if record != self._stored_problems else None
        rejected, self._newly_rejected = self._newly_rejected, []
        await sink_cursors.save(self._db, self.name, cursor, changed, rejected)
        if rejected:
            self._kept_count += len(rejected)
            await self._read_last_kept()
        self.cursor = cursor
        self._stored_problems = record

    def clear_failure(self) -> None:
        """Notes that the sink has answered, which ends any failure and any warning of a loss."""
        problems = self._problems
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
        self._problems.failure = self._logged_failure = reason
        self._problems.failing_since = self._problems.failing_since or time.time()

    def record_rejection(self, event: Event, reason: str) -> None:
        """Notes and logs an event that the sink has rejected, which is kept from the next `advance` on."""
        self._log.error("sink rejected an event", seq=event.seq, reason=reason)
        self._problems.rejected += 1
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
        problems = self._problems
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
        self._problems.dropped += count
        self._log.error("dropped undelivered events", count=count, after=self.cursor, up_to=last_seq)

    def health(self, digest_due: float | None) -> SinkHealth:
        """Returns what `jobtrail status` shows of this sink."""
        problems = self._problems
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
