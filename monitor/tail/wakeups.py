"""Hear at once of a write to a log on this machine.

Only ever a hint: inotify is silent on NFS and can run out of watches, so every log is also looked at in turn.
"""

import contextlib
import os
from collections.abc import Callable, Iterable

import structlog
from asyncinotify import Inotify, Mask, Watch

_CHANGES = Mask.MODIFY | Mask.CREATE | Mask.MOVED_TO | Mask.MOVED_FROM | Mask.DELETE | Mask.ATTRIB


class Wakeups:
    def __init__(self) -> None:
        self._inotify: Inotify | None = None
        self._watches: dict[str, Watch] = {}

    async def run(self, changed: Callable[[str], None]) -> None:
        try:
            self._inotify = Inotify()
        except OSError as error:
            structlog.get_logger().warning("no inotify, so new events may take half a second", reason=str(error))
            return
        with self._inotify:
            async for event in self._inotify:
                if event.mask & Mask.IGNORED and event.watch:
                    self._watches.pop(str(event.watch.path), None)
                elif event.path:
                    changed(str(event.path))

    def watch(self, paths: Iterable[str]) -> None:
        """Watches their folders, which also covers files that don't exist yet."""
        if self._inotify is None:
            return
        folders = {os.path.dirname(path) for path in paths}
        for folder in self._watches.keys() - folders:
            with contextlib.suppress(OSError):
                self._inotify.rm_watch(self._watches.pop(folder))
        for folder in folders - self._watches.keys():
            with contextlib.suppress(OSError):
                self._watches[folder] = self._inotify.add_watch(folder, _CHANGES)
