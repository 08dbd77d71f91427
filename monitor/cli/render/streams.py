"""Writes lines to stdout and stderr, in colour if they go to a terminal.

A terminal gets rich's `Text` objects and never strings, so that nobody's words are taken for rich's markup. rich is
slow to import and to lay out, so it is imported only when needed, and plain strings go to a pipe without it.
"""

import functools
import os
import sys
from typing import TYPE_CHECKING

from msgspec import json

from monitor.model.text import printable, printable_json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text

# rich's style for each status of a job or a source that has one.
COLOURS = {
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
def terminal() -> "Console | None":
    """Returns the console for stdout, or None in a pipe, where nothing is coloured, wrapped or cut."""
    if not sys.stdout.isatty():
        return None
    from rich.console import Console

    return Console(highlight=False)


def write(text: "Text | str") -> None:
    """Writes one line to stdout, with any control characters in it escaped."""
    if console := terminal():
        line = safe_text(text) if isinstance(text, str) else text
        line.rstrip()
        console.print(line, soft_wrap=True)
    else:
        print(as_string(text).rstrip())


def write_json(record: object) -> None:
    """Writes a record to stdout as one line of JSON."""
    sys.stdout.buffer.write(printable_json(json.encode(record)) + b"\n")


def warn(message: str) -> None:
    """Writes one line to stderr, after the program's name."""
    try:
        print(f"jobtrail: {printable(message)}", file=sys.stderr)
    except OSError:
        # On a full disk the line stays in the buffer. Python would fail on it again as it ends, and exit with 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def progress_bar(shown: bool = True) -> "Progress":
    """Returns a progress bar on stderr, which vanishes when it is done. It draws nothing except in a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    hidden = not (shown and sys.stderr.isatty())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=hidden)


def safe_text(text: str, style: str = "") -> "Text":
    """Returns a string as rich's `Text` in one style, with its control characters escaped and no markup applied."""
    from rich.text import Text

    return Text(printable(text), style)


def coloured(word: str) -> "Text":
    """Returns a status in its colour."""
    return safe_text(word, COLOURS.get(word, ""))


def as_string(text: "Text | str | None") -> str:
    """Returns text without its styles, and with its control characters escaped. None gives an empty string."""
    if not text:
        return ""
    if isinstance(text, str):
        return printable(text)
    return text.plain
