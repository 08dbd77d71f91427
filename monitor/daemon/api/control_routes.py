"""The routes that use the daemon's login to an access point. All are for its own user alone."""

import asyncio
import re
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from monitor.daemon.api.file_routes import FileRoutes
from monitor.daemon.api.json_responses import json_response
from monitor.daemon.api.peers import require_own_user
from monitor.daemon.api.request_parsing import named_sources, read_json_body, read_selector
from monitor.engine.control import act, job_output
from monitor.engine.control.list_nodes import list_nodes
from monitor.engine.control.policies.supervisor import PolicySupervisor
from monitor.engine.control.select_jobs import one_job
from monitor.engine.control.submit import Submitter
from monitor.engine.control.task_output import TaskChunks, is_in_shared_file
from monitor.engine.ingest.source import Source
from monitor.model.control import Action, OutputStream
from monitor.model.control_messages import ActionRequest, RerunRequest, StoredTable, SubmitRequest
from monitor.model.errors import UsageError
from monitor.model.pacing import let_other_tasks_run
from monitor.model.records import Job
from monitor.model.tables import MAX_TABLE_BYTES
from monitor.store import param_tables, stderr_tails
from monitor.store.database import Database

T = TypeVar("T")
# A few milliseconds' work.
_TABLE_PIECE_BYTES = 32 * 1024


class ControlRoutes:
    """Serves submissions, actions on jobs, nodes, `why`, and jobs' output."""

    def __init__(
        self, db: Database, sources: Mapping[str, Source], policies: PolicySupervisor, tasks: asyncio.TaskGroup
    ) -> None:
        self._db, self._sources, self._tasks = db, sources, tasks
        self._submitter = Submitter(db, sources, policies, tasks)
        self._output_locations = job_output.OutputLocations()
        self._task_chunks = TaskChunks(db, job_output.CHUNK_BYTES)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/submit", self.submit),
            web.get("/v1/nodes", self.nodes),
            web.post("/v1/tables", self.store_table),
            *(web.post(f"/v1/{action}", self.act) for action in Action),
            web.post("/v1/rerun", self.rerun),
            web.get("/v1/jobs/{source}/{job}/why", self.why),
            web.get("/v1/jobs/{source}/{job}/{stream:stdout|stderr}", self.output),
            *FileRoutes(self._db, self._sources).routes(),
        ]

    @web.middleware
    async def wait_for_submitted_jobs(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Holds a request until the jobs of the submits before it are stored, so that its answer can't lack them."""
        if request.path not in ("/v1/health", "/metrics"):
            await self._submitter.outcomes.wait_until_stored(named_sources(request))
        return await handler(request)

    async def submit(self, request: web.Request) -> web.Response:
        require_own_user(request)
        body = await read_json_body(request, SubmitRequest, '{"command": ["sleep", "5"]}')
        if self._db.error and not body.dry_run:
            raise web.HTTPServiceUnavailable(text=self._db.error)
        return json_response(await self._run_to_its_end(self._submitter.submit(body)))

    async def store_table(self, request: web.Request) -> web.Response:
        require_own_user(request)
        if self._db.error:
            raise web.HTTPServiceUnavailable(text=self._db.error)
        table, size = param_tables.PagedTable(), 0
        try:
            async for piece in request.content.iter_chunked(_TABLE_PIECE_BYTES):
                if (size := size + len(piece)) > 2 * MAX_TABLE_BYTES:
                    raise web.HTTPRequestEntityTooLarge(2 * MAX_TABLE_BYTES, size)
                table.add(piece)
                await let_other_tasks_run()
        except web.RequestPayloadError as error:
            raise UsageError(f"The table can't be read: {error}.") from None
        table.add(b"")
        id = await self._run_to_its_end(table.save(self._db))
        return json_response(StoredTable(id=id, rows=table.row_count))

    async def act(self, request: web.Request) -> web.Response:
        require_own_user(request)
        action, selector = Action(request.path.rpartition("/")[2]), read_selector(request, "search")
        body = await read_json_body(request, ActionRequest, '{"dry_run": true}')
        acting = act.act(self._db, self._sources, self._submitter.supervisor, action, selector, body)
        return json_response(await self._run_to_its_end(acting))

    async def rerun(self, request: web.Request) -> web.Response:
        require_own_user(request)
        selector = read_selector(request, "search")
        body = await read_json_body(request, RerunRequest, '{"memory_factor": 2}')
        if self._db.error and not body.dry_run:
            raise web.HTTPServiceUnavailable(text=self._db.error)
        return json_response(await self._run_to_its_end(self._submitter.reruns.by_hand(selector, body)))

    async def nodes(self, request: web.Request) -> web.Response:
        require_own_user(request)
        query = request.query
        filters = {key: query.getall(key) if key == "extra" else query[key] for key in query if key != "source"}
        return json_response(await list_nodes(self._sources, query.get("source"), filters))

    async def why(self, request: web.Request) -> web.Response:
        return json_response(await job_output.explain_wait(self._db, *await self._job(request)))

    async def output(self, request: web.Request) -> web.Response:
        offset = request.query.get("offset", "0")
        if not re.fullmatch(r"-?\d{1,18}", offset, re.ASCII):
            raise UsageError(f'offset must be a whole number of bytes, not "{offset[:40]}".')
        source, job = await self._job(request)
        stream: OutputStream = "stdout" if request.match_info["stream"] == "stdout" else "stderr"
        follow = request.query.get("follow") == "true"
        kept = await stderr_tails.tail_of(self._db, job) if stream == "stderr" else None
        if is_in_shared_file(job, stream):
            return json_response(await self._task_chunks.read(source, job, stream, int(offset), kept))
        return json_response(
            await job_output.read_chunk(
                self._db, self._output_locations, source, job, stream, int(offset), follow, kept
            )
        )

    async def _job(self, request: web.Request) -> tuple[Source, Job]:
        require_own_user(request)
        return await one_job(self._db, self._sources, request.match_info["source"], request.match_info["job"])

    async def _run_to_its_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work as the daemon's own task, so that a client that hangs up can't stop it halfway."""

        async def caught() -> T | Exception:
            try:
                return await work
            except Exception as error:
                return error

        result = await asyncio.shield(self._tasks.create_task(caught()))
        if isinstance(result, Exception):
            raise result
        return result
