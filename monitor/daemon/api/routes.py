"""Builds the socket's web application, and serves the routes that read the store or follow logs."""

import asyncio
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path

from aiohttp import web
from msgspec import Struct

from monitor.daemon.api.control_routes import ControlRoutes
from monitor.daemon.api.event_stream import EventSubscriptions, parse_cursor
from monitor.daemon.api.json_responses import errors_as_problem_json, json_response, page_response
from monitor.daemon.api.peers import hide_private_from_others, is_own_user, require_own_user
from monitor.daemon.api.policy_routes import PolicyRoutes
from monitor.daemon.api.request_parsing import read_json_body, read_selector, with_tries
from monitor.daemon.api.server_sent_events import wants_stream
from monitor.daemon.api.sink_routes import SinkRoutes
from monitor.daemon.api.view_routes import ViewRoutes, allow_large_checkpoints
from monitor.engine import selectors
from monitor.engine.control.family_control import track_logs, untrack_logs
from monitor.engine.control.policies.supervisor import PolicySupervisor
from monitor.engine.control.source_control import choose_source
from monitor.engine.control.stderr_keeper import wait_until_kept
from monitor.engine.ingest.source import Source
from monitor.engine.selectors import id_on_source
from monitor.engine.views.job_samples import ask_scheduler, may_be_sampled, read_journal, read_journals
from monitor.engine.views.packs import pack_details, summary_with_allocations, task_note
from monitor.engine.views.report import reported_selector
from monitor.engine.views.scope import Scope
from monitor.engine.views.timeline import TimelineView
from monitor.model.errors import NoMatch, UsageError
from monitor.model.records import EVENT_TYPES, TRANSITION, Job
from monitor.model.responses import Health, JobDetails
from monitor.model.samples import Samples
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import JobStatus
from monitor.model.text import check_choice, valid_utf8
from monitor.rules.advice.stderr_lines import telling_line, visible_lines
from monitor.rules.advice.undecided import as_undecided
from monitor.sinks.delivery.loop import Delivery
from monitor.store import policy_reruns, queries, reruns, samples, sorted_jobs, stderr_tails
from monitor.store.database import Database
from monitor.store.latest_events import latest_events

MAX_REQUEST_BYTES = 1024 * 1024
# How many records a page has by default, and at most.
_USUAL_PAGE_SIZE = 1000
MAX_PAGE = 10_000
_PAGE_KEYS = ("cursor", "limit", "search", "sort")


class _TrackRequest(Struct, forbid_unknown_fields=True):
    paths: list[str]
    source: str | None = None
    # What relative paths on this machine are relative to.
    cwd: str | None = None


