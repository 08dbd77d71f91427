"""Parses the ways in which PBS writes ids, times, sizes and ranges of subjobs."""

import calendar
import re
from functools import lru_cache

# A job, a whole array or a subjob, with or without its server: 12, 12[].head or 12[3].head.example.org@other.
# One letter after the dot is taken for a mistyped index, and not for a server.
ID = re.compile(r"(\d{1,18})(?:\[(\d{0,18})\])?(?:\.[A-Za-z][\w.:-]+)?(?:@[\w.:-]+)?", re.ASCII)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = re.compile(rf"\w+ ({'|'.join(_MONTHS)}) +(\d+) (\d+):(\d+):(\d+) (\d{{4}})", re.ASCII)
_DURATION = re.compile(r"(?:(?:(\d{1,12}):)?(\d{1,12}):)?(\d{1,12})(?:\.\d*)?", re.ASCII)
_SIZE = re.compile(r"(\d{1,20})([kmgtp]?)([bw]?)", re.ASCII | re.IGNORECASE)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?(?:%\d+)?", re.ASCII)


def short_id(id: str) -> str:
    """Returns an id without its server, which is how jobtrail spells it: 12, 12[] or 12[3]."""
    return id.partition(".")[0]


def array_of(job: str) -> str | None:
    """Returns the id of a subjob's array, such as 12[] for 12[3], or None for a job that is in no array."""
    number, bracket, _ = job.partition("[")
    return f"{number}[]" if bracket else None


def whole(value: str | None) -> int | None:
    """Parses a whole number, which may be negative. Anything else gives None."""
    return int(value) if value and re.fullmatch(r"-?\d{1,18}", value, re.ASCII) else None


@lru_cache(maxsize=4096)
def moment(value: str | None) -> int | None:
    """Parses a time such as `Thu Mar  5 10:15:00 2026`, which qstat was made to print in UTC, or one in seconds."""
    if not (match := _TIME.fullmatch(value or "")):
        return whole(value)
    day, hour, minute, second, year = map(int, match.groups()[1:])
    return calendar.timegm((max(year, 1), _MONTHS.index(match[1]) + 1, day, hour, minute, second))


def seconds(value: str | None) -> int | None:
    """Parses a duration such as `100:02:03`."""
    if not (match := _DURATION.fullmatch(value or "")):
        return None
    hours, minutes, rest = (int(part or 0) for part in match.groups())
    return (hours * 60 + minutes) * 60 + rest


def size(value: str | None) -> int | None:
    """Parses a size such as `100mb` into bytes. A `w` counts words of 8 bytes. One too large to store gives None."""
    if not (match := _SIZE.fullmatch(value or "")):
        return None
    unit: int = 1024 ** " kmgtp".index(match[2].lower() or " ")
    amount = int(match[1]) * unit * (8 if match[3].lower() == "w" else 1)
    return amount if amount < 2**63 else None


def indices(value: str) -> range:
    """Parses the subjobs of an array as qsub takes them, such as `1-9:2`. Anything else gives none."""
    if not (match := _RANGE.fullmatch(value)):
        return range(0)
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
