"""Logs in to a host by the transport that its settings need, explains a failure, and never locks the account."""

import asyncio
import os
import re
import shlex
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.util import find_spec

from monitor.hosts import openssh_transport, transport_choice
from monitor.hosts.credentials import EXPIRED_TICKET, Credentials, gather_credentials
from monitor.hosts.destination import Destination
from monitor.hosts.scripts import HostLost
from monitor.hosts.session import LoginFailed, Pipe, Session
from monitor.hosts.ssh_settings import SshSettings, has_ssh, read_defaults, read_jump_hosts, read_settings
from monitor.hosts.transport_choice import NO_SHARED_ALGORITHM, NeedsOpenSsh
from monitor.model.errors import SourceError

# pam_faillock counts failures over 15 minutes and fail2ban over 10, so neither ever sees two of ours.
REFUSED_LOGIN_PAUSE = 20 * 60
# With the login shell's start-up files.
_LOGIN_SECONDS = 60
# A master whose network has gone gives no answer. While a login of our own may work, we wait only this long for it.
MASTER_SECONDS = 10
# As OpenSSH says it, with who refused and the methods that the server would have taken.
_REFUSED = re.compile(
    r"(?:(\S+): )?Permission denied \(.*\)|Too many authentication failures|Authentication failed", re.IGNORECASE
)
_MASTER_IS_FULL = "Session open refused by peer"


