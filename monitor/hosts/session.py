"""Runs many scripts at once in one long-lived `sh` on another host.

The login shell, whichever it is, only ever sees `sh -s`, and its start-up files run once. Each script runs in the
background, so none waits for another. They share one stdout, where each line begins with its script's tag:

    TAG=PID    the script has begun, in this process group
    TAG:TEXT   a piece of its output
    TAG!TEXT   the exit code and stderr of a script whose output is streamed
    TAG.       it has ended
"""

import asyncio
import binascii
import contextlib
import itertools
import math
import os
import re
import secrets
import time
from collections.abc import AsyncGenerator, Callable
from typing import Protocol, Self

from monitor.hosts.scripts import (
    MAX_OUTPUT_BYTES,
    HostLost,
    ScriptFailed,
    ScriptResult,
    TooMuchOutput,
    TooSlow,
    invocation,
)
from monitor.model.errors import SourceError

# A host that has sent nothing for so long is asked for a sign of life, and then given up. SSH's own keepalives would
# not do, as those of a shared login belong to its ControlMaster.
PING_SECONDS = 5
SILENT_SECONDS = 20
# The answer to a ping comes after any script that is still being sent, for which this speed is allowed.
_SLOWEST_BYTES_PER_SECOND = 50_000
# The host enforces a script's deadline. We give up this much later, on a script that can't be killed.
_GRACE_SECONDS = 10
_KILLED = 137
_LAST_WORDS_BYTES = 4096
# A streamed script is stopped while this much of its output waits for its reader. What is on the way still arrives.
_UNREAD_BYTES = 4 * 1024 * 1024
_STREAM_SECONDS = 7 * 86400

# The inner `sh` takes our commands, and `timeout 0` gives it a process group. When it ends, as it does with the
# connection, the outer one signals that group.
_BEGIN = (
    "exec 3<&0; timeout 0 sh -c 'exec 3<&- 4>&1 2>/dev/null; echo {tag}.; exec sh -s' <&3 & "
    "wait $!; kill -s TERM -- -$! 2>/dev/null; exit\n"
)
# Arguments have a size limit and a here-document can make a file, so the script goes through a pipe. `timeout` gives it
# a process group, which is killed at the deadline, at the script's end, or at the signal that we have gone.
_START = (
    "{before}{{ {{ errors=$(trap : TERM; "
    "printf %s {stdin} | timeout -s KILL {timeout} sh {arguments} 2>&1 >&3 3>&- 4>&- & "
    "echo {tag}=$! >&4; wait $!; code=$?; kill -s KILL -- -$! $!; wait; exit $code); {ending} }} 3>&1 | "
    "{into_lines} | LC_ALL=C grep -aH --line-buffered --label={tag} ''; echo {tag}.; }} & job{number}=$!; "
    "unset script_input\n"
)
# A write of up to 4,096 bytes to a pipe is never mixed with another.
_ANY_BYTES = "base64 -w 4000"
_LINES_AS_THEY_COME = "stdbuf -oL fold -bw 4000"
# `base64` waits for a full block, or for the end of its input. `grep` fails when there is none left.
_BYTES_AS_THEY_COME = f"while dd bs=1M count=1 status=none | {_ANY_BYTES} | grep ''; do :; done"
_STREAM_ENDING = 'echo "{tag}!$? $(printf %s "$errors" | head -c 2000 | base64 -w 0)" >&4;'
_TAG_END = re.compile(rb"(\d+)([=:!.])")


class Pipe(Protocol):
    """The input and output of a running `sh -s`, with its stderr joined to its stdout."""

    def write(self, data: bytes) -> None: ...

    async def read(self) -> bytes:
        """Returns what output there is, or nothing at its end."""

    async def close(self) -> None: ...


class LoginFailed(Exception):
    """A login did not give a shell. Its text is what `ssh` said, or would have said."""


