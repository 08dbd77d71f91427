"""Writing to stdout and stderr. Text goes out as `Text`, so nobody's words are taken for markup.

rich takes long to import and to lay out, so what goes to a pipe as plain strings never touches it.
"""

import contextlib
import functools
import sys
from typing import TYPE_CHECKING

from msgspec import json

from monitor.model.text import printable, printable_json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text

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
    """None in a pipe, where nothing is coloured, wrapped or cut, so that grep sees whole lines."""
    if not sys.stdout.isatty():
        return None
    from rich.console import Console

    return Console(highlight=False)


def write(text: "Text | str") -> None:
    if console := terminal():
        line = plain(text) if isinstance(text, str) else text
        line.rstrip()
        console.print(line, soft_wrap=True)
    else:
        print(as_string(text).rstrip())


def write_json(record: object) -> None:
    sys.stdout.buffer.write(printable_json(json.encode(record)) + b"\n")


def warn(message: str) -> None:
    # With stderr on a full disk, the exit code must still be right.
    with contextlib.suppress(OSError):
        print(f"jobtrail: {printable(message)}", file=sys.stderr)


def progress_bar(shown: bool = True) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    hidden = not (shown and sys.stderr.isatty())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=hidden)


def plain(text: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(text), style)


def coloured(word: str) -> "Text":
    return plain(word, COLOURS.get(word, ""))


def as_string(text: "Text | str | None") -> str:
    if not text:
        return ""
    if isinstance(text, str):
        return text if text.isprintable() else printable(text)
    return text.plain
