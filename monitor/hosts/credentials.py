"""Finds out what this user could log in with right now, without trying a login."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from shlex import quote
from typing import NamedTuple

from monitor.hosts.shell import Shell
from monitor.hosts.ssh_settings import SshSettings
from monitor.model.errors import SourceError

EXPIRED_TICKET = "The Kerberos ticket has expired: run `kinit`."
# klist knows every kind of ticket cache, and is wherever kinit is. That of macOS has the same -s.
_TICKET = """export LC_ALL=C
if ! command -v klist >/dev/null; then :
elif klist -s; then echo valid; klist | grep -i -m1 'principal:'; klist | grep -m1 krbtgt/
elif klist | grep -q krbtgt/; then echo expired
else echo absent; fi"""
_CHECK_SECONDS = 10


class Ticket(NamedTuple):
    """The user's Kerberos ticket."""

    # "valid", "expired" or "absent". Empty on a machine without Kerberos.
    state: str = ""
    # Of a valid one, as klist prints them. The times change when it is renewed.
    principal: str = ""
    times: str = ""


class Credentials(NamedTuple):
    """All that a login could use."""

    ticket: Ticket = Ticket()
    # The public keys in the agent, in base64.
    agent_keys: tuple[str, ...] = ()
    # Each key, certificate and jump host's ControlMaster, with the user that it is for and the time of its file.
    files: frozenset[str] = frozenset()

    def has_more_than(self, before: "Credentials") -> bool:
        """Returns whether `kinit`, `ssh-add`, a new key or a login by hand has brought something worth a try."""
        is_new_ticket = self.ticket.principal not in ("", before.ticket.principal)
        return is_new_ticket or not (set(self.agent_keys) <= set(before.agent_keys) and self.files <= before.files)


async def read_ticket(shell: Shell | None = None) -> Ticket:
    """Returns the user's ticket on this machine, or on the shell's host. Its state is empty if that can't be told."""
    with contextlib.suppress(SourceError):
        return Ticket(*(await _lines(_TICKET, shell))[:3])
    return Ticket()


async def gather_credentials(hosts: Sequence[SshSettings]) -> Credentials | None:
    """Returns the credentials for a host and its jump hosts, or None if they can't be told, as when an agent hangs."""
    agents = sorted({_agent(settings) for settings in hosts} - {""})
    try:
        ticket = Ticket(*(await _lines(_TICKET))[:3])
        keys = await _lines("\n".join(f"SSH_AUTH_SOCK={quote(path)} ssh-add -L" for path in agents)) if agents else []
    except SourceError:
        return None
    agent_keys = tuple(line.split()[1] for line in keys if " AAAA" in line)
    return Credentials(ticket, agent_keys, frozenset(_files(hosts)))


def _agent(settings: SshSettings) -> str:
    named = settings.get("identityagent")
    if named in ("", "SSH_AUTH_SOCK"):
        return os.environ.get("SSH_AUTH_SOCK", "")
    return "" if named == "none" else os.path.expanduser(os.path.expandvars(named))


def _files(hosts: Sequence[SshSettings]) -> Iterator[str]:
    for settings in hosts:
        keys = [path + suffix for path in settings.get_all("identityfile") for suffix in ("", "-cert.pub")]
        masters = settings.get_all("controlpath") if settings is not hosts[0] else []
        yield settings.get("user")
        for path in (*keys, *settings.get_all("certificatefile"), *masters):
            with contextlib.suppress(OSError):
                changed = os.stat(os.path.expanduser(os.path.expandvars(settings.expand(path)))).st_ctime_ns
                yield f"{settings.get('user')} {path} {changed}"


async def _lines(script: str, shell: Shell | None = None) -> list[str]:
    result = await (shell or Shell()).run(script, doing="the check of tickets and keys", timeout=_CHECK_SECONDS)
    return result.output.decode(errors="replace").splitlines()
