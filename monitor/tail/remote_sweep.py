"""Notices a write to any of thousands of logs on another host, by a loop there that reports only what has changed.

`tail -F` can't serve that many: each log would take an open file and an inotify watch, and neither helps on NFS.
Like a wake-up, a report is only a hint. Every log is still checked in its round.
"""

import asyncio
import math
import os
import time
from collections.abc import Callable
from shlex import join

from monitor.hosts.shell import Shell
from monitor.model.errors import SourceError
from monitor.model.pacing import Pace

# The loop takes about a fortieth of one core, so on a slow file system it sweeps less often.
_SWEEPS = Pace(factor=40, shortest=0.5)
# The least time between two starts of the loop, each of which sends every path again.
_RESTARTS = Pace(factor=200, shortest=10)
_SCRIPT_SECONDS = 3600

# It prints "SIZE PATH" for each line that is in only one of the last two listings, and then "MILLISECONDS took".
# Of the last two sweeps the quicker sets the pause, so that one hiccup does not silence it for long.
# With a small buffer, `sort` would write temporary files on the host.
_SCRIPT = r"""export LC_ALL=C
list() {{ printf '%s\0' {paths} | xargs -0 stat -L --printf '%s %n\n' --; }} 2>/dev/null
echo; old= took=
while :; do
  began=$(date +%s%N) new=$(list)
  [ "$new" = "$old" ] || printf '%s\n' "$old" "$new" | sort -S 128M | uniq -u
  old=$new before=$took took=$((($(date +%s%N) - began) / 1000000))
  quicker=$((${{before:-$took}} < took ? ${{before:-$took}} : took))
  echo "$quicker took"
  pause=$((quicker * {factor} > {shortest} ? quicker * {factor} : {shortest}))
  sleep "$pause"e-3 || exit
done"""


class RemoteSweep:
    """Runs the loop in a shell while that has no other work, and passes on the sizes that it reports, by path."""

    def __init__(self, on_sizes: Callable[[list[tuple[str, int]]], None], shell: Shell) -> None:
        self._on_sizes, self._shell = on_sizes, shell
        self._wanted_paths: frozenset[str] = frozenset()
        self._swept_paths: frozenset[str] = frozenset()
        self._is_wanted = asyncio.Event()
        self._started_at = -math.inf
        self._sweep_seconds = 0.0

    async def run(self) -> None:
        while await self._is_wanted.wait():
            self._swept_paths, self._started_at = self._wanted_paths, time.monotonic()
            script = _SCRIPT.format(
                paths=join(self._swept_paths), factor=round(_SWEEPS.factor), shortest=round(_SWEEPS.shortest * 1000)
            )
            try:
                await self._shell.listen(script, self._take_lines, _SCRIPT_SECONDS)
            except SourceError:
                # A hint is not worth a login of its own, so it waits for the next `watch`, when the host answers.
                self._is_wanted.clear()
            await asyncio.sleep(self._seconds_until_restart())

    def watch(self, paths: frozenset[str]) -> None:
        """Sets the logs to sweep. Call this after each round: a change may have to wait for a later call."""
        self._wanted_paths = paths
        if not paths:
            self._is_wanted.clear()
            self._shell.stop_listening()
            return
        self._is_wanted.set()
        if self._seconds_until_restart() <= 0 and paths != self._swept_paths:
            self._shell.stop_listening()

    def _seconds_until_restart(self) -> float:
        return self._started_at + _RESTARTS.pause_after(self._sweep_seconds) - time.monotonic()

    def _take_lines(self, lines: list[bytes]) -> None:
        sizes = []
        for line in lines:
            number, _, path = line.partition(b" ")
            # A path with a line break in it comes in pieces, which name no log. It is left to the rounds.
            if not number.isdigit():
                continue
            if path == b"took":
                self._sweep_seconds = int(number) / 1000
            else:
                sizes.append((os.fsdecode(path), int(number)))
        self._on_sizes(sizes)
