"""The connection that commits. A whole transaction is one job for its thread, so the event loop can work meanwhile."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from monitor.model.status import JobStatus

# A statement, and the rows to run it on.
Write = tuple[str, Sequence[Sequence[Any]]]
T = TypeVar("T")

# sqlite3 binds an exact int, float, str or bytearray at once, and searches for an adapter for anything else. That takes
# ten times as long. So rows that come in bulk use those types, and this for None: SQLite stores a NaN as NULL.
NULL = float("nan")
PLAIN: dict[JobStatus | None, str | float] = {None: NULL} | {status: str(status) for status in JobStatus}
_MOST_ROWS = 512
_SETTINGS = """
    PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 4000; PRAGMA cache_size = -8000"""


def in_bulk(statement: str, width: int, values: list[Any]) -> Iterator[Write]:
    """`statement` has `{}` for its VALUES, and `values` one row after another.

    Row by row, the thread would wait for the interpreter's lock after each.
    """
    done = 0
    while done < len(values):
        # Only powers of two, so that few statements are ever compiled.
        count = min(_MOST_ROWS, 1 << ((len(values) - done) // width).bit_length() - 1)
        rows = ",".join([f"({','.join('?' * width)})"] * count)
        yield statement.format(rows), [values[done : done + count * width]]
        done += count * width


class Writer:
    _connection: sqlite3.Connection

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "store")

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Self]:
        writer = cls()
        try:
            writer._connection = await writer._run(lambda: sqlite3.connect(path, isolation_level=None))
            try:
                await writer._run(lambda: writer._connection.executescript(_SETTINGS).close())
                yield writer
            finally:
                await writer._run(writer._connection.close)
        finally:
            writer._thread.shutdown(wait=False)

    def commit(self, writes: Sequence[Write]) -> asyncio.Future[None]:
        """Begins at once. If it fails, it has been rolled back."""

        def transaction() -> None:
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement, rows in writes:
                    connection.executemany(statement, rows)

        return self._run(transaction)

    def _run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)
