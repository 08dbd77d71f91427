"""Measures the resident memory of a set of processes, with the pages that they share counted once."""

import time
from typing import Dict, List, NamedTuple, Tuple

from .processes import PAGE_BYTES, Process, read_again, read_numbers, read_text

# The share of the figure that may be wrong, where that saves the kernel a walk through every page.
_TOLERANCE = 0.05
# The mean CPU time that a reading may spend on such walks, unless what is shared has changed.
_SECONDS_PER_READING = 0.002


def memory_bytes(processes: List[Process]) -> int:
    """Returns what the processes hold. This is never more than the sum of their `resident_bytes`, which is free."""
    by_pid = {process.pid: process for process in processes}
    processes = [each for each in processes if each.parent not in by_pid or not _is_vforked(each, by_pid[each.parent])]
    total = sum(process.resident_bytes for process in processes)
    largest = max((process.resident_bytes for process in processes), default=0)
    if total - largest <= _TOLERANCE * total:
        return total
    shares = [_proportional_bytes(process) for process in processes]
    # The share of a process that ends meanwhile passes to those that are read after it, and must not count twice.
    present = [read_again(process) for process in processes]
    shared_once = sum(min(share, process.resident_bytes) for share, process in zip(shares, present) if process)
    # Shares leave out the part of a library that falls to other people's processes.
    return max(largest, shared_once)


def peak_bytes(process: Process) -> int:
    """Returns the most that the process has held since it began its program, which shows a spike between samples."""
    kilobytes = read_text(f"/proc/{process.pid}/status").partition("\nVmHWM:")[2].split(maxsplit=1)
    return int(kilobytes[0]) * 1024 if kilobytes else 0


def anonymous_bytes(pid: int) -> int:
    """Returns what is resident of the process's heap and stacks, as against its files and shared memory."""
    pages = read_text(f"/proc/{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * PAGE_BYTES if pages else 0


class _Resident(NamedTuple):
    anonymous: int
    mapped: int


class MemoryMeter:
    """Gives `memory_bytes` of one job again and again, at a small cost.

    What a process adds to its heap is its own, so it is added to the last measure. The job is measured anew when what
    its processes share may have changed. Shared pages that were copied by a write show only in a new measure, so one
    is also made as often as its cost allows.
    """

    def __init__(self) -> None:
        self._measured: Dict[Tuple[int, int], _Resident] = {}
        self._bytes = 0
        self._unpaid_seconds = 0.0

    def read(self, processes: List[Process]) -> int:
        """Returns what the processes hold."""
        present = {}
        for process in processes:
            anonymous = anonymous_bytes(process.pid)
            present[process.identity] = _Resident(anonymous, max(0, process.resident_bytes - anonymous))
        grown = 0
        unsure = sum(sum(each) for key, each in self._measured.items() if key not in present)
        for key, now in present.items():
            before = self._measured.get(key)
            grown += now.anonymous - before.anonymous if before else 0
            unsure += abs(now.mapped - before.mapped) if before else sum(now)
            # What was freed may have been shared, and so still be held by another.
            unsure += max(0, before.anonymous - now.anonymous) if before else 0
        self._unpaid_seconds -= _SECONDS_PER_READING
        if self._unpaid_seconds > 0 and unsure <= _TOLERANCE * self._bytes:
            return self._bytes + grown
        began = time.process_time()
        self._measured, self._bytes = present, memory_bytes(processes)
        self._unpaid_seconds = time.process_time() - began
        return self._bytes


def _is_vforked(child: Process, parent: Process) -> bool:
    """Until such a child runs its program, its parent waits, and both show the same memory as wholly their own."""
    return parent.state == "D" and child.virtual_bytes == parent.virtual_bytes and child.page_faults < 16


def _proportional_bytes(process: Process) -> int:
    kilobytes = read_numbers(f"/proc/{process.pid}/smaps_rollup").get("Pss")
    return process.resident_bytes if kilobytes is None else min(process.resident_bytes, kilobytes * 1024)
