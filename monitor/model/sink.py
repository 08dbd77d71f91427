from collections.abc import Sequence
from typing import Protocol

from monitor.model.records import Event


class Rejected(Exception):
    """Raised by a sink for events that it will never accept."""


class Sink(Protocol):
    async def send(self, events: Sequence[Event]) -> None:
        """Deliver these events, in order. Raising means "try again", unless it is `Rejected`."""
