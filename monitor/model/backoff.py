"""Spaces out the retries of something that keeps failing."""

import random


class Backoff:
    """Delays that double up to a ceiling, with jitter so that many daemons don't all return at once."""

    def __init__(self, first: float = 1, ceiling: float = 30) -> None:
        self._first, self._ceiling, self._next = first, ceiling, first

    def delay(self) -> float:
        """Returns how many seconds to wait before the next try."""
        delay, self._next = self._next, min(self._next * 2, self._ceiling)
        return delay * random.uniform(0.5, 1)

    def reset(self) -> None:
        """Starts again from the first delay. Call it after a success."""
        self._next = self._first
