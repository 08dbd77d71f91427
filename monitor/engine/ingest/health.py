"""Whether a source is working, told once for each outage."""

from typing import Literal

import structlog
from msgspec import Struct

from monitor.engine.ingest.tracker import Tracker
from monitor.model.errors import SourceError
from monitor.model.text import printable

Part = Literal["logs", "poll"]

_REASONS_LOGGED = 10


class SourceCounters(Struct):
    """Since the source was loaded. `polls` and `poll_seconds` include those that failed."""

    polls: int = 0
    poll_failures: int = 0
    poll_seconds: float = 0
    last_poll_seconds: float | None = None
    read_failures: int = 0

    def count_poll(self, seconds: float, has_failed: bool) -> None:
        self.polls += 1
        self.poll_failures += has_failed
        self.poll_seconds += seconds
        self.last_poll_seconds = seconds


class HealthMonitor:
    def __init__(self, source: str, tracker: Tracker, is_polled: bool) -> None:
        self._log, self._tracker, self._is_polled = structlog.get_logger().bind(source=source), tracker, is_polled
        self.counters = SourceCounters()
        # Why each part is failing, or None if it works. A part is absent until its first try.
        self._failures: dict[Part, str | None] = {}
        self._reasons_logged: set[str] = set()

    @property
    def reason(self) -> str | None:
        return self._failures.get("logs") or self._failures.get("poll")

    @property
    def status(self) -> Literal["down", "up", "starting"]:
        return "down" if self.reason else "up" if len(self._failures) == 2 else "starting"

    @property
    def is_host_down(self) -> bool:
        return bool(self._failures.get("logs"))

    async def report(self, part: Part, failure: SourceError | None) -> None:
        self._failures[part] = printable(str(failure)) if failure else None
        self.counters.read_failures += part == "logs" and failure is not None
        if failure and self._is_polled:
            # Only a good poll ends an outage. Otherwise a host that returns before its scheduler would make two.
            self._failures["poll"] = self._failures[part]
        if self.status == "starting":
            return
        reason = self.reason
        is_news = await self._tracker.report_health(reason)
        if not reason:
            self._reasons_logged.clear()
            if is_news:
                self._log.info("source is up")
        elif reason not in self._reasons_logged and len(self._reasons_logged) < _REASONS_LOGGED:
            self._log.warning("source is still down" if self._reasons_logged else "source is down", reason=reason)
            self._reasons_logged.add(reason)
