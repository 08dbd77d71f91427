"""Reads the journals of one source's allocations, and passes their lines to the tracker of its tasks."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable

import structlog

from monitor.engine.ingest.task_tracker import JournalPart, TaskTracker
from monitor.hosts.files import ByteRange, Files, FileStat, Unreadable
from monitor.model.pack_journal import JOURNAL_FORMAT, AllocationBegan, PackLine
from monitor.rules.jobs.allocation_journal import AllocationJournal
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.rules.samples.journal_lines import MAX_LINE_BYTES
from monitor.schedulers.pack_files import allocation_files, parse_line
from monitor.store.allocations import AllocationKey, AllocationStore, OpenAllocation, pause_write
from monitor.store.database import Database

# One turn takes one command and one commit, and is bounded by these.
_JOURNALS_PER_TURN = 1000
_BYTES_PER_TURN = 512 * 1024
_BYTES_PER_JOURNAL = 256 * 1024
# On NFS a file can be longer than its stat says.
_BYTES_PAST_THE_END = 4096
# How long a journal is followed after its allocation has stopped. NFS can hide a write for a minute.
LATE_SECONDS = 120
_RETRY_SECONDS = 10
_LINE_START = b'{"event"'


class AllocationReader:
    """Follows the journals of the allocations that run or have just stopped. With none it runs no command."""

    def __init__(self, db: Database, source: str, files: Files, tasks: TaskTracker, now: Callable[[], float]) -> None:
        """`now` gives the time by the scheduler's clock."""
        self._source, self._files, self._tasks, self._now = source, files, tasks, now
        self._store = AllocationStore(db, source)
        # Each followed journal's stat, and its job's status and `since`, when it was last read to its end.
        self._seen: dict[AllocationKey, tuple[FileStat | None, tuple[str, float] | None]] = {}
        # Why each of these can't be read to its end.
        self.errors: dict[AllocationKey, str] = {}
        # When those are next tried though they have not changed, by our monotonic clock.
        self._retry_at = 0.0
        # Held from the loading of a journal's state until its commit.
        self.lock = asyncio.Lock()

    async def read_changed(self) -> bool | None:
        """Reads a part of each journal that has news. Returns whether any has more, or None if none is followed."""
        followed = await self._store.to_follow(self._tasks.packs)
        self._seen = {key: seen for key, seen in self._seen.items() if key in followed}
        self.errors = {key: error for key, error in self.errors.items() if key in followed}
        if not followed:
            return None
        followed = {key: state for key, state in followed.items() if self._tasks.is_ready(key)}
        stats = await self._stat(followed)
        if is_time_to_retry := time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        due = [
            key
            for key, (status, since) in followed.items()
            if self._seen.get(key) != (stats[key], followed[key])
            or (is_time_to_retry if key in self.errors else self._is_overdue(status, since))
        ]
        unfinished = await self._read(due, stats)
        self._seen |= {key: (stats[key], followed[key]) for key in due if key not in unfinished}
        return bool(unfinished)

    async def read_to_end(self, keys: Collection[AllocationKey] | None = None) -> None:
        """Reads these journals, or all that are followed, to their end, changed or not. Raises SourceError."""
        wanted = await self._store.to_follow(self._tasks.packs) if keys is None else keys
        unfinished = set(filter(self._tasks.is_ready, wanted))
        while unfinished:
            unfinished = await self._read(unfinished, await self._stat(unfinished))

    def problems(self) -> dict[str, str]:
        """Returns what is wrong with some journals, by path, in words for `jobtrail status`."""
        return {self._path(key): f"unreadable: {error}" for key, error in self.errors.items()}

    def _is_overdue(self, status: str, since: float) -> bool:
        return status not in ON_A_SLOT and abs(self._now() - since) > LATE_SECONDS

    def _path(self, key: AllocationKey) -> str:
        return allocation_files(key.number, self._tasks.packs[key.pack].context.folder).journal

    async def _stat(self, keys: Iterable[AllocationKey]) -> dict[AllocationKey, FileStat | None]:
        paths = {key: self._path(key) for key in keys}
        stats = await self._files.stat(paths.values())
        return {key: stats.get(path) for key, path in paths.items()}

    async def _read(
        self, keys: Iterable[AllocationKey], stats: dict[AllocationKey, FileStat | None]
    ) -> set[AllocationKey]:
        """Reads a part of each of these journals, and returns those that have more."""
        waiting, unfinished = deque(sorted(keys)), set()
        while waiting:
            async with self.lock:
                some = [waiting.popleft() for _ in range(min(len(waiting), _JOURNALS_PER_TURN))]
                taken, ranges, room = [], {}, _BYTES_PER_TURN
                for allocation in (loaded := await self._store.load(some)):
                    if room <= 0:
                        break
                    taken.append(allocation)
                    key, _, journal = allocation
                    if stat := stats[key]:
                        new = min(max(stat.size - journal.offset, 0), _BYTES_PER_JOURNAL)
                        length = journal.offset - journal.read_from + new + _BYTES_PAST_THE_END
                        ranges[key], room = ByteRange(self._path(key), journal.read_from, length), room - new
                waiting.extendleft(each.key for each in reversed(loaded[len(taken) :]))
                unfinished |= await self._take_turn(taken, ranges)
        return unfinished

    async def _take_turn(
        self, allocations: list[OpenAllocation], ranges: dict[AllocationKey, ByteRange]
    ) -> set[AllocationKey]:
        contents = dict(zip(ranges, await self._files.read(list(ranges.values())), strict=True))
        parts: list[JournalPart] = []
        for allocation in allocations:
            key, _, journal = allocation
            data, error = contents.get(key), None
            lines: list[PackLine] = []
            is_end = True
            if isinstance(data, Unreadable):
                error = data.why
            elif data is not None and not journal.is_same_file(data):
                journal.rewind()
                is_end = False
            elif data is not None:
                offset = journal.offset
                lines, error = _take_lines(journal, data)
                is_end = bool(error) or len(data) < ranges[key].length or journal.offset == offset
            self._note_error(key, error)
            parts.append((allocation, lines, is_end))
            await asyncio.sleep(0)
        quiet = [
            each
            for each, _, is_end in parts
            if is_end and each.key not in self.errors and self._is_overdue(each.job.status, each.job.since)
        ]
        await self._tasks.apply(parts, [pause_write(quiet)])
        return {allocation.key for allocation, _, is_end in parts if not is_end}

    def _note_error(self, key: AllocationKey, error: str | None) -> None:
        if error is None:
            self.errors.pop(key, None)
        elif self.errors.get(key) != error:
            self.errors[key] = error
            logger = structlog.get_logger().bind(source=self._source)
            logger.warning("an allocation's journal can't be read", file=self._path(key), reason=error)


def _take_lines(journal: AllocationJournal, data: bytes) -> tuple[list[PackLine], str | None]:
    """Decodes the lines after the anchor, and moves the offset past them. Returns them, and why it can't go on."""
    end, lines, error = journal.offset - journal.read_from, [], None
    *texts, rest = data[end:].split(b"\n")
    for text in texts:
        line = _parse(text)
        if isinstance(line, AllocationBegan) and line.journal > JOURNAL_FORMAT:
            error = f"it is in format {line.journal}, from a newer jobtrail"
            break
        end += len(text) + 1
        if line:
            lines.append(line)
    else:
        # A line that is this long is damaged. Any other may still be being written.
        if len(rest) > MAX_LINE_BYTES:
            end += len(rest) - MAX_LINE_BYTES
    journal.advance(data, end)
    return lines, error


def _parse(text: bytes) -> PackLine | None:
    # A runner that starts again may have appended a whole line to a torn one.
    return parse_line(text) or (parse_line(text[start:]) if (start := text.rfind(_LINE_START)) > 0 else None)
