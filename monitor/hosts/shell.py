"""Runs scripts inside one long-lived `sh`.

The login shell, whichever it is, only ever sees `sh -s`, and its start-up files run once, not per command.
"""

import asyncio
import contextlib
import os
import secrets
import shlex
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, Protocol

from monitor.model.errors import SourceError

MAX_OUTPUT_BYTES = 256 * 1024 * 1024
# The host enforces a script's deadline. We give up this much later, when the host itself is not answering.
_GRACE_SECONDS = 10
_KILLED = 137
_LISTENING = "the wait for writes"

# Arguments have a size limit and a here-document can make a file, so the script goes through a pipe. `timeout` gives it
# a process group, which is killed at the deadline, at the script's end, or when `read` finds that we have gone.
# The group is killed first: a login that is killed halfway through must not leave the script without its `timeout`.
# The reply is MARK:output MARKcode errors MARK. and only its last mark is followed by a dot, whatever the output.
_FRAME = (
    "printf %s {mark}:; {{ errors=$("
    "printf %s {body} | timeout -s KILL {timeout} sh 2>&1 >&3 3>&- 4<&- & job=$!; "
    "{{ read -r _; kill -s KILL -- -$job $job; }} <&4 & "
    "wait $job; code=$?; kill -s KILL -- $! -$job; wait; exit $code"
    '); }} 3>&1 4<&0 2>/dev/null; printf \'{mark}%s %s{mark}.\' "$?" "$errors"\n'
)


class HostLost(SourceError):
    """The host can't be reached, as opposed to one script failing on it."""

    def __init__(self, message: str, last_output: bytes = b"") -> None:
        super().__init__(message)
        self.last_output = last_output.decode(errors="replace")


class TooMuchOutput(SourceError):
    """A script printed more than its limit."""


class Pipe(Protocol):
    """The input and output of a running `sh -s`, with its stderr joined to its stdout. Methods raise HostLost."""

    def write(self, data: bytes) -> None: ...

    async def read(self) -> bytes:
        """Returns what output there is, or nothing at its end."""

    def is_closed(self) -> bool: ...

    async def close(self) -> None: ...


OpenPipe = Callable[[], Awaitable[Pipe]]


class ScriptResult(NamedTuple):
    """A script's exit code, stdout and stderr."""

    code: int
    output: bytes
    errors: str


class Shell:
    """Runs one script at a time in an `sh`, which it opens when first needed and again after it is lost."""

    def __init__(self, open_pipe: OpenPipe) -> None:
        self._open_pipe = open_pipe
        self._pipe: Pipe | None = None
        self._lock = asyncio.Lock()
        self._listener: _Listener | None = None

    async def run(self, script: str, *, doing: str, timeout: float = 60, limit: int = MAX_OUTPUT_BYTES) -> ScriptResult:
        """Runs a script and returns its result, or raises SourceError if it did not run to its end.

        `doing` names the script in error messages, and `limit` is the most output to take, in bytes.
        """
        self.stop_listening()
        async with self._lock:
            pipe = await self._open()
            began = time.monotonic()
            async with self._running(pipe, script, doing, timeout) as mark:
                reply = await read_until(pipe, mark + b".", doing, limit)
        result = _unframe(reply, mark, doing)
        if result.code == _KILLED and time.monotonic() - began >= timeout:
            raise SourceError(f"No answer from {doing} within {timeout:g} s.")
        return result

    async def listen(self, script: str, on_lines: Callable[[list[bytes]], None], seconds: float) -> bool:
        """Runs a script for at most `seconds`, and calls `on_lines` with its lines as it prints them.

        Any other use of the shell stops it. Returns whether it was stopped. Its first line has our mark in front.
        """
        self._listener = listener = _Listener(on_lines)
        async with self._lock:
            try:
                pipe = await self._open()
                async with self._running(pipe, script, _LISTENING, seconds) as mark:
                    await listener.read_lines(pipe, mark + b".")
            finally:
                self._listener = None
        return listener.is_stopped

    def stop_listening(self) -> None:
        """Stops the script that `listen` is running, if there is one."""
        if self._listener:
            self._listener.stop()

    async def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            await pipe.close()

    async def _open(self) -> Pipe:
        if self._pipe and self._pipe.is_closed():
            await self.close()
        self._pipe = self._pipe or await self._open_pipe()
        return self._pipe

    @contextlib.asynccontextmanager
    async def _running(self, pipe: Pipe, script: str, doing: str, timeout: float) -> AsyncIterator[bytes]:
        """Starts a script and gives the mark that frames its reply. The block must read all of that reply."""
        mark = secrets.token_hex(16)
        framed = _FRAME.format(mark=mark, body=shlex.quote(f"{{ {script}\n}} </dev/null"), timeout=timeout)
        try:
            async with asyncio.timeout(timeout + _GRACE_SECONDS):
                pipe.write(os.fsencode(framed))
                yield mark.encode()
        except BaseException as error:
            # The rest of this reply would be taken for the start of the next.
            await self.close()
            if isinstance(error, TimeoutError):
                raise HostLost(f"The host stopped answering during {doing}.") from None
            raise


class _Listener:
    """Reads the lines of one long-running script without keeping them, and can stop that script."""

    def __init__(self, on_lines: Callable[[list[bytes]], None]) -> None:
        self._on_lines = on_lines
        # Set once the script has begun.
        self._pipe: Pipe | None = None
        self.is_stopped = False

    async def read_lines(self, pipe: Pipe, end: bytes) -> None:
        unfinished = b""
        while end not in unfinished:
            data = await pipe.read()
            if not data:
                raise HostLost(f"The connection ended during {_LISTENING}.")
            if self.is_stopped and not self._pipe:
                pipe.write(b"\n")
            self._pipe = pipe
            *lines, unfinished = (unfinished + data).split(b"\n")
            if lines:
                self._on_lines(lines)

    def stop(self) -> None:
        # A line ends the frame's `read`, and so the script. Sent before that has begun, `sh` would take it itself.
        if self._pipe and not self.is_stopped and not self._pipe.is_closed():
            self._pipe.write(b"\n")
        self.is_stopped = True


async def read_until(pipe: Pipe, end: bytes, doing: str, limit: int = MAX_OUTPUT_BYTES) -> bytearray:
    """Reads from the pipe until `end` has come, and returns all that was read."""
    reply = bytearray()
    try:
        while data := await pipe.read():
            reply += data
            if end in reply[-len(data) - len(end) :]:
                return reply
            if len(reply) > limit:
                raise TooMuchOutput(f"Over {limit >> 20} MiB of output from {doing}. Follow fewer logs.")
        raise HostLost(f"The connection ended during {doing}.", bytes(reply[-4096:]))
    except BaseException:
        # The error's traceback would keep it alive until the next try has filled another.
        reply.clear()
        raise


def _unframe(reply: bytearray, mark: bytes, doing: str) -> ScriptResult:
    """Takes a reply apart at the marks that `_FRAME` put in it."""
    try:
        # What comes before the first mark is the chatter of start-up files.
        start = reply.index(mark + b":") + len(mark) + 1
        end = reply.index(mark, start)
        ending, _ = reply[end + len(mark) :].split(mark)
        code, _space, errors = ending.decode(errors="replace").partition(" ")
        return ScriptResult(int(code), bytes(memoryview(reply)[start:end]), errors.strip())
    except ValueError:
        raise SourceError(f"The host's `sh` gave a garbled answer during {doing}.") from None
