"""Serves an aiohttp application on a listening socket, with a limit on connections that silent ones can't fill.

A connection is busy from the arrival of a whole request to the end of its handler, and so for all of a stream or
a wait. At any other time it is idle. Only idle ones are closed: when they time out, or to make room for a new one.
"""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from monitor.daemon.api.routes import MAX_REQUEST_BYTES

# Longer than the minute between Prometheus's scrapes, which reuse a connection.
IDLE_SECONDS = 90
# A new connection has this long to send its request, however many others wait for its place.
_FIRST_REQUEST_SECONDS = 0.1
# The rest of the connections are kept for telling further clients that the daemon is busy.
_BUSY_SHARE = 0.9
# The kernel cuts this down to net.core.somaxconn.
_BACKLOG = 4096
_LAST_CALL_SECONDS = 0.05
# These routes read their bodies as they arrive, and only from the daemon's own user.
_STREAMED_BODIES = {"/v1/tables"}


@contextlib.asynccontextmanager
async def serving(app: web.Application, listener: socket.socket, max_connections: int) -> AsyncIterator[None]:
    """Serves the application for as long as the block runs. The listener stays open, and can be served again."""
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    connections = _Connections(max_connections)
    app.middlewares.append(connections.track_request)
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1, max_line_size=MAX_REQUEST_BYTES
    )
    await runner.setup()
    assert runner.server
    listener.setblocking(False)
    listener.listen(_BACKLOG)
    accepting = asyncio.create_task(connections.keep_accepting(listener, runner.server))
    try:
        yield
    finally:
        # Clients that come from now on wait for the next daemon. Those just let in have yet to send their request.
        accepting.cancel()
        await asyncio.wait([accepting])
        await asyncio.sleep(_LAST_CALL_SECONDS)
        await runner.cleanup()


class _Idle(NamedTuple):
    # By the monotonic clock.
    since: float
    timeout: asyncio.TimerHandle


class _Connections:
    """The open connections of one listener."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._max_busy = int(limit * _BUSY_SHARE)
        self._busy: set[asyncio.Transport] = set()
        # The one that has been idle longest is first. Those that have closed stay until their place is needed.
        self._idle: dict[asyncio.Transport, _Idle] = {}

    async def keep_accepting(self, listener: socket.socket, server: web.Server) -> None:
        """Accepts one connection at a time. asyncio's own server would take a whole backlog before any is closed."""
        while True:
            await _readable(listener)
            await self._make_room()
            try:
                connection, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:
                structlog.get_logger().warning("can't accept a connection", reason=error.strerror)
                await asyncio.sleep(1)
                continue
            # Shielded, so that a client that was accepted just before a stop is still answered.
            await asyncio.shield(self._admit(connection, server))

    async def _admit(self, connection: socket.socket, server: web.Server) -> None:
        with contextlib.suppress(OSError):
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(server, connection)
            if transport not in self._busy:
                self._mark_idle(transport)

    @web.middleware
    async def track_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # A client that stalls in the middle of its body is still idle. The handler gets the body from aiohttp's cache.
        if request.path not in _STREAMED_BODIES:
            with contextlib.suppress(web.RequestPayloadError):
                await request.read()
        transport = request.transport
        if transport is None:
            raise web.HTTPRequestTimeout
        if len(self._busy) >= self._max_busy:
            raise web.HTTPTooManyRequests(text=f"The daemon is busy with {self._max_busy} requests. End one first.")
        self._forget(transport)
        self._busy.add(transport)
        try:
            return await handler(request)
        finally:
            self._mark_idle(transport)

    def _mark_idle(self, transport: asyncio.Transport) -> None:
        self._forget(transport)
        timeout = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._close, transport)
        self._idle[transport] = _Idle(time.monotonic(), timeout)

    def _forget(self, transport: asyncio.Transport) -> None:
        self._busy.discard(transport)
        if idle := self._idle.pop(transport, None):
            idle.timeout.cancel()

    def _close(self, transport: asyncio.Transport) -> None:
        self._forget(transport)
        if not _is_closed(transport):
            transport.abort()

    def _is_full(self) -> bool:
        return len(self._busy) + len(self._idle) >= self._limit

    async def _make_room(self) -> None:
        """Closes the connection that has been idle longest, if there is no room for one more."""
        if self._is_full():
            for transport in list(filter(_is_closed, self._idle)):
                self._forget(transport)
        while self._is_full():
            transport, idle = next(iter(self._idle.items()))
            time_left = idle.since + _FIRST_REQUEST_SECONDS - time.monotonic()
            if time_left > 0:
                await asyncio.sleep(time_left)
            else:
                self._close(transport)


def _is_closed(transport: asyncio.Transport) -> bool:
    # One that is closing keeps its descriptor until the client has read all that was written.
    return transport.is_closing() and not transport.get_write_buffer_size()


async def _readable(listener: socket.socket) -> None:
    loop, has_client = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, has_client.set)
    try:
        await has_client.wait()
    finally:
        loop.remove_reader(listener)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Filters out the traceback that aiohttp logs as it answers 400 to a request that is not HTTP, or is too long."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
