"""Log files on this machine, for the commands that need no daemon."""

import os
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from monitor.model.errors import Refusal
from monitor.model.times import parse_zone


def size(path: Path) -> int:
    """Also finds a mistyped name before anything is printed."""
    try:
        if path.is_dir():
            raise Refusal(f"{path} is a folder. Name the logs in it, as in {path}/*.log.")
        return path.stat().st_size
    except OSError as error:
        raise Refusal(f"Can't read {path}: {error.strerror}. Check the path.") from None


def zone(timezone: str | None) -> tzinfo:
    """The one named, or this machine's with its rules: today's offset would be wrong for a log from last summer."""
    if timezone:
        return parse_zone(timezone)
    try:
        if name := os.environ.get("TZ", "").lstrip(":"):
            return parse_zone(name)
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return datetime.now().astimezone().tzinfo or UTC
