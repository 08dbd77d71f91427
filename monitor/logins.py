"""The way to each source's host. Sources with the same login share one SSH connection."""

from collections.abc import Iterable

from monitor.config.sources import SourceConfig
from monitor.hosts.connection import Connection
from monitor.hosts.host import Host
from monitor.hosts.openssh import OpenSshConnection
from monitor.model.destination import Destination

_Login = tuple[str, Destination, str | None]


class Logins:
    def __init__(self) -> None:
        self._connections: dict[_Login, Connection] = {}

    def host(self, source: SourceConfig) -> Host:
        if (login := _login(source)) is None:
            return Host()
        return Host(self._connections.setdefault(login, _connection(*login)).open_shell)

    async def keep_only(self, sources: Iterable[SourceConfig]) -> None:
        needed = set(map(_login, sources))
        for login in [login for login in self._connections if login not in needed]:
            await self._connections.pop(login).close()

    async def aclose(self) -> None:
        await self.keep_only([])


def _login(source: SourceConfig) -> _Login | None:
    if source.ssh is None:
        return None
    return source.transport, Destination.parse(source.ssh), str(source.ssh_config) if source.ssh_config else None


def _connection(transport: str, destination: Destination, ssh_config: str | None) -> Connection:
    if transport == "openssh":
        return OpenSshConnection(destination, ssh_config)
    # asyncssh is slow to import and large, and a daemon on the access point has no use for it.
    from monitor.hosts.ssh import SshConnection

    return SshConnection(destination, ssh_config)
