"""The connection that commits. A whole transaction is one task for its thread, so the event loop can work meanwhile."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from monitor.store.search import record_has
from monitor.store.writes import Write, run_writes

T = TypeVar("T")
_SETTINGS = """
    PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 4000; PRAGMA cache_size = -4000"""


class Writer:
    """Commits transactions durably, one at a time, in a thread of its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "store")
        self._connection: sqlite3.Connection | None = None

    def commit(self, number: int, writes: Sequence[Write]) -> asyncio.Future[None]:
        """Starts a transaction at once. If one with this number has already been committed, it changes nothing."""

        def transaction() -> None:
            if self._connection is None:
                opened = sqlite3.connect(self._path, isolation_level=None)
                opened.executescript(_SETTINGS)
                opened.create_function("record_has", 3, record_has, deterministic=True)
                self._connection = opened
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                # A commit that reported a failure may still have happened, and counts must not be added twice.
                if connection.execute("UPDATE meta SET commits = ?1 WHERE commits < ?1", [number]).rowcount:
                    run_writes(connection, writes)

        return self._run(transaction)

    async def close(self) -> None:
        """Closes the connection after any transaction that is under way."""
        try:
            await self._run(self._close)
        finally:
            self._thread.shutdown(wait=False)

    def _close(self) -> None:
        if self._connection:
            self._connection.close()

    def _run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)
