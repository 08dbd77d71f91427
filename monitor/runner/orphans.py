"""Reaches all the processes of a job, also those whose parent has gone, and never one that has reused a pid."""

import contextlib
import ctypes
import os
import signal
import time
from typing import Callable, Collection, Iterable, List, Set, Tuple

from .processes import Process, read_again, read_processes, read_text, with_descendants

_PR_SET_CHILD_SUBREAPER = 36
# How long to go on with a process that does not obey, as it may be stuck in the kernel or be another user's.
_PATIENCE_SECONDS = 5


def adopt_orphans() -> None:
    """Makes this process the parent of each descendant that loses its own, so that none can leave the tree."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def own_descendants(but_under: Collection[int] = ()) -> List[Process]:
    """Returns all that are below this process, parents first, but for these children of it and what is below them."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        # With no child, there is no need to read every process of the machine.
        return []
    processes = read_processes()
    children = [each for each in processes if each.parent == os.getpid() and each.pid not in but_under]
    return with_descendants(children, processes)


def signal_all(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        if read_again(process):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(process.pid, number)


def stop_all(find: Callable[[], List[Process]]) -> None:
    """Sends SIGSTOP to the processes that `find` gives, until there is no new one among them."""
    stopped: Set[Tuple[int, int]] = set()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        new = [each for each in find() if each.identity not in stopped]
        if not new:
            return
        signal_all(new, signal.SIGSTOP)
        stopped.update(each.identity for each in new)


def kill_all(find: Callable[[], List[Process]]) -> None:
    """Kills the processes that `find` gives, and returns when they have ended."""
    # A process that is stopped can't start another, which might be out of reach once its parent is dead.
    stop_all(find)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        alive = [each for each in find() if each.state != "Z"]
        if not alive:
            return
        signal_all(alive, signal.SIGKILL)
        time.sleep(0.01)


def kill_orphans(marks: Set[str], first_processes: Set[Tuple[int, int]]) -> None:
    """Kills what is left of jobs that nobody looks after.

    Those are the processes with one of these `NAME=VALUE` marks in their environment or with one of these identities,
    with the others of their sessions, and all that are below them.
    """

    def is_marked(process: Process) -> bool:
        variables = read_text(f"/proc/{process.pid}/environ").split("\0")
        return process.identity in first_processes or not marks.isdisjoint(variables)

    def find() -> List[Process]:
        processes = [each for each in read_processes() if each.session != os.getsid(0)]
        sessions = {each.session for each in processes if is_marked(each)}
        return with_descendants([each for each in processes if each.session in sessions], processes)

    kill_all(find)
