"""Reads the output of tasks that have no file of their own: for `output`, for `fetch`, and to keep a failure's."""

import contextlib
import re
import tarfile
import time
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence

from monitor.engine.ingest.source import Source
from monitor.hosts.shell import Shell
from monitor.model.control import OutputStream
from monitor.model.control_messages import OutputChunk
from monitor.model.errors import NoMatch, SourceError
from monitor.model.ids import split_id
from monitor.model.packs import is_task
from monitor.model.records import Job
from monitor.model.status import FINAL
from monitor.rules.jobs.tasks import task_id
from monitor.schedulers.pack_output import Pieces, TaskFiles, find_pieces, read_each, read_ranges
from monitor.store import pack_queries
from monitor.store.database import Database
from monitor.store.pack_queries import TaskPlace

STREAMS: tuple[OutputStream, ...] = ("stdout", "stderr")
# What stands for a task's stream among the paths of a fetch.
STREAM_PATH = re.compile(r"(p\d{1,18})\.(\d{1,18})/(stdout|stderr)", re.ASCII)
# After two tasks of a pack in quick succession, the short outputs of this many further rows are read together.
_ROWS_AHEAD = 500
_SHORT_BYTES = 16 * 1024
_AHEAD_SECONDS = 10


def is_in_shared_file(job: Job, stream: OutputStream) -> bool:
    """Returns whether this is a task whose stream is kept with those of the other tasks of its allocation."""
    return is_task(job) and not getattr(job, stream)


async def pieces_of(
    db: Database, source: Source, shell: Shell, tasks: Iterable[Job], stream: OutputStream
) -> dict[str, Pieces]:
    """Returns where each task's stream is, by its id. It leaves out those whose allocation's files are not there."""
    places = await pack_queries.task_places(db, source.name, (split_id(task.job) for task in tasks))
    return await _find(shell, places, stream)


async def read_tails(db: Database, source: Source, tasks: Iterable[Job], size: int) -> dict[str, bytes]:
    """Returns the last bytes of each task's stderr that can be read, by its id."""
    shell = source.host.for_output
    found = await pieces_of(db, source, shell, tasks, "stderr")
    tails = await read_each(shell, [pieces.ranges(max(pieces.size - size, 0)) for pieces in found.values()])
    return {id: tail for id, tail in zip(found, tails, strict=True) if tail is not None}


class TaskChunks:
    """Reads tasks' output a chunk at a time. It reads ahead for a client that goes through a pack's tasks in turn."""

    def __init__(self, db: Database, chunk_bytes: int) -> None:
        self._db, self._chunk_bytes = db, chunk_bytes
        # The pack and stream that were last asked for, with the row, and when that stops counting.
        self._last: tuple[object, int, float] = None, 0, 0
        self._rows_ahead = range(0)
        self._ahead: dict[str, bytes | None] = {}

    async def read(
        self, source: Source, task: Job, stream: OutputStream, offset: int, kept: bytes | None
    ) -> OutputChunk:
        """Reads the chunk at this offset, as `job_output.read_chunk` does."""
        chunk, shell = OutputChunk(submission=task.submission, live=task.status not in FINAL), source.host.for_output
        if not (chunk.live or offset) and (whole := await self._read_ahead(shell, task, stream)) is not None:
            chunk.offset, chunk.data = 0, whole
            return chunk
        pieces = (await pieces_of(self._db, source, shell, [task], stream)).get(task.job) if task.starts else None
        if pieces:
            # A task that starts again prints its output anew.
            start = (
                max(pieces.size + max(offset, -self._chunk_bytes), 0)
                if offset < 0
                else offset * (offset <= pieces.size)
            )
            [data] = await read_each(shell, [pieces.ranges(start, self._chunk_bytes)])
            if data is not None:
                chunk.offset, chunk.data, chunk.more = start, data, len(data) == self._chunk_bytes
                return chunk
        if chunk.live or not task.starts:
            return chunk
        if not kept:
            raise NoMatch(f"The {stream} of {task.job} is not in its pack's folder, or has been cut short there.")
        chunk.offset = min(offset, len(kept)) if offset >= 0 else max(len(kept) + offset, 0)
        chunk.data = kept[chunk.offset :]
        chunk.warning = f"The {stream} of {task.job} has been deleted. This is its end, as it was kept."
        return chunk

    async def _read_ahead(self, shell: Shell, task: Job, stream: OutputStream) -> bytes | None:
        """Returns the whole stream of an ended task if it is short, and if the last request was for an earlier row."""
        key, row, now = (task.pack, stream), split_id(task.job)[1], time.monotonic()
        (last_key, last_row, until), self._last = self._last, (key, row, now + _AHEAD_SECONDS)
        if last_key != key or row <= last_row or now > until:
            self._rows_ahead, self._ahead = range(0), {}
            return None
        if row not in self._rows_ahead:
            rows = range(row, row + _ROWS_AHEAD)
            found = await _find(shell, await pack_queries.ended_task_places(self._db, str(task.pack), rows), stream)
            short = {id: pieces.ranges() for id, pieces in found.items() if pieces.size <= _SHORT_BYTES}
            contents = await read_each(shell, list(short.values()))
            self._rows_ahead, self._ahead = rows, dict(zip((f"{id}/{stream}" for id in short), contents, strict=True))
        return self._ahead.pop(f"{task.job}/{stream}", None)


async def archive_members(
    db: Database, source: Source, shell: Shell, paths: Sequence[str]
) -> AsyncGenerator[bytes, None]:
    """Yields a tar archive, without its end, of the streams that these matches of `STREAM_PATH` stand for."""
    matches = [match for path in paths if (match := STREAM_PATH.fullmatch(path))]
    for stream in STREAMS:
        tasks = [(match[1], int(match[2])) for match in matches if match[3] == stream]
        places = await pack_queries.task_places(db, source.name, tasks)
        ended_at = {task_id(place.pack, place.row): place.since for place in places}
        async with contextlib.aclosing(_members(shell, await _find(shell, places, stream), stream, ended_at)) as parts:
            async for part in parts:
                yield part


async def _members(
    shell: Shell, found: Mapping[str, Pieces], stream: OutputStream, ended_at: Mapping[str, float]
) -> AsyncGenerator[bytes, None]:
    ranges = {id: pieces.ranges() for id, pieces in found.items()}
    contents = read_ranges(shell, [each for of_task in ranges.values() for each in of_task])
    for id, pieces in found.items():
        member = tarfile.TarInfo(f"{id}/{stream}")
        member.size, member.mtime = pieces.size, int(ended_at[id])
        yield member.tobuf(tarfile.GNU_FORMAT)
        for _ in ranges[id]:
            if (data := await anext(contents)) is None:
                raise SourceError(f"{pieces.path} can't be read, or has been cut short.")
            yield data
        if padding := -member.size % tarfile.BLOCKSIZE:
            yield bytes(padding)


async def _find(shell: Shell, places: Iterable[TaskPlace], stream: OutputStream) -> dict[str, Pieces]:
    ids = {TaskFiles(each.folder, each.allocation, each.row): task_id(each.pack, each.row) for each in places}
    return {ids[files]: pieces for files, pieces in (await find_pieces(shell, ids, stream)).items()}
