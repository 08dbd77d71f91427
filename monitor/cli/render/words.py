"""Times, sizes, outcomes and counts, as people read them."""

import signal
from collections.abc import Mapping
from datetime import datetime

from monitor.model.records import Event, Job
from monitor.model.status import JobStatus


def when(time: datetime | None) -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else None


def size(count: int | None) -> str | None:
    if count is None:
        return None
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{round(count / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def duration(seconds: int | None) -> str | None:
    return None if seconds is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def detail(record: Job | Event) -> str:
    parts = [record.activity.replace("_", " ")] if isinstance(record, Job) and record.activity else []
    if record.signal is not None:
        name = f" ({signal.Signals(record.signal).name})" if record.signal in list(signal.Signals) else ""
        parts.append(f"signal {record.signal}{name}")
    elif record.exit_code is not None:
        parts.append(f"exit {record.exit_code}")
    return ", ".join([*parts, record.reason] if record.reason else parts)


def tally(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    # A newer daemon may know more statuses.
    order = dict.fromkeys([*JobStatus, *counts])
    parts = ", ".join(f"{counts[status]:,} {status}" for status in order if counts.get(status))
    return f"{total:,} job{'' if total == 1 else 's'}: {parts}" if total else "No jobs."
