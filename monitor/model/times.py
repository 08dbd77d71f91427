"""Reads the durations, times and time zones that users type."""

import io
import math
import re
import struct
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from monitor.model.errors import UsageError

# What Python programs may give where the command line takes a duration, or a time.
Duration = str | float | timedelta
Moment = Duration | date

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ESTIMATE_PART = r"(\d{1,10}(?:\.\d+)?) ?(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?) ?"
_DAYS_AGO = {"today": 0, "yesterday": 1}


@lru_cache(maxsize=1024)
def to_datetime(seconds: float) -> datetime:
    """Returns the moment, in UTC, that is this many seconds after the epoch."""
    return datetime.fromtimestamp(seconds, UTC)


def parse_duration(value: Duration) -> float:
    """Returns the seconds in a duration such as 90, 5m, 2h, 30d or 01:30:00."""
    text = (f"{value.total_seconds():f}" if isinstance(value, timedelta) else str(value)).strip().lower()
    if match := re.fullmatch(r"(\d{1,10}(?:\.\d*)?|\.\d+) ?([smhd]?)", text):
        return float(match[1]) * _UNITS[match[2]]
    if match := re.fullmatch(r"(\d{1,6}):([0-5]\d):([0-5]\d)", text):
        return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3])
    raise UsageError(f'"{value}" is not a duration. Write seconds, or 90s, 5m, 2h, 30d or HH:MM:SS.')


def parse_estimate(text: str) -> float:
    """Reads what `parse_duration` does, and also what tables have, such as 1h30m, 5 min, 1.5e3 or 2-12:00:00."""
    text = text.strip().lower()
    if match := re.fullmatch(r"(\d{1,4})(?:-| days?,? )(\d\d?:\d\d:\d\d)", text):
        return int(match[1]) * _UNITS["d"] + parse_duration(match[2])
    if re.fullmatch(r"\d{1,10}(\.\d*)?e[-+]?0?\d", text):
        return float(text)
    if re.fullmatch(f"(?:{_ESTIMATE_PART}){{1,4}}", text):
        return sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_ESTIMATE_PART, text))
    return parse_duration(text)


def exact_duration(seconds: float) -> str:
    """Writes a duration as in 2h or 1h30m5s, with a fraction of a second rounded up."""
    minutes, rest = divmod(math.ceil(round(seconds, 3)), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def parse_time(text: str) -> datetime:
    """Reads a date, a date and time, "now", "today", "yesterday", or a duration ago. With no zone it is local."""
    if text.strip().lower() == "now":
        return datetime.now(UTC)
    days_ago = _DAYS_AGO.get(text.strip().lower())
    if days_ago is not None:
        return datetime.combine(datetime.now().astimezone().date() - timedelta(days=days_ago), time.min).astimezone(UTC)
    try:
        if re.match(r"\s*\d{4}-", text):
            return datetime.fromisoformat(text.strip().upper()).astimezone(UTC)
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError):
        raise UsageError(
            f'"{text}" is not a time. Write 2h for two hours ago, yesterday, 2026-12-25 or 2026-12-25T10:50Z.'
        ) from None


def is_duration(text: str) -> bool:
    """Returns whether the text is a duration, which as a time means another moment whenever it is read."""
    try:
        parse_duration(text)
    except UsageError:
        return False
    return True


def parse_zone(name: str) -> ZoneInfo:
    """Returns the time zone with a name such as America/Chicago."""
    try:
        return ZoneInfo(name.strip())
    except (LookupError, ValueError, OSError):
        raise UsageError(f'"{name}" is not a time zone. Write a name such as UTC or America/Chicago.') from None


def parse_tz(value: str) -> ZoneInfo:
    """Returns the time zone for a value of the variable TZ: a name, or a rule such as CET-1CEST,M3.5.0,M10.5.0/3."""
    try:
        return parse_zone(value)
    except UsageError as error:
        # Python reads such a rule only as the last line of a zone's file, so this makes one that has nothing else.
        empty_part = struct.pack(">5s15x6l7x", b"TZif2", 0, 0, 0, 0, 1, 1)
        if not re.fullmatch(r"[A-Za-z<][!-~]*\d[!-~]*", value):
            raise
        try:
            return ZoneInfo.from_file(io.BytesIO(empty_part * 2 + f"\n{value}\n".encode()), key=value)
        except ValueError:
            raise error from None
