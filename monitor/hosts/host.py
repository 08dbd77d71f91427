"""Gives a source the shells and the files of its host, which is this machine or one reached by SSH."""

import asyncio
import time
from typing import NamedTuple

from monitor.hosts.files import Files, LocalFiles, ShellFiles
from monitor.hosts.process import open_local_shell
from monitor.hosts.shell import OpenPipe, Shell
from monitor.model.errors import SourceError


class LoginInfo(NamedTuple):
    """Who we are on a host, and what its clock says."""

    user: str
    home: str
    # The host's clock as it answered, and how far that is ahead of ours.
    now: float
    skew: float


class Host:
    """A machine, as one source sees it. It has a shell per kind of work, so that a hung scheduler delays no log."""

    def __init__(self, open_remote_shell: OpenPipe | None = None) -> None:
        self.is_local = open_remote_shell is None
        # Each opens when it is first used.
        self._shells = [Shell(open_remote_shell or open_local_shell) for _ in range(5)]
        self.for_files, self.for_searches, self.for_scheduler, self.for_control, self.for_output = self._shells
        self.files: Files = LocalFiles() if self.is_local else ShellFiles(self.for_files)

    async def close(self) -> None:
        await asyncio.gather(*(shell.close() for shell in self._shells))


async def fetch_login_info(shell: Shell) -> LoginInfo:
    """Asks the shell's host for the user, the home and the time."""
    result = await shell.run('date +%s.%N; printf "%s\\n%s" "$(id -un)" "$HOME"', doing="date")
    try:
        now, user, home = result.output.decode(errors="replace").split("\n", 2)
        return LoginInfo(user, home or "/", float(now), float(now) - time.time())
    except ValueError:
        problem = result.errors.partition("\n")[0] or "no answer"
        raise SourceError(f"Can't ask the host for its time ({problem}). It needs GNU coreutils.") from None
