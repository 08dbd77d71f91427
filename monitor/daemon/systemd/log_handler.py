"""Writes log entries to systemd's journal, each with its fields and a priority."""

import logging
import re
from typing import TextIO

from monitor.daemon.systemd import protocol

_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_DEBUG_PRIORITY = 7
_VALUE_CHARACTERS = 8000


class JournalHandler(logging.Handler):
    """Sends each record to the journal's socket, or to `stderr` if the journal does not take it."""

    def __init__(self, stderr: TextIO) -> None:
        super().__init__()
        self._stderr = stderr

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._write(record)
        except Exception:
            self.handleError(record)

    def _write(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        priority = _PRIORITIES.get(record.levelno, _DEBUG_PRIORITY)
        fields = getattr(record, "fields", {"event": record.name})
        entry = {f"JOBTRAIL_{re.sub(r'[^A-Z0-9]', '_', name.upper())}": str(value) for name, value in fields.items()}
        entry |= {"MESSAGE": message, "PRIORITY": str(priority), "SYSLOG_IDENTIFIER": "jobtrail"}
        if not protocol.write_to_journal({name: value[:_VALUE_CHARACTERS] for name, value in entry.items()}):
            # The journal reads a priority from the start of each line.
            self._stderr.write("".join(f"<{priority}>{line}\n" for line in message.split("\n")))
