"""Turns the times in a user log into seconds since the epoch.

A log's times are the access point's wall clock, mostly with no zone and sometimes with no year.
"""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

_TIME = re.compile(r"(?:(\d{4})-(\d\d)-|(\d\d)/)(\d\d)[ T](\d\d):(\d\d):(\d\d)(\.\d+)?(Z?)", re.ASCII)
_SECOND = re.compile(r"([0-5]\d)(\.\d{1,9})?(Z?)", re.ASCII)
_SECONDS_BEFORE_MINUTE = {f"{minute:02}": minute * 60 for minute in range(60)}
# A file server's clock, or a wrong zone, can date a file before its last event.
FILE_TIME_SLACK = 2 * 86400
# 1990 and 2990. Archives that are built to be reproducible date their files 1970 or 1980.
_EARLIEST_FILE_TIME = 631_152_000
_LATEST_FILE_TIME = 32_188_233_600
# Zones differ from UTC by whole quarters of an hour.
_ZONE_STEP = 900
# Two writers' events can be this many seconds out of order.
DISORDER = 60


def readings(text: str, zone: tzinfo, modified: float) -> tuple[float, float]:
    """Returns the earlier and the later time that a date and time in a log can mean. Raises ValueError if it is none.

    The two differ only in the hour that happens twice when the clocks go back. A date with no year is the latest such
    date before `modified`, the time of the file's last write.
    """
    has_no_year = text[2:3] == "/"
    first, repeated = _readings(text, zone, _plausible(modified) + FILE_TIME_SLACK if has_no_year else 0)
    return first, max(first, repeated)


class TimeReader:
    """Reads the times of one log in turn, and consults the zone only when the hour changes."""

    def __init__(self, zone: tzinfo, modified: float) -> None:
        self._zone = zone
        self._modified = modified
        self._date = ""
        self._hour = ""
        self._utc_mark = ""
        self._hour_start: float | None = None

    def read(self, date: str, time_of_day: str) -> float:
        """Returns what `readings` would. Raises ValueError if it is no time, or if the clocks change in its hour."""
        hour, minute, second = time_of_day.split(":")
        whole_seconds, fraction, utc_mark = _split_second(second)
        if hour != self._hour or date != self._date or utc_mark != self._utc_mark:
            self._hour_start = self._start_of_hour(date, hour, utc_mark)
            self._date, self._hour, self._utc_mark = date, hour, utc_mark
        if self._hour_start is None or minute not in _SECONDS_BEFORE_MINUTE:
            raise ValueError("the time can't be counted from the start of its hour")
        return self._hour_start + _SECONDS_BEFORE_MINUTE[minute] + whole_seconds + fraction

    def _start_of_hour(self, date: str, hour: str, utc_mark: str) -> float | None:
        start, repeated_start = readings(f"{date} {hour}:00:00{utc_mark}", self._zone, self._modified)
        end, repeated_end = readings(f"{date} {hour}:59:59{utc_mark}", self._zone, self._modified)
        return start if start == repeated_start and end == repeated_end == start + 3599 else None


def is_in_repeated_hour(time: float, zone: tzinfo) -> bool:
    """Returns whether a file's time is in the second pass of the hour that happens twice when the clocks go back."""
    return bool(datetime.fromtimestamp(_plausible(time), zone).fold)


def zone_error(time: float, utc: float) -> int | None:
    """Returns by how many seconds the zone that gave `time` is wrong, if `utc` is the same moment.

    Returns None if no zone explains the difference, as when an output transfer came between the two.
    """
    if abs(time - utc) > 86400:
        return None
    error = round((time - utc) / _ZONE_STEP) * _ZONE_STEP
    return error if abs(error) < 86400 and abs(time - utc - error) <= 2 else None


def _plausible(modified: float) -> float:
    return min(max(modified, _EARLIEST_FILE_TIME), _LATEST_FILE_TIME)


@lru_cache(maxsize=128)
def _split_second(text: str) -> tuple[int, float, str]:
    match = _SECOND.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a second")
    return int(match[1]), float(match[2] or 0), match[3]


@lru_cache(maxsize=256)
def _readings(text: str, zone: tzinfo, not_after: float) -> tuple[float, float]:
    match = _TIME.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a time")
    year, month, bare_month, day, hour, minute, second, fraction, utc_mark = match.groups()
    if year:
        if not 1971 <= int(year) < 3000:
            raise ValueError(f"{year} is not a plausible year")
        years = [int(year)]
    else:
        # Back far enough to find a 29 February.
        latest = datetime.fromtimestamp(not_after, UTC).year + 1
        years = list(range(latest, latest - 10, -1))
    month_to_second = int(month or bare_month), int(day), int(hour), int(minute), int(second)
    for candidate in years:
        try:
            wall = datetime(candidate, *month_to_second, tzinfo=UTC if utc_mark else zone)
        except ValueError:
            continue
        if year or wall.timestamp() <= not_after:
            part = float(fraction or 0)
            return wall.timestamp() + part, wall.replace(fold=1).timestamp() + part
    raise ValueError(f"{text} is not a date")
