"""Finds the task that takes too much memory, before a limit on the whole allocation ends all of them."""

import os
import time
from typing import Any, Dict, List, Set

from .memory import MemoryMeter
from .processes import Process, ProcessTree, parents_first, read_numbers

# About the most that a process can take, which sets how soon the next look must be.
_BYTES_PER_SECOND = 3e9
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 1.0
# The share of the allocation's memory at which it counts as full.
_FULL = 0.95
# How long after the kernel has killed for memory a task's death by SIGKILL is put down to that.
_KILL_SECONDS = 5


class MemoryGuard:
    """Watches all tasks at once, which costs so much less than a look by each slot that it can be done often."""

    def __init__(self, settings: Dict[str, Any]) -> None:
        self._task_limit: int = settings["task_memory_bytes"]
        self._limit: int = settings["memory_bytes"]
        self._fair_share = self._limit / settings["concurrency"]
        self._tree, self._whole = ProcessTree(os.getpid()), MemoryMeter()
        self._meters: Dict[int, MemoryMeter] = {}
        self._condemned: Set[int] = set()
        self.due_at = 0.0
        self._kernel_kills, self._kernel_killed_at = _kernel_kills(), float("-inf")

    def rows_to_kill(self, rows_by_slot: Dict[int, int]) -> List[int]:
        """Returns the tasks that are over their limit or else, if the allocation is full, the one that has most."""
        self.kernel_has_killed()
        if not (self._limit or self._task_limit):
            self.due_at = time.monotonic() + _LONGEST_PAUSE_SECONDS
            return []
        began = time.process_time()
        self._condemned.intersection_update(rows_by_slot.values())
        trees = self._trees(rows_by_slot)
        others = trees.pop(-1, [])
        trees = {row: tree for row, tree in trees.items() if row not in self._condemned}
        self._meters = {row: self._meters.get(row) or MemoryMeter() for row in trees}
        used = {row: _at_most(self._task_limit or self._fair_share, self._meters[row], trees[row]) for row in trees}
        most, rooms, greedy = max(used.values(), default=0), [], []
        if self._task_limit:
            greedy = [row for row in used if used[row] > self._task_limit]
            rooms.append(self._task_limit - most)
        if self._limit:
            members = [*others, *(process for tree in trees.values() for process in tree)]
            room = int(_FULL * self._limit) - _at_most(_FULL * self._limit, self._whole, members)
            if room < 0 and not greedy and most > max(self._fair_share, self._task_limit):
                greedy = [max(used, key=used.__getitem__)]
            rooms.append(room)
        pause = max(min(rooms) / _BYTES_PER_SECOND, _SHORTEST_PAUSE_SECONDS, 30 * (time.process_time() - began))
        self.due_at = time.monotonic() + min(pause, _LONGEST_PAUSE_SECONDS)
        self._condemned.update(greedy)
        return greedy

    def kernel_has_killed(self) -> bool:
        """Returns whether the kernel has just killed a process of this machine for want of memory."""
        before, self._kernel_kills = self._kernel_kills, _kernel_kills()
        if self._kernel_kills > before:
            self._kernel_killed_at = time.monotonic()
        return time.monotonic() < self._kernel_killed_at + _KILL_SECONDS

    def _trees(self, rows_by_slot: Dict[int, int]) -> Dict[int, List[Process]]:
        """Returns the processes of each task by its row, and the runner's own under -1."""
        trees: Dict[int, List[Process]] = {}
        rows_by_parent = dict(rows_by_slot)
        for process in parents_first(self._tree.members()):
            row = rows_by_parent.get(process.parent, -1)
            rows_by_parent.setdefault(process.pid, row)
            trees.setdefault(row, []).append(process)
        return trees


def _at_most(limit: float, meter: MemoryMeter, processes: List[Process]) -> int:
    """Returns what the processes hold. The pages that they share count more than once while that is within a limit."""
    total = sum(process.resident_bytes for process in processes)
    return total if total <= limit else meter.read(processes)


def _kernel_kills() -> int:
    return read_numbers("/proc/vmstat").get("oom_kill", 0)
