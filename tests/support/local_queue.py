"""Looks at the local queue's folder and processes from outside, and cleans up after a test of it."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

from monitor.runner.processes import read_process, read_processes, read_text
from tests.support.daemon import eventually

# A job whose descendants each try to leave it in another way. The file `pids` gets a line for each of the four.
ESCAPING_TREE = """
setsid sh -c 'echo $$ >>pids; exec sleep 600' &
(sh -c 'echo $$ >>pids; exec sleep 600' &)
(setsid sh -c 'echo $$ >>pids; exec sleep 600' &)
echo $$ >>pids; exec sleep 600
"""
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def queue_folder(home):
    return Path(home, ".local/state/jobtrail-local", os.uname().nodename)


def runner_processes(queue):
    """Returns the runner of the queue in this folder and then its slots."""
    found = [
        each for each in read_processes() if f"\0queue_runner\0{queue}\0" in read_text(f"/proc/{each.pid}/cmdline")
    ]
    return sorted(found, key=lambda each: each.parent in {other.pid for other in found})


async def kill_runner(queue, with_slots=False):
    """Kills the runner. With its slots, none of them gets the chance to notice another's end."""
    victims = runner_processes(queue)[: None if with_slots else 1]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in reversed(victims):
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim.pid, number)
    await eventually(lambda: not states(victim.pid for victim in victims))


def states(pids):
    """Returns the state letter of each of these processes that has not ended."""
    return [process.state for process in map(read_process, pids) if process and process.state != "Z"]


async def escaping_pids(workdir):
    """Waits until all of ESCAPING_TREE has started, and returns its pids."""
    path = workdir / "pids"
    await eventually(lambda: path.exists() and path.read_text().count("\n") == 4)
    return [int(word) for word in path.read_text().split()]


async def end_queue(queue):
    """Deletes the queue's folder, at which its runner ends all jobs and leaves, and checks that it logged no error."""
    errors = read_text(str(queue / "runner.log"))
    shutil.rmtree(queue, ignore_errors=True)
    await eventually(lambda: not runner_processes(queue), 60)
    assert not errors
