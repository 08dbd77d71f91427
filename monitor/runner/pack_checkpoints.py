"""Decides when an allocation stops starting tasks, so that it can exit for a checkpoint with none running."""

import time

# The share of the slots' time so far that may be spent idle, waiting for the last tasks to end.
_IDLE_SHARE = 0.1


class Checkpoints:
    """Tries for a checkpoint after `seconds`, or never if that is 0. If a long task is in the way, it tries later."""

    def __init__(self, seconds: float, concurrency: int) -> None:
        self._concurrency = concurrency
        self._began = self._asked_at = time.monotonic()
        self._due_at = self._began + (seconds or float("inf"))
        self._idle_slots = 0
        self._idle_seconds = 0.0

    def holds_back(self, running: int) -> bool:
        """Returns whether no task may start now, while this many run."""
        now = time.monotonic()
        if now < self._due_at:
            return False
        self._idle_seconds += self._idle_slots * (now - self._asked_at)
        self._asked_at, self._idle_slots = now, self._concurrency - running
        age = now - self._began
        if running and self._idle_seconds > _IDLE_SHARE * self._concurrency * age:
            self._due_at, self._idle_slots = now + age / 2, 0
            return False
        return True
