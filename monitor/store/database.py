"""The connections to the store: one that commits durably, and two that read what has been committed."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import aiosqlite
import structlog
from msgspec import DecodeError, json

from monitor.model.errors import StoreDamaged, UsageError
from monitor.model.records import Event
from monitor.store import schema
from monitor.store.query_priority import QueryPriority
from monitor.store.writer import PLAIN, Write, Writer, in_bulk

__all__ = ["QUERY_SECONDS", "Database", "Write"]

T = TypeVar("T")

QUERY_SECONDS = 20
_RETRY_SECONDS = 1
# A few milliseconds' work.
_EVENTS_AT_ONCE = 2000


class Database:
    _writer: Writer
    # Clients have a connection to themselves, so that their queries never stand in the way of trackers and sinks.
    _own_reader: aiosqlite.Connection
    _clients_reader: aiosqlite.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing, self._serving = asyncio.Lock(), asyncio.Lock()
        self._news = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._damage: StoreDamaged | None = None
        self._query_priority = QueryPriority(self._serving)
        self._last_job = 0
        self.store_id = ""
        self.last_seq = 0
        self.pruned_seq = 0
        # Why the store can't be written, while that lasts.
        self.error: str | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Self]:
        """Waits out a full disk, as `commit` does."""
        db = cls(path)
        while True:
            async with contextlib.AsyncExitStack() as connections:
                try:
                    await db._connect(connections)
                except (sqlite3.Error, OSError) as error:
                    if not schema.is_passing(error):
                        raise schema.unusable(path, error) from None
                    db._stall(error)
                else:
                    db._go_on()
                    yield db
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _connect(self, connections: contextlib.AsyncExitStack) -> None:
        is_checked = await asyncio.to_thread(schema.prepare, self._path)
        self._writer = await connections.enter_async_context(Writer.open(self._path))
        self._own_reader, self._clients_reader = [
            await connections.enter_async_context(aiosqlite.connect(self._path, isolation_level=None)) for _ in range(2)
        ]
        connections.push_async_callback(self._end_tasks)
        if not is_checked:
            self._start(self._check())
        for reader in (self._own_reader, self._clients_reader):
            await reader.executescript("PRAGMA query_only = ON")
        [(self.store_id, self.last_seq, self.pruned_seq, self._last_job)] = await self.rows(
            "SELECT store_id, last_seq, pruned_seq, (SELECT coalesce(max(id), 0) FROM jobs) FROM meta"
        )

    async def rows(
        self, query: str, parameters: Sequence[Any] = (), *, for_client: bool = False, long_answer: bool = False
    ) -> list[Any]:
        try:
            if for_client:
                return await self._serve(query, parameters, long_answer)
            return list(await self._own_reader.execute_fetchall(query, parameters))
        except sqlite3.DatabaseError as error:
            if schema.is_damage(error):
                raise schema.damaged(self._path, error) from None
            raise

    async def _serve(self, query: str, parameters: Sequence[Any], long_answer: bool) -> list[Any]:
        async with self._serving:
            self._query_priority.take(to_its_end=long_answer)
            try:
                async with asyncio.timeout(QUERY_SECONDS):
                    return list(await self._clients_reader.execute_fetchall(query, parameters))
            except TimeoutError:
                raise UsageError(f"This query took over {QUERY_SECONDS} s. Give a simpler selector.") from None
            finally:
                # Its thread would otherwise go on with a query that nobody is waiting for.
                await self._clients_reader.interrupt()

    async def yield_to_queries(self) -> None:
        """Call this often during long work. A query's thread needs the interpreter's lock for every row."""
        await self._query_priority.give()

    def decode(self, record: bytes, kind: type[T]) -> T:
        try:
            return json.decode(record, type=kind)
        except (DecodeError, UnicodeDecodeError) as error:
            # SQLite checks its own structure, but not what is kept in it.
            raise schema.damaged(self._path, error) from None

    def new_job_row(self) -> int:
        self._last_job += 1
        return self._last_job

    async def wait_for_events(self, after: int) -> None:
        while self.last_seq <= after:
            await self._news.wait()

    @contextlib.asynccontextmanager
    async def between_commits(self) -> AsyncIterator[None]:
        """No commit is under way during the block, so it may cancel tasks that commit."""
        async with self._writing:
            yield

    async def commit(self, writes: Iterable[Write], events: Sequence[tuple[int | None, Event]] = ()) -> None:
        """Store these in one transaction, waiting out a full disk. Each event comes with its job's row.

        A commit that reported failure may still have happened, so every write must be safe to repeat.
        One that is cancelled leaves memory ahead of the store, so only the daemon's end may cancel it.
        Anything else waits for `between_commits`.
        """
        if committing := await self.begin_commit(writes, events):
            await committing

    async def begin_commit(
        self, writes: Iterable[Write], events: Sequence[tuple[int | None, Event]] = ()
    ) -> asyncio.Task[None] | None:
        """As `commit`, but returns once it is under way. The caller must await the task before it commits again."""
        if self._damage:
            raise self._damage
        statements = [write for write in writes if write[1]]
        if not statements and not events:
            return None
        await self._writing.acquire()
        try:
            statements += await self._number(events)
            task = self._start(self._see_through(self._writer.commit(statements), statements, len(events)))
        except BaseException:
            self._writing.release()
            raise
        task.add_done_callback(lambda _: self._writing.release())
        return task

    async def _number(self, events: Sequence[tuple[int | None, Event]]) -> list[Write]:
        values: list[Any] = []
        now, store = time.time(), self.store_id
        for start in range(0, len(events), _EVENTS_AT_ONCE):
            if start:
                await self.yield_to_queries()
            part = events[start : start + _EVENTS_AT_ONCE]
            for seq, (_, event) in enumerate(part, self.last_seq + start + 1):
                event.seq, event.id = seq, f"{store}:{seq}"
            # One by one, each would grow a buffer of its own, which takes longer than the encoding.
            records = bytearray(json.Encoder().encode_lines([event for _, event in part])).split(b"\n")[:-1]
            for (job, event), record in zip(part, records, strict=True):
                values += event.seq, job, event.source, PLAIN[event.to], event.time.timestamp(), now, record
        last = "UPDATE meta SET last_seq = ?", [(self.last_seq + len(events),)]
        return [*in_bulk("INSERT OR REPLACE INTO events VALUES {}", 7, values), last] if events else []

    async def _see_through(self, attempt: Awaitable[None], statements: list[Write], events: int) -> None:
        while True:
            try:
                await attempt
                break
            except (sqlite3.Error, OSError) as error:
                if schema.is_damage(error):
                    raise schema.damaged(self._path, error) from None
                if not schema.is_passing(error):
                    raise
                self._stall(error)
            await asyncio.sleep(_RETRY_SECONDS)
            attempt = self._writer.commit(statements)
        self._go_on()
        if events:
            self.last_seq += events
            news, self._news = self._news, asyncio.Event()
            news.set()

    async def _check(self) -> None:
        """Damage ends the daemon at its next commit, even an empty one, as it would have at the start."""
        try:
            await schema.check_meanwhile(self._path)
        except StoreDamaged as damage:
            self._damage = damage

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _end_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _stall(self, error: BaseException) -> None:
        if self.error is None:
            self.error = f"Can't write to {self._path}: {error}. Nothing is lost; work goes on when there is room."
            structlog.get_logger().error("store is stalled", reason=self.error)

    def _go_on(self) -> None:
        if self.error:
            self.error = None
            structlog.get_logger().info("store can be written again")
