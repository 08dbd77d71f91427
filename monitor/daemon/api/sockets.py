"""Makes the daemon's listening sockets, and sets who may connect to them."""

import contextlib
import grp
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

from monitor.model.errors import UsageError
from monitor.model.locations import is_stale_socket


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
