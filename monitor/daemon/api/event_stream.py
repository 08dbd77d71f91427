"""The event stream. Each subscriber reads the store at its own pace, so one that stalls costs one page of memory."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable

from aiohttp import web

from monitor.daemon.api.peers import for_client
from monitor.daemon.api.server_sent_events import KEEPALIVE_SECONDS, data_frame, stream_response
from monitor.model.errors import CursorGone, UsageError
from monitor.model.selector import Selector
from monitor.store import queries
from monitor.store.database import Database

MAX_SUBSCRIBERS = 500
_PAGE = 500
# With more subscribers than this, they all read at the same instants, this far apart.
_FEW_SUBSCRIBERS = 10
_READ_INTERVAL_SECONDS = 0.02


def parse_cursor(db: Database, text: str) -> int:
    """Returns the `seq` that a client gave as such, or as an event's `id`. Raises CursorGone if it is not ours."""
    match = re.fullmatch(r"(?:(.+):)?(\d{1,18})", text.strip(), re.ASCII)
    if not match:
        raise UsageError(f'"{text[:80]}" is not a cursor. Give an event\'s seq or id, or 0 for the oldest kept.')
    if match[1] not in (None, db.store_id):
        raise CursorGone("That event is from another store. Start again from 0.")
    queries.check_cursor(db, int(match[2]))
    return int(match[2])


class EventSubscriptions:
    """Serves the subscribers to `/v1/events`."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._count = 0
        # Subscribers with one selector wake together and want the same page.
        self._pages: dict[tuple[Selector, int], asyncio.Task[tuple[bytes, int]]] = {}

    async def serve(self, request: web.Request, selector: Callable[[], Selector], after: int) -> web.StreamResponse:
        if self._count >= MAX_SUBSCRIBERS:
            raise web.HTTPTooManyRequests(text=f"There are already {MAX_SUBSCRIBERS} subscribers. Close one first.")
        self._count += 1
        response = stream_response()
        try:
            # It is too late for an error status. A subscriber that pruning has overtaken learns why when it resumes.
            with contextlib.suppress(ConnectionError, CursorGone, UsageError):
                await response.prepare(request)
                await self._stream(request, response, selector, after)
        finally:
            self._count -= 1
        return response

    async def _stream(
        self, request: web.Request, response: web.StreamResponse, selector: Callable[[], Selector], after: int
    ) -> None:
        store, due = self._db.store_id.encode(), time.monotonic() + KEEPALIVE_SECONDS
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    await self._db.wait_for_events(after)
            before = after
            frames, after = await self._shared_page(selector(), after)
            if not frames and time.monotonic() >= due:
                # An id alone is no event, but moves the place to resume from past all that the selector left out.
                frames = b": keepalive\nid: %s:%d\n\n" % (store, after)
            if frames:
                await response.write(for_client(request, frames))
                due = time.monotonic() + KEEPALIVE_SECONDS
            if self._count > _FEW_SUBSCRIBERS and after - before < _PAGE:
                # Until the same instant for all, so that they share fewer and fuller pages.
                await asyncio.sleep(-time.monotonic() % _READ_INTERVAL_SECONDS)

    async def _shared_page(self, selector: Selector, after: int) -> tuple[bytes, int]:
        key = selector, after
        if key not in self._pages:
            self._pages[key] = asyncio.create_task(self._page(selector, after))
            self._pages[key].add_done_callback(lambda _: self._pages.pop(key))
        return await asyncio.shield(self._pages[key])

    async def _page(self, selector: Selector, after: int) -> tuple[bytes, int]:
        events, after = await queries.events(self._db, selector, after, _PAGE)
        store = self._db.store_id.encode()
        frames = (b"id: %s:%d\n%s" % (store, event.seq, data_frame(event)) for event in events)
        return b"".join(frames), after
