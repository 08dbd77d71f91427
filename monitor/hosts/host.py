"""Gives a source the shells and the files of its host, which is this machine or one reached by SSH."""

import asyncio
import contextlib
import time
from typing import NamedTuple

from monitor.hosts.credentials import EXPIRED_TICKET, read_ticket
from monitor.hosts.files import Files, LocalFiles, ShellFiles
from monitor.hosts.shell import HostLost, Shell
from monitor.hosts.ssh_connection import SshConnection
from monitor.model.errors import SourceError

_FAILURES_BEFORE_NEW_LOGIN = 3


class LoginInfo(NamedTuple):
    """Who we are on a host, and what its clock says."""

    user: str
    home: str
    # The host's clock as it answered, and how far that is ahead of ours.
    now: float
    skew: float


class Host:
    """A machine, as one source sees it. It has a shell per kind of work, so that a hung scheduler delays no log."""

    def __init__(self, connection: SshConnection | None = None) -> None:
        self.connection = connection
        self.is_local = connection is None
        self._shells = [self.new_shell() for _ in range(5)]
        self.for_files, self.for_searches, self.for_scheduler, self.for_control, self.for_output = self._shells
        self.files: Files = LocalFiles() if self.is_local else ShellFiles(self.for_files)
        self._failures_in_a_row = 0
        self._recovered_since_pause = self._next_recovery()

    def new_shell(self) -> Shell:
        """Returns a shell whose scripts wait for no other's."""
        return Shell(self.connection.session if self.connection else None)

    async def note_result(self, failure: SourceError | None) -> SourceError | None:
        """Takes the result of a poll, where None means that it worked, and returns it with what may be its cause.

        A ticket or token can expire inside a session that stays open, so repeated failures bring a new login.
        """
        self._failures_in_a_row = self._failures_in_a_row + 1 if failure else 0
        if failure is None or isinstance(failure, HostLost):
            return failure
        if self.connection and self._failures_in_a_row >= _FAILURES_BEFORE_NEW_LOGIN:
            self.connection.renew_if_due()
        if (await read_ticket()).state == "expired":
            return SourceError(f"{str(failure).rstrip('.')}. {EXPIRED_TICKET}")
        if self.connection and (problem := self.connection.renewal_problem):
            return SourceError(f"{str(failure).rstrip('.')}. A new login might mend that, but failed. {problem}")
        return failure

    async def wait_for_recovery(self) -> None:
        """Returns when what has been failing may work again: after a suspend, on a new network or in a new login."""
        await self._next_recovery().wait()

    async def pause(self, seconds: float) -> None:
        """Sleeps before another try, but not if there has been a recovery since the last pause, nor beyond one."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._recovered_since_pause.wait()
        self._recovered_since_pause = self._next_recovery()

    async def close(self) -> None:
        """Stops the scripts that wait for writes. The connection is left to the other sources that share it."""
        for shell in self._shells:
            shell.stop_listening()

    def _next_recovery(self) -> asyncio.Event:
        return self.connection.recovered if self.connection else asyncio.Event()


async def fetch_login_info(shell: Shell) -> LoginInfo:
    """Asks the shell's host for the user, the home and the time."""
    # The `date` of macOS has no %N. On this machine, our own clock gives the fraction.
    clock = "date +%s" if shell.is_local else "date +%s.%N"
    result = await shell.run(f'{clock}; printf "%s\\n%s" "$(id -un)" "$HOME"', doing="date")
    try:
        said, user, home = result.output.decode(errors="replace").split("\n", 2)
        ours = time.time()
        now = ours if shell.is_local and 0 <= ours - float(said) < 2 else float(said)
        return LoginInfo(user, home or "/", now, now - ours)
    except ValueError:
        problem = result.errors.partition("\n")[0] or "no answer"
        raise SourceError(f"Can't ask the host for its time ({problem}). It needs GNU coreutils.") from None
