"""The record of a server, which is a daemon that holds one queue. A site can have many, and a source has one."""

from msgspec import Struct, field

# As the value of a back end's `server_key`, it asks for each server that has the watched owners' jobs.
EVERY_SERVER = "*"
_ADDRESSES_KEPT = 8


class Server(Struct, kw_only=True):
    """The server that a source's commands go to. The source's poller and controllers share this one record.

    It is stored, so a new field needs a default.
    """

    # None until a server has answered. After that the source keeps it, whatever becomes the default.
    name: str | None = None
    # Whether jobs that are submitted to the source go to this server. That is the one that the config names, or else
    # the login's default. With EVERY_SERVER it is true of none.
    is_default: bool = True
    # Whether it runs where the scheduler's programs do, and they reach it without its name.
    is_local: bool = False
    # The addresses that its jobs' submit events can give, the present one first.
    addresses: list[str] = field(default_factory=list)
    # How many seconds its clock is ahead of the host's that the programs run on.
    clock_offset: float = 0
    # Seconds from UTC of the zone that it writes logs in, if that is not the host's zone.
    utc_offset: int | None = None

    def add_addresses(self, present: list[str]) -> None:
        """Puts its present addresses first. The earlier ones stay, as logs still have them."""
        self.addresses = list(dict.fromkeys([*present, *self.addresses]))[:_ADDRESSES_KEPT]
