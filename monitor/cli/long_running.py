"""Sets up a long-running process: logging that can't fail or flood, and a stop by signal that can't hang."""

import asyncio
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Coroutine
from typing import Any

import click

from monitor.daemon.repeat_limiter import RepeatLimiter
from monitor.daemon.systemd import protocol
from monitor.daemon.systemd.log_handler import JournalHandler
from monitor.model.text import printable

# By then a stop that still waits on something, such as a dead NFS server, is cut short. No commit can be half made.
_STOP_SECONDS = 4


def run_until_stopped(work: Coroutine[Any, Any, None], reload_asked: asyncio.Event | None = None) -> None:
    """Runs the work until it ends, or until SIGTERM or SIGINT cancels it.

    SIGHUP sets `reload_asked`, unless it means that our terminal has closed.
    """
    # A catch-up makes many objects and no cycles, and the store's threads should not wait 5 ms for each step.
    gc.set_threshold(100_000)
    sys.setswitchinterval(0.0005)
    # Closing the runner waits for stuck threads, so it is put off until an error has been printed.
    loop = click.get_current_context().find_root().with_resource(asyncio.Runner()).get_loop()
    task = loop.create_task(work)
    # The interpreter writes to this pipe from its own signal handler, even when the loop is stuck.
    signals_out, signals_in = os.pipe()
    os.set_blocking(signals_in, False)
    signal.set_wakeup_fd(signals_in)
    # Under nohup it is meant to outlive the terminal.
    needs_terminal = _has_terminal() and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    handled = [signal.SIGTERM, signal.SIGINT]
    if reload_asked:
        handled.append(signal.SIGHUP)
    for number in handled:
        signal.signal(number, lambda *_: None)

    def means_reload(number: int) -> bool:
        return number == signal.SIGHUP and (not needs_terminal or _has_terminal())

    def act_on_signals() -> None:
        with contextlib.suppress(RuntimeError):
            while means_reload(os.read(signals_out, 1)[0]) and reload_asked:
                loop.call_soon_threadsafe(reload_asked.set)
            loop.call_soon_threadsafe(task.cancel)
        time.sleep(_STOP_SECONDS)
        os._exit(1 if task.done() and not task.cancelled() and task.exception() else 0)

    threading.Thread(target=act_on_signals, daemon=True).start()
    try:
        loop.run_until_complete(task)
    except asyncio.CancelledError:
        pass
    finally:
        os.write(signals_in, b"\0")


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def set_up_logging(level: int) -> None:
    """Sends our entries from this level up, and libraries' warnings, to the journal or else to stderr."""
    import structlog

    # asyncssh names ciphers that `cryptography` has deprecated, which is nothing that a user can act on.
    warnings.filterwarnings("ignore", module="asyncssh")
    # A line that a full disk won't take is dropped. A buffer would keep it, and fail again at exit.
    stderr = io.TextIOWrapper(io.FileIO(2, "w", closefd=False), errors="backslashreplace", write_through=True)
    render = structlog.dev.ConsoleRenderer(
        colors=os.isatty(2) and not os.environ.get("NO_COLOR"),
        sort_keys=False,
        pad_event_to=0,
        exception_formatter=structlog.dev.plain_traceback,
    )
    processors: list[Any] = [structlog.processors.format_exc_info, _as_text]
    handler: logging.Handler
    is_journal = protocol.is_journal(2)
    if is_journal:
        handler = JournalHandler(stderr)
    else:
        handler = logging.StreamHandler(stderr)
        stamp = structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False)
        processors += [structlog.processors.add_log_level, stamp]

    def to_logging_call(logger: Any, method: str, fields: dict[str, Any]) -> Any:
        # The renderer empties the dictionary that it is given, and the handlers need the fields too.
        return (render(logger, method, dict(fields)),), {"extra": {"fields": fields}}

    processors.append(to_logging_call)
    handler.setFormatter(_SafeFormatter())
    logging.raiseExceptions = False
    logging.basicConfig(handlers=[RepeatLimiter(handler, limits_info=is_journal)], level=logging.WARNING)
    logging.getLogger("monitor").setLevel(level)
    structlog.configure(
        processors=processors, logger_factory=lambda *_: logging.getLogger("monitor"), cache_logger_on_first_use=True
    )


def _as_text(_logger: object, _method: str, fields: Any) -> Any:
    """Escapes control characters in an entry's values, which can be other people's text."""
    trace = fields.pop("exception", "")
    safe = {name: printable(value) if isinstance(value, str) else value for name, value in fields.items()}
    return safe | {"exception": "\n".join(map(printable, trace.split("\n")))} if trace else safe


class _SafeFormatter(logging.Formatter):
    """Escapes control characters in what libraries log. Our own lines are safe already, and have colours."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return text if record.name == "monitor" else "\n".join(map(printable, text.split("\n")))
