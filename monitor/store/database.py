"""An open store: it commits durably, runs queries, and keeps both going through a full or failing disk."""

import asyncio
import contextlib
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import structlog
from msgspec import DecodeError, json

from monitor.model.errors import StoreDamaged, UsageError
from monitor.rules.advice.problem_table import ProblemTable
from monitor.store import disk_errors, schema
from monitor.store.event_rows import EventRows
from monitor.store.policy_news import PolicyNews
from monitor.store.readers import Purpose, ReaderPool
from monitor.store.usage_backfill import backfill_usage
from monitor.store.writer import Writer
from monitor.store.writes import Write

T = TypeVar("T")
QUERY_SECONDS = 20
_RETRY_SECONDS = 1
_DAMAGED_RECORDS_NAMED = 20


class Database:
    """The store of one daemon. Use it as `async with Database.open(path) as db`."""

    def __init__(
        self, path: Path, progress: Callable[[str], None], problem_table_of: Callable[[str], ProblemTable]
    ) -> None:
        self._path, self._progress, self._problem_table_of = path, progress, problem_table_of
        self._writer, self._readers = Writer(path), ReaderPool(path.absolute().as_uri())
        self._writing = asyncio.Lock()
        # The first is set and replaced at each commit of events. The second is set while `error` is.
        self._new_events, self._stalled = asyncio.Event(), asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._fatal_error: UsageError | None = None
        self._commits = self._last_job_row = 0
        # It keeps an empty store in memory, for queries to read until the first one can be made on the disk.
        self._stand_in: sqlite3.Connection | None = None
        self.store_id = str(uuid.uuid4())
        self.last_seq = 0
        self.pruned_seq = 0
        # Why the store can't be written, while that lasts.
        self.error: str | None = None
        # The first few records that were found damaged, such as "event 12".
        self.damaged_records: list[str] = []
        self.policy_news = PolicyNews()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls,
        path: Path,
        progress: Callable[[str], None] = lambda _: None,
        problem_table_of: Callable[[str], ProblemTable] = lambda _: ProblemTable(),
    ) -> AsyncIterator[Self]:
        """Opens the store, making or upgrading it first. If it can't be written now, it opens with `error` set.

        During an upgrade, another thread calls `progress` with a line of text every few seconds, and
        `problem_table_of` with the name of a source whose stored jobs need their problems.
        """
        db = cls(path, progress, problem_table_of)
        try:
            if not await db._connect():
                await db._writing.acquire()
                db._start(db._connect_later()).add_done_callback(lambda _: db._writing.release())
            [(db.store_id, db.last_seq, db.pruned_seq, db._commits, db._last_job_row)] = await db.rows(
                "SELECT store_id, last_seq, pruned_seq, commits, (SELECT coalesce(max(id), 0) FROM jobs) FROM meta"
            )
            yield db
        finally:
            await db._close()

    async def rows(
        self, query: str, parameters: Sequence[Any] = (), purpose: Purpose = Purpose.BACKGROUND
    ) -> list[Any]:
        """Returns the rows of a query. One for a client is given up after `QUERY_SECONDS`."""
        try:
            async with asyncio.timeout(QUERY_SECONDS if purpose is Purpose.CLIENT else None):
                return await self._readers.fetch(purpose, query, parameters)
        except TimeoutError:
            raise UsageError(f"This query took over {QUERY_SECONDS} s. Give a simpler selector.") from None
        except sqlite3.DatabaseError as error:
            if disk_errors.is_damage(error):
                raise disk_errors.damaged(self._path, error) from None
            raise

    async def many_rows(
        self, columns: str, rest: str, parameters: Sequence[Any] = (), purpose: Purpose = Purpose.BACKGROUND
    ) -> list[Any]:
        """Returns the rows of `SELECT columns FROM rest` in no fixed order. A column can't be a blob.

        They leave SQLite as one JSON text, because a query's thread waits for the interpreter's lock after each row.
        So a LIMIT or a GROUP BY must be in a subquery, and a real number keeps only 15 digits.
        """
        query = f"SELECT CAST(json_group_array(json_array({columns})) AS BLOB) FROM {rest}"
        [(packed,)] = await self.rows(query, parameters, purpose)
        return self.decode(packed, list)

    def decode(self, record: bytes, kind: type[T]) -> T:
        """Decodes a JSON record that the daemon can't go on without. Raises StoreDamaged."""
        try:
            return json.decode(record, type=kind)
        except (DecodeError, UnicodeDecodeError) as error:
            # SQLite checks its own structure, but not what is kept in it.
            raise disk_errors.damaged(self._path, error) from None

    def note_damaged(self, record: str) -> None:
        """Makes it known, once, that the job or the event with this name could not be decoded."""
        if record not in self.damaged_records and len(self.damaged_records) < _DAMAGED_RECORDS_NAMED:
            self.damaged_records.append(record)
            structlog.get_logger().error("a stored record is damaged", record=record)

    def new_job_row(self) -> int:
        """Returns the key for a job that is stored for the first time."""
        self._last_job_row += 1
        return self._last_job_row

    async def wait_for_events(self, after: int) -> None:
        """Returns when an event with a `seq` above this one has been committed."""
        while self.last_seq <= after:
            await self._new_events.wait()

    async def wait_for_events_or(self, after: int, other_news: asyncio.Event) -> None:
        """Returns as `wait_for_events` does, or as soon as `other_news` is set."""
        waits = [asyncio.create_task(each) for each in (self.wait_for_events(after), other_news.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    @contextlib.asynccontextmanager
    async def between_commits(self) -> AsyncIterator[None]:
        """Keeps any commit from being under way during the block, so that it may cancel tasks that commit."""
        async with self._writing:
            yield

    async def commit(self, writes: Iterable[Write], events: EventRows | None = None) -> None:
        """Stores the writes and the events in one transaction. While the disk can't be written, it waits.

        A commit that is cancelled leaves memory ahead of the store, so only the daemon's end may cancel it.
        Anything else waits for `between_commits`.
        """
        if committing := await self.begin_commit(writes, events):
            await committing

    async def commit_or_queue(self, writes: Iterable[Write]) -> None:
        """Commits the writes. If the disk can't be written, it returns at once, and they keep their turn."""
        committing, stalled = self._start(self.commit(writes)), asyncio.create_task(self._stalled.wait())
        try:
            await asyncio.wait([committing, stalled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stalled.cancel()
        if committing.done():
            committing.result()

    async def begin_commit(self, writes: Iterable[Write], events: EventRows | None = None) -> asyncio.Task[None] | None:
        """Does what `commit` does, but returns once that is under way. Await the task before the next commit."""
        if self._fatal_error:
            raise self._fatal_error
        # The last item of every write is its values.
        statements, count = [write for write in writes if write[-1]], len(events or ())
        if not statements and not count:
            return None
        await self._writing.acquire()
        try:
            if self._fatal_error:
                raise self._fatal_error
            if events:
                statements += events.writes(range(self.last_seq + 1, self.last_seq + count + 1), time.time())
            self._commits += 1
            first_try = self._writer.commit(self._commits, statements)
            task = self._start(self._finish_commit(first_try, statements, count))
        except BaseException:
            self._writing.release()
            raise
        task.add_done_callback(lambda _: self._writing.release())
        return task

    async def _finish_commit(self, attempt: Awaitable[None], statements: list[Write], events: int) -> None:
        while True:
            try:
                await attempt
                break
            except (sqlite3.Error, OSError) as error:
                if disk_errors.is_damage(error):
                    raise disk_errors.damaged(self._path, error) from None
                if not disk_errors.may_pass(error):
                    raise
                await self._stall(error)
            await asyncio.sleep(_RETRY_SECONDS)
            attempt = self._writer.commit(self._commits, statements)
        self._end_stall()
        if events:
            self.last_seq += events
            waiting, self._new_events = self._new_events, asyncio.Event()
            waiting.set()

    async def _connect(self) -> bool:
        """Returns whether the store can be written. If not, it has been opened for reading."""
        try:
            is_checked = await asyncio.to_thread(self._prepare)
        except (sqlite3.Error, OSError) as error:
            if not disk_errors.may_pass(error):
                raise disk_errors.unusable(self._path, error) from None
            await self._stall(error)
            self._readers.uri = await asyncio.to_thread(self._uri_while_stalled)
            return False
        self._readers.uri = self._path.absolute().as_uri()
        self._end_stall()
        if not is_checked:
            self._start(self._check_pages())
        return True

    async def _connect_later(self) -> None:
        try:
            while self.error:
                await asyncio.sleep(_RETRY_SECONDS)
                async with self._readers.all_closed():
                    await self._connect()
        except UsageError as error:
            self._fatal_error = error

    def _prepare(self) -> bool:
        """Readies the file for writing, and returns whether all of its pages have been checked."""
        format, is_checked = schema.inspect_store(self._path, schema.read_only_uri(self._path))
        if 0 < format < schema.COMPACT_FORMAT:
            # Most starts have no use for this module.
            from monitor.store.upgrade import upgrade_store

            upgrade_store(self._path, format, self._progress, self._problem_table_of)
            format = schema.latest_format()
        schema.prepare_for_writing(self._path, format, self.store_id)
        backfill_usage(self._path, self._progress)
        return is_checked

    def _uri_while_stalled(self) -> str:
        """Returns a way to read the store that needs no room on the disk and no shared memory."""
        # This VFS keeps the index of the WAL in our own memory, and keeps other processes out meanwhile.
        uri = f"{self._path.absolute().as_uri()}?vfs=unix-excl"
        try:
            is_made = self._path.exists() and self._path.stat().st_size
            format = schema.inspect_store(self._path, uri).format if is_made else 0
        except (sqlite3.Error, OSError):
            raise UsageError(f"{self.error} It can't be read either.") from None
        if format == schema.latest_format():
            return uri
        if format:
            raise UsageError(f"{self.error} It must be upgraded before it can be read, so start jobtrail again then.")
        uri = f"file:{self.store_id}?mode=memory&cache=shared"
        if self._stand_in is None:
            self._stand_in = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            schema.create_tables(self._stand_in, self.store_id)
        return uri

    async def _check_pages(self) -> None:
        # Damage ends the daemon at its next commit, even an empty one, as it would have at the start.
        try:
            await schema.check_pages(self._path)
        except StoreDamaged as damage:
            self._fatal_error = damage

    async def _stall(self, error: BaseException) -> None:
        if self.error is None:
            self.error = await asyncio.to_thread(disk_errors.explain_stall, self._path, error)
            self._stalled.set()
            structlog.get_logger().error("store is stalled", reason=self.error)

    def _end_stall(self) -> None:
        if self.error:
            self.error = None
            self._stalled.clear()
            structlog.get_logger().info("store can be written again")

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        async with self._readers.all_closed():
            await self._writer.close()
        if self._stand_in:
            self._stand_in.close()
