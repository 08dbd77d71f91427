"""Adds up the CPU time and the bytes moved of a job whose processes come and go."""

from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional, Tuple

from .processes import Process, parents_first, read_again, read_numbers

_Identity = Tuple[int, int]


class _Reading(NamedTuple):
    process: Process
    # The kernel adds to these the bytes of each child that the process reaps.
    read_bytes: int
    written_bytes: int


class Counters:
    """What a job has used so far. A child that lived between two updates counts through the parent that reaped it."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self.read_bytes = 0
        self.written_bytes = 0
        self._last: Dict[_Identity, _Reading] = {}

    def update(self, processes: List[Process]) -> List[Tuple[Process, float]]:
        """Counts what was used since the last update. Returns the processes, each with its own CPU seconds since."""
        present = self._read_all(processes)
        cpu, read, written = self._counted_before_reaping(present)
        spent = []
        for key, reading in present.items():
            process = reading.process
            before = self._last.get(key) or _Reading(process._replace(cpu_seconds=0, reaped_cpu_seconds=0), 0, 0)
            own = max(0.0, process.cpu_seconds - before.process.cpu_seconds)
            # A parent that ignores SIGCHLD gains nothing from its children, so a difference can be negative.
            self.cpu_seconds += own + max(0, process.reaped_cpu_seconds - before.process.reaped_cpu_seconds - cpu[key])
            self.read_bytes += max(0, reading.read_bytes - before.read_bytes - read[key])
            self.written_bytes += max(0, reading.written_bytes - before.written_bytes - written[key])
            spent.append((process, own))
        self._last = present
        return spent

    def _read_all(self, processes: List[Process]) -> Dict[_Identity, _Reading]:
        """Reads each parent before its children, so that a child that is still there is not in its parent's figures."""
        processes = parents_first(processes)
        while True:
            readings = [reading for reading in map(self._read, processes) if reading]
            present = {reading.process.identity: reading for reading in readings}
            # If one that was counted before has just gone, its parent may or may not have had its figures yet.
            if all(each.identity in present for each in processes if each.identity in self._last):
                return present
            processes = [reading.process for reading in readings]

    def _read(self, process: Process) -> Optional[_Reading]:
        moved = read_numbers(f"/proc/{process.pid}/io")
        present = read_again(process)
        if not present:
            return None
        # Only root may read the bytes of a zombie, or of a setuid program.
        before = self._last.get(process.identity) or _Reading(present, 0, 0)
        return _Reading(present, moved.get("rchar", before.read_bytes), moved.get("wchar", before.written_bytes))

    def _counted_before_reaping(
        self, present: Dict[_Identity, _Reading]
    ) -> Tuple[Dict[_Identity, float], Dict[_Identity, int], Dict[_Identity, int]]:
        """Returns the CPU seconds, bytes read and bytes written of those that ended, by their nearest live ancestor."""
        cpu: Dict[_Identity, float] = defaultdict(float)
        read: Dict[_Identity, int] = defaultdict(int)
        written: Dict[_Identity, int] = defaultdict(int)
        reapers: Dict[int, _Identity] = {}
        for key, reading in self._last.items():
            process = reading.process
            if key in present:
                reapers[process.pid] = key
            elif process.parent in reapers:
                reaper = reapers[process.pid] = reapers[process.parent]
                cpu[reaper] += process.cpu_seconds + process.reaped_cpu_seconds
                read[reaper] += reading.read_bytes
                written[reaper] += reading.written_bytes
        return cpu, read, written
