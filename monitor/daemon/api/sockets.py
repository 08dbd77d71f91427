"""The sockets themselves: whose they are, and who may connect."""

import asyncio
import contextlib
import grp
import logging
import os
import socket
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from monitor.daemon.api.routes import MAX_REQUEST_BYTES
from monitor.model.errors import UsageError
from monitor.model.locations import is_stale_socket

_LAST_CALL_SECONDS = 0.05


@contextlib.contextmanager
def bound(path: Path, group: str | None) -> Iterator[socket.socket]:
    """The caller holds the path's lock, and has made its folder. Until `serving`, a client is refused at once."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _clear_stale(path)
            listener.bind(os.fspath(path))
            # Nobody can connect before `listen`, so the mode is right in time.
            _admit(path, group)
        except OSError as error:
            raise UsageError(f"Can't make the socket {path}: {error.strerror}. Give another with --socket.") from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def adopted(passed: socket.socket, group: str | None) -> Iterator[socket.socket]:
    """systemd keeps it listening while we are away. Without a group, the socket unit says who may connect."""
    path = Path(passed.getsockname())
    try:
        if group and path.stat().st_gid != grp.getgrnam(group).gr_gid:
            _admit(path, group)
    except OSError as error:
        raise UsageError(
            f"Can't give {path} to socket_group: {error.strerror}. Set SocketGroup= in its unit."
        ) from None
    with passed.dup() as listener:
        yield listener


def tcp(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        why = error.strerror and error.strerror.partition(" (while")[0]
        raise UsageError(f"metrics_listen: can't listen on {host}, port {port}: {why}. Name another.") from None


def _admit(path: Path, group: str | None) -> None:
    path.chmod(0o660 if group else 0o600)
    if group:
        os.chown(path, -1, grp.getgrnam(group).gr_gid)


def _clear_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise UsageError(f"{path} exists and is not a socket. Give another path with --socket.")
    if not is_stale_socket(path):
        raise UsageError(f"Another program is already listening on {path}. Give another path with --socket.")
    path.unlink()


@contextlib.asynccontextmanager
async def serving(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1, max_line_size=MAX_REQUEST_BYTES
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=1024).start()
        yield
    finally:
        # Clients that come from now on wait for the next daemon. Those just let in have yet to send their request.
        asyncio.get_running_loop().remove_reader(listener)
        await asyncio.sleep(_LAST_CALL_SECONDS)
        await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp answers a request that is not HTTP, or is too long, with 400, but also logs a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
