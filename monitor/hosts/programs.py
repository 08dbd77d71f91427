"""Runs a scheduler's programs on a host, with a login shell's variables if they need them."""

import os
import re
import sys
from shlex import quote

from monitor.hosts.session import Session
from monitor.hosts.shell import MAX_OUTPUT_BYTES, ScriptResult, Shell
from monitor.model.errors import SourceError

_ENVIRONMENT_MARK = "jobtrail-environment"
# A service account has no shell to log in with.
_LOGIN_SHELL = 'case $SHELL in "" | */nologin | */false) sh -l ;; *) "$SHELL" -l ;; esac'


class SchedulerPrograms:
    """Runs scripts in which a scheduler's programs are on the PATH.

    `probe` is one of those programs, and `advice` tells the user what to do if it is not found. `setup` is the user's
    own command for loading them, if there is one.
    """

    def __init__(self, probe: str, setup: str | None, advice: str) -> None:
        self._probe, self._setup, self._advice = probe, setup, advice
        self._preamble: str | None = None
        self._found_in: Session | None = None

    async def run(
        self, shell: Shell, script: str, *, doing: str, timeout: float = 60, limit: int = MAX_OUTPUT_BYTES
    ) -> ScriptResult:
        return await shell.run(await self.script(shell, script), doing=doing, timeout=timeout, limit=limit)

    async def script(self, shell: Shell, script: str) -> str:
        """Returns the script with the variables that it needs set in front. The first call finds those out."""
        # Some are good for one login only, such as the name of its Kerberos ticket's file.
        session = await shell.session()
        if self._preamble is None or session is not self._found_in:
            self._preamble, self._found_in = await self._find(shell), session
        return self._preamble + script

    def forget(self) -> None:
        """Makes the next script search for the programs again. Call it after a failure, as they may have moved."""
        self._preamble = None

    async def _find(self, shell: Shell) -> str:
        """Returns what a script must begin with: nothing, or a login shell's variables."""
        if shell.is_local and sys.platform != "linux":
            raise SourceError(
                "Using a scheduler on this machine needs Linux. Name your access point with --ssh, or `ssh` in the "
                'config. To follow logs alone, set the poll interval to "off".'
            )
        if not self._setup and await self._is_found(shell, ""):
            return ""
        # Every shell takes these lines on its stdin, and tcsh takes -l only alone.
        lines = quote(f"{self._setup or ''}\necho {_ENVIRONMENT_MARK}; env -0")
        login = await shell.run(f"printf '%s\\n' {lines} | {_LOGIN_SHELL}", doing="the login shell")
        _, finished, environment = os.fsdecode(login.output).rpartition(f"{_ENVIRONMENT_MARK}\n")
        said = f" ({first_line(login.errors)})" if self._setup and login.errors else ""
        if self._setup and not finished:
            # Going on could reach some other scheduler than the one that was meant.
            raise SourceError(f"`setup` ended the login shell{said}. Write it as you would type it on that host.")
        variables = environment.split("\0")[:-1]
        exports = [quote(variable) for variable in variables if re.match(r"[A-Za-z_]\w*=", variable, re.ASCII)]
        # `command` keeps a read-only variable from ending the script.
        preamble = "".join(f"command export {variable} 2>/dev/null\n" for variable in exports)
        if not await self._is_found(shell, preamble):
            raise SourceError(f"{self._probe} is not on this host's PATH{said}. {self._advice}")
        return preamble

    async def _is_found(self, shell: Shell, preamble: str) -> bool:
        script = f"{preamble}command -v {self._probe} >/dev/null"
        return (await shell.run(script, doing=f"the search for {self._probe}")).code == 0


def first_line(errors: str) -> str:
    """Returns the first line of a program's stderr, cut short enough for a message."""
    return errors.strip().partition("\n")[0].removeprefix("-- ")[:300]
