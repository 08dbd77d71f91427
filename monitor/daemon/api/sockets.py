"""Makes the daemon's listening sockets, and sets who may connect to them."""

import contextlib
import grp
import os
import socket
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from monitor.model.errors import UsageError
from monitor.model.locations import is_stale_socket

# Linux answers SO_PEERCRED with a process, a user and a group.
_UCRED = struct.Struct("iII")
# macOS answers LOCAL_PEERCRED, at the level SOL_LOCAL, with a version, a user and up to 16 groups.
_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED = 0, 1, struct.Struct("IIh16I")


@contextlib.contextmanager
def bound(path: Path, group: str | None) -> Iterator[socket.socket]:
    """Makes a Unix socket at the path, and removes it after the block. Until it is served, clients are refused.

    The caller holds the path's lock and its owner file.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _clear_stale(path)
            listener.bind(os.fspath(path))
            # Nobody can connect before `listen`, so the mode is right in time.
            _set_access(path, group)
        except OSError as error:
            raise UsageError(f"Can't make the socket {path}: {error.strerror}. Give another with --socket.") from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def adopted(passed: socket.socket, group: str | None) -> Iterator[socket.socket]:
    """Gives a copy of the socket that systemd passed to us, and keeps listening on while no daemon runs.

    Without a group, the socket unit says who may connect.
    """
    path = Path(passed.getsockname())
    try:
        if group and path.stat().st_gid != grp.getgrnam(group).gr_gid:
            _set_access(path, group)
    except OSError as error:
        raise UsageError(
            f"Can't give {path} to socket_group: {error.strerror}. Set SocketGroup= in its unit."
        ) from None
    with passed.dup() as listener:
        yield listener


def tcp(host: str, port: int) -> socket.socket:
    """Returns a socket that listens on the metrics port."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        why = error.strerror and error.strerror.partition(" (while")[0]
        raise UsageError(f"metrics_listen: can't listen on {host}, port {port}: {why}. Name another.") from None


def peer_uid(connection: socket.socket) -> int | None:
    """Returns the user at the other end of a connection to a Unix socket, or None if that can't be told."""
    with contextlib.suppress(OSError, struct.error):
        if hasattr(socket, "SO_PEERCRED"):
            return int(_UCRED.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))[1])
        return int(_XUCRED.unpack(connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED.size))[1])
    # Only its owner can have connected to a socket that is closed to everyone else.
    with contextlib.suppress(OSError, TypeError):
        status = os.stat(connection.getsockname())
        if not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            return status.st_uid
    return None


def _set_access(path: Path, group: str | None) -> None:
    path.chmod(0o660 if group else 0o600)
    if group:
        os.chown(path, -1, grp.getgrnam(group).gr_gid)


def _clear_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise UsageError(f"{path} exists and is not a socket. Give another path with --socket.")
    if not is_stale_socket(path):
        raise UsageError(f"Another program is already listening on {path}. Give another path with --socket.")
    path.unlink()
