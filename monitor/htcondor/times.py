"""A log's times are the access point's wall clock, mostly with no zone and sometimes with no year."""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

_TIME = re.compile(r"(?:(\d{4})-(\d\d)-|(\d\d)/)(\d\d)[ T](\d\d):(\d\d):(\d\d)(\.\d+)?(Z?)", re.ASCII)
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
