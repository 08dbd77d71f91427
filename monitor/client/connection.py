"""Speaks HTTP on the daemon's socket, and turns its errors into exceptions.

An HTTP library takes longer to import than a command may take in all. In HTTP/1.0 an answer ends with its connection,
which leaves little to write.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from msgspec import DecodeError, json

from monitor.client.query import Query
from monitor.model.errors import CursorGone, DaemonRefused, DaemonTooOld, NoDaemon, NoMatch, SourceDown, UsageError
from monitor.model.locations import check_socket_path, client_socket, daemon_elsewhere
from monitor.model.responses import NO_SUCH_ROUTE, ErrorBody

# A subscription is sent a keepalive four times in this long.
_SILENCE_SECONDS = 60
_READ_BYTES = 256 * 1024
_ERRORS: dict[int, type[Exception]] = {
    400: UsageError,
    403: PermissionError,
    404: NoMatch,
    410: CursorGone,
    413: UsageError,
    429: DaemonRefused,
    500: DaemonRefused,
    502: SourceDown,
}
_STATUS = re.compile(rb"HTTP/1\.\d (\d{3})")

T = TypeVar("T")


class ServerSentEvent(NamedTuple):
    """One server-sent event. Both parts are empty in a keepalive."""

    id: str
    data: bytes


class DaemonConnection:
    """Makes requests to one daemon's socket, each on a connection of its own."""

    def __init__(self, socket: str | os.PathLike[str] | None) -> None:
        self._socket = Path(socket) if socket else client_socket()
        check_socket_path(self._socket)
        self._open: set[asyncio.StreamWriter] = set()

    async def close(self) -> None:
        for writer in self._open:
            writer.transport.abort()

    async def ask(
        self,
        answer: type[T],
        method: str,
        path: str,
        pairs: Query | None = None,
        *,
        body: object = None,
        patient: bool = False,
    ) -> T:
        """Makes a request, and returns its JSON as an `answer`. `patient` waits however long the daemon is silent."""
        request = _request(method, path, pairs, "application/json", json.encode(body) if body else b"")
        async with self._exchange(request, None if patient else _SILENCE_SECONDS) as pieces:
            return self._decode(b"".join([piece async for piece in pieces]), answer)

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, pairs: Query, body: object = None, *, patient: bool = False
    ) -> AsyncIterator[AsyncIterator[ServerSentEvent]]:
        """Opens a stream of server-sent events, by POST if there is a body, and gives the events as they come."""
        method, content = ("POST", json.encode(body)) if body else ("GET", b"")
        request = _request(method, path, pairs, "text/event-stream", content)
        async with (
            self._exchange(request, None if patient else _SILENCE_SECONDS) as pieces,
            contextlib.aclosing(self._parse_events(pieces)) as frames,
        ):
            yield frames

    async def _parse_events(self, pieces: AsyncIterator[bytes]) -> AsyncGenerator[ServerSentEvent, None]:
        unfinished = b""
        async for piece in pieces:
            *frames, unfinished = (unfinished + piece).split(b"\n\n")
            for frame in frames:
                lines = (line.partition(b": ") for line in frame.split(b"\n"))
                fields = {name: value for name, _, value in lines}
                if fields.get(b"event") == b"error":
                    problem = self._decode(fields.get(b"data", b""), ErrorBody)
                    raise _ERRORS.get(problem.status, NoDaemon)(problem.detail)
                yield ServerSentEvent(fields.get(b"id", b"").decode(), fields.get(b"data", b""))

    @contextlib.asynccontextmanager
    async def _exchange(self, request: bytes, patience: float | None) -> AsyncIterator[AsyncIterator[bytes]]:
        """Sends a request, and gives the body of its answer in pieces. Raises for an error status."""
        async with self._expecting_answer(patience):
            reader, writer = await asyncio.open_unix_connection(self._socket, limit=_READ_BYTES)
        self._open.add(writer)
        try:
            writer.write(request)
            async with self._expecting_answer(patience):
                head = await reader.readuntil(b"\r\n\r\n")
            async with contextlib.aclosing(self._body(reader, patience)) as pieces:
                status = int(match[1]) if (match := _STATUS.match(head)) else None
                if status is None or status >= 400:
                    raise await self._error(status, head, pieces)
                yield pieces
        finally:
            self._open.discard(writer)
            writer.transport.abort()

    async def _body(self, reader: asyncio.StreamReader, patience: float | None) -> AsyncGenerator[bytes, None]:
        while True:
            async with self._expecting_answer(patience):
                piece = await reader.read(_READ_BYTES)
            if not piece:
                return
            yield piece

    @contextlib.asynccontextmanager
    async def _expecting_answer(self, patience: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(patience):
                yield
        except TimeoutError:
            raise NoDaemon(f"The daemon on {self._socket} has been silent for a minute. Look at its log.") from None
        except PermissionError:
            raise NoDaemon(f"This user may not use {self._socket}. Ask its owner to set socket_group.") from None
        except (OSError, EOFError, asyncio.LimitOverrunError):
            raise self._no_daemon() from None

    async def _error(self, status: int | None, head: bytes, pieces: AsyncIterator[bytes]) -> Exception:
        if status is None:
            return self._no_daemon()
        if b"application/problem+json" in head:
            problem = self._decode(b"".join([piece async for piece in pieces]), ErrorBody)
            if problem.detail.startswith(NO_SUCH_ROUTE):
                return DaemonTooOld(
                    f"The daemon on {self._socket} is of an older release, which can't answer this. "
                    "Restart it, so that it runs the one that is installed now."
                )
            return _ERRORS.get(status, NoDaemon)(problem.detail)
        if status == 400:
            # From the HTTP parser, before any route.
            return UsageError("The request is too long. Give a shorter selector.")
        if status == 500:
            return DaemonRefused(f"The daemon on {self._socket} met a fault. Its log has the details.")
        return NoDaemon(f"What answers on this socket is not jobtrail: it says {status}. Check --socket.")

    def _decode(self, body: bytes, answer: type[T]) -> T:
        try:
            return json.decode(body, type=answer)
        except (DecodeError, UnicodeDecodeError):
            # It was cut short, or is some other program's.
            raise self._no_daemon() from None

    def _no_daemon(self) -> NoDaemon:
        advice = daemon_elsewhere(self._socket) or "Start one with `jobtrail run`, or name its socket with --socket."
        return NoDaemon(f"No daemon answers on {self._socket}. {advice}")


def _request(method: str, path: str, pairs: Query | None, accept: str, body: bytes = b"") -> bytes:
    target = quote(path, safe="/+") + (f"?{urlencode(pairs, safe='/:', errors='replace')}" if pairs else "")
    headers = f"Host: jobtrail\r\nAccept: {accept}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{method} {target} HTTP/1.0\r\n{headers}\r\n\r\n".encode() + body
