"""Reaches a host with the user's own `ssh`: through a login that the user made by hand, or with one of its own."""

from monitor.hosts.process import ProcessPipe
from monitor.hosts.ssh_settings import SshSettings, batch_mode_variables

CONNECT_SECONDS = 20
UNTRUSTED_KEY = "Host key verification failed"
_OPTIONS = [
    "-T",
    "-oBatchMode=yes",
    # Never become the master: the user's own logins would end with ours.
    "-oControlMaster=no",
    "-oClearAllForwardings=yes",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oPermitLocalCommand=no",
    # A quieter ssh would not say that it was refused, and we would try again at once.
    "-oLogLevel=INFO",
    f"-oConnectTimeout={CONNECT_SECONDS}",
]
# An old ssh refuses these keywords, so each is given only if `ssh -G` printed it.
_NEWER_OPTIONS = {"remotecommand": "none", "sessiontype": "default", "stdinnull": "no", "forkafterauthentication": "no"}


async def start_shell(settings: SshSettings) -> ProcessPipe:
    """Runs `sh -s` in a new login."""
    return await _start(settings, *(["-S", "none"] if settings.get("controlpath") else []))


async def start_shell_in_master(settings: SshSettings) -> ProcessPipe:
    """Runs `sh -s` through the user's ControlMaster. If that gives no session, ssh ends without trying a login."""
    return await _start(settings, "-S", settings.get("controlpath").replace("%", "%%"), "-oProxyCommand=false")


async def _start(settings: SshSettings, *options: str) -> ProcessPipe:
    newer = [f"-o{keyword}={value}" for keyword, value in _NEWER_OPTIONS.items() if settings.get(keyword)]
    arguments = [*_OPTIONS, *newer, *options, *settings.arguments, "sh -s"]
    return await ProcessPipe.start("ssh", *arguments, **batch_mode_variables())
