"""What a back end must tell of a site's servers, for a source to follow more than one."""

from collections.abc import Collection, Sequence
from typing import Protocol

from monitor.model.servers import Server


class ServerFinder(Protocol):
    """Asks a site about its servers. A method raises SourceError if it gets no usable answer."""

    async def default(self) -> str | None:
        """Returns the full name of the server that the config names, or else of the login's default, if it has one."""

    async def default_in_settings(self) -> str | None:
        """Returns the default's name as the config or the login's settings spell it, without asking any server."""

    async def locate(self, server: Server) -> None:
        """Fills in how a server with a name is reached from this host, and its addresses and zone if it tells."""

    async def listed(self) -> dict[str, list[str]]:
        """Returns the name of each server of the site, with its addresses as `Server` has them."""

    async def in_use(self, names: Collection[str], owners: Sequence[str], in_history: Collection[str]) -> set[str]:
        """Returns those of these servers that have the owners' jobs. For those `in_history`, ended jobs count too."""

    async def is_renamed(self, old: str, new: str) -> bool:
        """Returns whether the server that is called `new` holds jobs from when it was called `old`."""

    def name_in(self, global_id: str) -> str | None:
        """Returns the name of the server that a job's global id, or a history cursor, is from."""
