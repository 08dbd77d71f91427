"""Parses the `[user@]host[:port]` of an SSH source."""

import re
from typing import NamedTuple, Self

from monitor.model.errors import UsageError

_DESTINATION = re.compile(r"(?:ssh://)?(?:(\w[^\s/]*)@)?(?:(\w[\w.-]*)|\[([0-9a-fA-F:]+)\])(?::(\d{1,5}))?", re.ASCII)


class Destination(NamedTuple):
    """Where to log in. What is None is left to ssh_config."""

    user: str | None
    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _DESTINATION.fullmatch(text.strip())
        if not match or int(match[4] or 22) not in range(1, 65536):
            raise UsageError(f'"{text}" is not an SSH host. Write me@ap.example.org, HOST:PORT or an ssh_config alias.')
        return cls(match[1], match[2] or match[3], int(match[4]) if match[4] else None)

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" if self.user else self.host

    def ssh_command(self, ssh_config: str | None) -> list[str]:
        """Returns the OpenSSH command that makes the same login."""
        command = ["ssh"]
        if ssh_config:
            command += ["-F", ssh_config]
        if self.port:
            command += ["-p", str(self.port)]
        return [*command, str(self)]
