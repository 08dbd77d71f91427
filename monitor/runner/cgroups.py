"""Finds and reads the cgroup that a scheduler made for one job, in cgroup v2 or v1."""

import os
import re
from typing import Dict, Optional, Set

from .processes import read_numbers, read_processes, read_text

# Slurm keeps all of a job's steps side by side, and HTCondor has a cgroup for each slot below one of its own.
_SLURM_JOB = re.compile(r"(.+)/step_batch(/.*)?")
_CONDOR_JOB = re.compile(r".*condor[^/]*/.+")
_V2 = ""


class Cgroup:
    """The folders that account for a job's CPU and its memory. In cgroup v2 they are the same."""

    def __init__(self, cpu_folder: str, memory_folder: str) -> None:
        self._cpu_folder = cpu_folder
        self._memory_folder = memory_folder

    def pids(self) -> Set[int]:
        """Returns the job's processes, wherever they have been reparented to."""
        return _pids_below(self._cpu_folder)

    def cpu_seconds(self) -> Optional[float]:
        """Returns the CPU time of all that have ever been in the cgroup."""
        microseconds = read_numbers(f"{self._cpu_folder}/cpu.stat").get("usage_usec")
        if microseconds is not None:
            return microseconds / 1e6
        nanoseconds = read_text(f"{self._cpu_folder}/cpuacct.usage")
        return int(nanoseconds) / 1e9 if nanoseconds else None

    def memory_bytes(self) -> Optional[int]:
        """Returns what is resident. That leaves out the cache of files that were only read or written."""
        stat = read_numbers(f"{self._memory_folder}/memory.stat")
        for own, mapped, shared in ("anon", "file_mapped", "shmem"), ("total_rss", "total_mapped_file", "total_shmem"):
            if own in stat:
                # Shared memory is in both figures while it is mapped.
                return stat[own] + max(stat.get(mapped, 0), stat.get(shared, 0))
        return None


def find_cgroup(job_pids: Set[int], proc: str = "/proc/self") -> Optional[Cgroup]:
    """Returns the cgroup of the process in `proc`, if it can be read and is this job's alone."""
    paths: Dict[str, str] = {}
    for line in read_text(f"{proc}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    mounts = read_text(f"{proc}/mountinfo")

    def job_folder(controller: str) -> Optional[str]:
        controller = controller if controller in paths else _V2
        path = paths.get(controller, "")
        slurm_job = _SLURM_JOB.fullmatch(path)
        if not slurm_job and not _CONDOR_JOB.fullmatch(path):
            return None
        folder = _folder(mounts, controller, path)
        if not folder or not _has_only(folder, job_pids):
            return None
        return _folder(mounts, controller, slurm_job.group(1)) if slurm_job else folder

    cpu_folder, memory_folder = job_folder("cpuacct"), job_folder("memory")
    if not cpu_folder or not memory_folder:
        return None
    cgroup = Cgroup(cpu_folder, memory_folder)
    return cgroup if cgroup.cpu_seconds() is not None else None


def _folder(mounts: str, controller: str, path: str) -> Optional[str]:
    for row in map(str.split, mounts.splitlines()):
        root, mount_point, kind, options = row[3].rstrip("/"), row[4], row[-3], row[-1].split(",")
        has_controller = kind == "cgroup2" if controller == _V2 else kind == "cgroup" and controller in options
        if has_controller and f"{path}/".startswith(f"{root}/"):
            return mount_point + path[len(root) :]
    return None


def _has_only(folder: str, job_pids: Set[int]) -> bool:
    """A pilot, which runs many people's jobs inside one job, has a cgroup with the right name but other processes."""
    pids = _pids_below(folder)
    others = pids - job_pids
    # A process of another pid namespace is listed as 0.
    return bool(pids & job_pids) and 0 not in others and all(is_slurms(each.name) for each in read_processes(others))


def is_slurms(name: str) -> bool:
    """Returns whether a process with this name is the one that Slurm keeps beside each step of a job."""
    return name == "slurmstepd"


def _pids_below(folder: str) -> Set[int]:
    return {int(pid) for each, _, _ in os.walk(folder) for pid in read_text(f"{each}/cgroup.procs").split()}
