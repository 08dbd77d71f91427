"""The daemon's socket, from Python."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack

import aiohttp
from msgspec import DecodeError, Raw, Struct, json

from monitor.locations import check_socket_path, client_socket
from monitor.model.backoff import Backoff
from monitor.model.errors import CursorGone, NoDaemon, NoMatch, Refusal
from monitor.model.ids import JobID
from monitor.model.records import Event, Job
from monitor.model.reports import Health, Story, Summary
from monitor.model.text import storable
from monitor.model.tolerance import read_event, read_job, read_story

# A subscription is sent a keepalive four times in this long.
_SILENCE_SECONDS = 60
_ERRORS: dict[int, type[Exception]] = {400: Refusal, 403: PermissionError, 404: NoMatch, 410: CursorGone, 413: Refusal}

T = TypeVar("T")
Id = str | int | JobID
Query = list[tuple[str, str]]


class Filters(TypedDict, total=False):
    source: str | Iterable[str]
    owner: str | Iterable[str]
    batch: str | Iterable[str]
    dag: Id | Iterable[Id]
    log: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    status: str | Iterable[str]
    since: str | datetime


class _Jobs(Struct):
    jobs: list[Raw]
    next: str | None


class _Events(Struct):
    events: list[Raw]
    next: int


class _Tracked(Struct):
    paths: list[str]


class _Problem(Struct):
    detail: str


class Client:
    """Use it as `async with Client() as client`.

    Methods raise ConnectionError when no daemon answers or it can't serve now, ValueError for a bad request,
    LookupError for a job or a cursor that the daemon does not have, and PermissionError for what this user may not do.
    A status that only a newer daemon knows comes as a plain string.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._socket = Path(socket) if socket else client_socket()
        check_socket_path(self._socket)
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def health(self) -> Health:
        return await self._ask(Health, "GET", "/v1/health")

    async def refresh(self, *sources: str) -> Health:
        """Have these sources, or all, poll and read their logs to the end. Returns when they have tried."""
        # A first read of large logs can take long.
        patient = aiohttp.ClientTimeout()
        return await self._ask(Health, "POST", "/v1/refresh", [("source", name) for name in sources], timeout=patient)

    async def summary(self, *ids: Id, by: str | None = None, **filters: Unpack[Filters]) -> Summary:
        return await self._ask(Summary, "GET", "/v1/summary", query(ids, {**filters, "by": by}))

    async def jobs(self, *ids: Id, **filters: Unpack[Filters]) -> AsyncGenerator[Job, None]:
        cursor = None
        while True:
            page = await self._ask(_Jobs, "GET", "/v1/jobs", query(ids, {**filters, "cursor": cursor}))
            for record in page.jobs:
                yield read_job(record)
            if (cursor := page.next) is None:
                return

    async def job(self, id: Id) -> Story:
        """The id's latest submission, with its `events`."""
        page = await self._ask(_Jobs, "GET", "/v1/jobs", query([id], {"limit": 2}))
        if not page.jobs:
            raise NoMatch(f"There is no job {id}. `jobtrail jobs` lists them all.")
        first, *others = (f"{job.source}/{job.job}" for job in map(read_job, page.jobs))
        if others:
            raise Refusal(f"{id} means several jobs. Name one, such as {first}.")
        return read_story(await self._ask(Raw, "GET", f"/v1/jobs/{first}"))

    async def events(self, *ids: Id, after: int | str = 0, **filters: Unpack[Filters]) -> AsyncGenerator[Event, None]:
        """The stored events after this `seq` or event `id`."""
        while True:
            page = await self._ask(_Events, "GET", "/v1/events", query(ids, {**filters, "after": after}))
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
        selector, headers = query(ids, dict(filters)), {"Accept": "text/event-stream"}
        backoff, has_connected = Backoff(0.1, 2), False
        while True:
            try:
                async with self._request(
                    "GET", "/v1/events", [*selector, ("after", cursor)], headers=headers
                ) as stream:
                    has_connected, unfinished = True, b""
                    async for data in stream.content.iter_any():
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
        return (await self._ask(_Tracked, "POST", "/v1/track", json=body)).paths

    async def _ask(self, answer: type[T], method: str, path: str, pairs: Query | None = None, **options: Any) -> T:
        async with self._request(method, path, pairs, **options) as response:
            return json.decode(await response.read(), type=answer)

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, pairs: Query | None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        self._session = self._session or aiohttp.ClientSession(
            "http://jobtrail",
            connector=aiohttp.UnixConnector(os.fspath(self._socket), limit=0),
            timeout=aiohttp.ClientTimeout(sock_read=_SILENCE_SECONDS),
        )
        try:
            async with self._session.request(method, path, params=pairs, **options) as response:
                if response.status >= 400:
                    raise await _error(response)
                yield response
        except TimeoutError:
            raise NoDaemon(f"The daemon on {self._socket} has been silent for a minute. Look at its log.") from None
        except (aiohttp.ClientError, DecodeError) as error:
            if isinstance(getattr(error, "os_error", None), PermissionError):
                raise NoDaemon(f"This user may not use {self._socket}. Ask its owner to set socket_group.") from None
            raise NoDaemon(
                f"No daemon answers on {self._socket}. Start one with `jobtrail run`, or name its socket with --socket."
            ) from None


async def _error(response: aiohttp.ClientResponse) -> Exception:
    if response.content_type == "application/problem+json":
        return _ERRORS.get(response.status, NoDaemon)(json.decode(await response.read(), type=_Problem).detail)
    if response.status == 400:
        # From the HTTP parser, before any route.
        return Refusal("The request is too long. Give a shorter selector.")
    return NoDaemon(f"What answers on this socket is not jobtrail: it says {response.status}. Check --socket.")


def query(ids: Iterable[Id], options: dict[str, Any]) -> Query:
    pairs = [("id", str(each)) for each in ids]
    for key, value in options.items():
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        pairs += [(key, storable(str(each))) for each in values if each is not None]
    return pairs
