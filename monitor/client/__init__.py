"""The daemon's socket, from Python."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Self, Unpack

from msgspec import Raw, Struct

from monitor.client import control
from monitor.client.connection import DaemonConnection
from monitor.client.decoding import read_event, read_job, read_job_details
from monitor.client.query import Filters, Id, query_pairs
from monitor.model.backoff import Backoff
from monitor.model.control import Action, Analysis, OutputStream
from monitor.model.control_messages import ActionReport, ActionRequest, OutputChunk, SubmitRequest, Submitted
from monitor.model.errors import NoDaemon, NoMatch, UsageError
from monitor.model.records import Event, Job
from monitor.model.responses import Health, JobDetails, Summary
from monitor.model.text import valid_utf8

if TYPE_CHECKING:
    from monitor.client.waiter import Waited
    from monitor.model.report import Report

_EXCERPT_BYTES = 16 * 1024


class _Jobs(Struct):
    jobs: list[Raw]
    next: str | None


class _Events(Struct):
    events: list[Raw]
    next: int


class _Tracked(Struct):
    paths: list[str]


class Client:
    """Use it as `async with Client() as client`.

    Methods raise ConnectionError when no daemon answers or it can't serve now, ValueError for a bad request,
    LookupError for a job or a cursor that the daemon does not have, and PermissionError for what this user may not do.
    A status that only a newer daemon knows comes as a plain string.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._connection = DaemonConnection(socket)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def health(self) -> Health:
        return await self._connection.ask(Health, "GET", "/v1/health")

    async def refresh(self, *sources: str) -> Health:
        """Have these sources, or all, poll and read their logs to the end. Returns when they have tried."""
        # A first read of large logs can take long.
        return await self._connection.ask(
            Health, "POST", "/v1/refresh", [("source", name) for name in sources], patient=True
        )

    async def summary(self, *ids: Id, by: str | None = None, **filters: Unpack[Filters]) -> Summary:
        return await self._connection.ask(Summary, "GET", "/v1/summary", query_pairs(ids, {**filters, "by": by}))

    async def jobs(self, *ids: Id, **filters: Unpack[Filters]) -> AsyncGenerator[Job, None]:
        cursor = None
        while True:
            page = await self._connection.ask(_Jobs, "GET", "/v1/jobs", query_pairs(ids, {**filters, "cursor": cursor}))
            for record in page.jobs:
                yield read_job(record)
            if (cursor := page.next) is None:
                return

    async def job(self, id: Id) -> JobDetails:
        """The id's latest submission, with its `events`."""
        return read_job_details(await self._connection.ask(Raw, "GET", await self._route(id)))

    async def events(self, *ids: Id, after: int | str = 0, **filters: Unpack[Filters]) -> AsyncGenerator[Event, None]:
        """The stored events after this `seq` or event `id`."""
        while True:
            page = await self._connection.ask(
                _Events, "GET", "/v1/events", query_pairs(ids, {**filters, "after": after})
            )
            if not page.events:
                return
            for record in page.events:
                yield read_event(record)
            after = page.next

    async def subscribe(
        self, *ids: Id, after: int | str = 0, **filters: Unpack[Filters]
    ) -> AsyncGenerator[Event, None]:
        """As `events`, and then each new one. Once connected, it resumes by itself when the daemon restarts."""
        # With the store's id, so that a new store is noticed even before the first event.
        cursor = str(after) if ":" in str(after) else f"{(await self.health()).store_id}:{after}"
        selector = query_pairs(ids, dict(filters))
        backoff, has_connected = Backoff(0.1, 2), False
        while True:
            try:
                pieces, unfinished = self._connection.stream("/v1/events", [*selector, ("after", cursor)]), b""
                async with contextlib.aclosing(pieces):
                    async for data in pieces:
                        has_connected = True
                        if data:
                            backoff.reset()
                        *frames, unfinished = (unfinished + data).split(b"\n\n")
                        for frame in frames:
                            fields = dict(line.partition(b": ")[::2] for line in frame.split(b"\n"))
                            if b"data" in fields:
                                yield read_event(fields[b"data"])
                            cursor = fields.get(b"id", b"").decode() or cursor
            except NoDaemon:
                if not has_connected:
                    raise
            await asyncio.sleep(backoff.delay())

    async def track(self, *paths: str | os.PathLike[str], source: str | None = None) -> list[str]:
        """Follow more files, folders or globs, from now on. Returns them as the daemon understood them."""
        body = {
            "paths": [valid_utf8(os.fspath(path)) for path in paths],
            "source": source,
            "cwd": valid_utf8(os.getcwd()),
        }
        return (await self._connection.ask(_Tracked, "POST", "/v1/track", body=body)).paths

    async def followed(self, *logs: str | os.PathLike[str]) -> list[str]:
        """Those of these logs that the daemon is following now."""
        return (await self._connection.ask(_Tracked, "GET", "/v1/logs", query_pairs((), {"log": logs}))).paths

    async def wait(
        self, *ids: Id, any: bool = False, until: str | None = None, timeout: float | None = None,
        fail_on_hold: bool = False, **filters: Unpack[Filters],
    ) -> "Waited":  # fmt: skip
        """The jobs once they have ended, as a list that also has `success`. Raises TimeoutError after `timeout` s."""
        from monitor.client.waiter import Waiter
        from monitor.rules.verdicts.outcome import WaitGoal

        return await Waiter(self, ids, filters, WaitGoal.parse(any, until, fail_on_hold)).result(timeout)

    async def report(self, *ids: Id, **filters: Unpack[Filters]) -> "Report":
        """Outcomes, causes, times and use of these jobs, and what to request next time."""
        from monitor.client.reporter import gather

        return (await gather(self, ids, filters)).report()

    async def submit(self, *words: str, file: str | None = None, **options: Unpack[control.SubmitOptions]) -> Submitted:
        """Run these words as a command, or submit a `file` on the access point. It never submits twice."""
        request = SubmitRequest(file=file, **options)
        request.command, request.arguments = ([], list(words)) if file else (list(words), [])
        # From here on, no answer could mean that it was done.
        if (problem := (await self.health()).store_error) and not request.dry_run:
            raise NoDaemon(problem)
        return await control.submit(self._connection, request)

    async def hold(
        self, *ids: Id, reason: str | None = None, dry_run: bool = False, as_of: int | None = None,
        **filters: Unpack[Filters],
    ) -> ActionReport:  # fmt: skip
        """`as_of`, from a dry run's report, leaves out the jobs that have appeared since."""
        return await self._act(Action.HOLD, ids, filters, ActionRequest(reason=reason, dry_run=dry_run, as_of=as_of))

    async def release(
        self, *ids: Id, memory_bytes: int | None = None, disk_bytes: int | None = None, cpus: int | None = None,
        gpus: int | None = None, wall_seconds: int | None = None, dry_run: bool = False, as_of: int | None = None,
        **filters: Unpack[Filters],
    ) -> ActionReport:  # fmt: skip
        """Any request that is given is set first."""
        request = ActionRequest(
            memory_bytes=memory_bytes, disk_bytes=disk_bytes, cpus=cpus, gpus=gpus, wall_seconds=wall_seconds,
            dry_run=dry_run, as_of=as_of,
        )  # fmt: skip
        return await self._act(Action.RELEASE, ids, filters, request)

    async def suspend(
        self, *ids: Id, dry_run: bool = False, as_of: int | None = None, **filters: Unpack[Filters]
    ) -> ActionReport:
        return await self._act(Action.SUSPEND, ids, filters, ActionRequest(dry_run=dry_run, as_of=as_of))

    async def resume(
        self, *ids: Id, dry_run: bool = False, as_of: int | None = None, **filters: Unpack[Filters]
    ) -> ActionReport:
        return await self._act(Action.RESUME, ids, filters, ActionRequest(dry_run=dry_run, as_of=as_of))

    async def remove(
        self, *ids: Id, reason: str | None = None, clean: bool = False, dry_run: bool = False,
        as_of: int | None = None, **filters: Unpack[Filters],
    ) -> ActionReport:  # fmt: skip
        """`clean` also deletes the files that `submit` made for them."""
        request = ActionRequest(reason=reason, clean=clean, dry_run=dry_run, as_of=as_of)
        return await self._act(Action.REMOVE, ids, filters, request)

    async def why(self, id: Id) -> Analysis:
        """Why the job is not running, by the scheduler's own analysis."""
        return await self._connection.ask(Analysis, "GET", f"{await self._route(id, True)}/why", patient=True)

    async def output(
        self, id: Id, stream: OutputStream = "stdout", *, follow: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """The job's bytes, a piece at a time. With `follow`, until it ends."""
        async for data in control.output(self._connection, f"{await self._route(id, True)}/{stream}", follow):
            yield data

    async def last_lines(self, id: Id, stream: OutputStream = "stderr", lines: int = 10) -> list[str]:
        """From its last 16 KiB."""
        route = f"{await self._route(id, True)}/{stream}"
        piece = await self._connection.ask(OutputChunk, "GET", route, [("offset", str(-_EXCERPT_BYTES))], patient=True)
        found = piece.data.rstrip().split(b"\n") if piece.data.strip() and lines > 0 else []
        return [line.removesuffix(b"\r").decode(errors="replace") for line in found[-lines:]]

    async def _act(self, action: Action, ids: tuple[Id, ...], filters: Filters, request: ActionRequest) -> ActionReport:
        pairs = query_pairs(ids, {**filters})
        return await self._connection.ask(ActionReport, "POST", f"/v1/{action}", pairs, body=request, patient=True)

    async def _route(self, id: Id, may_poll: bool = False) -> str:
        page = await self._connection.ask(_Jobs, "GET", "/v1/jobs", query_pairs([id], {"limit": 2}))
        if not page.jobs and may_poll:
            await self.refresh()
            return await self._route(id)
        if not page.jobs:
            raise NoMatch(f"There is no job {id}. `jobtrail jobs` lists them all.")
        first, *others = (f"{job.source}/{job.job}" for job in map(read_job, page.jobs))
        if others:
            raise UsageError(f"{id} means several jobs. Name one, such as {first}.")
        return f"/v1/jobs/{first}"
