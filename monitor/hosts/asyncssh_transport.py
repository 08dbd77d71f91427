"""Reaches a host with the asyncssh library, which is the default transport."""

import contextlib
import getpass
import os
from typing import Any

import asyncssh
from asyncssh.config import SSHClientConfig
from asyncssh.encryption import get_encryption_algs
from asyncssh.kex import get_kex_algs
from asyncssh.mac import get_mac_algs

from monitor.hosts.credentials import Credentials
from monitor.hosts.destination import Destination
from monitor.hosts.openssh_transport import CONNECT_SECONDS, UNTRUSTED_KEY
from monitor.hosts.process import READ_BYTES
from monitor.hosts.session import LoginFailed
from monitor.hosts.ssh_settings import SshSettings
from monitor.hosts.transport_choice import NO_SHARED_ALGORITHM, NeedsOpenSsh, private_key_files

# Keyword arguments of `asyncssh.connect`.
Options = dict[str, Any]

# Every login gets these, whatever ssh_config says: it never prompts, and forwards nothing to the host.
_UNATTENDED_OPTIONS: Options = {
    "connect_timeout": CONNECT_SECONDS,
    "password_auth": False,
    "kbdint_auth": False,
    "agent_forwarding": False,
    "x11_forwarding": False,
    # asyncssh would also trust host certificates from X.509 authorities, which OpenSSH does not.
    "x509_trusted_certs": None,
}
_ZLIB = "zlib@openssh.com"


def login_options(settings: SshSettings, credentials: Credentials) -> Options:
    """Returns the arguments for the login that `ssh -G` describes. Raises NeedsOpenSsh for a key that we can't load."""
    keys = []
    for path in private_key_files(settings, credentials):
        try:
            keys.append(asyncssh.read_private_key(path))
        except (OSError, ValueError):
            raise NeedsOpenSsh(f"the key {path} is locked, or of an unusual kind") from None
        if keys[-1].algorithm.startswith(b"sk-"):
            raise NeedsOpenSsh(f"the key {path} is on a security key")
    return {
        "config": None,
        "host": settings.get("hostname"),
        "port": int(settings.get("port")),
        "username": settings.get("user"),
        # None also turns off the agent, and the search for keys with the usual names.
        "client_keys": keys if keys or credentials.agent_keys else None,
        "gss_auth": settings.is_on("gssapiauthentication"),
        "gss_delegate_creds": settings.is_on("gssapidelegatecredentials"),
        "gss_kex": False,
        "kex_algs": _shared_algorithms(settings, "kexalgorithms", get_kex_algs()),
        "encryption_algs": _shared_algorithms(settings, "ciphers", get_encryption_algs()),
        "mac_algs": _shared_algorithms(settings, "macs", get_mac_algs()),
        "compression_algs": [_ZLIB, "none"] if settings.is_on("compression") else ["none", _ZLIB],
        "send_env": settings.get_all("sendenv"),
        "env": settings.get_all("setenv"),
    }


def host_key_options(settings: SshSettings, trusted_keys: list[str]) -> Options:
    """Returns the arguments by which only these keys are trusted, whatever else asyncssh would find."""
    try:
        keys = [asyncssh.import_public_key(text) for text in trusted_keys]
    except ValueError:
        raise NeedsOpenSsh("known_hosts has a key that can't be read") from None
    signatures = [algorithm for key in keys for algorithm in key.sig_algorithms]
    return {
        # The three lists are trusted keys, trusted authorities and revoked keys.
        "known_hosts": (keys, [], []),
        "server_host_key_algs": _shared_algorithms(settings, "hostkeyalgorithms", signatures),
    }


def options_from_config_file(destination: Destination, ssh_config: str | None) -> Options:
    """Returns the arguments by which asyncssh reads ssh_config itself, as it must on a machine without `ssh`.

    Left alone, it would fail on an absent key or known_hosts file, and skip the system's files.
    """
    paths = [ssh_config] if ssh_config else _existing(["~/.ssh/config", "/etc/ssh/ssh_config"])
    # To asyncssh, an empty tuple means that a value is not given.
    user, port = destination.user or (), destination.port or ()
    # `load` takes these only by position. The last four arguments are the login that `Host` and `Match` lines test.
    previous, is_reload, is_canonical, is_final = None, False, False, False
    try:
        config: Any = SSHClientConfig.load(
            previous, paths, is_reload, is_canonical, is_final, getpass.getuser(), user, destination.host, port
        )
    except (OSError, ValueError) as error:
        raise LoginFailed(_unusable(error)) from None
    known_hosts = _existing(
        config.get("UserKnownHostsFile", ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"])
        + config.get("GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"])
    )
    options: Options = {"host": destination.host, "username": user, "port": port, "config": paths or None}
    # An empty list would mean the default file, and three of them mean that no key is trusted.
    options["known_hosts"] = known_hosts or ([], [], [])
    named = config.get("IdentityFile", [])
    if len(keys := _existing(named)) < len(named):
        options |= {"client_keys": keys, "ignore_encrypted": True}
    return options


async def start_shell(options: Options) -> "_ChannelPipe":
    """Logs in and runs `sh -s`, or raises LoginFailed."""
    client = _Client()
    try:
        connection = await asyncssh.connect(client_factory=lambda: client, **_UNATTENDED_OPTIONS, **options)
    except asyncssh.PermissionDenied:
        raise LoginFailed(f"Permission denied ({'gssapi' if client.offered_kerberos else ''})") from None
    except asyncssh.HostKeyNotVerifiable:
        raise LoginFailed(UNTRUSTED_KEY) from None
    except asyncssh.KeyExchangeFailed as error:
        raise LoginFailed(f"{NO_SHARED_ALGORITHM}: {_describe(error)}") from None
    except Exception as error:
        # asyncssh has no one error for a config, key or known_hosts file that it can't take.
        is_network = isinstance(error, asyncssh.Error | OSError) and not getattr(error, "filename", None)
        raise LoginFailed(_describe(error) if is_network else _unusable(error)) from None
    process: asyncssh.SSHClientProcess[bytes]
    try:
        process = await connection.create_process("sh -s", encoding=None, stderr=asyncssh.STDOUT, request_pty=False)
    except BaseException as error:
        connection.abort()
        if isinstance(error, asyncssh.Error | OSError):
            raise LoginFailed(_describe(error)) from None
        raise
    return _ChannelPipe(connection, process)


def _shared_algorithms(settings: SshSettings, keyword: str, ours: list[bytes]) -> list[str]:
    """Returns the algorithms of an ssh_config keyword that asyncssh also has. Raises NeedsOpenSsh if there are none."""
    if shared := [name for name in settings.get(keyword).split(",") if name.encode() in ours]:
        return shared
    raise NeedsOpenSsh(f"ssh_config sets {keyword}")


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
    """A `Pipe` to the shell in a connection's only channel."""

    def __init__(self, connection: asyncssh.SSHClientConnection, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._connection, self._process = connection, process

    def write(self, data: bytes) -> None:
        # Reading tells that it has closed.
        with contextlib.suppress(asyncssh.Error, OSError):
            self._process.stdin.write(data)

    async def read(self) -> bytes:
        try:
            return await self._process.stdout.read(READ_BYTES)
        except asyncssh.Error:
            return b""

    async def close(self) -> None:
        self._connection.abort()


def _unusable(error: Exception) -> str:
    return f"asyncssh can't use the SSH settings ({_describe(error)}). Install OpenSSH's ssh, and leave `transport` out"


def _describe(error: Exception) -> str:
    return str(error).rstrip(".") or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)
