"""One SSH connection to a host, made when it is first needed and again after it is lost."""

import asyncio
import shlex
import time
from typing import Any

import asyncssh

from monitor.hosts.process import READ_BYTES
from monitor.model.destination import Destination
from monitor.model.errors import SourceError

CONNECT_SECONDS = 20
KEEPALIVE_SECONDS = 5
KEEPALIVES_MISSED = 3
# pam_faillock counts failures over 15 minutes and fail2ban over 10, so neither ever sees two of ours.
REFUSED_LOGIN_PAUSE = 20 * 60


class SshConnection:
    def __init__(self, destination: Destination, ssh_config: str | None) -> None:
        self._destination, self._ssh_config = destination, ssh_config
        self._connection: asyncssh.SSHClientConnection | None = None
        self._connecting = asyncio.Lock()
        self._refusal, self._refused_until = "", 0.0

    async def open_shell(self) -> "_ChannelPipe":
        async with self._connecting:
            if self._connection and self._connection.is_closed():
                self._connection = None
                raise SourceError(f"The SSH connection to {self._destination} was lost.")
            connection = self._connection = self._connection or await self._connect()
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    process = await connection.create_process(
                        "sh -s", encoding=None, stderr=asyncssh.STDOUT, request_pty=False
                    )
            except (asyncssh.Error, OSError) as error:
                await self.close()
                raise SourceError(f"Can't start a shell on {self._destination}: {_words(error)}.") from None
        return _ChannelPipe(process, str(self._destination))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.abort()

    async def _connect(self) -> asyncssh.SSHClientConnection:
        if time.monotonic() < self._refused_until:
            raise SourceError(self._refusal)
        where, by_hand = self._destination, shlex.join(self._destination.ssh_command(self._ssh_config))
        given: dict[str, Any] = {"username": where.user, "port": where.port, "config": self._ssh_config}
        try:
            return await asyncssh.connect(
                where.host,
                connect_timeout=CONNECT_SECONDS,
                keepalive_interval=KEEPALIVE_SECONDS,
                keepalive_count_max=KEEPALIVES_MISSED,
                agent_forwarding=False,
                x11_forwarding=False,
                **{name: value for name, value in given.items() if value},
            )
        except asyncssh.PermissionDenied:
            self._refused_until = time.monotonic() + REFUSED_LOGIN_PAUSE
            self._refusal = (
                f"The login to {where} was refused. Make `{by_hand}` work without a prompt, with a key or the agent, "
                f"then restart jobtrail. So as not to lock the account, it tries every {REFUSED_LOGIN_PAUSE // 60} min."
            )
            raise SourceError(self._refusal) from None
        except asyncssh.HostKeyNotVerifiable:
            raise SourceError(
                f"The host key of {where.host} is unknown or has changed. "
                f"Run `{by_hand}` once, check the fingerprint, and follow what it says about known_hosts."
            ) from None
        except (asyncssh.Error, OSError) as error:
            raise SourceError(
                f"Can't reach {where}: {_words(error)}. Check the name and the network with `{by_hand}`."
            ) from None
        except ValueError as error:
            raise SourceError(f"Can't use the SSH settings for {where}: {_words(error)}.") from None


class _ChannelPipe:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes], where: str) -> None:
        self._process, self._where = process, where

    def is_closed(self) -> bool:
        return self._process.is_closing()

    def write(self, data: bytes) -> None:
        try:
            self._process.stdin.write(data)
        except (asyncssh.Error, OSError) as error:
            raise self._lost(error) from None

    async def read(self) -> bytes:
        try:
            return await self._process.stdout.read(READ_BYTES)
        except (asyncssh.Error, OSError) as error:
            raise self._lost(error) from None

    async def close(self) -> None:
        self._process.close()

    def _lost(self, error: Exception) -> SourceError:
        return SourceError(f"The SSH connection to {self._where} was lost: {_words(error)}.")


def _words(error: Exception) -> str:
    return str(error).rstrip(".") or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)
