"""Reads the daemon's streams, and connects again when it restarts: events, boards and a wait."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable

from msgspec import json
from msgspec.structs import replace

from monitor.client.connection import DaemonConnection
from monitor.client.decoding import read_event, read_wait_update
from monitor.client.query import Query
from monitor.model.backoff import Backoff
from monitor.model.board import Board
from monitor.model.errors import DaemonRefused, NoDaemon
from monitor.model.records import Event, Job
from monitor.model.waits import CONFIRM_SECONDS, WaitCheckpoint, WaitResult, WaitUpdate

# How much longer than the daemon's own timeout a wait gives it to say that the time is up.
_ANSWER_SECONDS = 2


class _Reconnection:
    """Decides whether to connect again after an error, and how soon."""

    def __init__(self) -> None:
        self.has_connected = False
        self._after_absence = Backoff(0.1, 2)
        self._after_refusal = Backoff(1, 30)

    def note_progress(self) -> None:
        self._after_absence.reset()

    def delay_after(self, error: NoDaemon | None) -> float:
        """Returns the seconds to pause. Raises the error if no daemon has ever answered, as none is restarting then."""
        if isinstance(error, DaemonRefused):
            self.has_connected = True
            return self._after_refusal.delay()
        if error and not self.has_connected:
            raise error
        return self._after_absence.delay()


async def events(connection: DaemonConnection, selector: Query, cursor: str) -> AsyncGenerator[Event, None]:
    """Yields the stored events after the cursor, and then each new one."""
    reconnection = _Reconnection()
    while True:
        failure = None
        try:
            async with connection.stream("/v1/events", [*selector, ("after", cursor)]) as frames:
                reconnection.has_connected = True
                async for frame in frames:
                    reconnection.note_progress()
                    if frame.data:
                        yield read_event(frame.data)
                    cursor = frame.id or cursor
        except NoDaemon as error:
            if not reconnection.has_connected:
                raise
            failure = error
        await asyncio.sleep(reconnection.delay_after(failure))


async def boards(connection: DaemonConnection, pairs: Query) -> AsyncGenerator[Board, None]:
    """Yields the board at each change. While the daemon is away or refuses, the last one comes with a warning."""
    reconnection, board = _Reconnection(), None
    while True:
        failure = None
        try:
            async with connection.stream("/v1/board", pairs) as frames:
                reconnection.has_connected = True
                async for frame in frames:
                    if frame.data:
                        reconnection.note_progress()
                        board = json.decode(frame.data, type=Board)
                        yield board
        except NoDaemon as error:
            if board is None and isinstance(error, DaemonRefused):
                raise
            failure = error
        delay = reconnection.delay_after(failure)
        if board:
            cause = str(failure) if isinstance(failure, DaemonRefused) else "The daemon does not answer."
            yield replace(board, warnings=[f"{cause} This is what it last said."], is_over=False)
            if board.since:
                # A duration must go on meaning the same moment.
                pairs = [(key, board.since.isoformat() if key == "since" else value) for key, value in pairs]
        await asyncio.sleep(delay)


class RemoteWait:
    """One wait in the daemon. It keeps the checkpoint that the daemon sends, to give it back after a restart."""

    def __init__(self, connection: DaemonConnection, pairs: Query, on_update: Callable[[WaitUpdate], None]) -> None:
        self._connection = connection
        self._pairs = pairs
        self._on_update = on_update
        self._reconnection = _Reconnection()
        self._checkpoint: WaitCheckpoint | None = None
        # A daemon that keeps failing must not be made to ask the scheduler again at every retry.
        self._has_forced_poll = False
        self._counts: dict[str, int] = {}
        self._warnings: list[str] = []
        # The records that came with the result, if `jobs=true` asked for them.
        self.jobs: list[Job] = []

    async def result(self, seconds: float | None) -> WaitResult:
        """Returns how the wait ended, after `seconds` at most and a little more to confirm an outcome."""
        loop = asyncio.get_running_loop()
        deadline = None if seconds is None else loop.time() + seconds
        with contextlib.suppress(TimeoutError):
            while True:
                failure = None
                try:
                    if result := await self._attempt(deadline):
                        return result
                except NoDaemon as error:
                    failure = error
                delay = self._reconnection.delay_after(failure)
                if isinstance(failure, DaemonRefused):
                    self._warn(f"{failure} Trying again.")
                else:
                    # The next daemon has to catch up with what happened while there was none.
                    self._has_forced_poll = False
                async with asyncio.timeout_at(deadline):
                    await asyncio.sleep(delay)
        self.jobs = []
        return WaitResult(success=None, counts=self._counts, warnings=self._warnings)

    async def _attempt(self, deadline: float | None) -> WaitResult | None:
        """Follows one stream. Returns None if it ends before the result."""
        pairs, self.jobs = [*self._pairs, ("poll", str(not self._has_forced_poll))], []
        limit = None
        if deadline is not None:
            seconds = max(deadline - asyncio.get_running_loop().time(), 0)
            pairs.append(("timeout", f"{min(seconds, 1e9):.3f}"))
            limit = seconds + CONFIRM_SECONDS + _ANSWER_SECONDS
        async with (
            asyncio.timeout(limit) as timeout,
            self._connection.stream("/v1/wait", pairs, self._checkpoint) as frames,
        ):
            self._reconnection.has_connected = True
            self._has_forced_poll = True
            async for frame in frames:
                update = read_wait_update(frame.data) if frame.data else WaitUpdate()
                if update.result:
                    return update.result
                if update.jobs:
                    # The wait is over, however long its jobs take to arrive.
                    timeout.reschedule(None)
                    self.jobs += update.jobs
                if update.warning:
                    self._warn(update.warning)
                if update.counts is not None:
                    self._note_progress(update.counts, update.checkpoint)
        return None

    def _note_progress(self, counts: dict[str, int], checkpoint: WaitCheckpoint | None) -> None:
        self._reconnection.note_progress()
        if checkpoint and self._checkpoint:
            self._checkpoint.jobs.update(checkpoint.jobs)
            checkpoint.jobs = self._checkpoint.jobs
        self._counts, self._checkpoint = counts, checkpoint or self._checkpoint
        self._on_update(WaitUpdate(counts=counts))

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)
            self._on_update(WaitUpdate(warning=warning))
