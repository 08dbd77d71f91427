"""Spaces out the polls of one source, so that no number of clients can overload a shared scheduler."""

import asyncio
import math
import random
import time

from monitor.engine.ingest.log_reader import sleep_unless

# Polls are at least this far apart, unless the poll interval itself is shorter.
SHORTEST_GAP_SECONDS: float = 10
# The same for a scheduler that nobody else uses.
_UNSHARED_GAP_SECONDS = 0.5
# A slow scheduler gets a pause this many times as long as it took to answer.
_SLOW_FACTOR = 2
# While a scheduler fails, the pause doubles up to this many intervals. A client can cut it to this many gaps.
_FAILING_INTERVALS = 4
_FAILING_GAPS = 3
# Neither slowness nor failure stretches a pause beyond this, or beyond two intervals if that is longer.
_LONGEST_PAUSE_SECONDS = 300


class PollSchedule:
    """Decides how long a source waits between two polls. An interval of None means that polls are off."""

    def __init__(self, interval: float | None, is_shared: bool = True) -> None:
        self._interval = interval
        self._longest_gap = math.inf if is_shared else _UNSHARED_GAP_SECONDS
        self._requested, self._host_is_back = asyncio.Event(), asyncio.Event()
        self._failures_in_a_row = self._partial_in_a_row = 0
        self._answer_seconds = 0.0
        # None while a poll is under way.
        self._next_allowed_at: float | None = 0.0
        # Whether a request would begin a poll at once: none is under way, and the pause after the last is over.
        self.is_open_to_requests = False

    @property
    def seconds_until_allowed(self) -> float:
        """How long a poll that is requested now must wait before it begins, beside the rest of one under way."""
        if self._next_allowed_at is None:
            return self.pauses()[1]
        return max(0, self._next_allowed_at - time.monotonic())

    def continue_from(self, earlier: "PollSchedule") -> None:
        """Puts the first poll a gap after the last one of the source that this one replaces at a reload."""
        self._next_allowed_at = time.monotonic() + min(earlier.seconds_until_allowed, self.pauses()[0])

    def request(self) -> None:
        """Asks for the next poll to begin as soon as that is allowed."""
        self._requested.set()

    def note_host_is_back(self) -> None:
        """Asks for a poll, without the longer pause that follows failures, as those were not the scheduler's."""
        self._host_is_back.set()
        self.request()

    def take_request(self) -> bool:
        """Returns whether the poll that begins now was asked for. A later request is for the poll after it."""
        is_requested, self._next_allowed_at = self._requested.is_set(), None
        self._requested.clear()
        self._host_is_back.clear()
        return is_requested

    def record(self, answer_seconds: float, has_failed: bool, is_partial: bool = False) -> None:
        """Takes how long the scheduler took over the latest poll, and whether all of that failed, or a part."""
        self._partial_in_a_row = self._partial_in_a_row + 1 if is_partial else 0
        self._answer_seconds = answer_seconds
        self._failures_in_a_row = self._failures_in_a_row + 1 if has_failed else 0

    def pauses(self) -> tuple[float, float, float | None]:
        """Returns the pause before the next poll: if the host comes back, if a client asks, and if nobody does."""
        if self._interval is None:
            return 0, 0, None
        gap = min(SHORTEST_GAP_SECONDS, self._longest_gap, self._interval)
        longest = max(_LONGEST_PAUSE_SECONDS, 2 * self._interval)
        if_asked = max(gap, min(_SLOW_FACTOR * self._answer_seconds, longest))
        doubled = gap * 2.0 ** min((self._failures_in_a_row or self._partial_in_a_row) - 1, 30)
        if not self._failures_in_a_row:
            # A source whose history fails is down, and must not stay so for all of a long interval. Its queue still
            # counts, so it is polled no less often either.
            return gap, if_asked, max(if_asked, min(self._interval, doubled if self._partial_in_a_row else math.inf))
        if_asked = max(if_asked, min(doubled, _FAILING_GAPS * gap))
        # The random part keeps the daemons of many users from returning to a scheduler all at once.
        unasked = min(doubled, _FAILING_INTERVALS * self._interval, longest) * random.uniform(0.8, 1)
        return gap, if_asked, max(if_asked, unasked)

    async def wait(self) -> None:
        """Sleeps until the next poll is to begin."""
        gap, if_asked, unasked = self.pauses()
        self._next_allowed_at = time.monotonic() + if_asked
        await asyncio.sleep(gap)
        await sleep_unless(if_asked - gap, self._host_is_back)
        self.is_open_to_requests = True
        await sleep_unless(None if unasked is None else unasked - if_asked, self._requested)
        self.is_open_to_requests = False
