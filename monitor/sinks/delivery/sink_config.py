"""A configured sink: which events go to it, and the terms on which it is called.

Beside `send`, a sink may have:

- `max_events`: how many `send` takes at a time.
- `send_batch(events)`, to take a digest's events as one message, or `send_digest(digest)`, to take only their tally.
- `secrets`: strings that must never be shown.
- `default_keys`: what its table has unless it says otherwise.
- `close()`, for its connections.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from monitor.model.records import Event
from monitor.model.selector import Selector
from monitor.model.sink import Sink
from monitor.model.text import printable
from monitor.sinks.delivery.secrets import conceal

T = TypeVar("T")

TIMEOUT, KEEP_UNDELIVERED = 60.0, 90 * 86400.0
_CLOSE_SECONDS = 2
_MAX_SHOWN = 500


class SinkTimeout(Exception):
    """A sink did not finish in time."""


@dataclass(frozen=True, kw_only=True)
class SinkConfig:
    type: str
    sink: Sink = field(compare=False, repr=False)
    # Statuses entered, and event types. Empty means all.
    on: frozenset[str]
    backfill: bool
    selector: Selector = field(default_factory=Selector, compare=False)
    # In seconds. A digest of 0 is none.
    digest: float = 0
    timeout: float = TIMEOUT
    keep_undelivered: float = KEEP_UNDELIVERED
    # Of its table and its secrets. It stands for the sink and the selector when a reload compares routes.
    fingerprint: bytes = field(default=b"", repr=False)

    def takes(self, event: Event) -> bool:
        return (self.backfill or not event.backfill) and (not self.on or event.type in self.on or event.to in self.on)

    @property
    def sends_batches(self) -> bool:
        return bool(self.digest) and hasattr(self.sink, "send_batch")

    async def send(self, events: list[Event]) -> object:
        return await self.call(getattr(self.sink, "send_batch" if self.sends_batches else "send"), events)

    async def call(self, method: Callable[[T], Awaitable[object]], message: T) -> object:
        """However the sink fails, this raises an `Exception`, and within the timeout."""
        task = asyncio.current_task()
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                return await method(message)
        except TimeoutError:
            if deadline.expired():
                raise SinkTimeout(f"timed out: no answer within {self.timeout:g} s") from None
            raise
        except (SystemExit, asyncio.CancelledError) as error:
            if task and task.cancelling():
                raise
            raise RuntimeError(f"the sink raised {error!r}") from None

    async def close(self) -> None:
        if close := getattr(self.sink, "close", None):
            # All that it was given is either delivered or still in the store.
            with contextlib.suppress(Exception):
                await asyncio.wait_for(close(), _CLOSE_SECONDS)

    def shown(self, outcome: object) -> str:
        """An answer or an error, as one short line with no secret in it."""
        secrets = getattr(self.sink, "secrets", ())
        # A plug-in may have an option of that name, and a mistake in it must not end the daemon.
        secrets = secrets if isinstance(secrets, list | tuple | set | frozenset) else [secrets]
        text = conceal(str(outcome) or type(outcome).__name__, map(str, filter(None, secrets)))
        return printable(" ".join(text.split())[:_MAX_SHOWN])
