"""Sends files and folders of this machine to a submission's work folder, as a tar archive in pieces."""

import asyncio
import contextlib
import os
import posixpath
import secrets
import stat
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Raw

from monitor.client.connection import DaemonConnection
from monitor.client.control import RESTART_SECONDS, retry_while_restarting
from monitor.model.backoff import Backoff
from monitor.model.control_messages import SubmitRequest
from monitor.model.errors import SourceDown, UsageError
from monitor.model.files import Destination, OnProgress, Progress, SendRequest
from monitor.model.text import valid_utf8

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# The socket takes no request of 1 MiB or more. A poll waits for at most one piece.
PIECE_BYTES = 1000 * 1024
_HEAD_BYTES = 64 * 1024
_BLOCK_BYTES = 512
_DISCARD_SECONDS = 5
_RECONNECT_SECONDS = 120


class _Entry(NamedTuple):
    """A file or folder, with its path in the work folder."""

    name: str
    path: str
    found: os.stat_result

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.found.st_mode)

    @property
    def size(self) -> int:
        return 0 if self.is_folder else self.found.st_size


async def send(
    connection: DaemonConnection, request: SubmitRequest, paths: Paths, on_progress: OnProgress | None
) -> str:
    """Copies the paths to the request's work folder, and sets the request's `workdir`, `sent` and `key`.

    A dry run copies nothing. It returns a comment line that says what would be sent, which is otherwise empty.
    """
    if not (named := _by_name(paths)):
        return ""
    entries = await asyncio.to_thread(lambda: [each for name in named for each in _walk(name, named[name], ())])
    request.key, request.cwd = request.key or secrets.token_hex(8), valid_utf8(os.getcwd())
    request.sent = list(named)
    body = SendRequest(submit=request, paths={name: valid_utf8(path) for name, path in named.items()})
    destination = await connection.ask(Destination, "POST", "/v1/send", body=body, patient=True)
    request.workdir, wanted = destination.workdir, set(destination.names)
    if not (entries := [entry for entry in entries if entry.name.partition("/")[0] in wanted]):
        return ""
    if request.dry_run:
        request.unsent_head = _head_of(request.file or next(iter(request.command), ""), entries)
        return f"# Would send to {destination.workdir}: {', '.join(destination.names)}\n"
    await _upload(connection, destination, entries, on_progress or (lambda _: None))
    return ""


def _by_name(paths: Paths) -> dict[str, str]:
    """Returns the absolute path of each file or folder by its last part. `.` stands for all that is in it."""
    named: dict[str, str] = {}
    for given in map(os.fsdecode, [paths] if isinstance(paths, str | os.PathLike) else paths):
        path = os.path.abspath(os.path.expanduser(given))
        if not given or path == "/":
            raise UsageError(f'Can\'t send "{given}": name a file or a folder.')
        with _reading(given):
            is_all = os.path.basename(given.rstrip("/")) == "."
            inside = [name for name in sorted(os.listdir(path)) if not name.startswith(".jobtrail")] if is_all else []
        for each in [os.path.join(path, name) for name in inside] if is_all else [path]:
            name = os.path.basename(each)
            if valid_utf8(name) != name:
                raise UsageError(f"Can't send {each}: its name is not UTF-8, which all that is submitted must be.")
            if named.setdefault(name, each) != each:
                raise UsageError(f"Can't send both {named[name]} and {each}: each would be {name} in the work folder.")
    return named


def _walk(name: str, path: str, parents: Sequence[os.stat_result]) -> Iterator[_Entry]:
    """Yields a file, or a folder and all in it. Links are followed, as what they point to is not on the host."""
    with _reading(path):
        entry = _Entry(name, path, os.stat(path))
        inside = sorted(os.listdir(path)) if entry.is_folder else []
    if not (entry.is_folder or stat.S_ISREG(entry.found.st_mode)):
        raise UsageError(f"Can't send {path}: it is neither a file nor a folder.")
    if not os.access(path, os.R_OK):
        raise UsageError(f"Can't send {path}: Permission denied.")
    if any(os.path.samestat(entry.found, parent) for parent in parents):
        raise UsageError(f"Can't send {path}: it is a link to a folder that holds it.")
    yield entry
    for child in inside:
        yield from _walk(f"{name}/{child}", os.path.join(path, child), (*parents, entry.found))


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Can't send {path}: {error.strerror}.") from None


