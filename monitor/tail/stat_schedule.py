"""Chooses the logs to stat in each round, so that a round costs about the same however many logs there are.

A log is live if an active job writes to it, if it has no event yet, or if it was just read. Otherwise it has ended.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterable

from monitor.tail.followed_log import FollowedLog

_LIVE_PER_ROUND = 300
_ENDED_PER_ROUND = 250
# An ended log is checked this many times less often than a live one, at least.
_ENDED_FACTOR = 3
_MOST_RECENT = 100
# How often to ask which logs the active jobs write to.
_IN_USE_SECONDS = 20
# Longer than that, so that a log counts as live from a new job's first event until the job is known to need it.
_JUST_READ_SECONDS = 60


class StatSchedule:
    """Spreads the logs over a cycle of rounds. `in_use` gives the paths and the file ids that active jobs write to."""

    def __init__(
        self, logs: Callable[[], Iterable[FollowedLog]], in_use: Callable[[], tuple[set[str], set[int]]]
    ) -> None:
        self._logs, self._in_use = logs, in_use
        self._paths_in_use: set[str] = set()
        self._files_in_use: set[int] = set()
        self._asked_at = -math.inf
        self._round = 0
        self._live_rounds: list[list[str]] = []
        self._ended_rounds: list[list[str]] = []
        # How many times the logs have been spread anew.
        self.plans = 0
        # The live logs that were written last. They are in every round.
        self.recent: frozenset[str] = frozenset()
        # Every log, once there are so many that the rounds alone are slow to notice a write. Until then, none.
        self.to_sweep: frozenset[str] = frozenset()
        # Set this when a log has been added or read.
        self.is_outdated = True

    def next_round(self) -> set[str]:
        """Returns the paths to stat in the next round."""
        now = time.monotonic()
        if now > self._asked_at + _IN_USE_SECONDS:
            self._paths_in_use, self._files_in_use = self._in_use()
            self._asked_at, self.is_outdated = now, True
        if self.is_outdated:
            self._plan(now)
        self._round += 1
        live = self._live_rounds[self._round % len(self._live_rounds)]
        ended = self._ended_rounds[self._round % len(self._ended_rounds)]
        return {*self.recent, *live, *ended}

    def _plan(self, now: float) -> None:
        live: list[FollowedLog] = []
        ended: list[FollowedLog] = []
        for log in self._logs():
            is_in_use = log.position.file in self._files_in_use or log.path in self._paths_in_use
            is_yet_to_begin = not (log.position.parse.events or log.position.parse.is_no_log)
            if is_in_use or is_yet_to_begin or now < log.read_at + _JUST_READ_SECONDS:
                live.append(log)
            else:
                ended.append(log)
        live_cycle = max(1, math.ceil(len(live) / _LIVE_PER_ROUND))
        # A multiple, so that the live and the ended parts of one rotated log come up in the same round.
        ended_cycle = live_cycle * max(_ENDED_FACTOR, math.ceil(len(ended) / _ENDED_PER_ROUND / live_cycle))
        self._live_rounds = _spread(live, live_cycle)
        self._ended_rounds = _spread(ended, ended_cycle)
        newest = heapq.nlargest(_MOST_RECENT, live, key=lambda log: log.position.modified)
        self.recent = frozenset(log.path for log in newest if log.is_file)
        is_long_cycle = ended_cycle > _ENDED_FACTOR
        self.to_sweep = frozenset(log.path for log in live + ended) if is_long_cycle else frozenset()
        self.plans += 1
        self.is_outdated = False


def _spread(logs: list[FollowedLog], rounds: int) -> list[list[str]]:
    """Returns the paths for each round of a cycle. The logs of one rotation family share a round."""
    paths: list[list[str]] = [[] for _ in range(rounds)]
    for log in logs:
        paths[hash(log.family) % rounds].append(log.path)
    return paths
