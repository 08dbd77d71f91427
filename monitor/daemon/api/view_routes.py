"""The routes of the views: a wait, the board, a report and totals."""

import asyncio
import contextlib
from collections.abc import Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from monitor.daemon.api import server_sent_events as sse
from monitor.daemon.api.board_stream import BoardSubscriptions
from monitor.daemon.api.json_responses import json_response
from monitor.daemon.api.peers import for_client, is_own_user
from monitor.daemon.api.request_parsing import read_flag, read_json_body, read_selector
from monitor.engine.control.stderr_keeper import wait_until_kept
from monitor.engine.ingest.source import Source
from monitor.engine.selectors import move_ids_to_children
from monitor.engine.views.board import BoardView
from monitor.engine.views.job_samples import read_journals
from monitor.engine.views.report import make_report
from monitor.engine.views.scope import Scope
from monitor.engine.views.totals import make_totals
from monitor.engine.views.wait import Wait
from monitor.model.times import is_duration, parse_duration, parse_time, parse_tz
from monitor.model.waits import WaitCheckpoint, WaitResult, WaitUpdate
from monitor.rules.verdicts.outcome import WaitGoal
from monitor.store.database import Database

MAX_WAITS = 500
# A checkpoint takes about 50 bytes a job.
MAX_CHECKPOINT_BYTES = 128 * 1024 * 1024
# Further reports wait their turn, which bounds the memory that they take together.
_REPORTS_AT_ONCE = 2
_WAIT_KEYS = ("any", "until", "timeout", "fail_on_hold", "poll", "jobs")


@web.middleware
async def allow_large_checkpoints(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Raises the limit on the body for a wait, whose checkpoint has an entry for each job."""
    if request.path == "/v1/wait":
        request = request.clone(client_max_size=MAX_CHECKPOINT_BYTES)
    return await handler(request)


class ViewRoutes:
    """Serves each view as one JSON answer, and the wait and the board also as streams."""

    def __init__(self, db: Database, sources: Mapping[str, Source]) -> None:
        self._db = db
        self._sources = sources
        self._boards = BoardSubscriptions()
        self._wait_count = 0
        self._reporting = asyncio.Semaphore(_REPORTS_AT_ONCE)
        self._totalling = asyncio.Semaphore(_REPORTS_AT_ONCE)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/wait", self.wait, allow_head=False),
            # The same with a checkpoint as its body.
            web.post("/v1/wait", self.wait),
            web.get("/v1/board", self.board, allow_head=False),
            web.get("/v1/report", self.report, allow_head=False),
            web.get("/v1/report/totals", self.totals, allow_head=False),
        ]

    async def board(self, request: web.Request) -> web.StreamResponse:
        scope, by = await self._scope(request, "by"), request.query.get("by")
        if sse.wants_stream(request):
            is_since_relative = all(map(is_duration, request.query.getall("since", [])))
            return await self._boards.serve(request, scope, by, is_since_relative)
        return json_response(await BoardView(scope, by).current())

    async def report(self, request: web.Request) -> web.Response:
        scope, with_plots = await self._scope(request, "plots"), read_flag(request, "plots")
        await read_journals(scope.sources())
        async with self._reporting:
            return json_response(await make_report(scope, with_plots))

    async def totals(self, request: web.Request) -> web.Response:
        scope, query = await self._scope(request, "by", "from", "to", "zone"), request.query
        start, end = (parse_time(query[key]) if key in query else None for key in ("from", "to"))
        zone = parse_tz(query["zone"]) if "zone" in query else None
        # Joined, so that several are refused and not taken for the first.
        by = ",".join(query.getall("by")) if "by" in query else None
        async with self._totalling:
            return json_response(await make_totals(scope, by, start, end, zone))

    async def wait(self, request: web.Request) -> web.StreamResponse:
        if self._wait_count >= MAX_WAITS:
            raise web.HTTPTooManyRequests(text=f"There are already {MAX_WAITS} waits. One wait can take many ids.")
        self._wait_count += 1
        try:
            return await self._wait(request)
        finally:
            self._wait_count -= 1

    async def _wait(self, request: web.Request) -> web.StreamResponse:
        scope, query = await self._scope(request, *_WAIT_KEYS), request.query
        goal = WaitGoal.parse(read_flag(request, "any"), query.get("until"), read_flag(request, "fail_on_hold"))
        seconds = parse_duration(query["timeout"]) if "timeout" in query else None
        may_force_poll, with_jobs = read_flag(request, "poll", default=True), read_flag(request, "jobs")
        is_stream, response = sse.wants_stream(request), sse.stream_response()

        async def send(update: WaitUpdate) -> None:
            if is_stream:
                await response.write(for_client(request, sse.data_frame(update)))

        wait = Wait(scope, goal, send, sends_checkpoints=is_stream)
        if request.method == "POST":
            await wait.resume(await read_json_body(request, WaitCheckpoint, "the checkpoint that a wait has sent"))

        async def run() -> WaitResult:
            result = await wait.run(seconds, may_force_poll=may_force_poll)
            if result.success is False and scope.is_own_user:
                # A script may now submit the failed jobs again, which overwrites their stderr.
                await wait_until_kept(self._db, scope.sources(), scope.selector)
            return result

        if not is_stream:
            return json_response(await run())
        await response.prepare(request)
        keepalive = asyncio.create_task(_keep_alive(response))
        try:
            result = await run()
            if with_jobs:
                await wait.send_records()
            await send(WaitUpdate(result=result))
        except ConnectionResetError:
            pass
        except Exception as error:
            await response.write(sse.error_frame(error, request.path))
        finally:
            keepalive.cancel()
        return response

    async def _scope(self, request: web.Request, *other_keys: str) -> Scope:
        selector = await move_ids_to_children(self._db, self._sources, read_selector(request, *other_keys))
        return Scope(self._db, self._sources, selector, is_own_user=is_own_user(request))


async def _keep_alive(response: web.StreamResponse) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(sse.KEEPALIVE_SECONDS)
            await response.write(sse.KEEPALIVE)
