"""Knowing a duplicate: a log event is its job, its code, its second, and its ordinal among such events in its file."""

from monitor.model.observations import Observation
from monitor.rules.jobs.tracked import SeenEvents


def record_if_new(applied: SeenEvents, mark: SeenEvents, seen: Observation, second: int) -> bool:
    """Note how far this file has come, and say whether the event is news: not told by another file, nor outdated."""
    if not seen.in_every_log:
        if second != applied.second or not applied.codes:
            return second >= applied.second
        latest = applied.codes[-1]
        return mark.second == second and mark.codes.count(latest) >= applied.codes.count(latest)
    code = seen.code
    if second > mark.second:
        mark.second, mark.codes = second, [code]
    else:
        mark.codes.append(code)
    if second > applied.second:
        applied.second, applied.codes = second, [code]
    elif second == applied.second and mark.codes.count(code) > applied.codes.count(code):
        applied.codes.append(code)
    else:
        return False
    return True
