"""The Unix socket itself: whose it is, and who may connect."""

import contextlib
import errno
import grp
import logging
import os
import socket
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from monitor.api.routes import MAX_REQUEST_BYTES
from monitor.model.errors import Refusal


@contextlib.contextmanager
def bound(path: Path, group: str | None) -> Iterator[socket.socket]:
    """The caller holds the path's lock, and has made its folder. Until `serving`, a client is refused at once."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _clear_stale(path)
            listener.bind(os.fspath(path))
            # Nobody can connect before `listen`, so the mode is right in time.
            path.chmod(0o660 if group else 0o600)
            if group:
                os.chown(path, -1, grp.getgrnam(group).gr_gid)
        except OSError as error:
            raise Refusal(f"Can't make the socket {path}: {error.strerror}. Give another with --socket.") from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _clear_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise Refusal(f"{path} exists and is not a socket. Give another path with --socket.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(os.fspath(path)) != errno.ECONNREFUSED:
            raise Refusal(f"Another program is already listening on {path}. Give another path with --socket.")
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
        await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp answers a request that is not HTTP, or is too long, with 400, but also logs a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