class _Script:
    """A script from when it is sent until the host says that it has ended."""

    def __init__(self, doing: str, limit: int = 0, on_lines: Callable[[list[bytes]], None] | None = None) -> None:
        self.doing, self.limit, self.on_lines = doing, limit, on_lines
        self.output = bytearray()
        self.group: int | None = None
        self.bytes_on_the_way = 0
        self.on_output: Callable[[], None] = lambda: None
        # Of a streamed script: its exit code and stderr.
        self.ending = b""
        # Done once nobody waits for more of the script. Its result is the error to raise, if there is one.
        self.outcome: asyncio.Future[SourceError | None] = asyncio.Future()

    def end(self, error: SourceError | None = None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(error)

    def take(self, text: bytes) -> None:
        if self.outcome.done():
            return
        if self.on_lines:
            self.on_lines([text])
            return
        try:
            self.output += binascii.a2b_base64(text, strict_mode=True)
        except binascii.Error:
            self.end(_garbled(self.doing))
        if len(self.output) > self.limit:
            self.end(TooMuchOutput(self.doing, self.limit))
        self.on_output()


class Session:
    """One `sh` on a host, which all the sources with that login share."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._token = pipe, secrets.token_hex(8)
        self._numbers = itertools.count(1)
        self._scripts: dict[int, _Script] = {}
        # `sh` remembers a job until it has been waited for.
        self._to_wait_for: list[int] = []
        self._last_words = b""
        self._answered = asyncio.Event()
        self._silent_seconds = 0
        self.is_open = True
        # By the monotonic clock: when the host was given up for its silence.
        self.given_up_at = -math.inf
        self._reading = asyncio.create_task(self._read())
        self._pinging: asyncio.Task[None] | None = None

    @classmethod
    async def begin(cls, pipe: Pipe) -> Self:
        """Returns a session once the shell behind the pipe answers. Raises LoginFailed with what came instead."""
        session = cls(pipe)
        try:
            pipe.write(_BEGIN.format(tag=f"{session._token}0").encode())
            await session._answered.wait()
            if not session.is_open:
                raise LoginFailed(session._last_words.decode(errors="replace").strip() or "the connection ended")
        except BaseException:
            await session.close()
            raise
        session._pinging = asyncio.create_task(session._keep_pinging())
        return session

    async def run(self, text: str, doing: str, timeout: float, limit: int, data: bytes | None = None) -> ScriptResult:
        """Runs a script and returns its result, or raises SourceError if it did not run to its end."""
        script, mark, began = _Script(doing, limit), secrets.token_hex(16), time.monotonic()
        try:
            ending = f'printf \'{mark}%s %s{mark}\' "$?" "$errors";'
            await self._follow(script, text, timeout, _ANY_BYTES, ending, data)
            result = _unframe(script.output, mark.encode(), doing)
        finally:
            # An error's traceback would keep it alive until the next try has filled another.
            script.output.clear()
        if result.code == _KILLED and time.monotonic() - began >= timeout:
            raise TooSlow(doing, timeout)
        return result

    async def stream(self, text: str, doing: str, is_live: bool, data: bytes | None) -> AsyncGenerator[bytes, None]:
        """Yields a script's stdout as it comes, and then raises ScriptFailed unless it exits 0."""
        script, changed, is_stopped = _Script(doing, MAX_OUTPUT_BYTES), asyncio.Event(), False

        def on_output() -> None:
            nonlocal is_stopped
            changed.set()
            # To stop reading the pipe would hold up every other script.
            if len(script.output) > _UNREAD_BYTES and script.group and not is_stopped:
                is_stopped = True
                self._signal(script, b"STOP")

        script.on_output, into_lines = on_output, _BYTES_AS_THEY_COME if is_live else _ANY_BYTES
        running = asyncio.create_task(self._follow(script, text, _STREAM_SECONDS, into_lines, _STREAM_ENDING, data))
        running.add_done_callback(lambda _: changed.set())
        try:
            while script.output or not running.done():
                await changed.wait()
                changed.clear()
                piece, script.output = bytes(script.output), bytearray()
                if is_stopped and not running.done():
                    is_stopped = False
                    self._signal(script, b"CONT")
                if piece:
                    yield piece
            running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
        code, _, errors = script.ending.partition(b" ")
        if not code.isdigit():
            raise _garbled(doing)
        if int(code):
            raise ScriptFailed(doing, int(code), binascii.a2b_base64(errors).decode(errors="replace"))

    async def listen(self, text: str, on_lines: Callable[[list[bytes]], None], seconds: float) -> None:
        """Runs a script for at most `seconds`, and calls `on_lines` with its lines as it prints them."""
        await self._follow(_Script("the wait for writes", on_lines=on_lines), text, seconds, _LINES_AS_THEY_COME, "")

    async def check(self, seconds: float) -> None:
        """Ends the session unless the host gives a sign of life within this time."""
        if not self.is_open:
            return
        self._answered.clear()
        self._ping()
        try:
            async with asyncio.timeout(seconds + self._sending_seconds()):
                await self._answered.wait()
        except TimeoutError:
            self._end("The host stopped answering")

    async def close_when_idle(self) -> None:
        """Lets the scripts that are under way finish, but for those that only listen, and then closes."""
        try:
            while waiting := [each for each in self._scripts.values() if not (each.on_lines or each.outcome.done())]:
                await asyncio.wait([script.outcome for script in waiting])
        finally:
            await self.close()

    async def close(self) -> None:
        self._end("The connection was closed")
        await asyncio.wait([self._reading])
        await self._pipe.close()

    async def _follow(
        self, script: _Script, text: str, timeout: float, into_lines: str, ending: str, data: bytes | None = None
    ) -> None:
        """Starts a script, and returns when it has ended. Kills it if we stop waiting before that."""
        if not self.is_open:
            raise HostLost(f"The connection ended before {script.doing}.")
        number = next(self._numbers)
        lines = [f"wait $job{ended}; unset job{ended}\n" for ended in self._to_wait_for]
        self._to_wait_for.clear()
        tag = f"{self._token}{number}"
        parts = invocation(text, data)._asdict() | {"ending": ending.format(tag=tag), "into_lines": into_lines}
        lines.append(_START.format(timeout=timeout, tag=tag, number=number, **parts))
        command = os.fsencode("".join(lines))
        self._scripts[number], script.bytes_on_the_way = script, len(command)
        self._pipe.write(command)
        try:
            await asyncio.wait([script.outcome], timeout=timeout + _GRACE_SECONDS + self._sending_seconds())
        finally:
            script.end(TooSlow(script.doing, timeout))
            if number in self._scripts:
                self._signal(script, b"KILL")
        if error := script.outcome.result():
            raise error

    def _signal(self, script: _Script, name: bytes) -> None:
        if script.group and self.is_open:
            self._pipe.write(b"kill -s %b -- -%d %d\n" % (name, script.group, script.group))

    def _ping(self) -> None:
        self._pipe.write(f"echo {self._token}0.\n".encode())

    def _sending_seconds(self) -> float:
        return sum(script.bytes_on_the_way for script in self._scripts.values()) / _SLOWEST_BYTES_PER_SECOND

    async def _keep_pinging(self) -> None:
        # Seconds are counted one by one, so that a time in which this process did not run is not held against the host.
        while self._silent_seconds < SILENT_SECONDS + self._sending_seconds():
            await asyncio.sleep(1)
            self._silent_seconds += 1
            if self._silent_seconds == PING_SECONDS:
                self._ping()
        self.given_up_at = time.monotonic()
        self._end("The host stopped answering")

    async def _read(self) -> None:
        unfinished, token = b"", self._token.encode()
        try:
            with contextlib.suppress(OSError):
                while data := await self._pipe.read():
                    *lines, unfinished = (unfinished + data).split(b"\n")
                    # No line of ours is that long.
                    unfinished = unfinished[-2 * _LAST_WORDS_BYTES :]
                    for line in lines:
                        # What comes before the tag is the chatter of start-up files.
                        if found := _TAG_END.match(tagged := line.partition(token)[2]):
                            self._take(int(found[1]), found[2], tagged[found.end() :])
                        else:
                            self._last_words = (self._last_words + line + b"\n")[-_LAST_WORDS_BYTES:]
            self._last_words += unfinished
        finally:
            self._end("The connection ended")

    def _take(self, number: int, kind: bytes, text: bytes) -> None:
        self._silent_seconds = 0
        self._answered.set()
        if not (script := self._scripts.get(number)):
            return
        if kind == b":":
            script.take(text)
        elif kind == b"!":
            script.ending = text
        elif kind == b".":
            self._to_wait_for.append(number)
            self._scripts.pop(number).end()
        elif text.isdigit():
            script.group, script.bytes_on_the_way = int(text), 0
            if script.outcome.done():
                self._signal(script, b"KILL")

    def _end(self, why: str) -> None:
        """Fails every script that is under way. The pipe is left for `close`."""
        if not self.is_open:
            return
        self.is_open = False
        self._answered.set()
        for task in filter(None, [self._reading, self._pinging]):
            task.cancel()
        for script in self._scripts.values():
            script.end(HostLost(f"{why} during {script.doing}."))
        self._scripts.clear()


def _unframe(reply: bytearray, mark: bytes, doing: str) -> ScriptResult:
    """Takes apart a reply of the form `output MARK code errors MARK`."""
    try:
        end = reply.index(mark)
        ending, _ = reply[end + len(mark) :].split(mark)
        code, _space, errors = ending.decode(errors="replace").partition(" ")
        return ScriptResult(int(code), bytes(memoryview(reply)[:end]), errors.strip())
    except ValueError:
        raise _garbled(doing) from None


def _garbled(doing: str) -> SourceError:
    return SourceError(f"The host's `sh` gave a garbled answer during {doing}. The host needs GNU coreutils and grep.")
