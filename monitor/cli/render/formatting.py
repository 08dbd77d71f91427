"""Times, sizes, outcomes and counts, as people read them."""

import signal
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from itertools import pairwise

from monitor.model.records import Event, Job
from monitor.model.status import JobStatus

_SIGNALS = {each.value: f" ({each.name})" for each in signal.Signals}
_SPANS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


# In a long table, many rows share a second.
@lru_cache(maxsize=256)
def format_time(time: datetime | None) -> str | None:
    return time.astimezone().isoformat(" ", "seconds")[:19] if time else None


def format_size(count: int | None) -> str | None:
    if count is None:
        return None
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{round(count / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_duration(seconds: int | None) -> str | None:
    return None if seconds is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def format_span(seconds: float | None) -> str | None:
    """To two units: 45s, 3m 20s, 2d 4h."""
    if seconds is None:
        return None
    whole = round(seconds)
    for (unit, length), (smaller, part) in pairwise(_SPANS):
        if whole >= length:
            rest = whole % length // part
            return f"{whole // length:,}{unit}" + (f" {rest}{smaller}" if rest else "")
    return f"{whole}s"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def status_detail(record: Job | Event) -> str:
    parts = [record.activity.replace("_", " ")] if isinstance(record, Job) and record.activity else []
    if record.signal is not None:
        parts.append(f"signal {record.signal}{_SIGNALS.get(record.signal, '')}")
    elif record.exit_code is not None:
        parts.append(f"exit {record.exit_code}")
    return ", ".join([*parts, record.reason] if record.reason else parts)


def format_counts(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    # A newer daemon may know more statuses.
    order = dict.fromkeys([*JobStatus, *counts])
    parts = ", ".join(f"{counts[status]:,} {status}" for status in order if counts.get(status))
    return f"{pluralize(total, 'job')}: {parts}" if total else "No jobs."
