"""Starts `jobtrail` as a real process without paying for its imports, by asking fork_server.py to fork one."""

import asyncio
import atexit
import contextlib
import functools
import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path

# Variables that the loader, Python or a library reads only once, as it starts.
_READ_AT_STARTUP = ("PYTHON", "LD_", "LC_", "LANG", "SSL_", "OPENSSL_")


def _startup_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_STARTUP)}


_SERVER_ENV = _startup_variables(os.environ)


def can_fork(env):
    """Says whether a forked process will do for a command with this environment.

    It never does outside a test, as the benchmarks must see the time and memory of a real start.
    """
    return "PYTEST_CURRENT_TEST" in os.environ and _startup_variables(env) == _SERVER_ENV


@functools.cache
def _server():
    """Starts the fork server, and returns the socket on which it takes requests."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        command = sys.executable, "-P", Path(__file__).with_name("fork_server.py")
        server = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=_SERVER_ENV)
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


@contextlib.asynccontextmanager
async def _reading(pipe):
    """Yields a StreamReader on this pipe, and then closes the pipe."""
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
    with contextlib.closing(transport):
        yield reader


async def _read_all(pipe):
    async with _reading(pipe) as reader:
        return await reader.read()


def _pipe():
    read_end, write_end = os.pipe()
    return open(read_end, "rb", 0), open(write_end, "wb", 0)


class ForkedProcess:
    """A `jobtrail` process from the fork server, with the interface of `asyncio.subprocess.Process`."""

    def __init__(self):
        self.pid = None
        self.returncode = None
        self._pipes = None
        self._following = None

    @classmethod
    async def start(cls, command, env, cwd=None, stdio=None):
        """`stdio` is three open files. Without it the process gets pipes, for `communicate`."""
        process = cls()
        status, their_status = _pipe()
        with contextlib.ExitStack() as their_ends:
            their_ends.enter_context(their_status)
            if stdio is None:
                (their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr) = _pipe(), _pipe(), _pipe()
                process._pipes = stdin, stdout, stderr
                stdio = [their_ends.enter_context(end) for end in (their_stdin, their_stdout, their_stderr)]
            variables = {name: os.fsdecode(value) for name, value in env.items()}
            request = pickle.dumps((list(map(str, command)), variables, os.path.abspath(cwd or ".")))
            socket.send_fds(_server(), [request], [file.fileno() for file in (their_status, *stdio)])
        started = asyncio.Event()
        process._following = asyncio.create_task(process._follow(status, started))
        await started.wait()
        assert process.pid, "the fork server has ended; see the stderr of the first test that used it"
        return process

    async def wait(self):
        await asyncio.shield(self._following)
        return self.returncode

    async def communicate(self, data):
        stdin, stdout, stderr = self._pipes
        writer, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, stdin)
        writer.write(data)
        writer.close()
        output = await asyncio.gather(_read_all(stdout), _read_all(stderr))
        await self.wait()
        return output

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError(self.pid)
        # It may have ended so lately that its exit code is still on the way.
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def _follow(self, status, started):
        """Reads the two lines that the server reports: the pid, and in the end the exit code."""
        async with _reading(status) as lines:
            self.pid = int(await lines.readline() or 0)
            started.set()
            self.returncode = int(await lines.readline())
