"""Keeps how far a sink has got, and what it has failed at, rejected and lost. All of it outlasts a restart."""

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

_REJECTIONS_KEPT = 100
_REJECTION_SHOWN_SECONDS = 86400
_REMINDER_SECONDS = 3600


class _Problems(Struct):
    """What has gone wrong with a sink. It is stored as JSON beside the cursor, so its field names must stay."""

    # Why the latest try failed, while the sink is failing.
    failure: str | None = None
    failing_since: float | None = None
    rejected: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    dropped: int = 0
    # When it was first said that events would be dropped.
    warned_at: float | None = None
    warning: str | None = None


class DeliveryState:
    """One sink's cursor and problems. The `record_` methods change only memory, and `advance` stores it all."""

    def __init__(self, name: str, config: SinkConfig, db: Database, cursor: int, problems: _Problems) -> None:
        self._name = name
        self._config = config
        self._db = db
        # The seq of the last event that needs no more sending.
        self.cursor = cursor
        self._problems = problems
        self._log = structlog.get_logger().bind(sink=name)
        self._stored_problems = json.encode(problems)
        self._logged_failure: str | None = None
        self._reminded_at = 0.0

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
        return state

    async def advance(self, cursor: int) -> None:
        """Stores this cursor, and the sink's problems if they have changed."""
        record = json.encode(self._problems)
        await sink_cursors.save(self._db, self._name, cursor, record if record != self._stored_problems else None)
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
        """Notes and logs an event that the sink will never take."""
        self._log.error("sink rejected an event", seq=event.seq, reason=reason)
        self._problems.rejected += 1
        self._problems.rejections.append(
            Rejection(seq=event.seq, time=to_datetime(time.time()), job=event.job, reason=reason)
        )
        del self._problems.rejections[:-_REJECTIONS_KEPT]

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
        if not error and problems.rejections:
            latest = problems.rejections[-1]
            if time.time() - latest.time.timestamp() < _REJECTION_SHOWN_SECONDS:
                error = f"rejected event {latest.seq}: {latest.reason}"
        return SinkHealth(
            name=self._name,
            type=self._config.type,
            lag=self._db.last_seq - self.cursor,
            last_error=error,
            failing_since=to_datetime(problems.failing_since) if problems.failing_since else None,
            digest_due=to_datetime(digest_due) if digest_due else None,
            rejected=problems.rejected,
            rejections=problems.rejections,
            dropped=problems.dropped,
            warning=problems.warning,
        )
