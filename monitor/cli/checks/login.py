"""Says how a source logs in, and checks what later logins depend on: a ControlMaster and Kerberos tickets."""

import os
import re
from collections.abc import AsyncIterator, Iterator

from monitor.engine.ingest.source_config import SourceConfig
from monitor.hosts.credentials import read_ticket
from monitor.hosts.destination import Destination
from monitor.hosts.host import Host, LoginInfo
from monitor.hosts.ssh_settings import SshSettings, has_ssh, read_jump_hosts, read_settings
from monitor.model.checks import CheckResult

_ABOUT_KERBEROS = re.compile(r"kerberos|krb5|kinit", re.IGNORECASE)
_DELEGATE = "Set GSSAPIAuthentication yes and GSSAPIDelegateCredentials yes in ssh_config, and run `kinit -f`."


async def check_login(
    config: SourceConfig, host: Host, login: LoginInfo | None, scheduler_error: str
) -> AsyncIterator[CheckResult]:
    """Explains the login that has been tried, and tries no other. `login` is None if that failed."""
    settings = SshSettings()
    if config.ssh and host.connection and (method := host.connection.login.method):
        if has_ssh():
            ssh_config = str(config.ssh_config) if config.ssh_config else None
            settings = await read_settings(Destination.parse(config.ssh), ssh_config)
        yield await _transport(config, settings, method)
        for result in _master(config, settings, is_used="ControlMaster" in method):
            yield result
    needs_ticket = bool(_ABOUT_KERBEROS.search(scheduler_error) or (login and login.home.startswith("/afs/")))
    passes_ticket_on = settings.is_on("gssapidelegatecredentials")
    ours = (await read_ticket()).state
    if ours == "expired":
        yield CheckResult("ticket", "warning", "The Kerberos ticket on this machine has expired. Run `kinit`.")
    elif ours == "absent" and (passes_ticket_on or needs_ticket):
        yield CheckResult("ticket", "warning", "This machine has no Kerberos ticket. Run `kinit`.")
    elif login and config.ssh:
        theirs = (await read_ticket(host.for_files)).state
        if theirs == "valid":
            yield CheckResult("ticket", "ok", "the login has a valid Kerberos ticket")
        elif theirs == "expired" or (theirs == "absent" and (passes_ticket_on or needs_ticket)):
            lack = "an expired" if theirs == "expired" else "no"
            cure = "Run `kinit -f`, for a ticket that can be passed on." if passes_ticket_on else _DELEGATE
            yield CheckResult("ticket", "warning", f"The login on {config.ssh} has {lack} Kerberos ticket. {cure}")
    elif ours == "valid" and not config.ssh:
        yield CheckResult("ticket", "ok", "this machine has a valid Kerberos ticket")


async def _transport(config: SourceConfig, settings: SshSettings, method: str) -> CheckResult:
    if method == "asyncssh":
        if config.transport:
            method += ', because of transport = "asyncssh"'
        else:
            method += ", because no setting needs OpenSSH itself" if has_ssh() else ", because this machine has no ssh"
    jumps = [jump.get("hostname") for jump in reversed(await read_jump_hosts(settings))]
    return CheckResult("transport", "ok", method + (f"; it jumps through {', '.join(jumps)}" if jumps else ""))


def _master(config: SourceConfig, settings: SshSettings, is_used: bool) -> Iterator[CheckResult]:
    path = settings.get("controlpath")
    if is_used and settings.get("controlpersist") == "no":
        text = "Your ControlMaster ends with the `ssh` that began it. Set ControlPersist in ssh_config, such as 12h."
        yield CheckResult("master", "warning", text)
    elif is_used:
        text = "your ControlMaster is in use; if the host asks for a second factor, log in by hand whenever it ends"
        yield CheckResult("master", "ok", text)
    elif os.path.exists(path) and config.transport == "asyncssh":
        yield CheckResult("master", "warning", "asyncssh can't use your ControlMaster. Take `transport` out.")
    elif os.path.exists(path):
        text = f"Your ControlMaster at {path} gave no session. Close a session that shares it, or log in by hand anew."
        yield CheckResult("master", "warning", text)
    elif path:
        yield CheckResult("master", "ok", "no ControlMaster is running, so jobtrail makes a login of its own")
