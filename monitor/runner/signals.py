"""Turns the signals that a process gets into something that it can wait for beside its pipes."""

import contextlib
import os
import signal
import time

# How a scheduler or a terminal says that the job is over.
ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Warnings that are meant for the tasks, and would kill a process that has no handler.
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)


class Signals:
    """Makes `descriptor` readable at each SIGCHLD. A process has only one of these."""

    def __init__(self) -> None:
        self.descriptor, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writing)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self.is_ending = False
        self._was_continued = False
        self._awake_at = time.monotonic()

    def watch_scheduler(self) -> None:
        """Survives, and takes note of, what a scheduler sends to all of a job's processes."""
        for number in (*ENDING, *_WARNINGS, signal.SIGCONT):
            signal.signal(number, self._note)

    def clear(self) -> None:
        """Makes `descriptor` unreadable until the next signal."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.descriptor, 4096)

    def suspended_seconds(self) -> float:
        """Returns the time since the last call if the process has been suspended in it, and else 0."""
        before, self._awake_at = self._awake_at, time.monotonic()
        was_continued, self._was_continued = self._was_continued, False
        return self._awake_at - before if was_continued else 0

    def _note(self, number: int, frame: object) -> None:
        self.is_ending |= number in ENDING
        self._was_continued |= number == signal.SIGCONT
