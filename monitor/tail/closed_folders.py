"""Finds the folders that hide logs from the login. To `stat`, a log in such a folder seems not to exist."""

import math
import os
import shlex
import time
from collections.abc import Iterable

from monitor.hosts.shell import Shell

_RECHECK_SECONDS = 5
# From each folder it climbs to the nearest one that can be seen, and prints that if it can't be entered.
_SCRIPT = """for folder in {folders}; do
  while [ -n "$folder" ] && [ ! -e "$folder" ]; do folder=${{folder%/*}}; done
  if [ -d "$folder" ] && [ ! {test} "$folder" ]; then printf '%s\\0' "$folder"; fi
done
"""


class ClosedFolders:
    """Keeps in `paths` the folders that the latest check found closed."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.paths: list[str] = []
        self._checked: tuple[set[str], set[str]] = set(), set()
        self._checked_at = -math.inf

    async def check(self, to_list: Iterable[str], to_enter: Iterable[str]) -> None:
        """Checks the folders that searches list and those that logs are in, unless it has just checked the same."""
        listed = set(to_list)
        entered = listed.union(to_enter)
        if (listed, entered) == self._checked and time.monotonic() < self._checked_at + _RECHECK_SECONDS:
            return
        tests = {"-r": listed, "-x": entered}
        script = "".join(_SCRIPT.format(folders=shlex.join(each), test=test) for test, each in tests.items() if each)
        output = (await self._shell.run(script, doing="the check of folders")).output if script else b""
        self.paths = sorted(set(os.fsdecode(output).split("\0")[:-1]))
        self._checked, self._checked_at = (listed, entered), time.monotonic()
