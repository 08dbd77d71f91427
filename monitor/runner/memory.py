"""Measures the resident memory of a set of processes, with the pages that they share counted once."""

from typing import Dict, List, Tuple

from .processes import PAGE_BYTES, Process, read_again, read_numbers, read_text

# The share of the figure that may be wrong, where that saves the kernel a walk through every page.
_TOLERANCE = 0.02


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


class MemoryMeter:
    """Gives `memory_bytes` of one job again and again, and measures anew only when the figure may have moved."""

    def __init__(self) -> None:
        self._measured: Dict[Tuple[int, int], Process] = {}
        self._bytes = 0

    def read(self, processes: List[Process]) -> int:
        """Returns what the processes hold."""
        present = {process.identity: process for process in processes}
        if self._possible_change(present) > _TOLERANCE * self._bytes:
            self._measured, self._bytes = present, memory_bytes(processes)
        return self._bytes

    def _possible_change(self, present: Dict[Tuple[int, int], Process]) -> int:
        change = sum(process.resident_bytes for key, process in self._measured.items() if key not in present)
        for key, process in present.items():
            before = self._measured.get(key)
            if before:
                # Writing to a shared page copies it, which shows only as a fault.
                copied = (process.page_faults - before.page_faults) * PAGE_BYTES
                change += max(copied, abs(process.resident_bytes - before.resident_bytes))
            else:
                change += process.resident_bytes
        return change


def _is_vforked(child: Process, parent: Process) -> bool:
    """Until such a child runs its program, its parent waits, and both show the same memory as wholly their own."""
    return parent.state == "D" and child.virtual_bytes == parent.virtual_bytes and child.page_faults < 16


def _proportional_bytes(process: Process) -> int:
    kilobytes = read_numbers(f"/proc/{process.pid}/smaps_rollup").get("Pss")
    return process.resident_bytes if kilobytes is None else min(process.resident_bytes, kilobytes * 1024)
