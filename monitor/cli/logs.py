"""The daemon's own log, which can't fail: lines for a terminal or a file, and entries with fields for the journal."""

import io
import logging
import os
import re
import threading
import warnings
from collections import Counter
from typing import Any, TextIO

from monitor import systemd
from monitor.model.text import printable

# The journal gets this many entries of one kind in a window. Past its own limit it would drop every kind alike.
BURST, WINDOW_SECONDS = 50, 10
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_VALUE_CHARACTERS = 8000


def set_up_logging(level: int) -> None:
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
    if systemd.is_journal(2):
        handler = _Journal(stderr)
        processors.append(lambda logger, method, fields: ((render(logger, method, {**fields}),), _extra(fields)))
    else:
        handler = logging.StreamHandler(stderr)
        stamp = structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False)
        processors += [structlog.processors.add_log_level, stamp, render]
    handler.setFormatter(_SafeFormatter())
    logging.raiseExceptions = False
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("monitor").setLevel(level)
    structlog.configure(
        processors=processors, logger_factory=lambda *_: logging.getLogger("monitor"), cache_logger_on_first_use=True
    )


def _as_text(_logger: object, _method: str, fields: Any) -> Any:
    trace = fields.pop("exception", "")
    safe = {name: printable(value) if isinstance(value, str) else value for name, value in fields.items()}
    return safe | {"exception": "\n".join(map(printable, trace.split("\n")))} if trace else safe


def _extra(fields: dict[str, Any]) -> dict[str, Any]:
    return {"extra": {"fields": fields}}


class _SafeFormatter(logging.Formatter):
    """For what libraries log. Our own lines are safe already, and have colours."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return text if record.name == "monitor" else "\n".join(map(printable, text.split("\n")))


class _Journal(logging.Handler):
    def __init__(self, stderr: TextIO) -> None:
        super().__init__()
        self._stderr = stderr
        # In this window, by priority and kind.
        self._seen: Counter[tuple[int, str]] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {"event": record.name})
        priority = _PRIORITIES.get(record.levelno, 7)
        if not self._seen:
            timer = threading.Timer(WINDOW_SECONDS, self.flush)
            timer.daemon = True
            timer.start()
        self._seen[priority, fields["event"]] += 1
        if self._seen[priority, fields["event"]] <= BURST:
            try:
                self._write(priority, self.format(record), fields)
            except Exception:
                self.handleError(record)

    def flush(self) -> None:
        """Ends the window."""
        self.acquire()
        seen, self._seen = self._seen, Counter()
        self.release()
        for (priority, kind), count in seen.items():
            if (extra := count - BURST) > 0:
                self._write(priority, f'{extra} more of "{kind}" were left out', {"event": kind, "left_out": extra})

    def _write(self, priority: int, message: str, fields: dict[str, Any]) -> None:
        entry = {f"JOBTRAIL_{re.sub(r'[^A-Z0-9]', '_', name.upper())}": str(value) for name, value in fields.items()}
        entry |= {"MESSAGE": message, "PRIORITY": str(priority), "SYSLOG_IDENTIFIER": "jobtrail"}
        if not systemd.write_to_journal({name: value[:_VALUE_CHARACTERS] for name, value in entry.items()}):
            # The journal reads a priority from the start of each line.
            self._stderr.write("".join(f"<{priority}>{line}\n" for line in message.split("\n")))
