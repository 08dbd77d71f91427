"""Shows a board: on the whole of a terminal, or as a series of tables in a pipe."""

import asyncio
import contextlib
import os
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from monitor.cli import render
from monitor.cli.live.board import Board
from monitor.cli.live.drawing import Canvas, draw
from monitor.cli.live.picture import Picture
from monitor.cli.render.formatting import format_span, format_time
from monitor.cli.render.streams import terminal

_TICK_SECONDS, _SILENT_SECONDS = 1, 15
_PIPE_SECONDS = 2


def write_picture(picture: Picture, as_json: bool) -> None:
    if as_json:
        render.write_json(picture)
    else:
        console = terminal()
        canvas = Canvas(console.width, None, _has_colour(console)) if console else Canvas()
        for line in draw(picture, canvas, picture.warnings):
            render.write(line)
    sys.stdout.flush()


async def stream(board: Board, as_json: bool, is_over: Callable[[], bool]) -> None:
    """A table for each change of substance: the rate alone changes all the time."""
    told = None
    while True:
        await board.changed.wait()
        board.changed.clear()
        if is_last := is_over():
            # The count can be ahead of the event that tells the last failure's cause.
            await board.complete()
        picture = board.picture
        rows = [(row.name, row.counts, row.dagman) for row in picture.rows]
        news = rows, picture.holds, picture.failures, picture.warnings
        if news != told:
            if not as_json:
                print("\n" * (told is not None) + f"{format_time(datetime.now(UTC))}")
            write_picture(picture, as_json)
            told = news
            await asyncio.sleep(0 if is_last else _PIPE_SECONDS)
        if is_last:
            return


async def fill(console: Console, board: Board, title: str) -> None:
    """Until q is pressed. The last table stays behind."""
    loop, leaving = asyncio.get_running_loop(), asyncio.Event()

    def leave() -> None:
        leaving.set()
        board.changed.set()

    # Without this, a kill would leave the terminal with no cursor and no echo.
    loop.add_signal_handler(signal.SIGTERM, leave)
    loop.add_signal_handler(signal.SIGWINCH, board.changed.set)
    try:
        with _keys(leave), console.screen():
            while not leaving.is_set():
                board.changed.clear()
                _paint(console, board, title)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS):
                        await board.changed.wait()
    finally:
        for line in draw(board.picture, _canvas(console), board.picture.warnings):
            render.write(line)


def _canvas(console: Console) -> Canvas:
    # rich prefers $COLUMNS, which does not follow a resize.
    width, height = os.get_terminal_size(sys.stdout.fileno())
    console.size = width or 80, height or 24
    return Canvas(console.width, max(console.height - 1, 1), _has_colour(console))


def _has_colour(console: Console) -> bool:
    return bool(console.color_system) and not console.no_color and not console.options.ascii_only


def _paint(console: Console, board: Board, title: str) -> None:
    canvas, silence = _canvas(console), time.monotonic() - board.answered_at
    warnings = board.picture.warnings
    if silence > _SILENT_SECONDS:
        warnings = [f"The daemon has not answered for {format_span(silence)}. This is what it last said."]
    lines = draw(board.picture, canvas, warnings)
    footer = render.plain(f"{time.strftime('%H:%M:%S')}  q quits  {title}", "dim")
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
def _keys(leave: Callable[[], None]) -> Iterator[None]:
    if not sys.stdin.isatty() or not _is_in_front():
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


def _is_in_front() -> bool:
    """Under `timeout` it is not, and touching the keyboard would stop the process."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        # It is not our controlling terminal, so there is no job control to mind.
        return True
