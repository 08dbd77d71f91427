"""What a slot does in an allocation of a pack: it runs one task at a time, and stores what the task prints.

A task prints into pipes. It so can't truncate what is stored, and a write that fails is seen whatever the task does.
"""

import contextlib
import os
import stat
import time
from typing import Any, BinaryIO, Dict, List, Optional

from .command import (
    OUT_OF_MEMORY,
    STOPPED,
    Command,
    Limits,
    Sampling,
    create_output,
    error_text,
    to_bytes,
    unstarted_result,
)
from .journal import Line
from .pack_folder import STREAMS, pause_to_gather
from .processes import ProcessTree
from .signals import Signals
from .slots import STOP, Message, Pipes, readable
from .spawn import Spawner

OUTPUT_LOST = "output lost"
# From SIGTERM to SIGKILL. It is short, since `--post-run` is still to come when an allocation ends.
GRACE_SECONDS = 2
# How long what a task leaves behind may go on printing, as the `tee` of `fit > >(tee log)` does.
_PATIENCE_SECONDS = 2
_PIECE_BYTES = 1024 * 1024
_PIPE_BYTES = 65536


class _Stream:
    """A task's stdout or stderr, on its way to the allocation's output or to a file of its own."""

    def __init__(self, name: str, own_file: Optional[BinaryIO]) -> None:
        self.name, self.own_file = name, own_file
        self.unwritten = bytearray()
        self.written_bytes = 0


