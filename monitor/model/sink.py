from collections.abc import Sequence
from typing import Protocol

from monitor.model.records import Event


class Rejected(Exception):
    """Raised by a sink for events that it will never accept."""


class Busy(Exception):
    """Raised by a sink whose receiver has said how long to stay away."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Sink(Protocol):
    async def send(self, events: Sequence[Event]) -> str | None:
        """Deliver these events, in order. Raising means "try again", unless it is `Rejected`.

        What it returns, if anything, is the receiver's answer, which `jobtrail sink test` prints.
        """
