"""Reaches a shell through a child process, such as the user's own `ssh`."""

import asyncio
import contextlib
import os
import signal
import socket
from typing import Self

from monitor.hosts.scripts import HostLost

READ_BYTES = 1024 * 1024
_EXIT_SECONDS = 1

_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ProcessPipe:
    """A `Pipe` to a child process."""

    def __init__(self, process: asyncio.subprocess.Process, to_it: _Stream, from_it: _Stream) -> None:
        self._process = process
        _, self._writer = to_it
        # Only its writer can close the socket that we read from.
        self._reader, self._reader_end = from_it

    @classmethod
    async def start(cls, program: str, *arguments: str, **variables: str) -> Self:
        """Starts the program, with these variables added to its environment."""
        # With pipes, waiting for the process would also wait for every child that inherited them. With one socket for
        # both ways, input that it never read would cost us its last output.
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            try:
                pairs = [socket.socketpair() for _ in range(2)]
                to_it, from_it = (ours.enter_context(pair[0]) for pair in pairs)
                stdin, stdout = (theirs.enter_context(pair[1]).fileno() for pair in pairs)
                # A session of its own has no terminal to prompt on, and does not get our Ctrl-C.
                process = await asyncio.create_subprocess_exec(
                    program,
                    *arguments,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout,
                    start_new_session=True,
                    env=os.environ | variables,
                )
            except OSError as error:
                raise HostLost(f"Can't run {program}: {error.strerror}.") from None
            ours.pop_all()
        streams = [await asyncio.open_connection(sock=end, limit=READ_BYTES) for end in (to_it, from_it)]
        return cls(process, *streams)

    def write(self, data: bytes) -> None:
        self._writer.write(data)

    async def read(self) -> bytes:
        return await self._reader.read(READ_BYTES)

    async def close(self) -> None:
        self._writer.transport.abort()
        self._reader_end.transport.abort()
        try:
            # At the end of its input, the shell stops the scripts that it is running.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    await self._process.wait()
        finally:
            if self._process.returncode is None:
                kill_group(self._process.pid)
        await self._process.wait()


def kill_group(leader: int) -> None:
    """Kills what is left of a child's process group."""
    # macOS denies it for a group in which all have exited.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
