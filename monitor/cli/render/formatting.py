"""Turns times, sizes, exit codes and counts into text for people. A value of None gives None."""

import signal
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from itertools import pairwise

from monitor.model.records import Event, Job
from monitor.model.status import JobStatus

_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
# Each with its length in seconds.
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


# In a long table, many rows share a second.
@lru_cache(maxsize=256)
def format_time(time: datetime | None) -> str | None:
    """Returns a time in the local zone, such as 2026-12-25 14:50:50."""
    return time.astimezone().isoformat(" ", "seconds")[:19] if time else None


def format_size(count: int | None) -> str | None:
    """Returns a number of bytes in the largest unit that it fills, such as 1.5 GiB."""
    if count is None:
        return None
    highest_bit = max(count.bit_length() - 1, 0)
    power = min(highest_bit // 10, len(_SIZE_UNITS) - 1)
    return f"{round(count / 1024**power, 1):g} {_SIZE_UNITS[power]}"


def format_duration(seconds: int | None) -> str | None:
    """Returns a length of time exactly, as hours, minutes and seconds: 26:03:20."""
    return None if seconds is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def format_rough_duration(seconds: float | None) -> str | None:
    """Returns a length of time roughly, in at most two units: 45s, 3m 20s, 2d 4h."""
    if seconds is None:
        return None
    whole = round(seconds)
    for (unit, length), (smaller_unit, smaller_length) in pairwise(_TIME_UNITS):
        if whole >= length:
            rest = whole % length // smaller_length
            return f"{whole // length:,}{unit}" + (f" {rest}{smaller_unit}" if rest else "")
    return f"{whole}s"


def pluralize(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 job" or "1,200 jobs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def status_detail(record: Job | Event) -> str:
    """Returns what there is to say beside a status: the job's activity, its exit code or signal, and the reason."""
    parts = [record.activity.replace("_", " ")] if isinstance(record, Job) and record.activity else []
    if record.signal is not None:
        name = _SIGNAL_NAMES.get(record.signal)
        parts.append(f"signal {record.signal} ({name})" if name else f"signal {record.signal}")
    elif record.exit_code is not None:
        parts.append(f"exit {record.exit_code}")
    if record.reason:
        parts.append(record.reason)
    return ", ".join(parts)


def format_counts(counts: Mapping[str, int]) -> str:
    """Returns the numbers of jobs by status as one line, such as "4 jobs: 3 completed, 1 failed"."""
    total = sum(counts.values())
    # A newer daemon may know more statuses.
    order = dict.fromkeys([*JobStatus, *counts])
    parts = ", ".join(f"{counts[status]:,} {status}" for status in order if counts.get(status))
    return f"{pluralize(total, 'job')}: {parts}" if total else "No jobs."
