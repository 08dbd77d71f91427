"""One `[sinks.NAME]` table, ready for use: the sink itself, which events go to it, and how it is called.

Beside `send`, a sink may have:

- `max_events`: how many `send` takes at a time.
- `send_batch(events)`, to take a digest's events as one message, or `send_digest(digest)`, to take only their counts.
- `secrets`: strings that must never be shown.
- `default_keys`: defaults for the keys of its table.
- `wants_backfill`: its default for the key `backfill`.
- `close()`, for its connections.
- `destinations()`: lines for `config check` that say where it sends to, with no secret.
"""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from monitor.model.records import Event
from monitor.model.selector import Selector
from monitor.model.sink import Sink
from monitor.model.status import JobStatus
from monitor.model.text import printable
from monitor.model.times import exact_duration
from monitor.rules.verdicts.holds import is_passing_hold
from monitor.sinks.delivery.secrets import conceal

T = TypeVar("T")

# The defaults of the keys `timeout` and `keep_undelivered`, in seconds.
TIMEOUT = 60.0
KEEP_UNDELIVERED = 90 * 86400.0
_CLOSE_SECONDS = 2
_MAX_ANSWER_LENGTH = 500


class SinkTimeout(Exception):
    """A sink did not finish in time."""


@dataclass(frozen=True, kw_only=True)
class SinkConfig:
    """A sink with its settings. Two are equal if a reload need not replace the one with the other."""

    type: str
    sink: Sink = field(compare=False, repr=False)
    # The statuses entered and the event types that it is sent. Empty means all.
    on: frozenset[str]
    # Whether it is sent what happened before a source or log was first watched.
    backfill: bool
    selector: Selector = field(default_factory=Selector, compare=False)
    # Which of a job's command, parameters and stderr it is sent.
    include: frozenset[str] = frozenset()
    # For how many seconds events are gathered into one message. With 0 they are sent as they come.
    digest: float = 0
    # How many seconds one call of the sink may take.
    timeout: float = TIMEOUT
    # How many seconds an event waits for a sink that is failing, before it is dropped.
    keep_undelivered: float = KEEP_UNDELIVERED
    # Whether each owner gets messages of their own. The sink then has `for_owner` and `has_recipient`.
    per_owner: bool = False
    # Whether a digest that tells of a finished batch carries its report.
    attach_report: bool = False
    # The selector's keys and values, as the file has them.
    filters: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    # A hash of its table and its secrets. It stands for `sink` and `selector` when two configs are compared.
    fingerprint: bytes = field(default=b"", repr=False)

    def takes(self, event: Event) -> bool:
        """Says whether an event passes the keys `backfill` and `on`. The store applies the selector."""
        if event.backfill and not self.backfill:
            return False
        if not self.on or event.type in self.on:
            return True
        # Whoever asks for holds wants to hear of those that need somebody to act.
        return event.to in self.on and not (event.to is JobStatus.HELD and is_passing_hold(event))

    def settings_in_words(self) -> Iterator[tuple[str, str]]:
        """Yields a word and a line for each filter, each recipient and so on, with no secret in them."""
        yield from (("only", f"{key} = {values}") for key, values in self.filters)
        if self.digest:
            yield "digest", exact_duration(self.digest)
        if parts := [*sorted(self.include), *["report"] * self.attach_report]:
            yield "with", ", ".join(parts)
        # A plug-in may have an option of that name.
        if inspect.ismethod(destinations := getattr(self.sink, "destinations", None)):
            yield from (("to", line) for line in destinations())

    def has_recipient(self, owner: str) -> bool:
        """Says whether a sink that is `per_owner` has anywhere to send this owner's messages."""
        return bool(self.sink.has_recipient(owner))  # type: ignore[attr-defined]

    def for_owner(self, owner: str) -> Self:
        """Returns the same settings with the sink for one owner, of a sink that is `per_owner`."""
        return replace(self, sink=self.sink.for_owner(owner))  # type: ignore[attr-defined]

    @property
    def sends_counts(self) -> bool:
        """Whether the sink's `send_digest` gets its events. `notify` takes even a single event in that form."""
        return hasattr(self.sink, "send_digest") and (bool(self.digest) or self.type == "notify")

    @property
    def sends_batches(self) -> bool:
        """Whether the events of a digest go to the sink's `send_batch`, as one message."""
        return bool(self.digest) and hasattr(self.sink, "send_batch")

    async def send(self, events: list[Event]) -> object:
        """Gives these events to the sink, and returns its answer."""
        return await self.call(getattr(self.sink, "send_batch" if self.sends_batches else "send"), events)

    async def call(self, method: Callable[[T], Awaitable[object]], message: T) -> object:
        """Calls a method of the sink under its timeout. However the sink fails, this raises an `Exception`."""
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
        """Lets the sink close its connections, if it has a `close`."""
        if close := getattr(self.sink, "close", None):
            # All that it was given is either delivered or still in the store.
            with contextlib.suppress(Exception):
                await asyncio.wait_for(close(), _CLOSE_SECONDS)

    def redact(self, outcome: object) -> str:
        """Returns the sink's answer or error as one short line with no secret in it."""
        secrets = getattr(self.sink, "secrets", ())
        # A plug-in may have an option of that name, and a mistake in it must not end the daemon.
        secrets = secrets if isinstance(secrets, list | tuple | set | frozenset) else [secrets]
        text = conceal(str(outcome) or type(outcome).__name__, map(str, filter(None, secrets)))
        return printable(" ".join(text.split())[:_MAX_ANSWER_LENGTH])
