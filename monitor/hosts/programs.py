"""Runs a scheduler's programs on a host, with a login shell's variables if they need them."""

import os
import re
import sys
import time
from shlex import quote

from monitor.hosts.session import Session
from monitor.hosts.shell import MAX_OUTPUT_BYTES, ScriptResult, Shell
from monitor.model.errors import SourceError
from monitor.model.pacing import Pace

_ENVIRONMENT_MARK = "jobtrail-environment"
# A service account has no shell to log in with.
_LOGIN_SHELL = 'case $SHELL in "" | */nologin | */false) sh -l ;; *) "$SHELL" -l ;; esac'
_STARTUP_FILES = (
    "~/.profile ~/.bash_profile ~/.bash_login ~/.bashrc ~/.zshenv ~/.zprofile ~/.cshrc ~/.tcshrc ~/.login "
    "~/.config/fish/config.fish /etc/profile /etc/profile.d/*"
)
# A word of `setup` that may be a file which it reads. It has nothing that a shell would run.
_PATH_IN_SETUP = re.compile(r"[\w~$.+-]*/[\w$./+-]+|[\w.-]+\.\w*sh\b", re.ASCII)
# How soon the login is asked again which server it chooses.
RECHECKS = Pace(factor=50, shortest=5, longest=300)


class SchedulerPrograms:
    """Runs scripts in which a scheduler's programs are on the PATH.

    `probe` is one of those programs, and `advice` tells the user what to do if it is not found. `setup` is the user's
    own command for loading them, if there is one. `server_variables` are those by which a login can choose among a
    site's servers. Their values follow the user's start-up files and `setup`, also when those change.
    """

    def __init__(self, probe: str, setup: str | None, advice: str, server_variables: tuple[str, ...] = ()) -> None:
        self._probe, self._setup, self._advice = probe, setup, advice
        self._server_variables = "|".join(server_variables)
        self._recheck_at = 0.0
        self._preamble: str | None = None
        self._found_in: Session | None = None

    async def run(
        self, shell: Shell, script: str, *, doing: str, timeout: float = 60, limit: int = MAX_OUTPUT_BYTES
    ) -> ScriptResult:
        return await shell.run(await self.script(shell, script), doing=doing, timeout=timeout, limit=limit)

    async def script(self, shell: Shell, script: str) -> str:
        """Returns the script with the variables that it needs set in front. The first call finds those out."""
        # Some are good for one login only, such as the name of its Kerberos ticket's file.
        session, began = await shell.session(), time.monotonic()
        preamble = self._preamble if session is self._found_in else None
        if preamble is not None and (began < self._recheck_at or not self._server_variables):
            return preamble + script
        chooses_server = await self._chooses_server(shell)
        if preamble is None or chooses_server:
            preamble = await self._find(shell, chooses_server)
        self._preamble, self._found_in = preamble, session
        self._recheck_at = time.monotonic() + RECHECKS.pause_after(time.monotonic() - began)
        return preamble + script

    def forget(self) -> None:
        """Makes the next script search for the programs again. Call it after a failure, as they may have moved."""
        self._preamble = None

    async def _chooses_server(self, shell: Shell) -> bool:
        """Returns whether the login has set one of the server variables, or a file that it reads names one.

        Only then is a login shell run again and again, as its start-up files can be slow and can start programs.
        """
        if not self._server_variables:
            return False
        if re.search(self._server_variables, f"{self._preamble} {self._setup}", re.IGNORECASE):
            return True
        files = " ".join([_STARTUP_FILES, *_PATH_IN_SETUP.findall(self._setup or "")])
        pattern = quote(f"^[^#]*({self._server_variables})")
        result = await shell.run(f"grep -qsiE -D skip -- {pattern} {files}", doing="the search in start-up files")
        return result.code == 0

    async def _find(self, shell: Shell, chooses_server: bool) -> str:
        """Returns what a script must begin with: nothing, or some or all of a login shell's variables."""
        if shell.is_local and sys.platform != "linux":
            raise SourceError(
                "Using a scheduler on this machine needs Linux. Name your access point with --ssh, or `ssh` in the "
                'config. To follow logs alone, set the poll interval to "off".'
            )
        is_on_path = not self._setup and await self._is_found(shell, "")
        if is_on_path and not chooses_server:
            return ""
        # Every shell takes these lines on its stdin, and tcsh takes -l only alone.
        lines = quote(f"{self._setup or ''}\necho {_ENVIRONMENT_MARK}; env -0")
        login = await shell.run(f"printf '%s\\n' {lines} | {_LOGIN_SHELL}", doing="the login shell")
        _, finished, environment = os.fsdecode(login.output).rpartition(f"{_ENVIRONMENT_MARK}\n")
        said = f" ({first_line(login.errors)})" if self._setup and login.errors else ""
        if self._setup and not finished:
            # Going on could reach some other scheduler than the one that was meant.
            raise SourceError(f"`setup` ended the login shell{said}. Write it as you would type it on that host.")
        names = self._server_variables if is_on_path else r"[a-z_]\w*"
        is_wanted = re.compile(f"({names})=", re.ASCII | re.IGNORECASE).match
        exports = map(quote, filter(is_wanted, environment.split("\0")[:-1]))
        # `command` keeps a read-only variable from ending the script.
        preamble = "".join(f"command export {variable} 2>/dev/null\n" for variable in exports)
        if not (is_on_path or await self._is_found(shell, preamble)):
            raise SourceError(f"{self._probe} is not on this host's PATH{said}. {self._advice}")
        return preamble

    async def _is_found(self, shell: Shell, preamble: str) -> bool:
        script = f"{preamble}command -v {self._probe} >/dev/null"
        return (await shell.run(script, doing=f"the search for {self._probe}")).code == 0


def first_line(errors: str) -> str:
    """Returns the first line of a program's stderr, cut short enough for a message."""
    return errors.strip().partition("\n")[0].removeprefix("-- ")[:300]
