"""Builds the web application, and serves it on loopback."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from monitor import render
from monitor.client import Client
from monitor.model.errors import DaemonRefused, DaemonTooOld, NoMatch, SourceDown, UsageError
from monitor.web.actions import ActionRoutes
from monitor.web.guards import Guard, add_security_headers
from monitor.web.pages import activity, batch, job, job_output, jobs, jobs_csv, overview
from monitor.web.site import Site

# The same port each time keeps bookmarks good.
USUAL_PORT = 8742
_FIRST_BOARD_SECONDS = 3
_ADDRESS = "127.0.0.1"
_PAGES = (overview, batch, jobs, jobs_csv, job, job_output, activity)
_STATIC_FILES = {
    path.name: path
    for path in (*Path(__file__).with_name("static").iterdir(), Path(render.__file__).with_name("charts.css"))
}
# The cookies of every other program on localhost come to us too.
_MAX_HEADER_BYTES = 128 * 1024
# The first that fits is used.
_ERRORS: dict[type[Exception], tuple[int, str]] = {
    NoMatch: (404, "Nothing found"),
    UsageError: (400, "That can't be done"),
    PermissionError: (403, "That is not allowed"),
    SourceDown: (502, "The source does not answer"),
    DaemonRefused: (500, "The daemon could not answer that"),
    DaemonTooOld: (500, "The daemon is too old"),
    ConnectionError: (503, "The daemon does not answer"),
}


@contextlib.asynccontextmanager
async def serve(
    daemon_socket: str | os.PathLike[str] | None, port: int | None = None, read_only: bool = False
) -> AsyncIterator[str]:
    """Serves the pages while the block lasts, and gives their address, with the token. Raises if no daemon answers.

    With no `port` it takes the usual one, or any that is free.
    """
    async with Client(daemon_socket) as client:
        await client.health()
        site, guard = Site(client, read_only), Guard()
        runner = web.AppRunner(
            _application(site, guard, read_only),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.1,
            max_field_size=_MAX_HEADER_BYTES,
            max_line_size=_MAX_HEADER_BYTES,
        )
        listener = _listen(port)
        watching = asyncio.create_task(site.live.run())
        try:
            await runner.setup()
            await web.SockSite(runner, listener).start()
            # So that the first page has its figures.
            await site.live.board(_FIRST_BOARD_SECONDS)
            yield f"http://{_ADDRESS}:{listener.getsockname()[1]}/?token={guard.token}"
        finally:
            watching.cancel()
            site.views.close()
            site.batches.close()
            await runner.cleanup()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_ADDRESS, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        why = os.strerror(error.errno or 0)
        raise UsageError(f"Can't listen on port {port}: {why}. Give another --port, or leave it out.") from None


def _application(site: Site, guard: Guard, read_only: bool) -> web.Application:
    @web.middleware
    async def errors_as_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPNotFound:
            status, heading, message = 404, "Nothing found", "There is no such page."
        except tuple(_ERRORS) as error:
            status, heading = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
            message = str(error)
        if request.writer.output_size and request.transport:
            # A download that has begun must be seen to fail.
            request.transport.abort()
        return site.render(request, "error.html", status, heading=heading, message=message)

    app = web.Application(middlewares=[guard.check, errors_as_pages])
    app.on_response_prepare.append(add_security_headers)
    app.add_routes([web.get("/live", site.live.stream, allow_head=False), web.get("/static/{name}", _static_file)])
    for page in _PAGES:
        app.add_routes(page.routes(site))
    if not read_only:
        app.add_routes(ActionRoutes(site).routes())
    return app


async def _static_file(request: web.Request) -> web.StreamResponse:
    if not (path := _STATIC_FILES.get(request.match_info["name"])):
        raise web.HTTPNotFound
    return web.FileResponse(path, headers={"Cache-Control": "private, no-cache"})
