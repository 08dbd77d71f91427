"""Runs one command to its end within its limits, in a process that has no other children and adopts its orphans."""

import errno
import os
import resource
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, Dict, List, NamedTuple, Optional

from .journal import Journal
from .memory import MemoryMeter, memory_bytes, peak_bytes
from .orphans import own_descendants, signal_all, stop_all
from .processes import ProcessTree
from .sampler import Sampler, pause_seconds

# Why a command has ended, if not by itself.
UNSTARTED, STOPPED, OUT_OF_MEMORY, OUT_OF_TIME = "unstarted", "stopped", "out of memory", "timeout"
# From SIGTERM to SIGKILL.
GRACE_SECONDS = 5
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


class Command:
    """A command that has been started. Its owner calls `advance` at each SIGCHLD, and after `pause` at the latest.

    It is over when all of its processes are gone. Those that the first one leaves behind are ended.
    """

    def __init__(self, spec: CommandSpec, own_tree: ProcessTree) -> None:
        """Raises OSError if the command can't be started. `own_tree` is that of the calling process."""
        self._spec, self._own_tree = spec, own_tree
        self._process = _spawn(spec)
        self.pid = self._process.pid
        self._began = time.monotonic()
        self._suspended_at: Optional[float] = None
        self._kill_at: Optional[float] = None
        self._cause: Optional[str] = None
        self._status = self._peak_bytes = 0
        self._cpu_seconds = 0.0
        self._meter, self._measure_at = MemoryMeter(), self._began + _SHORTEST_PAUSE_SECONDS
        self._sampler = Sampler(self.pid, spec.env) if spec.sample_seconds else None
        self._samples = Journal(_path(spec.sample_journal), every=spec.sample_seconds)
        self._sample_at = self._began + pause_seconds(0, spec.sample_seconds)

    def pause(self) -> float:
        """Returns how long it can be left alone."""
        if self._kill_at is not None:
            return _SHORTEST_PAUSE_SECONDS
        due = min(self._measure_at, self._sample_at) if self._sampler else self._measure_at
        return max(due - time.monotonic(), 0)

    def advance(self) -> bool:
        """Reaps, measures and enforces the limits, and returns whether the command is over."""
        if not self._reap():
            return True
        now, spec = time.monotonic(), self._spec
        if self._kill_at is not None:
            if now >= self._kill_at:
                signal_all(own_descendants(), signal.SIGKILL)
        elif self._process.returncode is not None:
            self.stop(None)
        elif spec.wall_seconds and self._run_seconds() >= spec.wall_seconds:
            self.stop(OUT_OF_TIME)
        elif now >= self._measure_at:
            self._measure_memory()
        if self._process.returncode is None and now >= self._sample_at:
            self._take_sample()
        return False

    def stop(self, cause: Optional[str], grace_seconds: float = GRACE_SECONDS) -> None:
        """Begins to end all of its processes. The first cause stands, and there is none if it has ended by itself."""
        if self._kill_at is None:
            self._reap()
            self._cause = cause if self._process.returncode is None else None
            self._kill_at = time.monotonic() + grace_seconds
            signal_all(own_descendants(), signal.SIGTERM if grace_seconds else signal.SIGKILL)
            self.resume()

    def suspend(self) -> None:
        if self._kill_at is None and self._suspended_at is None:
            stop_all(own_descendants)
            self._suspended_at = time.monotonic()

    def resume(self) -> None:
        if self._suspended_at is not None:
            self._began += time.monotonic() - self._suspended_at
            self._suspended_at = None
            # Children first, or a shell would see that its child has stopped.
            signal_all(reversed(own_descendants()), signal.SIGCONT)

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
            is_first = ended.si_pid == self.pid and self._process.returncode is None
            if is_first:
                # Until it is reaped, /proc has its final figures.
                self._take_sample()
            _, status, usage = os.wait4(ended.si_pid, 0)
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            # A child's peak begins at our own size, so only a larger one is its own.
            if usage.ru_maxrss > 1.1 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                self._peak_bytes = max(self._peak_bytes, usage.ru_maxrss * 1024)
            if is_first:
                self._status = self._process.returncode = status

    def _measure_memory(self) -> None:
        began, limit = time.monotonic(), self._spec.memory_bytes
        members = [each for each in self._own_tree.members() if each.pid != os.getpid()]
        used = self._meter.read(members)
        self._peak_bytes = max(self._peak_bytes, used, *map(peak_bytes, members))
        # The meter estimates, and a job is killed only on the exact figure.
        if limit and used > limit and memory_bytes(members) > limit:
            self.stop(OUT_OF_MEMORY, grace_seconds=0)
        now = time.monotonic()
        # Often at first, so that a short job is measured too, and less often if there is much to measure.
        usual = min(max(now - self._began, _SHORTEST_PAUSE_SECONDS), _MEMORY_PAUSE_SECONDS)
        self._measure_at = now + max(usual, min(20 * (now - began), 4 * _MEMORY_PAUSE_SECONDS))

    def _take_sample(self) -> None:
        if self._sampler:
            self._samples.append(self._sampler.take())
            self._sample_at = time.monotonic() + pause_seconds(self._run_seconds(), self._spec.sample_seconds)


def unstarted_result(error: OSError) -> Dict[str, Any]:
    """Returns what stands for `Command.result` if the command could not be started."""
    name = os.fsencode(error.filename or "").decode(errors="replace")
    # Python 3.6 repeats the name after the error's own words.
    words = os.strerror(error.errno) if error.errno else str(error)
    text = f"{name}: {words}" if name else words
    return {"cause": UNSTARTED, "error": text, "wall_seconds": 0, "cpu_seconds": 0, "memory_bytes": 0}


def _spawn(spec: CommandSpec) -> "subprocess.Popen[bytes]":
    os.umask(spec.umask)
    words = [_bytes(word) for word in spec.words]
    with ExitStack() as files:
        os.chdir(_bytes(spec.workdir))
        files.callback(os.chdir, "/")
        stdout = files.enter_context(_create(spec.stdout))
        stderr = stdout if spec.stderr == spec.stdout else files.enter_context(_create(spec.stderr))
        env = {_bytes(name): _bytes(value) for name, value in spec.env.items()}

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
            # A script with no #! line, which a shell runs, as it does on a cluster.
            return start([b"/bin/sh", b"-c", b'exec "$@"', b"sh", *words])


def _create(path: str) -> BinaryIO:
    """Opens a file for a command's output, and makes its folder if need be."""
    with suppress(FileExistsError):
        os.makedirs(os.path.dirname(_bytes(path)))
    return open(_bytes(path), "wb", buffering=0)


def _bytes(text: str) -> bytes:
    """Returns text as UTF-8, whatever the locale that the runner was started in."""
    return text.encode(errors="surrogateescape")


def _path(text: str) -> str:
    return os.fsdecode(_bytes(text))
