"""What a sink must provide, and the exceptions by which it says why it did not take some events."""

from collections.abc import Sequence
from typing import Protocol

from monitor.model.records import Event


class Rejected(Exception):
    """Raised by a sink for events that it won't accept as they are. They are kept, and later events are sent."""


class Busy(Exception):
    """Raised by a sink whose receiver has asked for a pause of this many seconds before the next try."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Sink(Protocol):
    """Sends events out of the daemon. The daemon does the filtering, the retries and the keeping of a cursor."""

    async def send(self, events: Sequence[Event]) -> str | None:
        """Delivers these events, in order. Raising means "try again", unless it is `Rejected`.

        What it returns, if anything, is the receiver's answer, which `jobtrail sink test` prints.
        """
