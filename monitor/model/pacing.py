"""Pauses in long or repeated work, so that it leaves time for other work however slow it gets."""

import asyncio
import math
from typing import NamedTuple

# As many rounds of the event loop as a request takes from its connection to its first query.
_STEPS = 8


class Pace(NamedTuple):
    """A pause that is `factor` times as long as the work before it, kept between two bounds in seconds."""

    factor: float
    shortest: float = 0
    longest: float = math.inf

    def pause_after(self, work_seconds: float) -> float:
        """Returns how many seconds to pause after work that took this long."""
        return min(max(self.shortest, work_seconds * self.factor), self.longest)


async def let_other_tasks_run() -> None:
    """Lets the event loop's other tasks take several steps each. Long work calls it every millisecond or two."""
    for _ in range(_STEPS):
        await asyncio.sleep(0)
