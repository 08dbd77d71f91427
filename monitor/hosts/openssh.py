"""Reach a host with the user's own `ssh`, so that a login made by hand with two factors serves us too."""

import asyncio
import secrets
import shlex
import time

from monitor.hosts.process import ProcessPipe
from monitor.hosts.shell import ShellEnded, read_until
from monitor.hosts.ssh import CONNECT_SECONDS, KEEPALIVE_SECONDS, KEEPALIVES_MISSED, REFUSED_LOGIN_PAUSE
from monitor.model.destination import Destination
from monitor.model.errors import SourceError

_OPTIONS = [
    "-T",
    "-oBatchMode=yes",
    # Use a master if there is one, but never become it: the user's sessions would end with ours.
    "-oControlMaster=no",
    "-oClearAllForwardings=yes",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oRemoteCommand=none",
    f"-oServerAliveInterval={KEEPALIVE_SECONDS}",
    f"-oServerAliveCountMax={KEEPALIVES_MISSED}",
]


class OpenSshConnection:
    def __init__(self, destination: Destination, ssh_config: str | None) -> None:
        self._where, self._command = destination, destination.ssh_command(ssh_config)
        self._connecting = asyncio.Lock()
        self._refusal, self._refused_until = "", 0.0

    async def open_shell(self) -> ProcessPipe:
        # One login at a time, so that a refusal stops the others.
        async with self._connecting:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    if time.monotonic() < self._refused_until and not await self._has_master():
                        raise SourceError(self._refusal)
                    return await self._log_in()
            except TimeoutError:
                raise self._unreachable("timed out") from None

    async def close(self) -> None:
        """Each shell closes its own process, and the master is the user's."""

    async def _ssh(self, options: list[str], *command: str) -> ProcessPipe:
        # A jump host's ssh does not get BatchMode, so it is also denied an askpass program.
        return await ProcessPipe.start("ssh", *options, *self._command[1:], *command, SSH_ASKPASS_REQUIRE="never")

    async def _has_master(self) -> bool:
        """This makes no login, so it is safe to ask often."""
        pipe = await self._ssh(["-O", "check"])
        try:
            await read_until(pipe, b"Master running", "ssh")
        except ShellEnded:
            return False
        finally:
            await pipe.close()
        return True

    async def _log_in(self) -> ProcessPipe:
        pipe, mark = await self._ssh(_OPTIONS, "sh -s"), secrets.token_hex(16)
        try:
            pipe.write(f"printf %s {mark}\n".encode())
            await read_until(pipe, mark.encode(), "ssh")
        except BaseException as error:
            await pipe.close()
            raise self._explain(error.last_words) if isinstance(error, ShellEnded) else error from None
        return pipe

    def _explain(self, said: str) -> SourceError:
        by_hand = shlex.join(self._command)
        if "Permission denied" in said or "Too many authentication failures" in said:
            self._refused_until = time.monotonic() + REFUSED_LOGIN_PAUSE
            self._refusal = (
                f"The login to {self._where} was refused. Set ControlMaster, ControlPath and ControlPersist for it in "
                f"ssh_config and log in once with `{by_hand}`: jobtrail then uses that login."
            )
            return SourceError(self._refusal)
        if "Host key verification failed" in said:
            return SourceError(
                f"The host key of {self._where.host} is unknown or has changed. "
                f"Run `{by_hand}` once, check the fingerprint, and follow what it says about known_hosts."
            )
        return self._unreachable(said.strip().rpartition("\n")[2].rstrip(".") or "ssh ended")

    def _unreachable(self, why: str) -> SourceError:
        by_hand = shlex.join(self._command)
        return SourceError(f"Can't reach {self._where}: {why}. Check the name and the network with `{by_hand}`.")
