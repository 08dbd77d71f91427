"""A program that imports jobtrail once, and then forks a process for each `jobtrail` command that it is sent.

Its stdin is a socket, on which tests/support/forked.py sends the commands. It ends when that socket is closed.
multiprocessing's fork server would not do, as its children skip `atexit` and can't be given their own stdio.
"""

import atexit
import contextlib
import gc
import importlib
import io
import os
import pickle
import pkgutil
import runpy
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import apprise

import monitor

MAX_REQUEST_BYTES = 1 << 20
# It runs the command.
NOT_PRELOADED = ("monitor.__main__",)


def preload():
    for module in pkgutil.walk_packages(monitor.__path__, "monitor."):
        if module.name not in NOT_PRELOADED:
            importlib.import_module(module.name)
    for name in ("rich.console", "rich.progress", "rich.text"):
        importlib.import_module(name)
    # Apprise would import its hundred plug-ins when it is first used.
    apprise.Apprise().add("json://localhost")
    for setting in runpy.run_path(Path(__file__).with_name("short_pauses.py"))["SHORT_PAUSES"]:
        setattr(*setting)
    # A collection in a child would otherwise touch, and so copy, every page of this process.
    gc.freeze()


def serve():
    """Forks for each request. It returns only in a command's process, with that command's request and stdio."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, MAX_REQUEST_BYTES, 4)
        if not request:
            sys.exit()
        if os.fork() == 0:
            requests.close()
            status, *stdio = descriptors
            fork_and_report(status, stdio)
            return pickle.loads(request), stdio
        for descriptor in descriptors:
            os.close(descriptor)


def fork_and_report(status, stdio):
    """Returns in a new child. The parent writes the child's pid and then its exit code to `status`, and ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    if pid == 0:
        os.close(status)
        return
    try:
        for descriptor in stdio:
            os.close(descriptor)
        os.write(status, b"%d\n" % pid)
        _, wait_status = os.waitpid(pid, 0)
        os.write(status, b"%d\n" % os.waitstatus_to_exitcode(wait_status))
    finally:
        os._exit(0)


def take_on(request, stdio):
    """Gives this process the arguments, environment, folder and stdio that a new one would have started with."""
    sys.argv, env, cwd = request
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = reopened(sys.stdin)
    sys.stdout = sys.__stdout__ = reopened(sys.stdout)
    sys.stderr = sys.__stderr__ = reopened(sys.stderr)


def reopened(stream):
    """Returns a new stream on the same descriptor, as the old one remembers whether its former file could seek."""
    # Under PYTHONUNBUFFERED, stdout and stderr have no buffer.
    buffering = 0 if isinstance(stream.buffer, io.FileIO) else -1
    binary = open(stream.fileno(), f"{stream.mode}b", buffering, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(binary, stream.encoding, stream.errors, "\n", stream.line_buffering, stream.write_through)


def main():
    exit_code = None

    # Registered before anything is imported, so it runs last, when threads have ended and other handlers have run.
    @atexit.register
    def exit_without_freeing_modules():
        """Freeing them would take longer than most commands do. If a flush fails, Python's own exit reports it."""
        if isinstance(exit_code, int):
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(exit_code)

    preload()
    take_on(*serve())
    try:
        importlib.import_module("monitor.cli").main()
    except SystemExit as ending:
        exit_code = ending.code
        raise


if __name__ == "__main__":
    main()