def _head_of(name: str, entries: Sequence[_Entry]) -> bytes | None:
    """Returns the start of the file that gets this path in the work folder, if one does."""
    name = posixpath.normpath(name)
    for entry in entries:
        if entry.name == name and not entry.is_folder:
            with _reading(entry.path), open(entry.path, "rb") as file:
                return file.read(_HEAD_BYTES)
    return None


async def _upload(
    connection: DaemonConnection, destination: Destination, entries: Sequence[_Entry], on_progress: OnProgress
) -> None:
    """Sends the archive of these entries, and has it unpacked. What arrived is deleted if that does not come about."""
    route = f"/v1/send/{secrets.token_hex(8)}"
    place = [("source", destination.source), ("workdir", destination.workdir)]
    files, total = sum(not entry.is_folder for entry in entries), sum(entry.size for entry in entries)
    progress = Progress(0, total, files, f"{destination.workdir} on {destination.source}")
    pieces, offset = _in_pieces(_archive(entries)), 0
    try:
        while piece := await asyncio.to_thread(next, pieces, b""):
            on_progress(progress._replace(done_bytes=min(offset, total)))
            pairs = [*place, ("offset", str(offset))]
            write = partial(connection.ask, object, "PUT", route, pairs, body=Raw(piece), patient=True)
            await _retry_while_cut_off(write)
            offset += len(piece)
        await connection.ask(object, "POST", route, [*place, ("size", str(offset))], patient=True)
        on_progress(progress._replace(done_bytes=total))
    except BaseException:
        with contextlib.suppress(OSError, UsageError):
            await asyncio.wait_for(connection.ask(object, "DELETE", route, place), _DISCARD_SECONDS)
        raise


async def _retry_while_cut_off(ask: Callable[[], Awaitable[object]]) -> None:
    """Asks again for a while if the daemon is away, or has lost its connection to the host."""
    backoff, deadline = Backoff(0.5, 5), time.monotonic() + _RECONNECT_SECONDS
    while True:
        try:
            await retry_while_restarting(ask, RESTART_SECONDS)
            return
        except SourceDown:
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(backoff.delay())


def _archive(entries: Iterable[_Entry]) -> Iterator[bytes]:
    """Yields a tar archive. `TarFile` would write each file in one call, however large."""
    # It is slow to import, and most commands never need it.
    import tarfile

    for entry in entries:
        header = tarfile.TarInfo(entry.name)
        header.size, header.mtime, header.mode = entry.size, int(entry.found.st_mtime), entry.found.st_mode & 0o777
        if entry.is_folder:
            # A folder that its owner can't write to can't be moved.
            header.type, header.mode = tarfile.DIRTYPE, header.mode | stat.S_IRWXU
        yield header.tobuf(tarfile.GNU_FORMAT)
        if not entry.is_folder:
            yield from _content(entry)
            yield bytes(-entry.size % _BLOCK_BYTES)
    yield bytes(2 * _BLOCK_BYTES)


def _content(entry: _Entry) -> Iterator[bytes]:
    left = entry.size
    with _reading(entry.path), open(entry.path, "rb") as file:
        while data := file.read(min(left, PIECE_BYTES)):
            left -= len(data)
            yield data
        now = os.fstat(file.fileno())
    if left or (now.st_size, now.st_mtime_ns) != (entry.size, entry.found.st_mtime_ns):
        raise UsageError(f"{entry.path} changed while it was being sent. Nothing was submitted.")


def _in_pieces(parts: Iterable[bytes]) -> Iterator[bytes]:
    waiting = bytearray()
    for part in parts:
        waiting += part
        while len(waiting) >= PIECE_BYTES:
            yield bytes(waiting[:PIECE_BYTES])
            del waiting[:PIECE_BYTES]
    yield bytes(waiting)
