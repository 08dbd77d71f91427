"""Keeps a second daemon on this host out of the state folder and the socket, and makes their folders private."""

import contextlib
import fcntl
import grp
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from monitor.model.errors import UsageError
from monitor.model.locations import LOCK_NAME, OWNER_NAME, STORE_NAME, check_socket_path


@contextlib.contextmanager
def lock_instance(state_dir: Path, socket: Path | None = None, group: str | None = None) -> Iterator[None]:
    """Locks the state folder, and the socket's path if one is given, or raises UsageError.

    The locks may not reach other hosts. `OwnerFile` keeps those out.
    """
    wanted = [(state_dir / LOCK_NAME, state_dir, "--state-dir")]
    if socket:
        check_socket_path(socket)
        wanted.append((Path(f"{socket}.lock"), socket, "--socket"))
    if group and os.geteuid() and grp.getgrnam(group).gr_gid not in (os.getegid(), *os.getgroups()):
        raise UsageError(f'socket_group: this user is not in the group "{group}". Join it, or name another.')
    with contextlib.ExitStack() as locks:
        for lock_file, guarded, flag in wanted:
            try:
                lock_file.parent.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(lock_file, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
                locks.callback(os.close, descriptor)
                # The kernel drops the lock when the process ends, however it ends.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _make_private(lock_file.parent, socket, group)
            except BlockingIOError:
                raise UsageError(
                    f"Another jobtrail is already using {guarded}. Stop it, or give another {flag}."
                ) from None
            except OSError as error:
                raise UsageError(f"Can't use {guarded}: {error.strerror}. Give another with {flag}.") from None
        yield


def _make_private(folder: Path, socket: Path | None, group: str | None) -> None:
    """Closes a folder to other users, or to all but the socket's group.

    A folder that is for other things too, such as /tmp, keeps its mode. Our files in it are private anyway.
    """
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        return
    our_prefixes = (STORE_NAME, LOCK_NAME, OWNER_NAME, socket.name if socket else STORE_NAME)
    if not all(name.startswith(our_prefixes) for name in os.listdir(folder)):
        return
    holds_socket = socket is not None and socket.parent.exists() and folder.samefile(socket.parent)
    if group and holds_socket:
        os.chown(folder, -1, grp.getgrnam(group).gr_gid)
        folder.chmod(0o710)
    else:
        folder.chmod(0o700)
