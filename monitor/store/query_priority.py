"""Lets clients' requests through a long piece of work, which would otherwise hold up each of their many steps."""

import asyncio
import time
from typing import Any

_LONGEST_PAUSE_SECONDS = 0.1
# Rounds of the event loop from a new connection to its first query.
_STEPS_TO_A_QUERY = 8


class QueryPriority:
    def __init__(self, querying: asyncio.Lock) -> None:
        self._querying = querying
        self._client: asyncio.Task[Any] | None = None
        self._until = 0.0
        self._to_its_end = False

    def take(self, to_its_end: bool) -> None:
        """For the current task: while it queries or, if it has a long answer to send, until it ends."""
        self._client, self._to_its_end = asyncio.current_task(), to_its_end
        self._until = time.monotonic() + _LONGEST_PAUSE_SECONDS

    async def give(self) -> None:
        for _ in range(_STEPS_TO_A_QUERY):
            await asyncio.sleep(0)
        # Only to the request under way: busy clients always have another.
        client, until = self._client, self._until
        while client and client is self._client and not client.done() and time.monotonic() < until:
            if not (self._to_its_end or self._querying.locked()):
                return
            await asyncio.sleep(0.001)
