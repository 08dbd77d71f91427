"""The two connections to the store: one that commits durably, and one that reads what has been committed."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import aiosqlite
import structlog
from msgspec import json

from monitor.model.records import Event
from monitor.store import schema

# A statement, and the rows to run it on.
Write = tuple[str, Sequence[Sequence[Any]]]

_PASSING = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)
_RETRY_SECONDS = 1


class Database:
    def __init__(self, path: Path, writer: aiosqlite.Connection, reader: aiosqlite.Connection) -> None:
        self._path, self._writer, self._reader = path, writer, reader
        self._writing = asyncio.Lock()
        self._news = asyncio.Event()
        self._last_job = 0
        self.store_id = ""
        self.last_seq = 0
        self.pruned_seq = 0
        # Why commits are failing, while they are.
        self.error: str | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Self]:
        await asyncio.to_thread(schema.prepare, path)
        async with aiosqlite.connect(path, isolation_level=None) as writer, aiosqlite.connect(path) as reader:
            await writer.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")
            await reader.executescript("PRAGMA query_only = ON")
            db = cls(path, writer, reader)
            [(db.store_id, db.last_seq, db.pruned_seq, db._last_job)] = await db.rows(
                "SELECT store_id, last_seq, pruned_seq, (SELECT coalesce(max(id), 0) FROM jobs) FROM meta"
            )
            try:
                yield db
            finally:
                await reader.interrupt()

    async def rows(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return list(await self._reader.execute_fetchall(query, parameters))
        except sqlite3.DatabaseError as error:
            if schema.is_damage(error):
                raise schema.damaged(self._path, error) from None
            raise

    def new_job_row(self) -> int:
        self._last_job += 1
        return self._last_job

    async def wait_for_events(self, after: int) -> None:
        while self.last_seq <= after:
            await self._news.wait()

    async def commit(self, writes: Iterable[Write], events: Sequence[tuple[int | None, Event]] = ()) -> None:
        """Store these in one transaction, waiting out a full disk. Each event comes with its job's row.

        A commit that reported failure may still have happened, so every write must be safe to repeat.
        """
        statements = [write for write in writes if write[1]]
        if not statements and not events:
            return
        async with self._writing:
            if events:
                statements += self._number(events)
            while not await self._try(statements):
                await asyncio.sleep(_RETRY_SECONDS)
            if events:
                self.last_seq += len(events)
                news, self._news = self._news, asyncio.Event()
                news.set()

    def _number(self, events: Sequence[tuple[int | None, Event]]) -> list[Write]:
        rows, now = [], time.time()
        for seq, (job, event) in enumerate(events, self.last_seq + 1):
            event.seq, event.id = seq, f"{self.store_id}:{seq}"
            rows.append((seq, job, event.source, event.to, event.time.timestamp(), now, json.encode(event)))
        return [
            ("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", rows),
            ("UPDATE meta SET last_seq = ?", [(self.last_seq + len(rows),)]),
        ]

    async def _try(self, statements: list[Write]) -> bool:
        try:
            await self._writer.execute("BEGIN IMMEDIATE")
            for statement, rows in statements:
                await self._writer.executemany(statement, rows)
            await self._writer.commit()
        except BaseException as error:
            await self._writer.rollback()
            if isinstance(error, sqlite3.Error) and schema.is_damage(error):
                raise schema.damaged(self._path, error) from None
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _PASSING:
                raise
            if self.error is None:
                self.error = f"Can't write to {self._path}: {error}. Nothing is lost; work goes on when there is room."
                structlog.get_logger().error("store is stalled", reason=self.error)
            return False
        if self.error:
            self.error = None
            structlog.get_logger().info("store can be written again")
        return True
