"""Makes the query for totals of use, whose times and days are the client's own."""

import os
import re
from datetime import datetime

from monitor.client.query import Query, text_values
from monitor.model.errors import UsageError
from monitor.model.times import Moment, parse_time, parse_tz

_LOCAL_ZONE = "/etc/localtime"


def parse_edge(text: str) -> datetime:
    """Reads the start or the end of a period. As seconds ago, 2026 or a Unix time would give another one's totals."""
    if re.fullmatch(r"\s*\d+(\.\d*)?\s*", text):
        raise UsageError(f'"{text[:80]}" could be a date or seconds. Write a date as 2026-12-01, or 90s for 90 s ago.')
    return parse_time(text)


def period_pairs(by: str | None, start: Moment | None, end: Moment | None) -> Query:
    """Returns the query parameters for a period, and for the zone that its days are in."""
    moments = {"from": start, "to": end}
    pairs = [(key, parse_edge(text).isoformat()) for key, given in moments.items() for text in text_values(given)]
    zone = os.environ.get("TZ", _LOCAL_ZONE).lstrip(":") or "UTC"
    zone = os.path.realpath(zone) if os.path.isabs(zone) else zone
    try:
        return [*pairs, ("zone", parse_tz(zone.rpartition("zoneinfo/")[2]).key)]
    except UsageError:
        # Where the machine's file is a copy, its zone has no name, but the daemon reads the same file.
        if by == "day" and zone != os.path.realpath(_LOCAL_ZONE):
            raise UsageError(f'A report by day needs TZ to be a zone such as Europe/Berlin, not "{zone}".') from None
        return pairs
