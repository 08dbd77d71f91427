"""What both SSH transports share: logging in one at a time, saying why that failed, and not locking the account."""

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
    """Its text is what `ssh` said, or would have said."""


class SshConnection(ABC):
    # What to do about a refused login that Kerberos does not explain. `{ssh}` is the same login by hand.
    cure: str
    speaks_kerberos = True

    def __init__(self, destination: Destination, ssh_config: str | None) -> None:
        self._where, self._ssh_config = destination, ssh_config
        self._by_hand = shlex.join(destination.ssh_command(ssh_config))
        self._connecting = asyncio.Lock()
        self._refused_until, self._offered_kerberos = 0.0, False
        self._credentials = Credentials()

    async def open_shell(self) -> Pipe:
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
        """A command that succeeds, without logging in, if there is a login to share."""
        return None

    async def _log_in(self) -> Pipe:
        pipe, mark = await self._start_shell(), secrets.token_hex(16)
        try:
            pipe.write(f"printf %s%s {mark} .\n".encode())
            await read_until(pipe, f"{mark}.".encode(), "the login")
        except BaseException as error:
            await pipe.close()
            if isinstance(error, HostLost):
                raise LoginFailed(error.last_words.strip() or str(error)) from None
            raise
        return pipe

    async def _has_new_credentials(self) -> bool:
        """Each `kinit`, `ssh-add` or login by hand that brings something new is worth one try, at once."""
        before = self._credentials
        self._credentials = await gather_credentials(self._master_check()) or before
        return not self._credentials.usable <= before.usable

    def _explain(self, said: str) -> HostLost:
        if refused := _REFUSED.search(said):
            self._refused_until = time.monotonic() + REFUSED_LOGIN_PAUSE
            self._offered_kerberos = "gssapi" in refused[0]
            return self._refusal()
        if UNTRUSTED_KEY in said:
            return HostLost(
                f"The host key of {self._where.host}, or of its jump host, is unknown or has changed. "
                f"Run `{self._by_hand}` once, check the fingerprint, and follow what it says about known_hosts."
            )
        why = said.rpartition("\n")[2].rstrip(".")[:300]
        return HostLost(f"Can't reach {self._where}: {why}. Check the name and the network with `{self._by_hand}`.")

    def _refusal(self) -> HostLost:
        cure = self.cure.format(ssh=self._by_hand)
        ticket = self._credentials.ticket if self._offered_kerberos else None
        if ticket and not self.speaks_kerberos:
            extra = 'install jobtrail with its `kerberos` extra or set transport = "openssh"'
            cure = f"If it needs Kerberos, {extra}. Otherwise: {cure}"
        elif ticket == "expired":
            cure = "The Kerberos ticket has expired: run `kinit`."
        elif ticket == "absent":
            cure = f"There is no Kerberos ticket: if it needs one, run `kinit`. Otherwise: {cure}"
        return HostLost(
            f"The login to {self._where} was refused. {cure} So as not to lock the account, jobtrail tries again "
            f"only when it has new credentials, or after {REFUSED_LOGIN_PAUSE // 60} min."
        )
