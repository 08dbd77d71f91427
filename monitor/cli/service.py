"""The signals of a long-running process, and a stop that can't hang."""

import asyncio
import contextlib
import os
import signal
import threading
import time
from collections.abc import Coroutine
from typing import Any

import click

# By then a stop that still waits on something, such as a dead NFS server, is cut short. No commit can be half made.
_STOP_SECONDS = 4


def run_until_stopped(work: Coroutine[Any, Any, None], reload_asked: asyncio.Event | None = None) -> None:
    """SIGTERM and SIGINT cancel the work. SIGHUP sets the event, unless it means that our terminal has closed."""
    # Closing the runner waits for stuck threads, so it is put off until an error has been printed.
    loop = click.get_current_context().find_root().with_resource(asyncio.Runner()).get_loop()
    task = loop.create_task(work)
    # The interpreter writes to this pipe from its own signal handler, even when the loop is stuck.
    stopping, stop = os.pipe2(os.O_CLOEXEC)
    os.set_blocking(stop, False)
    signal.set_wakeup_fd(stop)
    # Under nohup it is meant to outlive the terminal.
    needs_terminal = _has_terminal() and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    for number in (signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if reload_asked else [])):
        signal.signal(number, lambda *_: None)

    def enforce() -> None:
        with contextlib.suppress(RuntimeError):
            while os.read(stopping, 1)[0] == signal.SIGHUP and reload_asked and (not needs_terminal or _has_terminal()):
                loop.call_soon_threadsafe(reload_asked.set)
            loop.call_soon_threadsafe(task.cancel)
        time.sleep(_STOP_SECONDS)
        os._exit(1 if task.done() and not task.cancelled() and task.exception() else 0)

    threading.Thread(target=enforce, daemon=True).start()
    try:
        loop.run_until_complete(task)
    except asyncio.CancelledError:
        pass
    finally:
        os.write(stop, b"\0")


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
