"""The half of the client that asks the daemon about jobs, and changes nothing."""

import contextlib
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from datetime import date, timedelta
from typing import Any, Self, Unpack, get_args

from msgspec import Raw, Struct

from monitor.client import control, fetching, streams
from monitor.client.arguments import read_keywords
from monitor.client.connection import DaemonConnection
from monitor.client.decoding import read_event, read_job, read_job_details
from monitor.client.query import Filters, Id, Ids, id_values, query_pairs
from monitor.client.totals import period_pairs
from monitor.model.board import Board
from monitor.model.control import Analysis, OutputStream
from monitor.model.control_messages import OutputChunk
from monitor.model.errors import NoMatch, UsageError
from monitor.model.files import Fetched, OnProgress
from monitor.model.job_columns import PARAM_PREFIX, job_row
from monitor.model.nodes import Node, NodeList
from monitor.model.packs import PackDetails
from monitor.model.records import Event, Job
from monitor.model.report import Report, Timeline
from monitor.model.responses import Health, JobDetails, Summary
from monitor.model.samples import Samples
from monitor.model.selector import IdPattern, ambiguous_id
from monitor.model.text import check_choice
from monitor.model.times import Duration, Moment, parse_duration
from monitor.model.totals import Totals
from monitor.model.waits import WaitUpdate

_EXCERPT_BYTES = 16 * 1024
_After = int | str | date | timedelta
# For each page in another order than by id, the daemon goes through all the selected jobs.
_SORTED_PAGE = 5000


class _JobPage(Struct):
    jobs: list[Raw]
    next: str | None
    previous: str | None = None


class _EventPage(Struct):
    events: list[Raw]
    next: int


class PathList(Struct):
    paths: list[str]


class Waited(list[Job]):
    """The jobs at the end of a wait."""

    # As `jobtrail wait` would exit. A DAG can succeed with failed nodes, and a factory fail with none.
    success: bool


