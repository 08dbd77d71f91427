"""What a row of the bench is given, and what it reports.

A row is a module here named `row_NAME.py`, with an async generator `measure(bench)` of `Figure`s.
"""

import os
from pathlib import Path
from typing import NamedTuple


class Bench(NamedTuple):
    # Empty, and removed after the row.
    folder: Path
    scale: float

    def size(self, full, least=1):
        return max(least, round(full * self.scale))


class Bound(NamedTuple):
    limit: float
    is_floor: bool
    # On ours divided by the peer's, not on ours itself.
    on_ratio: bool

    def holds(self, figure):
        value = figure.ratio if self.on_ratio else figure.ours
        return value >= self.limit if self.is_floor else value <= self.limit

    def __str__(self):
        return f"{'>=' if self.is_floor else '<='} {self.limit:,.10g}{'x' if self.on_ratio else ''}"


def at_most(limit, *, of_peer=False):
    return Bound(limit, False, of_peer)


def at_least(limit, *, of_peer=False):
    return Bound(limit, True, of_peer)


class Figure(NamedTuple):
    work: str
    ours: float
    unit: str
    must: Bound | None = None
    aim: Bound | None = None
    # The same work by something else, in the same unit.
    peer: float | None = None
    peer_name: str = ""

    @property
    def ratio(self):
        return self.ours / self.peer


def percentile(values, percent):
    return sorted(values)[min(len(values) - 1, len(values) * percent // 100)]


def cpu_seconds(pid):
    """Of a process, its descendants, and those that have ended."""
    try:
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