class _Task:
    """A task that has been started. `lines` gathers what the runner has yet to be told for the index and journal."""

    def __init__(self, row: int, output: int) -> None:
        self._row, self._output = row, output
        self.lines: List[Line] = []
        # By the pipes that have not ended.
        self.open_streams: Dict[int, _Stream] = {}
        self._streams: List[_Stream] = []
        # The task's ends of the pipes. While we hold them too, its end wakes us once and not three times.
        self.writers: List[int] = []
        self._began = time.monotonic()
        self._write_at: Optional[float] = None
        self.error: Optional[OSError] = None
        self._is_output_full = False

    def add_stream(self, name: str, path: Optional[str]) -> None:
        """Makes a pipe for the task to print into."""
        self._streams.append(_Stream(name, create_output(path) if path else None))
        reading, writing = os.pipe()
        self.open_streams[reading] = self._streams[-1]
        self.writers.append(writing)

    def close_writers(self) -> None:
        while self.writers:
            os.close(self.writers.pop())

    def keep_sample(self, sample: Line) -> None:
        self.lines.append({**sample, "row": self._row})

    def read(self, ready: List[int]) -> None:
        """Takes what has been printed into those of its pipes that are ready, and writes what is due."""
        for pipe in [each for each in ready if each in self.open_streams]:
            data, stream = os.read(pipe, _PIPE_BYTES), self.open_streams[pipe]
            stream.unwritten += data
            if not data:
                os.close(pipe)
                del self.open_streams[pipe]
            elif stream.own_file or len(stream.unwritten) >= _PIECE_BYTES:
                self._write(stream)
            elif self._write_at is None:
                self._write_at = time.monotonic() + pause_to_gather(time.monotonic() - self._began)
        if self._write_at is not None and time.monotonic() >= self._write_at:
            self._write_at = None
            for stream in self._streams:
                self._write(stream)

    def finish(self) -> Message:
        """Stores the rest of its output once its processes are gone, and returns what that adds to its result."""
        # A process outside the task may have been handed a pipe, so its end is not waited for.
        for _ in range(_PIECE_BYTES // _PIPE_BYTES):
            ready = readable(list(self.open_streams), 0) if self.open_streams else []
            if not ready:
                break
            self.read(ready)
        self.close_writers()
        for pipe in self.open_streams:
            os.close(pipe)
        result: Message = {}
        for stream in self._streams:
            self._write(stream)
            if stream.written_bytes:
                result[stream.name + "_bytes"] = stream.written_bytes
            if stream.own_file:
                self._close(stream.own_file, result)
        if self.lines:
            result["lines"] = self.lines
        if self.error:
            result.update(cause=OUTPUT_LOST, error=error_text(self.error), is_output_full=self._is_output_full)
        return result

    def _close(self, file: BinaryIO, result: Message) -> None:
        try:
            # NFS may tell of a full disk only when the file is closed.
            with file:
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    result.setdefault("unsynced_folders", []).append(os.fsdecode(os.path.dirname(file.name) or "."))
        except OSError as error:
            self.error = self.error or error

    def _write(self, stream: _Stream) -> None:
        try:
            while stream.unwritten and not self.error:
                count = os.write(stream.own_file.fileno() if stream.own_file else self._output, stream.unwritten)
                if not stream.own_file:
                    # Other slots append too, so only the kernel knows where this went.
                    place = os.lseek(self._output, 0, os.SEEK_CUR) - count
                    self.lines.append(piece_line(self._row, stream.name, stream.written_bytes, place, count))
                stream.written_bytes += count
                del stream.unwritten[:count]
        except OSError as error:
            self.error, self._is_output_full = error, not stream.own_file
        stream.unwritten.clear()


def piece_line(row: int, stream: str, offset: int, place: int, count: int) -> Line:
    """Returns the index's line for bytes that are at `offset` of a task's stream and at `place` of the output."""
    # The script that finds a task's output relies on this order.
    return {"event": "printed", "row": row, "stream": STREAMS[stream], "offset": offset, "at": place, "bytes": count}


class TaskSlot:
    """Serves a runner. A task comes as its `row`, `words`, own `env`, and own `stdout` and `stderr` if it has any.

    The runner gets messages with `lines` while it runs, and then its result. The orders are STOP and OUT_OF_MEMORY.
    """

    def __init__(self, pipes: Pipes, settings: Dict[str, Any], env: Dict[bytes, bytes], output_path: str) -> None:
        self._pipes, self._env = pipes, env
        self._limits = Limits(settings["task_memory_bytes"], settings["task_wall_seconds"], GRACE_SECONDS)
        self._sample_seconds: int = settings["sample_seconds"]
        self._signals = Signals()
        self._signals.watch_scheduler()
        self._output = os.open(output_path, os.O_WRONLY | os.O_APPEND)
        self._spawner, self._own_tree = Spawner(env), ProcessTree(os.getpid())
        self._inbox: List[Any] = []
        # Tasks inherit this, so that a kernel that is short of memory kills one of them and not the runner.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "r+") as file:
            file.write(str(max(int(file.read()), 500)))

    def serve(self) -> None:
        """Runs tasks until the runner has gone, and then raises EOFError."""
        while True:
            while not self._inbox:
                self._inbox += self._pipes.receive()
            message = self._inbox.pop(0)
            # An order may come just too late for its task.
            if isinstance(message, dict):
                task = _Task(message["row"], self._output)
                try:
                    command = self._start(task, message)
                except OSError as error:
                    result = unstarted_result(error)
                else:
                    result = self._follow(task, command)
                result.update(task.finish())
                self._pipes.send(result)

    def _start(self, task: _Task, message: Message) -> Command:
        own_env = {to_bytes(name): to_bytes(value) for name, value in message["env"].items()}
        stdout, stderr = message.get("stdout"), message.get("stderr")
        task.add_stream("stdout", stdout)
        if not stderr or stderr != stdout:
            task.add_stream("stderr", stderr)
        words = [to_bytes(word) for word in message["words"]]
        # A suspension before now is not this task's.
        self._signals.suspended_seconds()
        pid = self._spawner.spawn(words, own_env, task.writers[0], task.writers[-1])
        sampling = None
        if self._sample_seconds:
            env = {os.fsdecode(name): os.fsdecode(value) for name, value in {**self._env, **own_env}.items()}
            sampling = Sampling(self._sample_seconds, env, task.keep_sample)
        return Command(pid, self._own_tree, self._limits, sampling)

    def _follow(self, task: _Task, command: Command) -> Message:
        signals, orders = self._signals, self._pipes.reading
        while True:
            while self._inbox:
                command.stop(STOPPED if self._inbox.pop(0) == STOP else OUT_OF_MEMORY)
            ready = readable([orders, signals.descriptor, *task.open_streams], command.pause())
            command.leave_out(signals.suspended_seconds())
            if signals.descriptor in ready:
                signals.clear()
            if orders in ready:
                self._inbox += self._pipes.receive()
            task.read(ready)
            if task.error:
                command.stop(OUTPUT_LOST)
            if command.advance(_PATIENCE_SECONDS if task.open_streams else 0):
                return command.result()
            if command.has_first_ended:
                task.close_writers()
            if task.lines:
                self._pipes.send({"lines": task.lines})
                task.lines = []
