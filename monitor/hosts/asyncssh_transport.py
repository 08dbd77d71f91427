"""Reaches a host with the asyncssh library, which is the default transport."""

import asyncio
import contextlib
import getpass
import os
from importlib.util import find_spec
from typing import Any

import asyncssh
from asyncssh.config import SSHClientConfig

from monitor.hosts.destination import Destination
from monitor.hosts.process import READ_BYTES
from monitor.hosts.shell import HostLost
from monitor.hosts.ssh_connection import (
    CONNECT_SECONDS,
    KEEPALIVE_SECONDS,
    KEEPALIVES_MISSED,
    UNTRUSTED_KEY,
    LoginFailed,
    SshConnection,
)


class AsyncsshConnection(SshConnection):
    """One SSH connection to a host, made when it is first needed and again after it is lost."""

    advice = 'Make `{ssh}` work without a prompt, with a key or the agent. For two factors, set transport = "openssh".'
    speaks_kerberos = find_spec("gssapi") is not None

    def __init__(self, destination: Destination, ssh_config: str | None) -> None:
        super().__init__(destination, ssh_config)
        # More than one only where the server's MaxSessions is too low for our shells.
        self._connections: list[asyncssh.SSHClientConnection] = []

    async def close(self) -> None:
        while self._connections:
            self._connections.pop().abort()

    async def _start_shell(self) -> "_ChannelPipe":
        if any(connection.is_closed() for connection in self._connections):
            await self.close()
            raise HostLost(f"The SSH connection to {self._destination} was lost.")
        try:
            for connection in self._connections:
                with contextlib.suppress(asyncssh.ChannelOpenError):
                    return await self._shell_on(connection)
            self._connections.append(await self._connect())
            return await self._shell_on(self._connections[-1])
        except (asyncssh.Error, OSError) as error:
            await self.close()
            raise LoginFailed(_describe(error)) from None

    async def _shell_on(self, connection: asyncssh.SSHClientConnection) -> "_ChannelPipe":
        process: asyncssh.SSHClientProcess[bytes]
        process = await connection.create_process("sh -s", encoding=None, stderr=asyncssh.STDOUT, request_pty=False)
        return _ChannelPipe(process, self._destination)

    async def _connect(self) -> asyncssh.SSHClientConnection:
        client = _Client()
        try:
            return await asyncssh.connect(
                self._destination.host,
                client_factory=lambda: client,
                connect_timeout=CONNECT_SECONDS,
                keepalive_interval=KEEPALIVE_SECONDS,
                keepalive_count_max=KEEPALIVES_MISSED,
                agent_forwarding=False,
                x11_forwarding=False,
                **await asyncio.to_thread(_settings, self._destination, self._ssh_config),
            )
        except asyncssh.PermissionDenied:
            raise LoginFailed(f"Permission denied ({'gssapi' if client.offered_kerberos else ''})") from None
        except asyncssh.HostKeyNotVerifiable:
            raise LoginFailed(UNTRUSTED_KEY) from None
        except Exception as error:
            if isinstance(error, asyncssh.Error | OSError) and not getattr(error, "filename", None):
                raise LoginFailed(_describe(error)) from None
            # asyncssh has no one error for a config, key or known_hosts file that it can't take.
            raise HostLost(
                f"Can't use the SSH settings for {self._destination}: {_describe(error)}. "
                f'If `{self._ssh_command}` works, set transport = "openssh".'
            ) from None


def _settings(destination: Destination, ssh_config: str | None) -> dict[str, Any]:
    """Returns the arguments that make asyncssh log in as OpenSSH would.

    Unlike OpenSSH, asyncssh fails on an absent key or known_hosts file, and skips the system's known_hosts.
    """
    paths = [ssh_config] if ssh_config else _existing(["~/.ssh/config"])
    user, port = destination.user or (), destination.port or ()
    config: Any = SSHClientConfig.load(
        None, paths, False, False, False, getpass.getuser(), user, destination.host, port
    )
    known_hosts = _existing(
        config.get("UserKnownHostsFile", ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"])
        + config.get("GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"])
    )
    settings: dict[str, Any] = {"username": user, "port": port, "config": ssh_config or ()}
    # An empty list would mean the default file, and three of them mean that no key is trusted.
    settings["known_hosts"] = known_hosts or ([], [], [])
    named = config.get("IdentityFile", [])
    if len(keys := _existing(named)) < len(named):
        settings |= {"client_keys": keys, "ignore_encrypted": True}
    return settings


def _existing(paths: list[str]) -> list[str]:
    return [path for path in map(os.path.expanduser, paths) if os.access(path, os.R_OK)]


class _Client(asyncssh.SSHClient):
    """Notes whether the server offered Kerberos, so that a refused login can be explained."""

    offered_kerberos = False

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        # asyncssh keeps no list of the methods that a server offered, but calls this when Kerberos is among them.
        requested = conn.gss_mic_auth_requested

        def note_offer() -> bool:
            self.offered_kerberos = True
            return requested()

        conn.gss_mic_auth_requested = note_offer  # type: ignore[method-assign]


class _ChannelPipe:
    """A `Pipe` to a shell in one channel of the connection."""

    def __init__(self, process: asyncssh.SSHClientProcess[bytes], destination: Destination) -> None:
        self._process, self._destination = process, destination

    def is_closed(self) -> bool:
        return self._process.is_closing()

    def write(self, data: bytes) -> None:
        # Reading tells why it has closed.
        with contextlib.suppress(asyncssh.Error, OSError):
            self._process.stdin.write(data)

    async def read(self) -> bytes:
        try:
            return await self._process.stdout.read(READ_BYTES)
        except (asyncssh.Error, OSError) as error:
            raise HostLost(f"The SSH connection to {self._destination} was lost: {_describe(error)}.") from None

    async def close(self) -> None:
        self._process.close()


def _describe(error: Exception) -> str:
    return str(error).rstrip(".") or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)
