"""Measures what the whole machine uses."""

import os
from typing import Dict, Tuple

from .journal import Line
from .processes import read_numbers, read_text

_SECTOR_BYTES = 512


class Machine:
    """The machine's use. CPU is the mean since the last reading, and bytes are counted from this object's making."""

    def __init__(self) -> None:
        self._ticks = _cpu_ticks()
        self._counters = _byte_counters()
        self._moved: Dict[str, int] = {}

    def read(self) -> Line:
        """Returns the fields of a sample's `machine` that are known."""
        ticks, counters = _cpu_ticks(), _byte_counters()
        # Each device is counted apart, since one may come or go.
        for (field, device), count in counters.items():
            self._moved[field] = self._moved.get(field, 0) + max(0, count - self._counters.get((field, device), count))
        cores = os.cpu_count() or 1
        line: Line = {"total_cores": cores, **self._moved}
        busy, total = ticks[0] - self._ticks[0], ticks[1] - self._ticks[1]
        if total > 0:
            line["cpu_cores"] = round(cores * min(1, max(0, busy / total)), 2)
        self._ticks, self._counters = ticks, counters
        kilobytes = read_numbers("/proc/meminfo")
        if "MemAvailable" in kilobytes:
            line["total_memory_bytes"] = kilobytes["MemTotal"] * 1024
            line["memory_bytes"] = (kilobytes["MemTotal"] - kilobytes["MemAvailable"]) * 1024
        return line


def _cpu_ticks() -> Tuple[int, int]:
    """Returns the ticks that all cores were busy for, and all their ticks."""
    ticks = [int(each) for each in read_text("/proc/stat").split(maxsplit=9)[1:9]]
    idle_or_stolen = sum(ticks[3:5] + ticks[7:])
    return sum(ticks) - idle_or_stolen, sum(ticks)


def _byte_counters() -> Dict[Tuple[str, str], int]:
    """Returns the counters by field and device. Partitions, RAID sets, bridges and bonds would count bytes twice."""
    counters = {}
    for row in map(str.split, read_text("/proc/diskstats").splitlines()):
        if os.path.exists(f"/sys/block/{row[2]}/device"):
            counters["read_bytes", row[2]] = int(row[5]) * _SECTOR_BYTES
            counters["written_bytes", row[2]] = int(row[9]) * _SECTOR_BYTES
    interfaces = [line.replace(":", " ").split() for line in read_text("/proc/net/dev").splitlines()[2:]]
    physical = [row for row in interfaces if os.path.exists(f"/sys/class/net/{row[0]}/device")]
    # A container has only virtual interfaces.
    for row in physical or [row for row in interfaces if row[0] != "lo"]:
        counters["received_bytes", row[0]] = int(row[1])
        counters["sent_bytes", row[0]] = int(row[9])
    return counters
