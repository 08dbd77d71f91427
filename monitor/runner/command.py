"""Runs one command to its end within its limits, in a process that has no other children and adopts its orphans."""

import errno
import os
import resource
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, Callable, Dict, List, NamedTuple, Optional

from .journal import Journal, Line
from .memory import MemoryMeter, memory_bytes, peak_bytes
from .orphans import own_descendants, signal_all, stop_all
from .processes import ProcessTree
from .sampler import Sampler, pause_seconds

# Why a command has ended, if not by itself.
UNSTARTED, STOPPED, OUT_OF_MEMORY, OUT_OF_TIME = "unstarted", "stopped", "out of memory", "timeout"
# From SIGTERM to SIGKILL.
GRACE_SECONDS = 5
# Put before a script with no #! line, which a shell then runs, as it does on a cluster.
THROUGH_SHELL = (b"/bin/sh", b"-c", b'exec "$@"', b"sh")
_SHORTEST_PAUSE_SECONDS = 0.05
_MEMORY_PAUSE_SECONDS = 0.5


class CommandSpec(NamedTuple):
    """What to run, and how. A limit of 0 is none."""

    words: List[str]
    env: Dict[str, str]
    workdir: str
    umask: int
    stdout: str
    stderr: str
    memory_bytes: int
    # The time for which it is suspended does not count.
    wall_seconds: int
    sample_seconds: int
    sample_journal: str
    grace_seconds: int = GRACE_SECONDS


class Limits(NamedTuple):
    """What a command may use. A limit of 0 is none."""

    memory_bytes: int
    wall_seconds: int
    # From SIGTERM to SIGKILL, when it is stopped or out of time.
    grace_seconds: int


class Sampling(NamedTuple):
    """How a command is sampled."""

    every: int
    # The command's variables, which name its GPUs.
    env: Dict[str, str]
    keep: Callable[[Line], object]


class Command:
    """A command that has been started. Its owner calls `advance` at each SIGCHLD, and after `pause` at the latest.

    It is over when all of its processes are gone. Those that the first one leaves behind are ended.
    """

    def __init__(self, pid: int, own_tree: ProcessTree, limits: Limits, sampling: Optional[Sampling]) -> None:
        """`pid` is a child that the calling process has just started, and `own_tree` is that of the calling process."""
        self.pid, self._own_tree, self._limits, self._sampling = pid, own_tree, limits, sampling
        self._began = time.monotonic()
        # When the first process was found to have ended.
        self._ended_at: Optional[float] = None
        self._suspended_at: Optional[float] = None
        self._kill_at: Optional[float] = None
        self._cause: Optional[str] = None
        self._status = self._peak_bytes = 0
        self._cpu_seconds = 0.0
        self._meter, self._measure_at = MemoryMeter(), self._began + _SHORTEST_PAUSE_SECONDS
        self._sampler = Sampler(pid, sampling.env) if sampling else None
        self._sample_at = self._began + (pause_seconds(0, sampling.every) if sampling else 0)

    @property
    def has_first_ended(self) -> bool:
        return self._ended_at is not None

    def pause(self) -> float:
        """Returns how long it can be left alone."""
        if self._kill_at is not None or self._ended_at is not None:
            return _SHORTEST_PAUSE_SECONDS
        due = min(self._measure_at, self._sample_at) if self._sampler else self._measure_at
        return max(due - time.monotonic(), 0)

    def advance(self, patience_seconds: float = 0) -> bool:
        """Reaps, measures and enforces the limits, and returns whether the command is over.

        The processes that the first one leaves behind have `patience_seconds` in which to end by themselves.
        """
        if not self._reap():
            return True
        now, limits = time.monotonic(), self._limits
        if self._kill_at is not None:
            if now >= self._kill_at:
                signal_all(own_descendants(), signal.SIGKILL)
        elif self._ended_at is not None:
            if now >= self._ended_at + patience_seconds:
                self.stop(None)
        elif limits.wall_seconds and self._run_seconds() >= limits.wall_seconds:
            self.stop(OUT_OF_TIME)
        elif now >= self._measure_at:
            self._measure_memory()
        if self._ended_at is None and now >= self._sample_at:
            self._take_sample()
        return False

    def stop(self, cause: Optional[str]) -> None:
        """Begins to end all of its processes. The first cause stands, and there is none if it has ended by itself."""
        if self._kill_at is None:
            self._reap()
            self._cause = cause if self._ended_at is None else None
            grace_seconds = 0 if cause == OUT_OF_MEMORY else self._limits.grace_seconds
            if not self._cause:
                grace_seconds = min(grace_seconds, GRACE_SECONDS)
            self._kill_at = time.monotonic() + grace_seconds
            signal_all(own_descendants(), signal.SIGTERM if grace_seconds else signal.SIGKILL)
            self.resume()

    def suspend(self) -> None:
        if self._kill_at is None and self._suspended_at is None:
            stop_all(own_descendants)
            self._suspended_at = time.monotonic()

    def resume(self) -> None:
        if self._suspended_at is not None:
            self.leave_out(time.monotonic() - self._suspended_at)
            self._suspended_at = None
            # Children first, or a shell would see that its child has stopped.
            signal_all(reversed(own_descendants()), signal.SIGCONT)

    def leave_out(self, seconds: float) -> None:
        """Takes a time for which it was suspended off its wall time."""
        self._began = min(self._began + seconds, time.monotonic())

    def result(self) -> Dict[str, Any]:
        """Returns how it ended and what it used."""
        was_killed = os.WIFSIGNALED(self._status)
        return {
            "cause": self._cause,
            "exit_code": 0 if was_killed else os.WEXITSTATUS(self._status),
            "signal": os.WTERMSIG(self._status) if was_killed else 0,
            "wall_seconds": self._run_seconds(),
            "cpu_seconds": self._cpu_seconds,
            "memory_bytes": self._peak_bytes,
        }

    def _run_seconds(self) -> float:
        return (self._suspended_at or time.monotonic()) - self._began

    def _reap(self) -> bool:
        """Reaps the processes that have ended, and returns whether any is left."""
        while True:
            try:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return False
            if not ended:
                return True
            is_first = ended.si_pid == self.pid and self._ended_at is None
            if is_first:
                # Until it is reaped, /proc has its final figures.
                self._take_sample()
            _, status, usage = os.wait4(ended.si_pid, 0)
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            # A child's peak begins at our own size, so only a larger one is its own.
            if usage.ru_maxrss > 1.1 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                self._peak_bytes = max(self._peak_bytes, usage.ru_maxrss * 1024)
            if is_first:
                self._status, self._ended_at = status, time.monotonic()

    def _measure_memory(self) -> None:
        began, limit = time.monotonic(), self._limits.memory_bytes
        members = [each for each in self._own_tree.members() if each.pid != os.getpid()]
        used = self._meter.read(members)
        self._peak_bytes = max(self._peak_bytes, used, *map(peak_bytes, members))
        # The meter estimates, and a job is killed only on the exact figure.
        if limit and used > limit and memory_bytes(members) > limit:
            self.stop(OUT_OF_MEMORY)
        now = time.monotonic()
        # Often at first, so that a short job is measured too, and less often if there is much to measure.
        usual = min(max(now - self._began, _SHORTEST_PAUSE_SECONDS), _MEMORY_PAUSE_SECONDS)
        self._measure_at = now + max(usual, min(20 * (now - began), 4 * _MEMORY_PAUSE_SECONDS))

    def _take_sample(self) -> None:
        if self._sampler and self._sampling:
            self._sampling.keep(self._sampler.take())
            self._sample_at = time.monotonic() + pause_seconds(self._run_seconds(), self._sampling.every)


