"""A shell at the other end of a child process: `sh` itself, or the user's own `ssh`."""

import asyncio
import contextlib
import os
import signal
import socket
from typing import Self

from monitor.hosts.shell import HostLost

READ_BYTES = 1024 * 1024
_EXIT_SECONDS = 1


class ProcessPipe:
    def __init__(
        self, process: asyncio.subprocess.Process, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._process, self._reader, self._writer = process, reader, writer

    @classmethod
    async def start(cls, program: str, *arguments: str, name: str = "", **variables: str) -> Self:
        # With pipes, waiting for the process would also wait for every child that inherited them.
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                # A session of its own has no terminal to prompt on, and does not get our Ctrl-C.
                process = await asyncio.create_subprocess_exec(
                    name or program, *arguments, executable=program,
                    stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=theirs.fileno(),
                    start_new_session=True, env=os.environ | variables,
                )  # fmt: skip
            except OSError as error:
                ours.close()
                raise HostLost(f"Can't run {program}: {error.strerror}.") from None
        return cls(process, *await asyncio.open_connection(sock=ours, limit=READ_BYTES))

    def is_closed(self) -> bool:
        return self._process.returncode is not None

    def write(self, data: bytes) -> None:
        self._writer.write(data)

    async def read(self) -> bytes:
        try:
            return await self._reader.read(READ_BYTES)
        except ConnectionError:
            return b""

    async def close(self) -> None:
        self._writer.transport.abort()
        try:
            # At the end of its input, the shell stops the script that it is running.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    await self._process.wait()
        finally:
            if self._process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()


async def open_local_shell() -> ProcessPipe:
    return await ProcessPipe.start("sh", "-s")
