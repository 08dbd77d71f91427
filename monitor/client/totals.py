"""Makes the query for totals of use, whose times and days are the client's own."""

import os

from monitor.client.query import Query, text_values
from monitor.model.errors import UsageError
from monitor.model.times import Moment, parse_time, parse_zone


def period_pairs(by: str | None, start: Moment | None, end: Moment | None) -> Query:
    """Returns the query parameters for a period, and for the zone that its days are in."""
    moments = {"from": start, "to": end}
    pairs = [(key, parse_time(text).isoformat()) for key, given in moments.items() for text in text_values(given)]
    zone = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    try:
        return [*pairs, ("zone", parse_zone(zone.rpartition("zoneinfo/")[2]).key)]
    except UsageError:
        # Where /etc/localtime is a copy, its zone has no name, but the daemon reads the same file.
        if by == "day" and os.environ.get("TZ"):
            raise UsageError(f'A report by day needs TZ to be a name such as Europe/Berlin, not "{zone}".') from None
        return pairs
