"""Tracks whether a source is working, and reports each outage once."""

from typing import Literal

import structlog
from msgspec import Struct

from monitor.engine.ingest.tracker import Tracker
from monitor.model.errors import SourceError
from monitor.model.text import printable

# The two things that a source does, each of which can fail alone.
Part = Literal["logs", "poll"]

_REASONS_LOGGED = 10


class SourceCounters(Struct):
    """Counts a source's polls and failures since it was loaded. `polls` and `poll_seconds` include failed polls."""

    polls: int = 0
    poll_failures: int = 0
    poll_seconds: float = 0
    read_failures: int = 0

    def count_poll(self, seconds: float, has_failed: bool) -> None:
        self.polls += 1
        if has_failed:
            self.poll_failures += 1
        self.poll_seconds += seconds


class HealthMonitor:
    """Combines the results of a source's polls and log reads into one status, and records when that changes."""

    def __init__(self, source: str, tracker: Tracker, is_polled: bool) -> None:
        self._log, self._tracker, self._is_polled = structlog.get_logger().bind(source=source), tracker, is_polled
        self.counters = SourceCounters()
        # Why each part is failing, or None if it works. A part is absent until its first try.
        self._failures: dict[Part, str | None] = {}
        self._reasons_logged: set[str] = set()

    @property
    def reason(self) -> str | None:
        """Why the source is down, or None if it is not."""
        return self._failures.get("logs") or self._failures.get("poll")

    @property
    def status(self) -> Literal["down", "up", "starting"]:
        if self.reason:
            return "down"
        return "up" if {"logs", "poll"} <= self._failures.keys() else "starting"

    @property
    def is_host_down(self) -> bool:
        """Whether even the host's files can't be read."""
        return bool(self._failures.get("logs"))

    async def report(self, part: Part, failure: SourceError | None) -> None:
        """Takes the result of one poll or one read of the logs, where no failure means that it worked."""
        self._failures[part] = printable(str(failure)) if failure else None
        if failure and part == "logs":
            self.counters.read_failures += 1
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
