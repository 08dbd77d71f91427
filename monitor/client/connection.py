"""HTTP on the daemon's socket, with its errors as exceptions."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from msgspec import DecodeError, Struct, json

from monitor.client.query import Query
from monitor.locations import check_socket_path, client_socket
from monitor.model.errors import CursorGone, NoDaemon, NoMatch, Refusal, SourceDown

# A subscription is sent a keepalive four times in this long.
_SILENCE_SECONDS = 60
_ERRORS: dict[int, type[Exception]] = {
    400: Refusal, 403: PermissionError, 404: NoMatch, 410: CursorGone, 413: Refusal, 502: SourceDown,
}  # fmt: skip

T = TypeVar("T")


class _Problem(Struct):
    detail: str


class Connection:
    def __init__(self, socket: str | os.PathLike[str] | None) -> None:
        self._socket = Path(socket) if socket else client_socket()
        check_socket_path(self._socket)
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def ask(
        self, answer: type[T], method: str, path: str, pairs: Query | None = None, *, body: object = None,
        patient: bool = False,
    ) -> T:  # fmt: skip
        """`patient` waits however long the daemon is silent."""
        options = {"timeout": aiohttp.ClientTimeout()} if patient else {}
        async with self._request(method, path, pairs, data=body and json.encode(body), **options) as response:
            return json.decode(await response.read(), type=answer)

    async def stream(self, path: str, pairs: Query) -> AsyncGenerator[bytes, None]:
        """An event stream's bytes as they come, after an empty piece that says that it has begun."""
        async with self._request("GET", path, pairs, headers={"Accept": "text/event-stream"}) as response:
            yield b""
            async for data in response.content.iter_any():
                yield data

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, pairs: Query | None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        self._session = self._session or aiohttp.ClientSession(
            "http://jobtrail",
            connector=aiohttp.UnixConnector(os.fspath(self._socket), limit=0),
            timeout=aiohttp.ClientTimeout(sock_read=_SILENCE_SECONDS),
        )
        try:
            async with self._session.request(method, path, params=pairs, **options) as response:
                if response.status >= 400:
                    raise await _error(response)
                yield response
        except TimeoutError:
            raise NoDaemon(f"The daemon on {self._socket} has been silent for a minute. Look at its log.") from None
        except (aiohttp.ClientError, DecodeError) as error:
            if isinstance(getattr(error, "os_error", None), PermissionError):
                raise NoDaemon(f"This user may not use {self._socket}. Ask its owner to set socket_group.") from None
            raise NoDaemon(
                f"No daemon answers on {self._socket}. Start one with `jobtrail run`, or name its socket with --socket."
            ) from None


async def _error(response: aiohttp.ClientResponse) -> Exception:
    if response.content_type == "application/problem+json":
        return _ERRORS.get(response.status, NoDaemon)(json.decode(await response.read(), type=_Problem).detail)
    if response.status == 400:
        # From the HTTP parser, before any route.
        return Refusal("The request is too long. Give a shorter selector.")
    return NoDaemon(f"What answers on this socket is not jobtrail: it says {response.status}. Check --socket.")
