"""A log's times are the access point's wall clock, mostly with no zone and sometimes with no year."""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

_TIME = re.compile(r"(?:(\d{4})-(\d\d)-|(\d\d)/)(\d\d)[ T](\d\d):(\d\d):(\d\d)(\.\d+)?(Z?)", re.ASCII)
# A file server's clock, or a wrong zone, can date a file before its last event.
_FILE_TIME_SLACK = 2 * 86400
# Two writers' events can be this many seconds out of order.
_DISORDER = 60


def event_time(text: str, zone: tzinfo, previous: float, modified: float) -> float:
    """`previous` is the time of the event before, and `modified` that of the file's last write."""
    first, repeated = _readings(text, zone, modified + _FILE_TIME_SLACK if text[2:3] == "/" else 0)
    # When the clocks go back an hour happens twice. Take the second if the first is over, or was just written.
    if repeated > first and (first < previous - _DISORDER or abs(modified - repeated) < _DISORDER):
        return repeated
    return first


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
