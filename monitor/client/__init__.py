"""The daemon's socket, from Python."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator
from typing import Self, Unpack

from msgspec import Raw, Struct

from monitor.client.connection import Connection
from monitor.client.query import Filters, Id, query
from monitor.model.backoff import Backoff
from monitor.model.errors import NoDaemon, NoMatch, Refusal
from monitor.model.records import Event, Job
from monitor.model.reports import Health, Story, Summary
from monitor.model.text import storable
from monitor.model.tolerance import read_event, read_job, read_story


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
        self._connection = Connection(socket)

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
        return await self._connection.ask(Summary, "GET", "/v1/summary", query(ids, {**filters, "by": by}))

    async def jobs(self, *ids: Id, **filters: Unpack[Filters]) -> AsyncGenerator[Job, None]:
        cursor = None
        while True:
            page = await self._connection.ask(_Jobs, "GET", "/v1/jobs", query(ids, {**filters, "cursor": cursor}))
            for record in page.jobs:
                yield read_job(record)
            if (cursor := page.next) is None:
                return

    async def job(self, id: Id) -> Story:
        """The id's latest submission, with its `events`."""
        page = await self._connection.ask(_Jobs, "GET", "/v1/jobs", query([id], {"limit": 2}))
        if not page.jobs:
            raise NoMatch(f"There is no job {id}. `jobtrail jobs` lists them all.")
        first, *others = (f"{job.source}/{job.job}" for job in map(read_job, page.jobs))
        if others:
            raise Refusal(f"{id} means several jobs. Name one, such as {first}.")
        return read_story(await self._connection.ask(Raw, "GET", f"/v1/jobs/{first}"))

    async def events(self, *ids: Id, after: int | str = 0, **filters: Unpack[Filters]) -> AsyncGenerator[Event, None]:
        """The stored events after this `seq` or event `id`."""
        while True:
            page = await self._connection.ask(_Events, "GET", "/v1/events", query(ids, {**filters, "after": after}))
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
        selector = query(ids, dict(filters))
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
        body = {"paths": [storable(os.fspath(path)) for path in paths], "source": source, "cwd": storable(os.getcwd())}
        return (await self._connection.ask(_Tracked, "POST", "/v1/track", body=body)).paths
