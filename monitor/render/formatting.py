"""Turns times, sizes, exit codes and counts into text for people. A value of None gives None."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import pairwise

from monitor.model.problems import ProblemKind
from monitor.model.records import Event, Job
from monitor.model.status import JobStatus

# Jobs run on Linux, and macOS numbers its own signals differently.
_LINUX_SIGNALS = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG "
    "XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
_SIGNAL_NAMES = {number: f"SIG{name}" for number, name in enumerate(_LINUX_SIGNALS.split(), 1)}
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
# Each with its length in seconds.
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
# The summary of such a problem only repeats the exit or the reason.
_TOLD_BY_DETAIL = (ProblemKind.EXIT_CODE, ProblemKind.SIGNAL, ProblemKind.BY_USER, ProblemKind.OTHER)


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


def format_exit(exit_code: int | None, signal_number: int | None) -> str | None:
    """Returns how a program ended, such as "exit 3" or "signal 9 (SIGKILL)"."""
    if signal_number is None:
        return None if exit_code is None else f"exit {exit_code}"
    name = _SIGNAL_NAMES.get(signal_number)
    return f"signal {signal_number} ({name})" if name else f"signal {signal_number}"


def format_command(command: Sequence[str] | None) -> str | None:
    """Returns a program and its arguments as a shell would take them."""
    return shlex.join(command) if command else None


def status_detail(record: Job | Event) -> str:
    """Returns what the scheduler says beside a status: the job's activity, its exit code or signal, and the reason."""
    activity = record.activity.replace("_", " ") if isinstance(record, Job) and record.activity else None
    return ", ".join(filter(None, [activity, format_exit(record.exit_code, record.signal), record.reason]))


def problem_and_detail(job: Job) -> str:
    """Returns a job's `status_detail`, after its problem if that says more."""
    problem, detail = job.problem, status_detail(job)
    if problem is None or (detail and problem.kind in _TOLD_BY_DETAIL) or problem.summary in detail:
        return detail
    return f"{problem.summary}; {detail}" if detail else problem.summary


def format_counts(counts: Mapping[str, int], noun: str = "job") -> str:
    """Returns the numbers of jobs by status as one line, such as "4 jobs: 3 completed, 1 failed"."""
    total = sum(counts.values())
    # A newer daemon may know more statuses.
    order = dict.fromkeys([*JobStatus, *counts])
    parts = ", ".join(f"{counts[status]:,} {status}" for status in order if counts.get(status))
    return f"{pluralize(total, noun)}: {parts}" if total else f"No {noun}s."
