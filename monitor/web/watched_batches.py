"""Keeps the board and the report of each batch that some tab shows, however many tabs show it."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from monitor.client import Client
from monitor.model.board import Board
from monitor.model.errors import NoDaemon
from monitor.model.pacing import Pace
from monitor.model.report import Report
from monitor.web.live import Live

_MOST_BATCHES = 32
# A page waits this long for a first board and report, and is then shown without them.
_WAIT_SECONDS = 0.15
# What no tab has asked for in this long is given up. A hidden tab asks every ten seconds.
_UNSEEN_SECONDS = 15
# A report reads every job. Those of more jobs than this take their turns apart, so that they delay no small one.
_LARGE_BATCH = 5000
# Between one report and the next of its size, whichever batches they are of, unless the next is a batch's first.
_SHARED_PACE = Pace(2)
# Between two reports of one batch: when its board has changed, and when only samples and running times can have.
_BUSY_PACE = Pace(4, shortest=1)
_QUIET_PACE = Pace(20, shortest=10)


class _Turns:
    """The line in which reports wait, so that only one is being made."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.rested_at = 0.0


class WatchedBatch:
    """The latest that the daemon has said of one selector's jobs."""

    def __init__(self, client: Client, live: Live, selector: Mapping[str, Any], turns: Mapping[bool, _Turns]) -> None:
        self._client, self._live, self._selector, self._turns = client, live, selector, turns
        self.board: Board | None = None
        self.report: Report | None = None
        self.reported_at: datetime | None = None
        # Why the latest report could not be made.
        self.report_error: str | None = None
        self._board_error: Exception | None = None
        self._has_board = asyncio.Event()
        self._following: asyncio.Task[None] | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._seen_at = self._report_ended_at = self._report_took = 0.0
        self._reported_marks: object = None

    async def look(self) -> None:
        """Notes that a tab shows the batch, and starts what is due. Raises if the daemon refuses the selector."""
        self._seen_at = time.monotonic()
        if not self._following or self._following.done():
            self._has_board.clear()
            self._following = asyncio.create_task(self._follow_board())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                await self._has_board.wait()
                if self._start_report_if_due() and self._reporting and not self.report:
                    await asyncio.wait([self._reporting])
        # Whether the daemon is away now is for the page to find out.
        if self._board_error and type(self._board_error) is not NoDaemon:
            raise self._board_error.with_traceback(None)

    @property
    def _is_report_behind(self) -> bool:
        """Whether jobs have changed since the report was made."""
        return self._reported_marks != self._marks()

    def close(self) -> None:
        for task in filter(None, (self._following, self._reporting)):
            task.cancel()

    async def _follow_board(self) -> None:
        try:
            async with contextlib.aclosing(self._client.boards(**self._selector)) as boards:
                async for board in boards:
                    if board != self.board:
                        self._live.wake_tabs()
                    self.board, self._board_error = board, None
                    self._has_board.set()
                    if time.monotonic() > self._seen_at + _UNSEEN_SECONDS:
                        return
                    self._start_report_if_due()
        except Exception as error:
            self._board_error = error
            self._has_board.set()

    def _marks(self) -> object:
        """Returns a value that changes whenever a job's status or problem does."""
        board = self.board
        return board and (board.counts, board.holds, board.failures, [row.changed_at for row in board.rows])

    def _start_report_if_due(self) -> bool:
        if not (self.board and self.board.counts) or (self._reporting and not self._reporting.done()):
            return False
        pace = _BUSY_PACE if self._is_report_behind else _QUIET_PACE
        # Last samples can come after the last change, but they are not worth a second long report.
        if self.board.is_over and not self._is_report_behind and self._report_took > _QUIET_PACE.shortest:
            return False
        turns = self._turns[sum(self.board.counts.values()) > _LARGE_BATCH]
        if time.monotonic() < self._report_ended_at + pace.pause_after(self._report_took):
            return False
        self._reporting = asyncio.create_task(self._report_while_seen(turns))
        return True

    async def _report_while_seen(self, turns: _Turns) -> None:
        making = asyncio.create_task(self._report(turns))
        try:
            while not making.done() and time.monotonic() < self._seen_at + _UNSEEN_SECONDS:
                await asyncio.wait([making], timeout=1)
        finally:
            making.cancel()

    async def _report(self, turns: _Turns) -> None:
        while self.report and (turns.lock.locked() or time.monotonic() < turns.rested_at):
            await asyncio.sleep(max(turns.rested_at - time.monotonic(), _WAIT_SECONDS))
        async with turns.lock:
            began, began_at, marks = time.monotonic(), datetime.now(UTC), self._marks()
            try:
                self.report, self.report_error = await self._client.report(plots=True, **self._selector), None
                self.reported_at, self._reported_marks = began_at, marks
            except Exception as error:
                self.report_error = str(error)
            self._report_ended_at = time.monotonic()
            self._report_took = 0 if self.report_error else self._report_ended_at - began
            turns.rested_at = self._report_ended_at + _SHARED_PACE.pause_after(self._report_took)
        self._live.wake_tabs()


class WatchedBatches:
    """The batches that tabs have lately shown."""

    def __init__(self, client: Client, live: Live) -> None:
        self._client, self._live = client, live
        # By whether the batch is large.
        self._turns = {False: _Turns(), True: _Turns()}
        # From the least lately shown.
        self._batches: dict[str, WatchedBatch] = {}

    async def look(self, selector: Mapping[str, Any]) -> WatchedBatch:
        """Returns a selector's batch. Its board and its report are None until the first ones have come."""
        key = repr(selector)
        batch = self._batches.pop(key, None) or WatchedBatch(self._client, self._live, selector, self._turns)
        self._batches[key] = batch
        if len(self._batches) > _MOST_BATCHES:
            self._batches.pop(next(iter(self._batches))).close()
        await batch.look()
        return batch

    def close(self) -> None:
        """Gives up all that is under way."""
        for batch in self._batches.values():
            batch.close()
