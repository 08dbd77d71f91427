"""Shows a board: on the whole of a terminal, or as a series of tables in a pipe."""

import asyncio
import contextlib
import os
import signal
import sys
import termios
import time
import tty
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from monitor.cli import render
from monitor.cli.live.drawing import Canvas, draw_board
from monitor.cli.render.streams import terminal
from monitor.model.board import Board
from monitor.render.formatting import format_rough_duration, format_time

_TICK_SECONDS = 1
# The daemon sends the board more often than this, even if it has not changed.
_SILENT_SECONDS = 15
_PIPE_SECONDS = 2


class LatestBoard:
    """The last board that the daemon sent, and when."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self.received_at = time.monotonic()
        self.changed = asyncio.Event()
        self.changed.set()

    async def follow(self, boards: AsyncIterator[Board]) -> None:
        """Takes each board as it comes."""
        async for board in boards:
            self.board, self.received_at = board, time.monotonic()
            self.changed.set()


def write_board(board: Board, as_json: bool) -> None:
    """Prints a board once, as a table or as a line of JSON."""
    if as_json:
        render.write_json(board)
    else:
        console = terminal()
        canvas = Canvas(console.width, None, _has_colour(console)) if console else Canvas()
        for line in draw_board(board, canvas, board.warnings):
            render.write(line)
    sys.stdout.flush()


async def print_changes(latest: LatestBoard, as_json: bool, last_board: Callable[[], Awaitable[Board | None]]) -> None:
    """Prints the board whenever more than its rates has changed, until `last_board` gives the one to end with."""
    printed = None
    while True:
        await latest.changed.wait()
        latest.changed.clear()
        last = await last_board()
        board = last or latest.board
        rows = [(row.name, row.counts, row.dagman) for row in board.rows]
        content = rows, board.holds, board.failures, board.problems, board.warnings
        if content != printed:
            if not as_json:
                if printed:
                    print()
                print(format_time(datetime.now(UTC)))
            write_board(board, as_json)
            printed = content
            await asyncio.sleep(0 if last else _PIPE_SECONDS)
        if last:
            return


async def fill_terminal(console: Console, latest: LatestBoard, title: str) -> None:
    """Shows the board on the whole terminal until q is pressed. The last table stays behind."""
    loop, leaving = asyncio.get_running_loop(), asyncio.Event()

    def leave() -> None:
        leaving.set()
        latest.changed.set()

    # Without this, a kill would leave the terminal with no cursor and no echo.
    loop.add_signal_handler(signal.SIGTERM, leave)
    loop.add_signal_handler(signal.SIGWINCH, latest.changed.set)
    try:
        with _leaving_on_q(leave), console.screen():
            while not leaving.is_set():
                latest.changed.clear()
                _paint(console, latest, title)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS):
                        await latest.changed.wait()
    finally:
        for line in draw_board(latest.board, _canvas(console), latest.board.warnings):
            render.write(line)


def _canvas(console: Console) -> Canvas:
    # rich prefers $COLUMNS, which does not follow a resize.
    width, height = os.get_terminal_size(sys.stdout.fileno())
    console.size = width or 80, height or 24
    return Canvas(console.width, max(console.height - 1, 1), _has_colour(console))


def _has_colour(console: Console) -> bool:
    return bool(console.color_system) and not console.no_color and not console.options.ascii_only


def _paint(console: Console, latest: LatestBoard, title: str) -> None:
    canvas, silence = _canvas(console), time.monotonic() - latest.received_at
    warnings = latest.board.warnings
    if silence > _SILENT_SECONDS:
        warnings = [f"The daemon has not answered for {format_rough_duration(silence)}. This is what it last said."]
    lines = draw_board(latest.board, canvas, warnings)
    footer = render.safe_text(f"{time.strftime('%H:%M:%S')}  q quits  {title}", "dim")
    footer.truncate(console.width - 1, overflow="ellipsis")
    lines += [Text()] * (console.height - 1 - len(lines)) + [footer]
    with console.capture() as drawn:
        for line in lines[: console.height]:
            line.truncate(console.width, pad=True)
            console.print(line, soft_wrap=True)
    # Over the last frame and in one write, so that nothing flickers.
    sys.stdout.write("\x1b[H" + drawn.get().removesuffix("\n"))
    sys.stdout.flush()


@contextlib.contextmanager
def _leaving_on_q(leave: Callable[[], None]) -> Iterator[None]:
    if not sys.stdin.isatty() or not _is_in_foreground():
        yield
        return
    loop, keyboard = asyncio.get_running_loop(), sys.stdin.fileno()

    def read() -> None:
        try:
            keys = os.read(keyboard, 64)
        except OSError:
            keys = b""
        if not keys or b"q" in keys.lower():
            leave()

    before = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    loop.add_reader(keyboard, read)
    try:
        yield
    finally:
        loop.remove_reader(keyboard)
        termios.tcsetattr(keyboard, termios.TCSADRAIN, before)


def _is_in_foreground() -> bool:
    """Under `timeout` it is not, and touching the keyboard would stop the process."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        # It is not our controlling terminal, so there is no job control to mind.
        return True
