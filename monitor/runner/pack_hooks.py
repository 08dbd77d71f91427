"""Runs the commands that come once in an allocation, around its tasks. They print to the allocation's own output."""

import contextlib
import os
import signal
import subprocess
import time
from typing import Dict, List, Optional

from .journal import Line
from .pack_run import Ending, doubt_seconds
from .pack_slot import GRACE_SECONDS
from .slots import readable


def run_to_end(words: List[bytes], env: Dict[bytes, bytes]) -> Line:
    """Runs a command however near the allocation's end is, and returns its `exit_code` and `signal`."""
    # The command inherits this. Slurm sends SIGTERM more than once when it ends a job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return _end(_start(words, env).wait())


def run_unless_ending(words: List[bytes], env: Dict[bytes, bytes], ending: Ending) -> Optional[Line]:
    """Runs a command, and returns its `exit_code` and `signal`, or None if the allocation's end cut it short."""
    process = _start(words, env)
    while process.poll() is None:
        if ending.why():
            _stop(process)
            return None
        _pause(ending, 1)
    end = _end(process.returncode)
    believed_at = time.monotonic() + doubt_seconds({"event": "ended", **end})
    while time.monotonic() < believed_at and not ending.signals.is_ending:
        _pause(ending, 0.1)
    return None if ending.signals.is_ending else end


def describe(end: Line) -> Optional[str]:
    """Returns how a command failed, if it did."""
    if end["signal"]:
        return "was killed by signal {}".format(end["signal"])
    return "exited with code {}".format(end["exit_code"]) if end["exit_code"] else None


def _start(words: List[bytes], env: Dict[bytes, bytes]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(words, stdin=subprocess.DEVNULL, env=env, start_new_session=True)


def _end(code: int) -> Line:
    return {"exit_code": max(code, 0), "signal": max(-code, 0)}


def _pause(ending: Ending, seconds: float) -> None:
    readable([ending.signals.descriptor], seconds)
    ending.signals.clear()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    for number in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
