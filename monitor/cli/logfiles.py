"""Checks and orders log files on this machine, for the commands that need no daemon."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from monitor.model.errors import UsageError
from monitor.model.times import parse_zone


def size(path: Path) -> int:
    """Returns a file's size. Raises UsageError for a folder or a mistyped name, before anything is printed."""
    try:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name the logs in it, as in {path}/*.log.")
        return path.stat().st_size
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check the path.") from None


def zone(timezone: str | None) -> tzinfo:
    """Returns the named zone, or this machine's with its rules, as today's offset may be wrong for an old log."""
    if timezone:
        return parse_zone(timezone)
    try:
        if name := os.environ.get("TZ", "").lstrip(":"):
            return parse_zone(name)
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return datetime.now().astimezone().tzinfo or UTC


def oldest_first(paths: Sequence[Path]) -> list[Path]:
    """Returns each file once, in the order that they were last written. A glob gives a log before its rotated part."""
    return sorted({os.path.realpath(path): path for path in paths}.values(), key=_modified)


def _modified(path: Path) -> float:
    # A pipe's time is that of its making.
    return path.stat().st_mtime if path.is_file() else 0
