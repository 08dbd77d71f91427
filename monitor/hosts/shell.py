"""Run scripts inside one long-lived `sh`.

The login shell, whichever it is, only ever sees `sh -s`, and its start-up files run once, not per command.
"""

import asyncio
import os
import secrets
import shlex
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from monitor.model.errors import SourceError

MAX_OUTPUT_BYTES = 256 * 1024 * 1024
# The host enforces a script's deadline. We give up this much later, when the host itself is not answering.
_GRACE_SECONDS = 10
_KILLED = 137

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

    def __init__(self, message: str, last_words: bytes = b"") -> None:
        super().__init__(message)
        self.last_words = last_words.decode(errors="replace")


class TooMuchOutput(SourceError):
    pass


class ByteStream(Protocol):
    def write(self, data: bytes) -> None: ...

    async def read(self) -> bytes:
        """Empty at the end."""


class Pipe(ByteStream, Protocol):
    """A running `sh -s`, with its stderr joined to its stdout. Methods raise HostLost."""

    def is_closed(self) -> bool: ...

    async def close(self) -> None: ...


OpenPipe = Callable[[], Awaitable[Pipe]]


class ScriptResult(NamedTuple):
    code: int
    output: bytes
    errors: str


class Shell:
    def __init__(self, open_pipe: OpenPipe) -> None:
        self._open_pipe = open_pipe
        self._pipe: Pipe | None = None
        self._turn = asyncio.Lock()
        self._listener: _Listener | None = None

    async def run(self, script: str, *, doing: str, timeout: float = 60, limit: int = MAX_OUTPUT_BYTES) -> ScriptResult:
        """Raises SourceError unless the script ran to its end. `doing` names it in the message."""
        self.stop_listening()
        async with self._turn:
            pipe = await self._open()
            began = time.monotonic()
            result = await self._converse(pipe, script, doing, timeout, limit)
        if result.code == _KILLED and time.monotonic() - began >= timeout:
            raise SourceError(f"No answer from {doing} within {timeout:g} s.")
        return result

    async def listen(self, script: str, heard: Callable[[], None], seconds: float) -> bool:
        """Calls `heard` whenever the script prints a line.

        Any other use of the shell stops it. Returns whether it was stopped.
        """
        self._listener = listener = _Listener(heard)
        async with self._turn:
            try:
                listener.pipe = await self._open()
                await self._converse(listener, script, "the wait for writes", seconds, MAX_OUTPUT_BYTES)
            finally:
                self._listener = None
        return listener.is_stopped

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.stop()

    async def _open(self) -> Pipe:
        if self._pipe and self._pipe.is_closed():
            await self.close()
        self._pipe = self._pipe or await self._open_pipe()
        return self._pipe

    async def _converse(self, pipe: ByteStream, script: str, doing: str, timeout: float, limit: int) -> ScriptResult:
        mark = secrets.token_hex(16)
        framed = _FRAME.format(mark=mark, body=shlex.quote(f"{{ {script}\n}} </dev/null"), timeout=timeout)
        try:
            async with asyncio.timeout(timeout + _GRACE_SECONDS):
                pipe.write(os.fsencode(framed))
                reply = await read_until(pipe, f"{mark}.".encode(), doing, limit)
        except BaseException as error:
            # The rest of this reply would be taken for the start of the next.
            await self.close()
            if isinstance(error, TimeoutError):
                raise HostLost(f"The host stopped answering during {doing}.") from None
            raise
        return _unframe(reply, mark.encode(), doing)

    async def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            await pipe.close()


class _Listener:
    """Stands between a shell and its pipe for one script."""

    pipe: Pipe

    def __init__(self, heard: Callable[[], None]) -> None:
        self._heard = heard
        self._has_begun = self.is_stopped = False

    def write(self, data: bytes) -> None:
        self.pipe.write(data)

    async def read(self) -> bytes:
        data = await self.pipe.read()
        if self.is_stopped and not self._has_begun:
            self.pipe.write(b"\n")
        self._has_begun = True
        if b"\n" in data:
            self._heard()
        return data

    def stop(self) -> None:
        # A line ends the frame's `read`, and so the script. Sent before that has begun, `sh` would take it itself.
        if self._has_begun and not self.is_stopped and not self.pipe.is_closed():
            self.pipe.write(b"\n")
        self.is_stopped = True


async def read_until(pipe: ByteStream, end: bytes, doing: str, limit: int = MAX_OUTPUT_BYTES) -> bytearray:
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
    try:
        # What comes before the first mark is the chatter of start-up files.
        start = reply.index(mark + b":") + len(mark) + 1
        end = reply.index(mark, start)
        ending, _ = reply[end + len(mark) :].split(mark)
        code, _space, errors = ending.decode(errors="replace").partition(" ")
        return ScriptResult(int(code), bytes(memoryview(reply)[start:end]), errors.strip())
    except ValueError:
        raise SourceError(f"The host's `sh` gave a garbled answer during {doing}.") from None
