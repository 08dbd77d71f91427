"""The connections that read the store. Each kind of work has its own, so that a long query delays no other kind."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from enum import Enum
from typing import Any

import aiosqlite

from monitor.store.search import record_has

_INTERRUPT_SECONDS = 0.02


class Purpose(Enum):
    """Whom a query is for."""

    # A source that needs stored jobs before it can apply an event.
    INGEST = "ingest"
    # A subscriber or a sink that reads the newest events.
    STREAM = "stream"
    # The daemon's other work, such as alerts, digests and pruning.
    BACKGROUND = "background"
    CLIENT = "client"


_CONNECTIONS = {Purpose.INGEST: 1, Purpose.STREAM: 1, Purpose.BACKGROUND: 2, Purpose.CLIENT: 4}


class ReaderPool:
    """Runs queries on read-only connections, each in a thread of its own. It opens them as they are needed."""

    def __init__(self, uri: str) -> None:
        # It may be changed inside `all_closed`.
        self.uri = uri
        self._free = {purpose: asyncio.Semaphore(count) for purpose, count in _CONNECTIONS.items()}
        self._idle: list[aiosqlite.Connection] = []

    async def fetch(self, purpose: Purpose, query: str, parameters: Sequence[Any]) -> list[Any]:
        """Returns the query's rows. If the caller is cancelled, the query is stopped."""
        async with self._free[purpose]:
            in_use: list[aiosqlite.Connection] = []
            running = asyncio.create_task(self._fetch(query, parameters, in_use))
            try:
                return await asyncio.shield(running)
            finally:
                # An interrupt that comes before the thread has begun the query is lost, so it is repeated.
                while not running.done():
                    for connection in in_use:
                        await connection.interrupt()
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.wait([running], timeout=_INTERRUPT_SECONDS)
                if not running.cancelled():
                    running.exception()
                self._idle += in_use

    @contextlib.asynccontextmanager
    async def all_closed(self) -> AsyncIterator[None]:
        """Waits for the queries under way and closes every connection. New queries wait until the block ends."""
        async with contextlib.AsyncExitStack() as held:
            for purpose, count in _CONNECTIONS.items():
                for _ in range(count):
                    await held.enter_async_context(self._free[purpose])
            while self._idle:
                await self._idle.pop().close()
            yield

    async def _fetch(self, query: str, parameters: Sequence[Any], in_use: list[aiosqlite.Connection]) -> list[Any]:
        if self._idle:
            in_use.append(self._idle.pop())
        else:
            in_use.append(await aiosqlite.connect(self.uri, uri=True, isolation_level=None))
            await in_use[0].execute_fetchall("PRAGMA query_only = ON")
            await in_use[0].create_function("record_has", 3, record_has, deterministic=True)
        return list(await in_use[0].execute_fetchall(query, parameters))
