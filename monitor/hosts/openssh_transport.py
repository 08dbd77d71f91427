"""Reaches a host with the user's own `ssh`, so that a login made by hand with two factors serves us too."""

from monitor.hosts.process import ProcessPipe
from monitor.hosts.ssh_connection import CONNECT_SECONDS, KEEPALIVE_SECONDS, KEEPALIVES_MISSED, SshConnection

# ssh passes no option on to a jump host's ssh, which without a terminal would send empty passwords. But it begins that
# command line with its own name, unquoted.
_NAME = "ssh -oBatchMode=yes"
_OPTIONS = [
    "-T",
    "-oBatchMode=yes",
    # Use a master if there is one, but never become it: the user's own logins would end with ours.
    "-oControlMaster=no",
    "-oClearAllForwardings=yes",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oRemoteCommand=none",
    # A quieter ssh would not say that it was refused, and we would try again at once.
    "-oLogLevel=INFO",
    f"-oConnectTimeout={CONNECT_SECONDS}",
    f"-oServerAliveInterval={KEEPALIVE_SECONDS}",
    f"-oServerAliveCountMax={KEEPALIVES_MISSED}",
]


class OpenSshConnection(SshConnection):
    """Runs one `ssh` for each shell. They share the user's ControlMaster, if there is one."""

    advice = (
        "Set ControlMaster, ControlPath and ControlPersist for it in ssh_config and log in once with `{ssh}`: "
        "jobtrail then uses that login."
    )

    async def close(self) -> None:
        """Does nothing: each shell closes its own process, and the master is the user's."""

    async def _start_shell(self) -> ProcessPipe:
        _, *target = self._destination.ssh_command(self._ssh_config)
        return await ProcessPipe.start("ssh", *_OPTIONS, *target, "sh -s", name=_NAME, SSH_ASKPASS_REQUIRE="never")

    def _master_check(self) -> list[str]:
        _, *target = self._destination.ssh_command(self._ssh_config)
        return ["ssh", "-O", "check", *target]
