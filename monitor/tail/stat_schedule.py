"""Which logs to look at in each round, so that a round costs about the same however many there are."""

import heapq
import math
import time
from collections.abc import Callable, Iterable

from monitor.tail.followed_log import FollowedLog

_LIVE_PER_ROUND, _ENDED_PER_ROUND = 300, 250
# A log whose jobs have all ended is looked at this many times less often, at least.
_ENDED_FACTOR = 3
_MOST_RECENT = 100
_JOBS_SECONDS = 20
# Longer than that, so that a log counts as live from a new job's first event until the job is known to need it.
_JUST_READ_SECONDS = 60


class StatSchedule:
    def __init__(
        self, logs: Callable[[], Iterable[FollowedLog]], in_use: Callable[[], tuple[set[str], set[int]]]
    ) -> None:
        """`in_use` gives the paths and the files that active jobs write to."""
        self._logs, self._in_use = logs, in_use
        self._paths_in_use: set[str] = set()
        self._files_in_use: set[int] = set()
        self._asked_at = -math.inf
        self._round = self.plans = 0
        self._live: list[list[str]] = []
        self._ended: list[list[str]] = []
        # The live logs that were written last. They are in every round.
        self.recent: frozenset[str] = frozenset()
        # Set this when a log has been added or read.
        self.is_outdated = True

    def next(self) -> set[str]:
        now = time.monotonic()
        if now > self._asked_at + _JOBS_SECONDS:
            self._paths_in_use, self._files_in_use = self._in_use()
            self._asked_at, self.is_outdated = now, True
        if self.is_outdated:
            self._plan(now)
        self._round += 1
        return {*self.recent, *self._live[self._round % len(self._live)], *self._ended[self._round % len(self._ended)]}

    def _plan(self, now: float) -> None:
        self.plans += 1
        live: list[FollowedLog] = []
        ended: list[FollowedLog] = []
        for log in self._logs():
            is_needed = log.position.file in self._files_in_use or log.path in self._paths_in_use
            is_yet_to_begin = not (log.position.parse.events or log.position.parse.is_no_log)
            (live if is_needed or is_yet_to_begin or now < log.read_at + _JUST_READ_SECONDS else ended).append(log)
        period = max(1, math.ceil(len(live) / _LIVE_PER_ROUND))
        # A multiple, so that the parts of one log, which are dealt by their family, come up together.
        slower = period * max(_ENDED_FACTOR, math.ceil(len(ended) / _ENDED_PER_ROUND / period))
        self._live, self._ended = _deal(live, period), _deal(ended, slower)
        newest = heapq.nlargest(_MOST_RECENT, live, key=lambda log: log.position.modified)
        self.recent, self.is_outdated = frozenset(log.path for log in newest if log.is_file), False


def _deal(logs: list[FollowedLog], rounds: int) -> list[list[str]]:
    hands: list[list[str]] = [[] for _ in range(rounds)]
    for log in logs:
        hands[hash(log.family) % rounds].append(log.path)
    return hands
