"""Fetches jobs' outputs into a folder on this machine.

The daemon says which files there are, and then sends those that are not here yet as tar archives. A name in an archive
only says which of these files comes next, so it never decides where anything is written.
"""

import errno
import itertools
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from msgspec import json

from monitor.client.connection import DaemonConnection, ServerSentEvent
from monitor.client.query import Query
from monitor.client.target_folder import TargetFolder
from monitor.model.errors import SourceDown, UsageError
from monitor.model.files import (
    ArchiveRequest,
    Fetched,
    FetchedFile,
    FetchNote,
    FetchPlan,
    OnProgress,
    Progress,
    RemoteFile,
)
from monitor.model.text import valid_utf8

if TYPE_CHECKING:
    from tarfile import TarInfo

# The socket takes no request of 1 MiB or more.
_PATHS_BYTES = 1000 * 1024
_BLOCK_BYTES = 512
# Every further file would fail in the same way.
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


async def fetch(
    connection: DaemonConnection, selector: Query, to: str | os.PathLike[str], on_progress: OnProgress | None
) -> Fetched:
    """Fetches the outputs of the selected jobs. What it can't bring is in the answer's notes."""
    target = TargetFolder(os.path.expanduser(to))
    # Before the daemon is asked, which may take files out of a spool.
    nearest = os.path.abspath(target.path)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not (target.path and os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f'Can\'t fetch to "{target.path}": {nearest} is not a folder that you may write to.')
    plan = await connection.ask(FetchPlan, "POST", "/v1/fetch", selector, patient=True)
    os.makedirs(target.path, exist_ok=True)
    download = _Download(connection, target, plan, on_progress or (lambda _: None))
    await download.run()
    return download.result


def _decoded(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


class _Download:
    """Brings the files of a plan."""

    def __init__(
        self, connection: DaemonConnection, target: TargetFolder, plan: FetchPlan, on_progress: OnProgress
    ) -> None:
        self._connection, self._target, self._on_progress = connection, target, on_progress
        self.result = Fetched(notes=plan.notes)
        self._wanted: list[RemoteFile] = []
        for file in plan.files:
            if target.has(_decoded(file.name), file.size, file.modified_ns):
                self._note_file(file, file.size, is_new=False)
            else:
                self._wanted.append(file)
        self._progress = Progress(0, sum(file.size for file in self._wanted), len(self._wanted), target.path)

    async def run(self) -> None:
        self._advance(0)
        for source, files in itertools.groupby(self._wanted, key=lambda file: file.source):
            for batch in _in_batches(list(files)):
                await self._fetch_batch(source, batch)

    async def _fetch_batch(self, source: str, batch: Sequence[RemoteFile]) -> None:
        waiting, problem = {_decoded(file.path): file for file in batch}, "it is no longer a plain file"
        body = ArchiveRequest(source=source, paths=[file.path for file in batch])
        try:
            async with self._connection.stream("/v1/fetch/archive", [], body, patient=True) as frames:
                archive = _Archive(frames)
                while member := await archive.next_member():
                    if member.isreg() and member.name in waiting:
                        await self._write(waiting[member.name], member, archive)
                        del waiting[member.name]
                # tar says only at its end that a file changed while it was read.
                async for _ in frames:
                    pass
        except (SourceDown, EOFError) as error:
            problem = str(error)
            if not waiting:
                self._note_failure(batch[0], f"some files may not be whole: {problem}")
        for path, file in waiting.items():
            self._note_failure(file, f"{path} did not arrive: {problem}")

    async def _write(self, file: RemoteFile, member: "TarInfo", archive: "_Archive") -> None:
        name = _decoded(file.name)
        # The archive has whole seconds only. If they differ, the file has changed since it was listed.
        modified_ns = file.modified_ns if file.modified_ns // 10**9 == member.mtime else int(member.mtime) * 10**9
        try:
            with self._target.writing(name, member.mode, modified_ns) as written:
                while data := await archive.read():
                    written.write(data)
                    self._advance(len(data))
        except OSError as error:
            if isinstance(error, ConnectionError) or error.errno in _FULL:
                raise
            self._note_failure(file, f"{os.path.join(self._target.path, name)} can't be written: {error.strerror}")
        else:
            self._note_file(file, member.size, is_new=True)

    def _advance(self, count: int) -> None:
        self._progress = self._progress._replace(done_bytes=self._progress.done_bytes + count)
        self._on_progress(self._progress)

    def _note_file(self, file: RemoteFile, size: int, is_new: bool) -> None:
        path = os.path.join(self._target.path, _decoded(file.name))
        self.result.files.append(FetchedFile(source=file.source, job=file.job, path=path, size=size, is_new=is_new))

    def _note_failure(self, file: RemoteFile, detail: str) -> None:
        self.result.notes.append(FetchNote(source=file.source, job=file.job, kind="failed", detail=valid_utf8(detail)))


def _in_batches(files: Sequence[RemoteFile]) -> Iterator[Sequence[RemoteFile]]:
    """Yields as many files at a time as one request can name."""
    start = size = 0
    for index, file in enumerate(files):
        if size > _PATHS_BYTES:
            yield files[start:index]
            start, size = index, 0
        size += len(file.path) + len('"",')
    yield files[start:]


class _Archive:
    """Reads a GNU tar archive as it arrives, where `TarFile` would block. Raises EOFError if it is cut short."""

    def __init__(self, frames: AsyncIterator[ServerSentEvent]) -> None:
        self._frames, self._buffer = frames, bytearray()
        # What is left of the present member's content, and the padding after that.
        self._left = self._padding = 0

    async def next_member(self) -> "TarInfo | None":
        """Passes over the rest of a member, and returns the next one's header, or None at the archive's end."""
        # It is slow to import, and most commands never need it.
        import tarfile

        while await self.read():
            pass
        block = (await self._exactly(self._padding + _BLOCK_BYTES))[self._padding :]
        if not any(block):
            return None
        try:
            member = tarfile.TarInfo.frombuf(block, tarfile.ENCODING, "surrogateescape")
        except tarfile.HeaderError as error:
            raise EOFError(f"the archive is damaged ({error})") from None
        self._left, self._padding = member.size, -member.size % _BLOCK_BYTES
        if member.type != tarfile.GNUTYPE_LONGNAME:
            return member
        name, self._left = os.fsdecode((await self._exactly(member.size)).rstrip(b"\0")), 0
        if named := await self.next_member():
            named.name = name
        return named

    async def read(self) -> bytes:
        """Returns some more of the present member's content, or nothing at its end."""
        data = await self._exactly(min(self._left, len(self._buffer) or 1))
        self._left -= len(data)
        return data

    async def _exactly(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not (frame := await anext(self._frames, None)):
                raise EOFError("the daemon stopped sending")
            self._buffer += json.decode(frame.data, type=bytes)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data
