"""Run scripts inside one long-lived `sh`.

The login shell, whichever it is, only ever sees `sh -s`, and its start-up files run once, not per command.
"""

import asyncio
import os
import secrets
import shlex
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from monitor.model.errors import SourceError

MAX_OUTPUT_BYTES = 512 * 1024 * 1024
# The host enforces a script's deadline. We give up this much later, when the host itself is not answering.
_GRACE_SECONDS = 5
_KILLED = 137


class Pipe(Protocol):
    """A running `sh -s`, with its stderr joined to its stdout. Methods raise SourceError."""

    def is_closed(self) -> bool: ...

    def write(self, data: bytes) -> None: ...

    async def read(self) -> bytes:
        """Empty at the end."""

    async def close(self) -> None: ...


OpenPipe = Callable[[], Awaitable[Pipe]]


class Result(NamedTuple):
    code: int
    output: bytes
    errors: str


class Shell:
    def __init__(self, open_pipe: OpenPipe) -> None:
        self._open_pipe = open_pipe
        self._pipe: Pipe | None = None
        self._turn = asyncio.Lock()

    async def run(self, script: str, *, doing: str, timeout: float = 60) -> Result:
        """Raises SourceError unless the script ran to its end. `doing` names it in the message."""
        mark = secrets.token_hex(16)
        # Arguments have a size limit and a here-document can make a file, so the script goes through a pipe.
        # `timeout` kills the script's whole process group, also when we are no longer there to ask.
        body = shlex.quote(f"{{ {script}\n}} </dev/null")
        framed = (
            f"printf %s {mark}; {{ errors=$(printf %s {body} | timeout -s KILL {timeout} sh 2>&1 >&3 3>&-); }} "
            f'3>&1 2>/dev/null; printf \'{mark}%s %s{mark}.\' "$?" "$errors"\n'
        )
        async with self._turn:
            if self._pipe and self._pipe.is_closed():
                await self.close()
            self._pipe = self._pipe or await self._open_pipe()
            try:
                async with asyncio.timeout(timeout + _GRACE_SECONDS):
                    self._pipe.write(os.fsencode(framed))
                    reply = await read_until(self._pipe, f"{mark}.".encode(), doing)
            except BaseException as error:
                # The rest of this reply would be taken for the start of the next.
                await self.close()
                if isinstance(error, TimeoutError):
                    raise SourceError(f"The host stopped answering during {doing}.") from None
                raise
        # What comes before the first mark is the chatter of start-up files.
        _, output, ending, _ = reply.split(mark.encode())
        code, _, errors = ending.decode(errors="replace").partition(" ")
        if int(code) == _KILLED:
            raise SourceError(f"No answer from {doing} within {timeout:g} s.")
        return Result(int(code), output, errors.strip())

    async def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            await pipe.close()


class ShellEnded(SourceError):
    def __init__(self, doing: str, last_words: bytes) -> None:
        super().__init__(f"The connection ended during {doing}.")
        self.last_words = last_words.decode(errors="replace")


async def read_until(pipe: Pipe, end: bytes, doing: str) -> bytes:
    reply = bytearray()
    while data := await pipe.read():
        reply += data
        if end in reply[-len(data) - len(end) :]:
            return bytes(reply)
        if len(reply) > MAX_OUTPUT_BYTES:
            raise SourceError(f"Over {MAX_OUTPUT_BYTES >> 20} MiB of output from {doing}. Watch fewer owners or logs.")
    raise ShellEnded(doing, bytes(reply[-4096:]))