class Routes:
    """The handlers of the socket. `sources` and `deliveries` are the running ones, which a reload changes in place."""

    def __init__(
        self,
        db: Database,
        sources: Mapping[str, Source],
        deliveries: Mapping[str, Delivery],
        policies: PolicySupervisor,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._db, self._sources, self._deliveries, self._tasks = db, sources, deliveries, tasks
        self._policies = policies
        self._subscriptions = EventSubscriptions(db)
        self._timeline = TimelineView(db)
        self._version = version("jobtrail")

    def application(self) -> web.Application:
        control = ControlRoutes(self._db, self._sources, self._policies, self._tasks)
        middlewares = [hide_private_from_others, errors_as_problem_json, allow_large_checkpoints]
        app = web.Application(middlewares=middlewares, client_max_size=MAX_REQUEST_BYTES)
        app.middlewares.append(control.wait_for_submitted_jobs)
        app.add_routes(
            [
                web.get("/v1/health", self.health),
                web.get("/v1/summary", self.summary),
                web.get("/v1/timeline", self.timeline),
                web.get("/v1/jobs", self.jobs),
                web.get("/v1/jobs/{source}/{job}", self.job),
                web.get("/v1/jobs/{source}/{job}/samples", self.samples),
                web.get("/v1/packs/{pack}", self.pack),
                web.get("/v1/report/jobs", self.reported_jobs),
                web.get("/v1/events", self.events, allow_head=False),
                web.get("/v1/events/latest", self.latest_events),
                web.get("/v1/logs", self.logs),
                web.post("/v1/refresh", self.refresh),
                web.post("/v1/track", self.track),
                web.post("/v1/untrack", self.untrack),
                *ViewRoutes(self._db, self._sources).routes(),
                *control.routes(),
                *PolicyRoutes(self._db, self._sources, self._policies).routes(),
                *SinkRoutes(self._db, self._deliveries).routes(),
            ]
        )
        return app

    async def health(self, request: web.Request) -> web.Response:
        """Answers with the state of the store, the sources and the sinks."""
        return json_response(
            Health(
                version=self._version,
                store_id=self._db.store_id,
                store_error=self._db.error,
                last_seq=self._db.last_seq,
                sources=[source.health() for source in self._sources.values()],
                sinks=[delivery.health(is_own_user(request)) for delivery in self._deliveries.values()],
                damaged_records=self._db.damaged_records,
            )
        )

    async def summary(self, request: web.Request) -> web.Response:
        """Counts the selected jobs by status, and also for each group if `by` names a grouping."""
        selector = selectors.resolve(await self._selector(request, "by", "tries", "search"), self._sources)
        selector = with_tries(request, selector, "latest")
        return json_response(await summary_with_allocations(self._db, selector, request.query.get("by")))

    async def jobs(self, request: web.Request) -> web.Response:
        """Answers with one page of the selected jobs."""
        selector = selectors.resolve(await self._selector(request, *_PAGE_KEYS, "tries"), self._sources)
        return await self._job_page(request, with_tries(request, selector, "all"))

    async def reported_jobs(self, request: web.Request) -> web.Response:
        """Answers as `jobs` does, but selects as a report does: a DAG's id also means its nodes."""
        scope = Scope(self._db, self._sources, await self._selector(request, *_PAGE_KEYS))
        if "cursor" not in request.query:
            await read_journals(scope.sources())
        return await self._job_page(request, await reported_selector(scope))

    async def _job_page(self, request: web.Request, selector: Selector) -> web.Response:
        async def read(cursor: str | None, limit: int) -> tuple[list[Job], str | None]:
            page = await queries.jobs(self._db, selector, cursor, limit)
            return [job for _, job in page.jobs], page.next

        cursor, limit = request.query.get("cursor"), _limit(request)
        if sort := request.query.get("sort"):
            return json_response((await sorted_jobs.page(self._db, selector, sort, cursor, limit))._asdict())
        return await page_response("jobs", read, cursor, limit)

    async def timeline(self, request: web.Request) -> web.Response:
        """Answers with how many of all the jobs were in each status over time."""
        if request.query:
            raise UsageError("/v1/timeline is of all jobs, and takes no keys. /v1/report has the timeline of some.")
        return json_response(await self._timeline.current(list(self._sources)))

    async def job(self, request: web.Request) -> web.Response:
        """Answers with one job's details. The daemon's own user also gets the end of a failed job's stderr."""
        job = await self._job_with_latest_samples(request)
        job.samples = await samples.series(self._db, job, samples.SAMPLES_TO_DRAW) or job.samples
        job.tries = await reruns.tries_of(self._db, job) if job.rerun_of or job.rerun_as else []
        job.allocation_note = await task_note(self._db, job)
        if job.status is JobStatus.FAILED and is_own_user(request):
            await self._add_stored_stderr(job)
        if job.problem and await policy_reruns.undecided_ids(
            self._db, Selector(ids=(IdPattern.of(job.source, job.job),))
        ):
            job.problem = as_undecided(job).problem
        return json_response(job)

    async def pack(self, request: web.Request) -> web.Response:
        """Answers with one pack's details."""
        return json_response(await pack_details(self._db, request.match_info["pack"]))

    async def samples(self, request: web.Request) -> web.Response:
        """Answers with a job's samples. If it has none of its own, the daemon's own user has its scheduler asked."""
        job = await self._job_with_latest_samples(request)
        own = await samples.series(self._db, job)
        answer = Samples(samples=own or job.samples, note=job.samples_note)
        if not own and is_own_user(request) and (asked := await ask_scheduler(self._sources.get(job.source), job)):
            answer.samples += asked.samples
            answer.note = " ".join(filter(None, [answer.note, asked.note]))
        return json_response(answer)

    async def _job_with_latest_samples(self, request: web.Request) -> JobDetails:
        """Returns the details of the job that the request names, after reading its journal if it is sampled."""
        job = await self._job_details(request)
        if (source := self._sources.get(job.source)) and may_be_sampled(source, job):
            note = await read_journal(self._db, source, job)
            job = await self._job_details(request)
            job.samples_note = note
        return job

    async def _job_details(self, request: web.Request) -> JobDetails:
        name = id_on_source(request.match_info["source"], request.match_info["job"], self._sources)
        # Two are enough to tell one job from several.
        found = await queries.job_details(self._db, name, limit=2)
        if not found:
            raise NoMatch(f"There is no job {name}. /v1/jobs lists them all.")
        if len(found) > 1:
            raise UsageError(f"{name} is a cluster of several jobs. Name one of them.")
        return found[0]

    async def _add_stored_stderr(self, job: JobDetails) -> None:
        """Fills in the job's stderr fields from the store. Waits a moment if its stderr has yet to be copied there."""
        if source := self._sources.get(job.source):
            await wait_until_kept(self._db, [source], Selector(ids=(IdPattern.of(job.source, job.job),)))
        if (tail := await stderr_tails.tail_of(self._db, job)) is not None:
            line = telling_line(tail, source.scheduler.backend.stderr_lines if source else None)
            job.stderr_lines, job.stderr_line = visible_lines(tail), line.text if line else None

    async def events(self, request: web.Request) -> web.StreamResponse:
        """Answers with the selected events after a cursor, as one page or as server-sent events."""
        unresolved = await self._selector(request, "after", "limit")
        # Resolved anew at each use, as a source can gain a child source while a subscriber listens.
        selector = partial(selectors.resolve_for_events, unresolved, self._sources)
        after = parse_cursor(self._db, request.headers.get("Last-Event-ID") or request.query.get("after") or "0")
        if wants_stream(request):
            return await self._subscriptions.serve(request, selector, after)
        return await page_response("events", partial(queries.events, self._db, selector()), after, _limit(request))

    async def latest_events(self, request: web.Request) -> web.Response:
        """Answers with the latest events of the types that the query names, newest first."""
        known = [each for each in EVENT_TYPES if each != TRANSITION]
        types = [check_choice("type", each, known) for each in request.query.getall("type", known)]
        last_seq, after = self._db.last_seq, parse_cursor(self._db, request.query.get("after", "0"))
        return json_response({"events": await latest_events(self._db, types, after, _limit(request)), "next": last_seq})

    async def logs(self, request: web.Request) -> web.Response:
        """Answers with those of the query's log paths that some source follows."""
        asked, sources = read_selector(request).logs, self._sources.values()
        return json_response({"paths": [path for path in asked if any(source.follows(path) for source in sources)]})

    async def refresh(self, request: web.Request) -> web.Response:
        """Has the selected sources read their logs, and poll when their schedules allow. Then answers as `health`."""
        await Scope(self._db, self._sources, read_selector(request)).refresh()
        return await self.health(request)

    async def track(self, request: web.Request) -> web.Response:
        """Has a source follow the logs that the body gives, as paths or patterns."""
        source, patterns = await self._log_patterns(request)
        await track_logs(source, patterns)
        return json_response({"source": source.name, "paths": patterns})

    async def untrack(self, request: web.Request) -> web.Response:
        """Has a source stop following the logs that the body gives. Answers with the paths of those logs."""
        source, patterns = await self._log_patterns(request)
        stopped = await untrack_logs(source, patterns)
        return json_response({"source": source.name, "paths": list(map(valid_utf8, stopped))})

    async def _selector(self, request: web.Request, *other_keys: str) -> Selector:
        """Returns the query's selector. `other_keys` are the query keys that the route takes besides.

        A source can have a child source for each of several servers. An id that names the parent, for a job that
        only a child has, is rewritten to name that child.
        """
        return await selectors.move_ids_to_children(self._db, self._sources, read_selector(request, *other_keys))

    async def _log_patterns(self, request: web.Request) -> tuple[Source, list[str]]:
        require_own_user(request)
        body = await read_json_body(request, _TrackRequest, '{"paths": ["/runs/job.log"]}')
        source = choose_source(self._sources, body.source, "these logs belong to")
        patterns = [source.config.log_pattern(path, Path(body.cwd or "").absolute()) for path in body.paths]
        if self._db.error:
            raise web.HTTPServiceUnavailable(text=self._db.error)
        return source, patterns


def _limit(request: web.Request) -> int:
    text = request.query.get("limit", str(_USUAL_PAGE_SIZE))
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise UsageError(f'limit must be a whole number above zero, not "{text[:40]}".')
    return min(int(text), MAX_PAGE)
