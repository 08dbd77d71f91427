"""A log's times are the access point's wall clock, mostly with no zone and sometimes with no year."""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

_TIME = re.compile(r"(?:(\d{4})-(\d\d)-|(\d\d)/)(\d\d)[ T](\d\d):(\d\d):(\d\d)(\.\d+)?(Z?)", re.ASCII)
_CLOCK = re.compile(rb"(\d\d):([0-5]\d):([0-5]\d)(\.\d{1,9})?(Z?)")
_SIXTY = {b"%02d" % number: number for number in range(60)}
# A file server's clock, or a wrong zone, can date a file before its last event.
_FILE_TIME_SLACK = 2 * 86400
# 1990 and 2990. Archives that are built to be reproducible date their files 1970 or 1980.
_FILE_TIMES = 631_152_000, 32_188_233_600
# Two writers' events can be this many seconds out of order.
DISORDER = 60


def readings(text: str, zone: tzinfo, modified: float) -> tuple[float, float]:
    """The two differ only in the hour that happens twice when the clocks go back, and the second is then later.

    A date with no year is the latest such date before `modified`, the time of the file's last write.
    """
    first, repeated = _readings(text, zone, _plausible(modified) + _FILE_TIME_SLACK if text[2:3] == "/" else 0)
    return first, max(first, repeated)


class Clock:
    """`readings` at a fraction of the cost, for a time in an hour in which the clocks don't change."""

    def __init__(self, zone: tzinfo, modified: float) -> None:
        self._zone, self._modified = zone, modified
        self._hour: tuple[bytes, bytes, bytes] | None = None
        self._start: float | None = None

    def read(self, day: bytes, clock: bytes) -> float | None:
        """None for any other time, and for what is no time."""
        if not (match := _CLOCK.fullmatch(clock)):
            return None
        hour, minute, second, fraction, utc = match.groups()
        if self._hour != (day, hour, utc):
            self._hour, self._start = (day, hour, utc), self._start_of(day, hour, utc)
        if self._start is None:
            return None
        time = self._start + _SIXTY[minute] * 60 + _SIXTY[second]
        return time + float(fraction) if fraction else time

    def _start_of(self, day: bytes, hour: bytes, utc: bytes) -> float | None:
        try:
            first, last = (
                readings((b"%b %b:%b%b" % (day, hour, rest, utc)).decode(), self._zone, self._modified)
                for rest in (b"00:00", b"59:59")
            )
        except ValueError:
            return None
        start = first[0]
        return start if (first, last) == ((start, start), (start + 3599, start + 3599)) else None


def is_in_repeated_hour(time: float, zone: tzinfo) -> bool:
    return bool(datetime.fromtimestamp(_plausible(time), zone).fold)


def _plausible(modified: float) -> float:
    return min(max(modified, _FILE_TIMES[0]), _FILE_TIMES[1])


@lru_cache(maxsize=256)
def _readings(text: str, zone: tzinfo, not_after: float) -> tuple[float, float]:
    match = _TIME.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a time")
    year, month, bare_month, day, hour, minute, second, fraction, utc = match.groups()
    if year:
        if not 1971 <= int(year) < 3000:
            raise ValueError(f"{year} is not a plausible year")
        years = [int(year)]
    else:
        # Back far enough to find a 29 February.
        latest = datetime.fromtimestamp(not_after, UTC).year + 1
        years = list(range(latest, latest - 10, -1))
    for candidate in years:
        try:
            wall = datetime(
                candidate, int(month or bare_month), int(day), int(hour), int(minute), int(second), 0,
                UTC if utc else zone,
            )  # fmt: skip
        except ValueError:
            continue
        if year or wall.timestamp() <= not_after:
            part = float(fraction or 0)
            return wall.timestamp() + part, wall.replace(fold=1).timestamp() + part
    raise ValueError(f"{text} is not a date")
