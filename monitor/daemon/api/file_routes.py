"""The routes that send files to a work folder and fetch jobs' outputs. All are for the daemon's own user alone."""

import asyncio
import contextlib
import os
import re
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from aiohttp import web
from msgspec import json

from monitor.daemon.api import server_sent_events as sse
from monitor.daemon.api.json_responses import json_response
from monitor.daemon.api.peers import require_own_user
from monitor.daemon.api.request_parsing import read_json_body, read_selector
from monitor.engine.control import fetch, send
from monitor.engine.control.source_control import choose_source
from monitor.engine.control.task_output import STREAM_PATH
from monitor.engine.ingest.source import Source
from monitor.model.errors import SourceError, UsageError
from monitor.model.files import ArchiveRequest, SendRequest
from monitor.store.database import Database

_FRAME_BYTES = 128 * 1024
_STALLED_SECONDS = 600


class FileRoutes:
    """Serves `submit --send` and `fetch`."""

    def __init__(self, db: Database, sources: Mapping[str, Source]) -> None:
        self._db, self._sources = db, sources

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/send", self.prepare_send),
            web.put("/v1/send/{upload}", self.write_piece),
            web.post("/v1/send/{upload}", self.unpack),
            web.delete("/v1/send/{upload}", self.discard),
            web.post("/v1/fetch", self.plan_fetch),
            web.post("/v1/fetch/archive", self.archive),
        ]

    async def prepare_send(self, request: web.Request) -> web.Response:
        require_own_user(request)
        example = '{"submit": {"command": ["./fit.sh"], "key": "k1"}, "paths": {"fit.sh": "/home/me/fit.sh"}}'
        body = await read_json_body(request, SendRequest, example)
        return json_response(await send.prepare(self._db, self._sources, body))

    async def write_piece(self, request: web.Request) -> web.Response:
        await self._upload(request).write(_byte_count(request, "offset"), await request.read())
        return json_response({})

    async def unpack(self, request: web.Request) -> web.Response:
        await self._upload(request).unpack(_byte_count(request, "size"))
        return json_response({})

    async def discard(self, request: web.Request) -> web.Response:
        await self._upload(request).discard()
        return json_response({})

    async def plan_fetch(self, request: web.Request) -> web.Response:
        require_own_user(request)
        selector, patterns = read_selector(request, "file"), request.query.getall("file", [])
        return json_response(await fetch.plan_fetch(self._db, self._sources, selector, patterns))

    async def archive(self, request: web.Request) -> web.StreamResponse:
        """Streams a tar archive of the files as server-sent events, so that an error at any point can be told."""
        require_own_user(request)
        body = await read_json_body(request, ArchiveRequest, '{"source": "ap", "paths": ["/runs/1.out"]}')
        source = choose_source(self._sources, body.source, "to fetch from")
        paths = [os.fsdecode(unquote_to_bytes(path)) for path in body.paths]
        if not paths or not all(
            (path.startswith("/") and "\0" not in path) or STREAM_PATH.fullmatch(path) for path in paths
        ):
            raise UsageError("Give the absolute paths of one or more files.")
        response = sse.stream_response()
        await response.prepare(request)
        async with contextlib.aclosing(fetch.stream_archive(self._db, source, paths)) as pieces:
            try:
                while piece := await asyncio.wait_for(anext(pieces, b""), _STALLED_SECONDS):
                    for start in range(0, len(piece), _FRAME_BYTES):
                        await response.write(b"data: %b\n\n" % json.encode(piece[start : start + _FRAME_BYTES]))
            except TimeoutError:
                stalled = SourceError(f"tar has sent nothing for {_STALLED_SECONDS} s.")
                await response.write(sse.error_frame(stalled, request.path))
            except SourceError as error:
                await response.write(sse.error_frame(error, request.path))
            except ConnectionError:
                # The client has left.
                pass
        return response

    def _upload(self, request: web.Request) -> send.Upload:
        require_own_user(request)
        query = request.query
        return send.Upload(
            self._sources, query.get("source", ""), query.get("workdir", ""), request.match_info["upload"]
        )


def _byte_count(request: web.Request, key: str) -> int:
    text = request.query.get(key, "")
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII):
        raise UsageError(f'{key} must be a whole number of bytes, not "{text[:40]}".')
    return int(text)
