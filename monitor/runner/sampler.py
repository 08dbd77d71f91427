"""Takes samples of what one job uses."""

import os
import time
from typing import List, Mapping, Optional, Tuple

from .cgroups import Cgroup, is_slurms
from .counters import Counters
from .gpus import Gpus
from .journal import Line, now
from .machine import Machine
from .memory import MemoryMeter, anonymous_bytes, peak_bytes
from .processes import Process, ProcessTree, read_processes, with_descendants

# A sample names this many processes for their CPU, and as many for their memory.
_HEAVIEST = 3
# CPU time comes in ticks of 10 ms, so a rate over less than this says little.
_SHORTEST_RATE_SECONDS = 0.05
_MPI_LAUNCHERS = {"mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun"}


def pause_seconds(age: float, every: float) -> float:
    """Returns the time to a job's next sample. It doubles from a second up to `every`, so that short jobs have some."""
    return min(every, max(1.0, age))


class Sampler:
    """Samples the job whose first process is `pid`, from its cgroup if one is given, and else from its process tree.

    `environment` is the job's, and names its GPUs. With `partial`, each sample says that it may miss a part of the job.
    """

    def __init__(
        self, pid: int, environment: Mapping[str, str], partial: bool = False, cgroup: Optional[Cgroup] = None
    ) -> None:
        self._tree = ProcessTree(pid)
        self._cgroup = cgroup
        self._partial = partial
        self._counters = Counters()
        self._memory = MemoryMeter()
        self._gpus = Gpus(environment)
        self._machine = Machine()
        self._last_time = time.monotonic()
        self._cpu_seconds = 0.0
        self._cgroup_cpu_before = 0.0
        self._peak_bytes = 0

    def start_counting(self) -> None:
        """Leaves out of the samples all that has been used so far."""
        self._counters.update(self._members(None))
        self._counters.cpu_seconds = self._counters.read_bytes = self._counters.written_bytes = 0
        self._cgroup_cpu_before = (self._cgroup and self._cgroup.cpu_seconds()) or 0.0
        self._last_time = time.monotonic()

    def take(self, processes: Optional[List[Process]] = None) -> Line:
        """Returns a sample as a journal's line. A caller with many jobs passes each the same `read_processes()`."""
        members = self._members(processes)
        own = {each.pid for each in with_descendants([each for each in members if each.pid == os.getpid()], members)}
        spent = self._counters.update([member for member in members if member.pid not in own])
        members = [process for process, _ in spent]
        moment, cpu_seconds = time.monotonic(), self._total_cpu_seconds()
        seconds = moment - self._last_time
        line: Line = {
            "event": "sample",
            "time": now(),
            "cpu_seconds": round(cpu_seconds, 2),
            "read_bytes": self._counters.read_bytes,
            "written_bytes": self._counters.written_bytes,
        }
        if seconds >= _SHORTEST_RATE_SECONDS:
            line["cpu_cores"] = _cores(cpu_seconds - self._cpu_seconds, seconds)
        self._last_time, self._cpu_seconds = moment, cpu_seconds
        # A job that has just ended holds nothing, which says nothing of what it needed.
        if any(member.resident_bytes for member in members):
            line["memory_bytes"] = self._memory_bytes(members)
            self._peak_bytes = max(self._peak_bytes, line["memory_bytes"], *map(peak_bytes, members))
            line["peak_memory_bytes"] = self._peak_bytes
            line["virtual_bytes"] = sum(member.virtual_bytes for member in members)
            line["processes"] = _heaviest(spent, max(seconds, _SHORTEST_RATE_SECONDS))
        # This lasts, because the totals go on lacking what was missed.
        self._partial = self._partial or self._works_elsewhere(members)
        if self._partial:
            line["partial"] = True
        line["machine"] = self._machine.read()
        gpus = self._gpus.read({member.pid for member in members})
        if gpus:
            line["gpus"] = gpus
        return line

    def _members(self, processes: Optional[List[Process]]) -> List[Process]:
        if self._cgroup:
            return [process for process in read_processes(self._cgroup.pids()) if not is_slurms(process.name)]
        return self._tree.members(processes)

    def _total_cpu_seconds(self) -> float:
        if not self._cgroup:
            return self._counters.cpu_seconds
        # The sampler is in the job's cgroup too.
        used = (self._cgroup.cpu_seconds() or 0.0) - self._cgroup_cpu_before - sum(os.times()[:4])
        return max(self._cpu_seconds, used)

    def _memory_bytes(self, members: List[Process]) -> int:
        in_cgroup = self._cgroup.memory_bytes() if self._cgroup else None
        if in_cgroup is None:
            return self._memory.read(members)
        # A library is charged to the cgroup that first read it, which may be another.
        return max(in_cgroup - anonymous_bytes(os.getpid()), *(member.resident_bytes for member in members))

    def _works_elsewhere(self, members: List[Process]) -> bool:
        """Returns whether the job has a daemon or another machine start processes for it."""
        names = {member.name for member in members}
        has_unseen_steps = "srun" in names and not self._cgroup
        return has_unseen_steps or "docker" in names or ("ssh" in names and bool(names & _MPI_LAUNCHERS))


def _cores(cpu_seconds: float, seconds: float) -> float:
    return round(min(cpu_seconds / seconds, os.cpu_count() or 1), 3)


def _heaviest(spent: List[Tuple[Process, float]], seconds: float) -> List[Line]:
    alive = [(process, cpu) for process, cpu in spent if process.resident_bytes]
    by_cpu = sorted(alive, key=lambda each: (each[1], each[0].resident_bytes), reverse=True)[:_HEAVIEST]
    by_memory = sorted(alive, key=lambda each: each[0].resident_bytes, reverse=True)[:_HEAVIEST]
    return [
        {"pid": each.pid, "name": each.name, "cpu_cores": _cores(cpu, seconds), "memory_bytes": each.resident_bytes}
        for each, cpu in dict.fromkeys(by_cpu + by_memory)
    ]
