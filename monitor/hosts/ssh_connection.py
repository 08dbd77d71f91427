"""Logs in for both SSH transports: one login at a time, with a failure explained and the account never locked."""

import asyncio
import re
import secrets
import shlex
import time
from abc import ABC, abstractmethod

from monitor.hosts.credentials import Credentials, gather_credentials
from monitor.hosts.destination import Destination
from monitor.hosts.shell import HostLost, Pipe, read_until

CONNECT_SECONDS = 20
KEEPALIVE_SECONDS = 5
KEEPALIVES_MISSED = 3
# pam_faillock counts failures over 15 minutes and fail2ban over 10, so neither ever sees two of ours.
REFUSED_LOGIN_PAUSE = 20 * 60
# With the login shell's start-up files.
_LOGIN_SECONDS = 60
# As OpenSSH says it, with the methods that the server would have taken.
_REFUSED = re.compile(r"Permission denied \(.*\)|Too many authentication failures", re.IGNORECASE)
UNTRUSTED_KEY = "Host key verification failed"


class LoginFailed(Exception):
    """A login did not give a shell. Its text is what `ssh` said, or would have said."""


class SshConnection(ABC):
    """Opens shells on one host as one user. A subclass supplies the transport."""

    # What to do about a refused login that Kerberos does not explain. `{ssh}` is the same login by hand.
    advice: str
    speaks_kerberos = True

    def __init__(self, destination: Destination, ssh_config: str | None) -> None:
        self._destination, self._ssh_config = destination, ssh_config
        self._ssh_command = shlex.join(destination.ssh_command(ssh_config))
        self._connecting = asyncio.Lock()
        self._refused_until, self._offered_kerberos = 0.0, False
        self._credentials = Credentials()

    async def open_shell(self) -> Pipe:
        """Returns a new shell on the host, or raises HostLost with what to do about it."""
        # One login at a time, so that a refusal stops the others.
        async with self._connecting:
            # Asked before every login, so that what arrives during a refused one still counts as new.
            if not await self._has_new_credentials() and time.monotonic() < self._refused_until:
                raise self._refusal()
            try:
                async with asyncio.timeout(_LOGIN_SECONDS):
                    pipe = await self._log_in()
            except TimeoutError:
                await self.close()
                raise self._explain(f"no shell within {_LOGIN_SECONDS} s") from None
            except LoginFailed as failure:
                raise self._explain(str(failure)) from None
            self._refused_until = 0
            return pipe

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _start_shell(self) -> Pipe:
        """Runs `sh -s`, or raises LoginFailed."""

    def _master_check(self) -> list[str] | None:
        """Returns a command that succeeds, without logging in, if there is a login to share."""
        return None

    async def _log_in(self) -> Pipe:
        pipe, mark = await self._start_shell(), secrets.token_hex(16)
        try:
            pipe.write(f"printf %s%s {mark} .\n".encode())
            await read_until(pipe, f"{mark}.".encode(), "the login")
        except BaseException as error:
            await pipe.close()
            if isinstance(error, HostLost):
                raise LoginFailed(error.last_output.strip() or str(error)) from None
            raise
        return pipe

    async def _has_new_credentials(self) -> bool:
        """Returns whether `kinit`, `ssh-add` or a login by hand has brought something new, which is worth a try."""
        before = self._credentials
        self._credentials = await gather_credentials(self._master_check()) or before
        return not self._credentials.usable <= before.usable

    def _explain(self, said: str) -> HostLost:
        """Returns the error for what `ssh` said. After a refusal, it also holds further logins back."""
        if refused := _REFUSED.search(said):
            self._refused_until = time.monotonic() + REFUSED_LOGIN_PAUSE
            self._offered_kerberos = "gssapi" in refused[0]
            return self._refusal()
        if UNTRUSTED_KEY in said:
            return HostLost(
                f"The host key of {self._destination.host}, or of its jump host, is unknown or has changed. "
                f"Run `{self._ssh_command}` once, check the fingerprint, and follow what it says about known_hosts."
            )
        why = said.rpartition("\n")[2].rstrip(".")[:300]
        return HostLost(
            f"Can't reach {self._destination}: {why}. Check the name and the network with `{self._ssh_command}`."
        )

    def _refusal(self) -> HostLost:
        advice = self.advice.format(ssh=self._ssh_command)
        ticket = self._credentials.ticket if self._offered_kerberos else None
        if ticket and not self.speaks_kerberos:
            extra = 'install jobtrail with its `kerberos` extra or set transport = "openssh"'
            advice = f"If it needs Kerberos, {extra}. Otherwise: {advice}"
        elif ticket == "expired":
            advice = "The Kerberos ticket has expired: run `kinit`."
        elif ticket == "absent":
            advice = f"There is no Kerberos ticket: if it needs one, run `kinit`. Otherwise: {advice}"
        return HostLost(
            f"The login to {self._destination} was refused. {advice} So as not to lock the account, "
            f"jobtrail tries again only when it has new credentials, or after {REFUSED_LOGIN_PAUSE // 60} min."
        )
