"""How far a sink has got, and what it has failed at, refused and lost. All of it outlasts a restart."""

import time
from typing import Self

import structlog
from msgspec import Struct, field, json

from monitor.model.records import Event
from monitor.model.responses import Rejection, SinkHealth
from monitor.model.times import to_datetime
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store import sink_cursors
from monitor.store.database import Database

REJECTIONS_KEPT = 100
_REJECTION_SHOWN_SECONDS = 86400
_REMINDER_SECONDS = 3600


class _Troubles(Struct):
    failure: str | None = None
    failing_since: float | None = None
    rejected: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    dropped: int = 0
    # When it was first said that events would be dropped.
    warned_at: float | None = None
    warning: str | None = None


class DeliveryState:
    def __init__(self, name: str, route: SinkConfig, db: Database, cursor: int, troubles: _Troubles) -> None:
        self._name, self._route, self._db, self.cursor, self._troubles = name, route, db, cursor, troubles
        self._log = structlog.get_logger().bind(sink=name)
        self._saved = json.encode(troubles)
        self._logged_failure: str | None = None
        self._reminded_at = 0.0

    @classmethod
    async def load(cls, name: str, route: SinkConfig, db: Database) -> Self:
        stored = await sink_cursors.load(db, name, _Troubles)
        cursor, troubles = stored or (db.pruned_seq if route.backfill else db.last_seq, _Troubles())
        state = cls(name, route, db, cursor, troubles)
        if cursor < db.pruned_seq:
            state._log.warning("events were pruned while this sink was not configured", lost=db.pruned_seq - cursor)
        await state.advance(max(cursor, db.pruned_seq))
        return state

    async def advance(self, cursor: int) -> None:
        record = json.encode(self._troubles)
        await sink_cursors.save(self._db, self._name, cursor, record if record != self._saved else None)
        self.cursor, self._saved = cursor, record

    def answered(self) -> None:
        troubles = self._troubles
        if troubles.failure:
            self._log.info("sink works again")
        troubles.failure = troubles.failing_since = troubles.warned_at = troubles.warning = self._logged_failure = None
        self._reminded_at = 0

    def failed(self, reason: str) -> None:
        if reason != self._logged_failure:
            self._log.warning("sink failed, and will be tried again", reason=reason)
        self._troubles.failure = self._logged_failure = reason
        self._troubles.failing_since = self._troubles.failing_since or time.time()

    def rejected(self, event: Event, reason: str) -> None:
        self._log.error("sink rejected an event", seq=event.seq, reason=reason)
        self._troubles.rejected += 1
        self._troubles.rejections.append(
            Rejection(seq=event.seq, time=to_datetime(time.time()), job=event.job, reason=reason)
        )
        del self._troubles.rejections[:-REJECTIONS_KEPT]

    def droppable_before(self, oldest: float) -> float:
        """Warns once the oldest undelivered event is half way to the limit. None may go for the other half."""
        troubles, now, limit = self._troubles, time.time(), self._route.keep_undelivered
        if now - oldest < limit / 2:
            troubles.warned_at = troubles.warning = None
            return 0
        troubles.warned_at = troubles.warned_at or now
        start = to_datetime(max(oldest + limit, troubles.warned_at + limit / 2))
        troubles.warning = (
            f"Undelivered events will be dropped from {start:%Y-%m-%d %H:%M} UTC. "
            "Mend the sink, or raise its keep_undelivered."
        )
        if now - self._reminded_at >= _REMINDER_SECONDS:
            self._reminded_at = now
            self._log.error("sink is about to lose events", reason=troubles.warning)
        return now - limit if now - troubles.warned_at >= limit / 2 else 0

    def dropped(self, count: int, last: int) -> None:
        self._troubles.dropped += count
        self._log.error("dropped undelivered events", count=count, after=self.cursor, up_to=last)

    def health(self, digest_due: float | None) -> SinkHealth:
        troubles, error = self._troubles, self._troubles.failure
        for latest in () if error else troubles.rejections[-1:]:
            if time.time() - latest.time.timestamp() < _REJECTION_SHOWN_SECONDS:
                error = f"rejected event {latest.seq}: {latest.reason}"
        return SinkHealth(
            name=self._name,
            type=self._route.type,
            lag=self._db.last_seq - self.cursor,
            last_error=error,
            failing_since=to_datetime(troubles.failing_since) if troubles.failing_since else None,
            digest_due=to_datetime(digest_due) if digest_due else None,
            rejected=troubles.rejected,
            rejections=troubles.rejections,
            dropped=troubles.dropped,
            warning=troubles.warning,
        )
