"""Wakes the reader as soon as a log is written to.

A wake-up is only a hint: inotify is silent on NFS and can run out of watches, so every log is also checked in rounds.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Collection, Iterable
from shlex import join
from typing import TYPE_CHECKING

import structlog

from monitor.hosts.shell import Shell
from monitor.model.errors import SourceError

if TYPE_CHECKING:
    from asyncinotify import Inotify, Watch

# GNU tail waits on inotify, and only its newlines are sent. On a network's file system it would notice nothing, and a
# file that it holds open could not be deleted whole.
_TAIL = (
    "find -L {paths} -maxdepth 0 -type f ! -fstype nfs ! -fstype nfs4 ! -fstype afs ! -fstype cifs -print0 | "
    "xargs -0r tail -vFn0 2>&1 | stdbuf -o0 tr -cd '\\n'; sleep {seconds}"
)
_TAIL_SECONDS = 60


class LocalWakeups:
    """Calls `changed` with the paths on this machine that inotify reports."""

    def __init__(self, changed: Callable[[Iterable[str]], None]) -> None:
        self._changed = changed
        self._inotify: Inotify | None = None
        self._watches: dict[str, Watch] = {}

    async def run(self) -> None:
        if sys.platform != "linux":
            return
        # Elsewhere its import prints a warning.
        from asyncinotify import Inotify, Mask

        self._changes = Mask.MODIFY | Mask.CREATE | Mask.MOVED_TO | Mask.MOVED_FROM | Mask.DELETE | Mask.ATTRIB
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
                    self._changed([str(event.path)])

    def watch(self, paths: Collection[str]) -> None:
        """Watches the folders of these paths, which also covers files that don't exist yet."""
        if self._inotify is None:
            return
        folders = {path.rpartition(os.sep)[0] or os.sep for path in paths}
        for folder in self._watches.keys() - folders:
            with contextlib.suppress(OSError):
                self._inotify.rm_watch(self._watches.pop(folder))
        for folder in folders - self._watches.keys():
            with contextlib.suppress(OSError):
                self._watches[folder] = self._inotify.add_watch(folder, self._changes)


class RemoteWakeups:
    """Calls `changed` with all of a few paths on another host, whenever `tail -F` there sees a write to one."""

    def __init__(self, changed: Callable[[Iterable[str]], None], shell: Shell) -> None:
        self._changed, self._shell = changed, shell
        self._paths: Collection[str] = ()
        self._wanted = asyncio.Event()

    async def run(self) -> None:
        while await self._wanted.wait():
            script = _TAIL.format(paths=join(self._paths), seconds=_TAIL_SECONDS)
            with contextlib.suppress(SourceError):
                if await self._shell.listen(script, lambda _: self._changed(self._paths), _TAIL_SECONDS):
                    continue
            # A hint is not worth a login of its own, so it waits for word that the host answers.
            self._wanted.clear()

    def watch(self, paths: Collection[str]) -> None:
        """Sets the paths to watch, in place of those before."""
        if paths != self._paths:
            self._shell.stop_listening()
        self._paths = paths
        if paths:
            self._wanted.set()
        else:
            self._wanted.clear()