class SshLogin:
    """Opens sessions on one host as one user, one at a time. `transport` is None unless the user has chosen one."""

    def __init__(self, destination: Destination, ssh_config: str | None, transport: str | None) -> None:
        self._destination, self._ssh_config, self._transport = destination, ssh_config, transport
        self._ssh_command = shlex.join(destination.ssh_command(ssh_config))
        # As they were at the last try. The settings are empty on a machine without ssh.
        self._settings, self.credentials = SshSettings(destination.ssh_command(ssh_config)[1:]), Credentials()
        self._host_needs_openssh = False
        self._refused_until, self._refusal = 0.0, ""
        # How the last login was made, for people.
        self.method = ""

    @property
    def passes_ticket_on(self) -> bool:
        """Whether a login takes a copy of the Kerberos ticket to the host, where that copy later expires."""
        return self._settings.is_on("gssapidelegatecredentials")

    async def open(self, is_renewal: bool = False) -> Session:
        """Returns a new session, or raises HostLost with what to do about it.

        A renewal is to replace a session whose credentials may have expired.
        """
        try:
            await self._look_again()
            return await self._open(is_renewal)
        except SourceError as error:
            raise HostLost(str(error)) from None

    async def _look_again(self) -> None:
        """Reads the settings and the credentials before every try, so that what comes during one counts as new."""
        try:
            if has_ssh():
                self._settings = await read_settings(self._destination, self._ssh_config)
        except HostLost:
            # An ssh that the user has chosen may be one without -G. If its config is bad, the login will say so.
            if self._transport != "openssh":
                raise
        hosts = [self._settings, *await read_jump_hosts(self._settings)]
        before, self.credentials = self.credentials, await gather_credentials(hosts) or self.credentials
        if self.credentials.has_more_than(before):
            self._refused_until = 0

    async def _open(self, is_renewal: bool) -> Session:
        master = self._settings.get("controlpath") if self._transport != "asyncssh" else ""
        # A session in the master would have the master's old copy of the ticket.
        has_newer_ticket = is_renewal and self.passes_ticket_on and self.credentials.ticket.state == "valid"
        if has_newer_ticket or not os.path.exists(master):
            return await self._log_in()
        is_refused = time.monotonic() < self._refused_until
        try:
            start = partial(openssh_transport.start_shell_in_master, self._settings)
            session = await _begin(start, _LOGIN_SECONDS if is_refused else MASTER_SECONDS)
        except LoginFailed as failure:
            return await self._log_in_past_master(str(failure))
        self.method = "ssh, through your ControlMaster"
        if not is_renewal:
            self._refused_until = 0
        return session

    async def _log_in_past_master(self, master_said: str) -> Session:
        """Tries a login of our own, as ssh would. Its refusal does not keep us from asking the master again."""
        try:
            return await self._log_in()
        except HostLost:
            if _MASTER_IS_FULL in master_said:
                raise HostLost(
                    f"Your ControlMaster for {self._destination} has no session left. "
                    "Close one of the sessions that share it, and jobtrail will take that one."
                ) from None
            if master_said.startswith("no shell") and time.monotonic() < self._refused_until:
                raise HostLost(
                    f"Your ControlMaster for {self._destination} does not answer. If the network has changed, "
                    f"end it with `{self._ssh_command} -O exit`, and log in again with `{self._ssh_command}`."
                ) from None
            raise

    async def _log_in(self) -> Session:
        if time.monotonic() < self._refused_until:
            raise HostLost(self._explain_refusal())
        try:
            return await _begin(await self._choose_transport(), _LOGIN_SECONDS)
        except LoginFailed as failure:
            said = str(failure)
        # No setting can tell this beforehand. It ends a connection before any login is tried, so it is no refusal.
        if NO_SHARED_ALGORITHM in said and self.method == "asyncssh" and self._transport is None and has_ssh():
            self._host_needs_openssh = True
            return await self._log_in()
        raise HostLost(self._explain(said))

    async def _choose_transport(self) -> Callable[[], Awaitable[Pipe]]:
        """Returns the function that starts a shell. If that is refused, the other transport is not tried."""
        if self._transport == "openssh":
            self.method = 'ssh, because of transport = "openssh"'
        elif self._host_needs_openssh:
            self.method = f"ssh, because {NO_SHARED_ALGORITHM}"
        else:
            try:
                return await self._prepare_asyncssh()
            except NeedsOpenSsh as reason:
                self.method = f"ssh, because {reason}"
        return partial(openssh_transport.start_shell, self._settings)

    async def _prepare_asyncssh(self) -> Callable[[], Awaitable[Pipe]]:
        settings, host_keys = self._settings, None
        is_our_choice = has_ssh() and self._transport is None
        if has_ssh():
            transport_choice.check_safety(settings)
            if is_our_choice:
                transport_choice.check_settings(settings, await read_defaults(self._destination), self.credentials)
            host_keys = await transport_choice.known_host_keys(settings)
        # asyncssh is slow to import and large, and a daemon on the access point has no use for it.
        from monitor.hosts import asyncssh_transport

        if is_our_choice:
            options = await asyncio.to_thread(asyncssh_transport.login_options, settings, self.credentials)
        else:
            read = asyncssh_transport.options_from_config_file
            options = await asyncio.to_thread(read, self._destination, self._ssh_config)
        if host_keys:
            options |= asyncssh_transport.host_key_options(settings, host_keys)
        self.method = "asyncssh"
        return partial(asyncssh_transport.start_shell, options)

    def _explain(self, said: str) -> str:
        """Returns the message for what `ssh` said. After a refusal, it also holds further logins back."""
        if _REFUSED.search(said):
            self._refused_until, self._refusal = time.monotonic() + REFUSED_LOGIN_PAUSE, said
            return self._explain_refusal()
        if openssh_transport.UNTRUSTED_KEY in said:
            return (
                f"The host key of {self._destination.host}, or of its jump host, is unknown or has changed. "
                f"Run `{self._ssh_command}` once, check the fingerprint, and follow what it says about known_hosts."
            )
        # When a proxy fails, ssh adds lines of its own that name no cause.
        lines = [line for line in said.splitlines() if not re.search("UNKNOWN port|^kex_exchange|^stdio forw", line)]
        why = (lines or ["the connection ended"])[-1].strip().rstrip(".")[:300]
        return f"Can't reach {self._destination}: {why}. Check the name and the network with `{self._ssh_command}`."

    def _explain_refusal(self) -> str:
        settings, refused = self._settings, _REFUSED.search(self._refusal)
        assert refused
        advice = (
            f"Make `{self._ssh_command}` work without a prompt, with a key or the agent. For two factors, set "
            f"ControlMaster, ControlPath and ControlPersist in ssh_config and log in once with `{self._ssh_command}`."
        )
        ticket = self.credentials.ticket.state if "gssapi" in refused[0] else ""
        if ticket == "valid" and settings.get("gssapiauthentication") == "no":
            advice = f"If it needs Kerberos, set GSSAPIAuthentication yes in ssh_config. Otherwise: {advice}"
        elif ticket == "valid" and self.method == "asyncssh" and not find_spec("gssapi"):
            advice = f"If it needs Kerberos, install jobtrail with its `kerberos` extra. Otherwise: {advice}"
        elif ticket == "expired":
            advice = EXPIRED_TICKET
        elif ticket == "absent":
            advice = f"There is no Kerberos ticket: if it needs one, run `kinit`. Otherwise: {advice}"
        has_jump = settings.get("proxyjump") or settings.get("proxycommand")
        is_jump = has_jump and refused[1] not in (None, f"{settings.get('user')}@{settings.get('hostname')}")
        return (
            f"The login to {self._destination} was refused{f' by the jump host {refused[1]}' if is_jump else ''}. "
            f"{advice} So as not to lock the account, "
            f"jobtrail tries again only when it has new credentials, or after {REFUSED_LOGIN_PAUSE // 60} min."
        )


async def _begin(start_shell: Callable[[], Awaitable[Pipe]], seconds: float) -> Session:
    try:
        async with asyncio.timeout(seconds):
            return await Session.begin(await start_shell())
    except TimeoutError:
        raise LoginFailed(f"no shell within {seconds:g} s") from None
