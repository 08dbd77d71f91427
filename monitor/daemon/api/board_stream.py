"""Streams boards. The subscribers to one board share its counting, and the encoding of each frame."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime, timedelta
from typing import cast

from aiohttp import web
from aiohttp.http import StreamWriter
from msgspec.structs import replace

from monitor.daemon.api.server_sent_events import data_frame, error_frame, stream_response
from monitor.engine.views.board import BoardView
from monitor.engine.views.scope import Scope
from monitor.model.board import Board
from monitor.model.privacy import json_without_private
from monitor.model.selector import Selector

MAX_BOARD_SUBSCRIBERS = 500
MAX_BOARDS = 50
# A board that has not changed is sent again this often, to show that the daemon is still at work.
_RESEND_SECONDS = 5
# A `since` such as 2h may join a board that began earlier by up to this share of it, and by a minute at most.
_SINCE_SLACK = 0.05
_LONGEST_SLACK = timedelta(minutes=1)


class _SharedBoard:
    """One board, with the task that keeps it current and writes it to every subscriber."""

    def __init__(self, scope: Scope, by: str | None) -> None:
        self.selector = scope.typed
        self.by = by
        # The daemon's own user sees more, so shares no board with others.
        self.is_own_user = scope.is_own_user
        # Each subscriber's connection, and the last frame that it was sent.
        self.subscribers: dict[StreamWriter, bytes] = {}
        # It ends only with an error, and returns the frame that tells of it.
        self.task = asyncio.create_task(self._broadcast(BoardView(scope, by)))

    def serves(self, selector: Selector, by: str | None, slack: timedelta) -> bool:
        """Returns whether this is the board of that selector, whose `since` may be later by `slack`."""
        ours, theirs = self.selector.since, selector.since
        is_near = timedelta(0) <= theirs - ours <= slack if ours and theirs else ours == theirs
        return is_near and by == self.by and replace(selector, since=ours) == self.selector and not self.task.done()

    async def _broadcast(self, view: BoardView) -> bytes:
        shown, frame, resend_at = None, b"", 0.0
        try:
            async for board in view.follow():
                if board != shown or time.monotonic() >= resend_at:
                    shown, frame, resend_at = board, self._frame(board), time.monotonic() + _RESEND_SECONDS
                for writer, last_sent in list(self.subscribers.items()):
                    # A subscriber that has yet to read the last frame is passed over, and gets the newest when it has.
                    if last_sent is not frame and writer.transport and not writer.transport.get_write_buffer_size():
                        self.subscribers[writer] = frame
                        with contextlib.suppress(ConnectionError):
                            await writer.write(frame, drain=False)
        except Exception as error:
            return error_frame(error, "/v1/board")
        return b""

    def _frame(self, board: Board) -> bytes:
        return data_frame(board) if self.is_own_user else json_without_private(data_frame(board))


class BoardSubscriptions:
    """Keeps each board current for as long as it has a subscriber."""

    def __init__(self) -> None:
        self._boards: list[_SharedBoard] = []

    async def serve(
        self, request: web.Request, scope: Scope, by: str | None, is_since_relative: bool
    ) -> web.StreamResponse:
        """Sends the board at each change, until the client hangs up."""
        board = self._find_or_start(scope, by, is_since_relative)
        response, writer = stream_response(), cast(StreamWriter, request.writer)
        try:
            # The subscriber counts at once. Nothing is written to it before the headers, as these never have to wait.
            board.subscribers[writer] = b""
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await response.write(await asyncio.shield(board.task))
        finally:
            del board.subscribers[writer]
            if not board.subscribers:
                self._boards.remove(board)
                board.task.cancel()
        return response

    def _find_or_start(self, scope: Scope, by: str | None, is_since_relative: bool) -> _SharedBoard:
        if sum(len(board.subscribers) for board in self._boards) >= MAX_BOARD_SUBSCRIBERS:
            raise web.HTTPTooManyRequests(
                text=f"Boards already have {MAX_BOARD_SUBSCRIBERS} subscribers. Close one first."
            )
        slack = timedelta(0)
        if is_since_relative and scope.typed.since:
            slack = min((datetime.now(UTC) - scope.typed.since) * _SINCE_SLACK, _LONGEST_SLACK)
        for board in self._boards:
            if board.is_own_user == scope.is_own_user and board.serves(scope.typed, by, slack):
                return board
        if len(self._boards) >= MAX_BOARDS:
            raise web.HTTPTooManyRequests(text=f"{MAX_BOARDS} different boards are being watched. Close one first.")
        self._boards.append(_SharedBoard(scope, by))
        return self._boards[-1]
