"""Writing to stdout and stderr. Text goes out as `Text`, so nobody's words are taken for markup."""

import contextlib
import functools
import sys

from msgspec import json
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from monitor.model.text import printable, printable_json

_COLOURS = {
    "running": "cyan",
    "completed": "green",
    "up": "green",
    "failed": "bold red",
    "down": "bold red",
    "missing": "red",
    "held": "yellow",
    "suspended": "yellow",
    "removed": "magenta",
}


@functools.cache
def terminal() -> Console | None:
    """None in a pipe, where nothing is coloured, wrapped or cut, so that grep sees whole lines."""
    return Console(highlight=False) if sys.stdout.isatty() else None


def write(text: Text | str) -> None:
    line = plain(text) if isinstance(text, str) else text
    line.rstrip()
    if console := terminal():
        console.print(line, soft_wrap=True)
    else:
        print(line.plain)


def write_json(record: object) -> None:
    sys.stdout.buffer.write(printable_json(json.encode(record)) + b"\n")


def warn(message: str) -> None:
    # With stderr on a full disk, the exit code must still be right.
    with contextlib.suppress(OSError):
        print(f"jobtrail: {printable(message)}", file=sys.stderr)


def progress_bar(shown: bool = True) -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    hidden = not (shown and sys.stderr.isatty())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=hidden)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def coloured(word: str) -> Text:
    return plain(word, _COLOURS.get(word, ""))
