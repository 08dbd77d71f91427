"""Samples a job from a process beside it: `sample PID JOURNAL SECONDS whole|partial [COMMAND...]`.

The job's script runs this and then becomes the job, which so keeps its own pid, parent, signals and exit code. This
returns once the journal has its header, and leaves a detached process that samples until PID ends. COMMAND gets each
addition to the journal on its stdin.
"""

import contextlib
import os
import signal
import time
from typing import List

from .cgroups import find_cgroup
from .journal import Journal, now
from .processes import Process, ProcessTree, read_again, read_numbers, read_process
from .programs import Program
from .sampler import Sampler, pause_seconds

_END_CHECK_SECONDS = 1.0


def main(arguments: List[str]) -> int:
    """Starts the sampling, or writes in the journal why it can't."""
    pid, path, every, extent, *command = arguments
    copier = Program(command)
    journal = Journal(path, (lambda data: copier.run(stdin=data)) if command else None, every=float(every))
    job = read_process(int(pid))
    # In a pid namespace that has the machine's /proc, our pids are those of other processes there.
    if not job or os.readlink("/proc/self") != str(os.getpid()):
        journal.append({"event": "unsampled", "time": now(), "reason": "the node's /proc does not show the job"})
        return 0
    journal.append()
    cgroup = find_cgroup({process.pid for process in ProcessTree(job.pid).members()})
    partial = extent == "partial" or os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
    sampler = Sampler(job.pid, os.environ, partial, cgroup)
    sampler.start_counting()
    _detach()
    try:
        _sample_until_end(job, sampler, journal, float(every))
    except Exception as error:
        journal.append({"event": "unsampled", "time": now(), "reason": f"the sampler failed with {error!r}"})
    return 0


def _detach() -> None:
    """Returns in a process that is not the job's child, holds none of its files, and ignores its signals."""
    for number in set(range(1, signal.NSIG)) - {signal.SIGCHLD}:
        # Some can't be ignored.
        with contextlib.suppress(OSError):
            signal.signal(number, signal.SIG_IGN)
    if os.fork():
        os._exit(0)
    os.setsid()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            # One of them was the listing's own.
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _sample_until_end(job: Process, sampler: Sampler, journal: Journal, every: float) -> None:
    began = time.monotonic()
    due = began + pause_seconds(0, every)
    while True:
        time.sleep(max(0, min(due - time.monotonic(), _END_CHECK_SECONDS)))
        present = read_again(job)
        # A program whose first thread has ended is a zombie too, while its others work on.
        if not present or (present.state == "Z" and read_numbers(f"/proc/{job.pid}/status").get("Threads", 1) == 1):
            return
        if time.monotonic() >= due:
            journal.append(sampler.take())
            # The samples that were missed while the job was suspended are not made up for.
            pause = pause_seconds(due - began, every)
            due = max(due + pause, time.monotonic() + pause / 2)