class QueryClient:
    """The methods of `Client` that only ask."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._connection = DaemonConnection(socket)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends every request that is under way."""
        await self._connection.close()

    async def health(self) -> Health:
        """Returns the state of the daemon's store, sources and sinks."""
        return await self._connection.ask(Health, "GET", "/v1/health")

    async def refresh(self, *sources: str, ids: Id | Iterable[Ids] = ()) -> Health:
        """Has these sources, or all, poll and read their logs to the end. Returns when they have tried.

        With `ids`, only the sources that can have such a job are asked.
        """
        pairs = query_pairs([ids] if isinstance(ids, Id) or not isinstance(ids, Iterable) else ids, {"source": sources})
        # A first read of large logs can take long.
        return await self._connection.ask(Health, "POST", "/v1/refresh", pairs, patient=True)

    async def summary(
        self, *ids: Ids, by: str | None = None, tries: str | None = None, **filters: Unpack[Filters]
    ) -> Summary:
        """Counts the selected jobs by status, and for each source, owner, batch, cluster or dag if `by` says which.

        A job that has been rerun counts once, by its latest try, unless `tries` is "all".
        """
        pairs = query_pairs(ids, {**filters, "by": by, "tries": tries})
        return await self._connection.ask(Summary, "GET", "/v1/summary", pairs)

    async def jobs(
        self,
        *ids: Ids,
        nodes: bool = False,
        tries: str | None = None,
        sort: str | None = None,
        **filters: Unpack[Filters],
    ) -> AsyncGenerator[Job, None]:
        """Yields the selected jobs in the order of their ids. With `nodes`, a DAG's id also means its nodes.

        Each try is a job of its own. `tries="latest"` gives only the latest, and "decided" also leaves out those that
        a policy may be about to retry.

        `search` selects by text. `sort` is id, status, batch, owner, host, since, time or memory, with a minus in front
        for the highest first.
        """
        route = "/v1/report/jobs" if nodes else "/v1/jobs"
        selector = pairs = query_pairs(ids, {**filters, "tries": tries, "sort": sort, "limit": sort and _SORTED_PAGE})
        while True:
            page = await self._connection.ask(_JobPage, "GET", route, pairs)
            for record in page.jobs:
                yield read_job(record)
            if page.next is None:
                return
            pairs = [*selector, ("cursor", page.next)]

    async def rows(self, *ids: Ids, **filters: Unpack[Filters]) -> list[dict[str, Any]]:
        """Returns a flat dict for each job, with the columns of `jobtrail report --csv`, for `pandas.DataFrame`."""
        now, rows, params = time.time(), [], dict[str, None]()
        async for job in self.jobs(*ids, nodes=True, **filters):
            own = {PARAM_PREFIX + name: value for name, value in (job.params or {}).items()}
            rows.append((job_row(job, now), own))
            params |= dict.fromkeys(own)
        # pandas can't sort or save a column that has both 48 and "p3".
        has_words = any(isinstance(row["cluster"], str) for row, _ in rows)
        for row, own in rows:
            row |= params | own
            if has_words:
                row["cluster"] = str(row["cluster"])
        return [row for row, _ in rows]

    async def job(self, id: Ids) -> JobDetails:
        """Returns the id's latest submission, with its `events`."""
        return read_job_details(await self._connection.ask(Raw, "GET", await self._route(id)))

    async def pack(self, id: Ids) -> PackDetails:
        """Returns a pack, such as "p3", with the counts of its tasks and with its allocations."""
        id = ",".join(id_values(id))
        if not (pattern := IdPattern.parse(id)).is_whole_pack:
            raise UsageError(f"{id} is not the id of a pack, such as p3.")
        pack = await self._connection.ask(PackDetails, "GET", f"/v1/packs/{pattern.cluster}")
        if pattern.source not in (None, pack.source) and (await self.summary(id)).is_empty:
            raise NoMatch(f"There is no pack {id}. {pack.pack} is on {pack.source}.")
        return pack

    async def events(self, *ids: Ids, after: _After = 0, **filters: Unpack[Filters]) -> AsyncGenerator[Event, None]:
        """Yields the stored events after this `seq` or event `id`, after "now", or from a time on."""
        if isinstance(after, date | timedelta):
            after, filters["since"] = 0, after
        if _is_now(after):
            after = (await self.health()).last_seq
        selector = query_pairs(ids, filters)
        while True:
            page = await self._connection.ask(_EventPage, "GET", "/v1/events", [*selector, ("after", str(after))])
            if not page.events:
                return
            for record in page.events:
                yield read_event(record)
            after = page.next

    async def subscribe(self, *ids: Ids, after: _After = 0, **filters: Unpack[Filters]) -> AsyncGenerator[Event, None]:
        """Yields what `events` does, and then each new event. Once connected, it outlasts the daemon's restarts."""
        if isinstance(after, date | timedelta):
            after, filters["since"] = 0, after
        # With the store's id, so that a new store is noticed even before the first event.
        if ":" not in (cursor := str(after)):
            health = await self.health()
            cursor = f"{health.store_id}:{health.last_seq if _is_now(after) else after}"
        async with contextlib.aclosing(streams.events(self._connection, query_pairs(ids, filters), cursor)) as events:
            async for event in events:
                yield event

    async def followed(self, *logs: str | os.PathLike[str]) -> list[str]:
        """Returns those of these logs that the daemon is following now."""
        return (await self._connection.ask(PathList, "GET", "/v1/logs", query_pairs((), {"log": logs}))).paths

    async def wait(
        self,
        *ids: Ids,
        any: bool = False,
        until: str | None = None,
        timeout: Duration | None = None,
        fail_on_hold: bool = False,
        **filters: Unpack[Filters],
    ) -> Waited:
        """Returns the jobs once they have ended, as a list that also has `success`.

        Raises TimeoutError after `timeout`, which is seconds, a `timedelta`, or text such as "2h".
        """
        options = {**filters, "any": any, "until": until, "fail_on_hold": fail_on_hold, "jobs": True}
        wait = self._remote_wait(ids, options, lambda _: None)
        seconds = parse_duration(timeout) if isinstance(timeout, str | timedelta) else timeout
        result = await wait.result(seconds)
        if result.success is None:
            raise TimeoutError(" ".join([f"The wait was not over after {seconds:g} s.", *result.warnings]))
        waited = Waited(wait.jobs)
        waited.success = result.success
        return waited

    async def board(self, *ids: Ids, by: str | None = None, **filters: Unpack[Filters]) -> Board:
        """Returns the table of `jobtrail watch` as it is now, with a row for each batch, cluster or dag."""
        return await self._connection.ask(Board, "GET", "/v1/board", query_pairs(ids, {**filters, "by": by}))

    def boards(self, *ids: Ids, by: str | None = None, **filters: Unpack[Filters]) -> AsyncGenerator[Board, None]:
        """Yields the `board` at each change. Once connected, it outlasts the daemon's restarts."""
        return streams.boards(self._connection, query_pairs(ids, {**filters, "by": by}, keep_durations=True))

    async def report(self, *ids: Ids, plots: bool = False, **filters: Unpack[Filters]) -> Report:
        """Returns the outcomes, causes, times and use of these jobs, and what to request next time."""
        pairs = query_pairs(ids, {**filters, "plots": plots})
        return await self._connection.ask(Report, "GET", "/v1/report", pairs, patient=True)

    async def totals(
        self,
        *ids: Ids,
        by: str | None = None,
        from_: Moment | None = None,
        to: Moment | None = None,
        **filters: Unpack[Filters],
    ) -> Totals:
        """Adds up what these jobs held and used in a period, with a row for each owner, batch, host, source or day."""
        pairs = query_pairs(ids, {**filters, "by": by}) + period_pairs(by, from_, to)
        return await self._connection.ask(Totals, "GET", "/v1/report/totals", pairs, patient=True)

    async def nodes(self, /, source: str | None = None, **filters: Any) -> list[Node]:
        """Returns the nodes that a job could have, given such options of `submit` as `partition` and `memory_bytes`."""
        pairs = query_pairs((), {"source": source, **read_keywords(filters)})
        return (await self._connection.ask(NodeList, "GET", "/v1/nodes", pairs, patient=True)).nodes

    async def why(self, id: Ids) -> Analysis:
        """Returns why the job is not running, by the scheduler's own analysis."""
        return await self._connection.ask(Analysis, "GET", f"{await self._route(id, may_poll=True)}/why", patient=True)

    async def samples(self, id: Ids) -> Samples:
        """Returns the series of what the job has used."""
        route = f"{await self._route(id, may_poll=True)}/samples"
        return await self._connection.ask(Samples, "GET", route, patient=True)

    async def output(
        self, id: Ids, stream: OutputStream = "stdout", *, follow: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Yields the job's output, a piece at a time. With `follow`, until it ends."""
        async for chunk in self._output_chunks(id, stream, follow):
            if chunk.data:
                yield chunk.data

    async def fetch(
        self,
        *ids: Ids,
        to: str | os.PathLike[str],
        files: str | Iterable[str] = (),
        on_progress: OnProgress | None = None,
        **filters: Unpack[Filters],
    ) -> Fetched:
        """Copies the outputs of ended jobs into the folder `to`. `files` are globs for more, in each job's folder.

        What it could not bring is in the answer's `notes`, and makes its `success` false.
        """
        return await fetching.fetch(self._connection, query_pairs(ids, {**filters, "file": files}), to, on_progress)

    async def last_lines(self, id: Ids, stream: OutputStream = "stderr", lines: int = 10) -> list[str]:
        """Returns the last lines of the job's output, from its last 16 KiB."""
        route = await self._output_route(id, stream)
        piece = await self._connection.ask(OutputChunk, "GET", route, [("offset", str(-_EXCERPT_BYTES))], patient=True)
        if piece.warning and not piece.data:
            # No lines would say that the job wrote none.
            raise NoMatch(piece.warning)
        found = piece.data.rstrip().split(b"\n") if piece.data.strip() and lines > 0 else []
        return [line.removesuffix(b"\r").decode(errors="replace") for line in found[-lines:]]

    async def _output_chunks(self, id: Ids, stream: OutputStream, follow: bool) -> AsyncGenerator[OutputChunk, None]:
        """Yields the job's output with the daemon's warnings about it. The command line uses this too."""
        async for chunk in control.output(self._connection, await self._output_route(id, stream), follow):
            yield chunk

    async def _output_route(self, id: Ids, stream: OutputStream) -> str:
        name = check_choice("stream", stream, get_args(OutputStream))
        return f"{await self._route(id, may_poll=True)}/{name}"

    async def _output_at(self, job: str, stream: OutputStream, offset: int | str) -> OutputChunk:
        """Returns the chunk at this offset of the output of "source/id", for the web page that follows it."""
        pairs = [("offset", str(offset)), ("follow", "true")]
        return await self._connection.ask(OutputChunk, "GET", f"/v1/jobs/{job}/{stream}", pairs, patient=True)

    async def _latest_events(self, types: Iterable[str], after: int, limit: int) -> tuple[list[Event], int]:
        """Returns the last events of these types, newest first, and the `seq` to go on after, for the web page."""
        pairs = query_pairs((), {"type": types, "after": after, "limit": limit})
        page = await self._connection.ask(_EventPage, "GET", "/v1/events/latest", pairs)
        return list(map(read_event, page.events)), page.next

    async def _sorted_page(self, options: Mapping[str, object]) -> tuple[list[Job], str | None, str | None]:
        """Returns one page of `/v1/jobs`, with the cursors of the next and the previous, for the web page."""
        page = await self._connection.ask(_JobPage, "GET", "/v1/jobs", query_pairs((), options))
        return list(map(read_job, page.jobs)), page.next, page.previous

    async def _timeline(self) -> Timeline:
        """Returns how many of all the jobs were in each status over time, for the web page."""
        return await self._connection.ask(Timeline, "GET", "/v1/timeline")

    def _remote_wait(
        self, ids: Iterable[Ids], options: Mapping[str, object], on_update: Callable[[WaitUpdate], None]
    ) -> streams.RemoteWait:
        """Prepares a wait whose progress and warnings go to `on_update`. The command line uses this too."""
        return streams.RemoteWait(self._connection, query_pairs(ids, options), on_update)

    async def _route(self, id: Ids, may_poll: bool = False) -> str:
        """Returns the route of the one job that an id means. `may_poll` has the daemon look for one that it lacks."""
        name = ",".join(value for _, value in query_pairs([id], {}))
        page = await self._connection.ask(_JobPage, "GET", "/v1/jobs", query_pairs([name], {"limit": 2}))
        if not page.jobs and may_poll:
            await self.refresh(ids=[name])
            return await self._route(name)
        if not page.jobs:
            raise NoMatch(f"There is no job {name}. `jobtrail jobs` lists them all.")
        first, *others = (f"{job.source}/{job.job}" for job in map(read_job, page.jobs))
        if others:
            sources = [str(group.name) for group in (await self.summary(name, by="source")).groups or []]
            if len(sources) > 1:
                raise ambiguous_id(name, sources)
            raise UsageError(f"{name} means several jobs. Name one, such as {first}.")
        return f"/v1/jobs/{first}"


def _is_now(after: int | str) -> bool:
    return str(after).strip().lower() == "now"
