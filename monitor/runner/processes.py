"""Reads processes from /proc, and finds those that belong to a job."""

import os
import re
from typing import Dict, Iterable, List, NamedTuple, Optional, Set, Tuple

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_NAMED_NUMBER = re.compile(r"^(\w+):?[ \t]+(\d+)", re.MULTILINE)


class Process(NamedTuple):
    """One process at one moment."""

    pid: int
    # Clock ticks from the machine's boot to the start of the process.
    start: int
    parent: int
    group: int
    session: int
    name: str
    # The letter that `ps` shows, such as T for stopped, or Z for ended but not yet reaped.
    state: str
    cpu_seconds: float
    # Of the descendants that have been reaped.
    reaped_cpu_seconds: float
    resident_bytes: int
    virtual_bytes: int
    page_faults: int

    @property
    def identity(self) -> Tuple[int, int]:
        """What tells it from a later process with the same pid, until the machine boots again."""
        return self.pid, self.start


def read_text(path: str) -> str:
    """Returns the text of one of the kernel's files, which is empty if the file is gone or not ours to read."""
    data = b""
    try:
        # A sample reads hundreds of these, and a file object would double the cost.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while True:
                more = os.read(descriptor, 8192)
                if not more:
                    return data.decode(errors="replace")
                data += more
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_numbers(path: str) -> Dict[str, int]:
    """Returns the figures in a file of the kernel's whose lines begin with a name and a number."""
    return {name: int(number) for name, number in _NAMED_NUMBER.findall(read_text(path))}


def read_process(pid: int) -> Optional[Process]:
    """Returns the process with this pid, or None if there is none."""
    # A name may hold spaces and brackets.
    head, _, tail = read_text(f"/proc/{pid}/stat").rpartition(")")
    fields = tail.split(maxsplit=22)
    if not fields or fields[0] == "X":
        return None
    return Process(
        pid=pid,
        start=int(fields[19]),
        parent=int(fields[1]),
        group=int(fields[2]),
        session=int(fields[3]),
        name=head.partition("(")[2],
        state=fields[0],
        cpu_seconds=(int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND,
        reaped_cpu_seconds=(int(fields[13]) + int(fields[14])) / TICKS_PER_SECOND,
        resident_bytes=int(fields[21]) * PAGE_BYTES,
        virtual_bytes=int(fields[20]),
        page_faults=int(fields[7]) + int(fields[9]),
    )


def read_again(process: Process) -> Optional[Process]:
    """Returns the process as it is now, or None if it is gone, even if another has its pid."""
    present = read_process(process.pid)
    return present if present and present.start == process.start else None


def read_processes(pids: Optional[Iterable[int]] = None) -> List[Process]:
    """Returns the processes with these pids, or all of the machine's."""
    if pids is None:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in map(read_process, pids) if process]


def with_descendants(roots: Iterable[Process], processes: Iterable[Process]) -> List[Process]:
    """Returns the roots and all that are below them, each once."""
    children: Dict[int, List[Process]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    found = list(roots)
    pids = {root.pid for root in found}
    for process in found:
        found.extend(child for child in children.pop(process.pid, []) if child.pid not in pids)
    return found


def parents_first(processes: List[Process]) -> List[Process]:
    """Returns the processes in an order in which each comes after its parent."""
    pids = {process.pid for process in processes}
    return with_descendants([process for process in processes if process.parent not in pids], processes)


class ProcessTree:
    """A job's first process and all that came from it.

    An orphan stays in the tree if it was seen there before, or if it shares a session or a process group that one of
    the tree's processes began.
    """

    def __init__(self, pid: int) -> None:
        self._members = read_processes([pid])
        # The ids of the sessions and groups that are the job's.
        self._leaders: Set[int] = set()
        self._strangers: Set[Tuple[int, int]] = set()

    def members(self, processes: Optional[List[Process]] = None) -> List[Process]:
        """Returns the tree as it is now. A caller with many trees passes each the same `read_processes()`."""
        if processes is not None:
            return self._select(processes)
        # A large node has thousands of processes, so each stranger is read only once. A reused pid has a new inode.
        listed = {(int(entry.name), entry.inode()) for entry in os.scandir("/proc") if entry.name.isdigit()}
        processes = read_processes(pid for pid, _ in listed - self._strangers)
        members = self._select(processes)
        others = {process.pid for process in processes} - {member.pid for member in members}
        self._strangers = {entry for entry in listed if entry in self._strangers or entry[0] in others}
        return members

    def _select(self, processes: List[Process]) -> List[Process]:
        known = {member.identity for member in self._members}
        pids = {process.pid for process in processes if process.identity in known}
        reused = {process.pid for process in processes} - pids
        leaders = (self._leaders | {member.pid for member in self._members}) - reused
        while True:
            roots = [each for each in processes if each.pid in pids or each.group in leaders or each.session in leaders]
            members = with_descendants(roots, processes)
            if len(members) == len(pids):
                break
            pids = {member.pid for member in members}
            leaders |= pids
        # The kernel may give out such an id again once no process has it.
        self._leaders = leaders & {each for member in members for each in (member.group, member.session)}
        self._members = members
        return members
