"""How long repeated work pauses, so that it takes a bounded share of the time however slow it gets."""

import math
from typing import NamedTuple


class Pace(NamedTuple):
    """A pause that is `factor` times as long as the work before it, kept between two bounds in seconds."""

    factor: float
    shortest: float = 0
    longest: float = math.inf

    def pause_after(self, work_seconds: float) -> float:
        """Returns how many seconds to pause after work that took this long."""
        return min(max(self.shortest, work_seconds * self.factor), self.longest)
