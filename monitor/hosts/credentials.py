"""Finds out what this user could log in with right now, without trying a login."""

from shlex import join
from typing import NamedTuple

from monitor.hosts.process import open_local_shell
from monitor.hosts.shell import Shell
from monitor.model.errors import SourceError

# klist knows every kind of ticket cache, and is wherever kinit is.
_TICKET = """export LC_ALL=C
if ! command -v klist >/dev/null; then echo
elif klist -s; then echo valid; klist | grep -i 'principal:'
elif klist | grep -q krbtgt/; then echo expired
else echo absent; fi"""
_AGENT_KEYS = "ssh-add -L | grep ' AAAA'"


class Credentials(NamedTuple):
    """The state of the user's Kerberos ticket, and all that a login could use."""

    # "valid", "expired" or "absent". Empty on a machine without Kerberos.
    ticket: str = ""
    # A line each for a valid ticket's principal, the agent's keys, and a login to share.
    usable: frozenset[str] = frozenset()


async def gather_credentials(master_check: list[str] | None) -> Credentials | None:
    """Returns the user's credentials, or None if they can't be told, as when the agent hangs."""
    script = [_TICKET, _AGENT_KEYS, f"{join(master_check)} && echo master" if master_check else ""]
    shell = Shell(open_local_shell)
    try:
        result = await shell.run("\n".join(script), doing="the check of tickets and keys", timeout=10)
    except SourceError:
        return None
    finally:
        await shell.close()
    ticket, *usable = result.output.decode(errors="replace").rstrip().split("\n")
    return Credentials(ticket, frozenset(usable))
