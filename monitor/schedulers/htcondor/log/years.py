"""Settles the year of the dates in a log that gives none, which is how older versions of HTCondor write them.

A date is normally the latest such date before the file's last write. But a copy has the time at which it was made,
and if that day of the year lies within the log, the later events would be a year older than the earlier ones.
"""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from datetime import tzinfo

from monitor.model.observations import ParseState
from monitor.schedulers.htcondor.log.timestamps import FILE_TIME_SLACK, readings

_YEARLESS = re.compile(rb"\d\) (\d\d/\d\d \d\d:\d\d:\d\d)")
# A chunk that has no such date this near its start is taken to have none.
_BYTES_TRIED = 8192
_HALF_A_YEAR = 183 * 86400


def settle(data: bytes, state: ParseState, zone: tzinfo, modified: float) -> float:
    """Returns the time to take for the file's last write in this chunk, and notes in `state` whether it is a guess."""
    times = list(_times(data, zone, modified)) if _YEARLESS.search(data, 0, _BYTES_TRIED) else []
    if not times:
        return modified
    state.is_year_guessed = abs(times[-1] - modified) > FILE_TIME_SLACK
    if not state.is_year_guessed:
        return modified
    for before, after in itertools.pairwise([state.last_time, *times]):
        if after < before - _HALF_A_YEAR:
            # What has been read keeps its year, so the rest must go on from it, if that is not in the future.
            onward = before + _HALF_A_YEAR
            if state.last_time > after + _HALF_A_YEAR and max(_times(data, zone, onward)) <= time.time():
                return onward
            return max(times[-1], *(each for each in times if each < before - _HALF_A_YEAR))
    return modified


def _times(data: bytes, zone: tzinfo, modified: float) -> Iterator[float]:
    """Yields the times of the first and the last event of each day."""
    for _, day in itertools.groupby(_YEARLESS.findall(data), key=lambda stamp: stamp[:5]):
        stamps = list(day)
        for stamp in (stamps[0], stamps[-1]):
            with contextlib.suppress(ValueError):
                yield readings(stamp.decode(), zone, modified)[0]
