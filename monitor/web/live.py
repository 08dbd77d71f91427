"""Watches the daemon on behalf of all tabs, and tells them by server-sent events when to load their pages again."""

import asyncio
import contextlib

from aiohttp import web

from monitor.client import Client
from monitor.model.board import Board
from monitor.model.errors import NoDaemon
from monitor.model.responses import Health

_HEALTH_INTERVAL_SECONDS = 0.15
# A daemon that is silent for this long counts as away.
_ANSWER_SECONDS = 8
# With no change for this long, the pages are loaded again for their clocks, and for what makes no event.
_TICK_SECONDS = 2
_RETRY_SECONDS = 1


class Live:
    """Knows the board of all jobs, and whether anything has changed. Its cost does not grow with the number of tabs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._health: Health | None = None
        self._board: Board | None = None
        self._has_board = asyncio.Event()
        self._listeners: set[asyncio.Event] = set()
        # It changes whenever the daemon's answers may have.
        self.version = 0

    async def run(self) -> None:
        """Watches until it is cancelled, through the daemon's restarts."""
        await asyncio.gather(self._follow_board(), self._follow_health())

    async def health(self) -> Health:
        """Asks for the daemon's health. Raises NoDaemon if it is away."""
        health = None
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return (health := await self._client.health())
        except TimeoutError:
            raise NoDaemon(f"The daemon has been silent for {_ANSWER_SECONDS} s.") from None
        finally:
            if health != self._health:
                self._health = health
                self._note_change()

    async def board(self, seconds: float) -> Board | None:
        """Returns the latest board of all jobs, or None if the first takes longer than this to come."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_board.wait(), seconds)
        return self._board

    def wake_tabs(self) -> None:
        """Has every tab load its page again."""
        for listener in self._listeners:
            listener.set()

    async def stream(self, request: web.Request) -> web.StreamResponse:
        """Sends an event at each change and each tick, until the browser hangs up."""
        response, woken = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), asyncio.Event()
        self._listeners.add(woken)
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                while True:
                    woken.clear()
                    await response.write(b"data: %d\n\n" % self.version)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(woken.wait(), _TICK_SECONDS)
        finally:
            self._listeners.remove(woken)
        return response

    def _note_change(self) -> None:
        self.version += 1
        self.wake_tabs()

    async def _follow_health(self) -> None:
        """Its `last_seq` stands for every event, however many there are, and it also covers sources and sinks."""
        while True:
            if self._listeners:
                with contextlib.suppress(ConnectionError):
                    await self.health()
            await asyncio.sleep(_HEALTH_INTERVAL_SECONDS)

    async def _follow_board(self) -> None:
        while True:
            with contextlib.suppress(ConnectionError):
                async for board in self._client.boards():
                    if board != self._board:
                        self._board = board
                        self._has_board.set()
                        self._note_change()
            await asyncio.sleep(_RETRY_SECONDS)
