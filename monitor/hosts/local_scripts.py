"""Runs a script on this machine, with nothing but a POSIX `sh`."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping

from monitor.hosts.process import READ_BYTES, kill_group
from monitor.hosts.scripts import (
    MAX_OUTPUT_BYTES,
    HostLost,
    ScriptFailed,
    ScriptResult,
    TooMuchOutput,
    TooSlow,
    invocation,
)

# We hold its stdin open. If we are killed, `read` returns, and the script's process group is killed too.
_FRAME = (
    "{before}exec 3<&0 4>&2 2>/dev/null; {{ read -r _; kill -s KILL 0; }} <&3 >/dev/null 4>&- & "
    "printf %s {stdin} | (exec /bin/sh {arguments} 2>&4 3<&- 4>&-); code=$?; kill -s KILL $!; wait; exit $code\n"
)
_EXIT_SECONDS = 1


async def run_here(
    script: str,
    *,
    doing: str,
    timeout: float = 60,
    limit: int = MAX_OUTPUT_BYTES,
    variables: Mapping[str, str] | None = None,
    data: bytes | None = None,
) -> ScriptResult:
    """Runs a script with these variables added, and returns its result. Nothing that it started outlives it."""
    child = _Child(limit)
    try:
        # A session of its own has no terminal to prompt on, and does not get our Ctrl-C.
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: child, "/bin/sh", "-s", start_new_session=True, env={**os.environ, **(variables or {})}
        )
    except OSError as error:
        raise HostLost(f"Can't run sh: {error.strerror}.") from None
    try:
        stdin = transport.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        stdin.write(os.fsencode(_FRAME.format(**invocation(script, data)._asdict())))
        async with asyncio.timeout(timeout):
            await child.is_over.wait()
        if child.size > limit:
            raise TooMuchOutput(doing, limit)
        code = transport.get_returncode() or 0
        errors = child.output[2].decode(errors="replace").strip()
        return ScriptResult(code if code >= 0 else 128 - code, bytes(child.output[1]), errors)
    except TimeoutError:
        raise TooSlow(doing, timeout) from None
    finally:
        # An error's traceback would keep the output alive.
        child.output.clear()
        if not child.exited.done():
            kill_group(transport.get_pid())
        try:
            await asyncio.wait([child.exited], timeout=_EXIT_SECONDS)
        finally:
            transport.close()


async def stream_here(script: str, doing: str, data: bytes | None) -> AsyncGenerator[bytes, None]:
    """Yields a script's stdout as it comes, and then raises ScriptFailed unless it exits 0."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            "/bin/sh", "-s", stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, limit=READ_BYTES
        )
    except OSError as error:
        raise HostLost(f"Can't run sh: {error.strerror}.") from None
    assert process.stdin and process.stdout and process.stderr
    errors = asyncio.create_task(process.stderr.read())
    try:
        process.stdin.write(os.fsencode(_FRAME.format(**invocation(script, data)._asdict())))
        while piece := await process.stdout.read(READ_BYTES):
            yield piece
        if code := await process.wait():
            raise ScriptFailed(doing, code, (await errors).decode(errors="replace"))
    finally:
        errors.cancel()
        if process.returncode is None:
            kill_group(process.pid)
            # Its pipes close only when they have been read to their end.
            await process.stdout.read()
            await process.wait()
        process.stdin.close()


class _Child(asyncio.SubprocessProtocol):
    """Collects a script's stdout and stderr, and kills what the script leaves running."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # By descriptor.
        self.output = {1: bytearray(), 2: bytearray()}
        self.size = 0
        self.exited: asyncio.Future[None] = asyncio.Future()
        # Set when it has exited and all is read, or when it has printed too much.
        self.is_over = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.size += len(data)
        if self.size > self._limit:
            self.is_over.set()
        elif self.output:
            self.output[fd] += data

    def process_exited(self) -> None:
        kill_group(self._transport.get_pid())
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_over.set()
