"""Keeps the SSH connections to the sources' hosts. Sources with the same login share one SSH connection."""

from collections.abc import Iterable

from monitor.engine.ingest.source_config import SourceConfig
from monitor.hosts.destination import Destination
from monitor.hosts.host import Host
from monitor.hosts.ssh_connection import SshConnection

_Login = tuple[Destination, str | None, str | None]


class SshConnections:
    """The open connections, by destination, ssh_config file and transport."""

    def __init__(self) -> None:
        self._connections: dict[_Login, SshConnection] = {}

    def host(self, source: SourceConfig) -> Host:
        """Returns the source's host. No connection is made until it is used."""
        if (login := _login(source)) is None:
            return Host()
        return Host(self._connections.setdefault(login, SshConnection(*login)))

    async def keep_only(self, sources: Iterable[SourceConfig]) -> None:
        """Closes the connections that none of these sources uses."""
        needed = set(map(_login, sources))
        for login in [login for login in self._connections if login not in needed]:
            await self._connections.pop(login).close()

    async def aclose(self) -> None:
        await self.keep_only([])


def _login(source: SourceConfig) -> _Login | None:
    if source.ssh is None:
        return None
    return Destination.parse(source.ssh), str(source.ssh_config) if source.ssh_config else None, source.transport
