"""Make the state folder and the socket's folder private, and keep a second daemon out of them."""

import contextlib
import fcntl
import grp
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from monitor.model.errors import UsageError
from monitor.model.locations import LOCK_NAME, STORE_NAME, check_socket_path


@contextlib.contextmanager
def lock_instance(state_dir: Path, socket: Path | None, group: str | None) -> Iterator[None]:
    """`socket` is None where none is to be made."""
    wanted = [(state_dir / LOCK_NAME, state_dir, "--state-dir")]
    if socket:
        check_socket_path(socket)
        wanted.append((Path(f"{socket}.lock"), socket, "--socket"))
    if group and os.geteuid() and grp.getgrnam(group).gr_gid not in (os.getegid(), *os.getgroups()):
        raise UsageError(f'socket_group: this user is not in the group "{group}". Join it, or name another.')
    with contextlib.ExitStack() as locks:
        for lock, what, flag in wanted:
            try:
                lock.parent.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(lock, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
                locks.callback(os.close, descriptor)
                # The kernel drops the lock when the process ends, however it ends.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _make_private(lock.parent, socket, group)
            except BlockingIOError:
                raise UsageError(
                    f"Another jobtrail is already using {what}. Stop it, or give another {flag}."
                ) from None
            except OSError as error:
                raise UsageError(f"Can't use {what}: {error.strerror}. Give another with {flag}.") from None
        yield


def _make_private(folder: Path, socket: Path | None, group: str | None) -> None:
    """A folder that is for other things too, such as /tmp, keeps its mode. Our files in it are private anyway."""
    ours, status = (STORE_NAME, LOCK_NAME, socket.name if socket else STORE_NAME), folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        return
    if not all(name.startswith(ours) for name in os.listdir(folder)):
        return
    if group and socket and folder.samefile(socket.parent if socket.parent.exists() else "/"):
        os.chown(folder, -1, grp.getgrnam(group).gr_gid)
        folder.chmod(0o710)
    else:
        folder.chmod(0o700)
