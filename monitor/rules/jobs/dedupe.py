"""Recognises a log event that another of the job's logs has already given.

An event is identified by its job, its code, its second, and its place among such events in its own file.
"""

from monitor.model.observations import Observation
from monitor.rules.jobs.tracked import SeenEvents


def record_if_new(applied: SeenEvents, in_file: SeenEvents, seen: Observation, second: int) -> bool:
    """Returns whether a log event is neither a duplicate nor outdated.

    It advances `in_file`, which is how far the event's own file has got, and for a new event also `applied`,
    which is how far all of the job's files have got together.
    """
    if not seen.in_every_log:
        # Such an event can't be counted, so it is new if its file has caught up with the others.
        if second != applied.second or not applied.codes:
            return second >= applied.second
        latest = applied.codes[-1]
        return in_file.second == second and in_file.codes.count(latest) >= applied.codes.count(latest)
    code = seen.code
    if second > in_file.second:
        in_file.second, in_file.codes = second, (code,)
    else:
        in_file.codes += (code,)
    if second > applied.second:
        applied.second, applied.codes = second, (code,)
    elif second == applied.second and in_file.codes.count(code) > applied.codes.count(code):
        applied.codes += (code,)
    else:
        return False
    return True
