"""Log entries with fields and a priority, for systemd's journal."""

import logging
import re
import threading
from collections import Counter
from typing import Any, TextIO

from monitor.daemon.systemd import protocol

# The journal gets this many entries of one kind in a window. Past its own limit it would drop every kind alike.
BURST, WINDOW_SECONDS = 50, 10
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_VALUE_CHARACTERS = 8000


class JournalHandler(logging.Handler):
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
        if not protocol.write_to_journal({name: value[:_VALUE_CHARACTERS] for name, value in entry.items()}):
            # The journal reads a priority from the start of each line.
            self._stderr.write("".join(f"<{priority}>{line}\n" for line in message.split("\n")))