def start_command(spec: CommandSpec, own_tree: ProcessTree) -> Command:
    """Starts a command whose output and samples go to files of its own. Raises OSError if it can't."""
    process = _spawn(spec)
    # `Command` reaps it, so `subprocess` must never try to.
    process.returncode = 0
    journal = Journal(os.fsdecode(to_bytes(spec.sample_journal)), every=spec.sample_seconds)
    sampling = Sampling(spec.sample_seconds, spec.env, journal.append) if spec.sample_seconds else None
    return Command(process.pid, own_tree, Limits(spec.memory_bytes, spec.wall_seconds, spec.grace_seconds), sampling)


def unstarted_result(error: OSError) -> Dict[str, Any]:
    """Returns what stands for `Command.result` if the command could not be started."""
    return {"cause": UNSTARTED, "error": error_text(error), "wall_seconds": 0, "cpu_seconds": 0, "memory_bytes": 0}


def error_text(error: OSError) -> str:
    """Returns what went wrong, after the name of the file if there is one."""
    name = os.fsencode(error.filename or "").decode(errors="replace")
    # Python 3.6 repeats the name after the error's own words.
    words = os.strerror(error.errno) if error.errno else str(error)
    return f"{name}: {words}" if name else words


def _spawn(spec: CommandSpec) -> "subprocess.Popen[bytes]":
    os.umask(spec.umask)
    words = [to_bytes(word) for word in spec.words]
    with ExitStack() as files:
        os.chdir(to_bytes(spec.workdir))
        files.callback(os.chdir, "/")
        stdout = files.enter_context(create_output(spec.stdout))
        stderr = stdout if spec.stderr == spec.stdout else files.enter_context(create_output(spec.stderr))
        env = {to_bytes(name): to_bytes(value) for name, value in spec.env.items()}

        def start(words: List[bytes]) -> "subprocess.Popen[bytes]":
            # In a session of its own, a job that signals its whole process group reaches nobody else.
            return subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env, start_new_session=True
            )

        try:
            return start(words)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return start([*THROUGH_SHELL, *words])


def create_output(path: str) -> BinaryIO:
    """Opens a file for a command's output, and makes its folder if need be."""
    with suppress(FileExistsError):
        os.makedirs(os.path.dirname(to_bytes(path)) or b".")
    return open(to_bytes(path), "wb", buffering=0)


def to_bytes(text: str) -> bytes:
    """Returns text as UTF-8, whatever the locale that the runner was started in."""
    return text.encode(errors="surrogateescape")
