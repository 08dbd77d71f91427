"""Keeps one kind of log entry from filling a disk, or from crowding the others out of the journal."""

import logging
import threading
from collections import Counter

# This many entries of one kind are passed on in each window.
BURST = 50
# A warning or an error that repeats says nothing new, so its window is long.
PROBLEM_WINDOW_SECONDS = 600
INFO_WINDOW_SECONDS = 10


class RepeatLimiter(logging.Handler):
    """Passes entries on to `target`, up to BURST of one kind in a window, and then one entry that counts the rest.

    Entries below WARNING are limited only with `limits_info`, as a `log` sink writes every event at that level.
    """

    def __init__(self, target: logging.Handler, *, limits_info: bool) -> None:
        super().__init__()
        self._target, self._limits_info = target, limits_info
        # By level and kind, for the windows that are open.
        self._counts: Counter[tuple[int, str]] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        is_problem = record.levelno >= logging.WARNING
        if is_problem or self._limits_info:
            key = record.levelno, _kind(record)
            if key not in self._counts:
                seconds = PROBLEM_WINDOW_SECONDS if is_problem else INFO_WINDOW_SECONDS
                timer = threading.Timer(seconds, self._end_window, key)
                timer.daemon = True
                timer.start()
            self._counts[key] += 1
            if self._counts[key] > BURST:
                return
        self._target.handle(record)

    def flush(self) -> None:
        """Ends every window. `logging` calls this at exit."""
        for level, kind in list(self._counts):
            self._end_window(level, kind)

    def _end_window(self, level: int, kind: str) -> None:
        self.acquire()
        left_out = self._counts.pop((level, kind), 0) - BURST
        self.release()
        if left_out > 0:
            message = f'{left_out} more of "{kind}" were left out'
            fields = {"event": kind, "left_out": left_out}
            self._target.handle(logging.makeLogRecord({"levelno": level, "msg": message, "fields": fields}))


def _kind(record: logging.LogRecord) -> str:
    """Returns our own entry's event. A library's messages vary, so its logger and exception type stand for them."""
    if fields := getattr(record, "fields", None):
        return str(fields["event"])
    if record.exc_info and record.exc_info[0]:
        return f"{record.name}: {record.exc_info[0].__name__}"
    return record.name
