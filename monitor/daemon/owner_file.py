"""Lets only one host at a time use a state folder or a socket, where several hosts share a home folder.

`flock` is local to a node on GPFS, and on some Lustre and NFS mounts. Making a file with O_EXCL works across nodes
on all of them. No host can be sure that another's daemon has died, so a file that another host left behind is
removed only when a person runs `jobtrail service take-over`.
"""

import contextlib
import errno
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

from monitor.model import locations
from monitor.model.errors import UsageError

# A running daemon touches its owner files this often.
TOUCH_SECONDS = 5
# A take-over watches for that many touches before it believes that the daemon has gone.
_TOUCHES_AWAITED = 3
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class NoRoom(UsageError):
    """The disk or the quota is too full for even an empty file."""


class Touch(NamedTuple):
    """The host that an owner file names, and the file's time."""

    host: str
    nanoseconds: int


class OwnerFile:
    """A file that names the one host on which jobtrail may use `guarded`, a state folder or a socket."""

    def __init__(self, path: Path, guarded: Path) -> None:
        self._path, self._guarded = path, guarded
        # This host as the file names it, while we hold it. The host's own name can change meanwhile.
        self._held_as: str | None = None

    @classmethod
    def of_store(cls, state_dir: Path) -> "OwnerFile":
        return cls(state_dir / locations.OWNER_NAME, state_dir)

    @classmethod
    def of_socket(cls, path: Path) -> "OwnerFile":
        return cls(locations.socket_owner_file(path), path)

    def refuse_if_elsewhere(self) -> None:
        """Raises UsageError, with what to do, unless the file is absent or names this host."""
        host = self._host()
        if host == locations.UNKNOWN_HOST:
            raise UsageError(
                f"{self._path} names no host, so jobtrail may be using {self._guarded} on another. "
                "If it runs on none, run `jobtrail service take-over`."
            )
        if host and not locations.is_same_host(host, socket.gethostname()):
            raise UsageError(
                f"jobtrail on {host} is using {self._guarded}, and this is {socket.gethostname()}. Run this command "
                f"there, or stop the daemon there. If that host has gone, run `jobtrail service take-over {host}`."
            )

    def acquire(self) -> None:
        """Makes the file, or keeps the one that a killed daemon left on this host.

        Raises UsageError if another host has it. The caller must hold `lock_instance`, which keeps out the other
        processes of this host.
        """
        while not self._held_as:
            try:
                self._create()
            except FileExistsError:
                self.refuse_if_elsewhere()
            except OSError as error:
                kind = NoRoom if error.errno in _NO_ROOM else UsageError
                raise kind(f"Can't write {self._path}: {error.strerror}.") from None
            # The file is absent if another host's daemon has stopped just now. The loop then tries again.
            host = self._host()
            if host and locations.is_same_host(host, socket.gethostname()):
                self._held_as = host

    def release(self) -> None:
        """Removes the file if we still hold it. Call this only once the store is closed, or the socket is removed."""
        with contextlib.suppress(OSError):
            if self._held_as and locations.owner_host(self._path) == self._held_as:
                self._path.unlink()
        self._held_as = None

    def touch(self) -> bool:
        """Shows other hosts that this daemon lives. Returns False if the file has been taken from it."""
        # A file server that fails for a while has taken nothing.
        with contextlib.suppress(OSError):
            if locations.owner_host(self._path) != self._held_as:
                return False
            os.utime(self._path, follow_symlinks=False)
        return True

    def remove(self) -> None:
        """Removes the file, whichever host it names."""
        try:
            self._path.unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"Can't remove {self._path}: {error.strerror}.") from None

    def last_touch_elsewhere(self) -> Touch | None:
        """Returns which other host holds the file and when it last touched it, or None if no other host does."""
        # Reading comes first, as NFS forgets the times that it has cached when a file is opened.
        host = self._host()
        if host and not locations.is_same_host(host, socket.gethostname()):
            with contextlib.suppress(FileNotFoundError):
                return Touch(host, self._path.lstat().st_mtime_ns)
        return None

    def _host(self) -> str | None:
        try:
            return locations.owner_host(self._path)
        except OSError as error:
            raise UsageError(f"Can't read {self._path}: {error.strerror}.") from None

    def _create(self) -> None:
        descriptor = os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        try:
            with open(descriptor, "w") as file:
                file.write(f"{socket.gethostname()}\n")
                file.flush()
                os.fsync(descriptor)
        except OSError:
            # The daemon must start on a full disk. A symbolic link holds the name without taking a disk block, and
            # making one fails if the path exists, as O_EXCL does.
            self._path.unlink()
            self._path.symlink_to(socket.gethostname())


def take_over_files(files: list[OwnerFile], gone_host: str) -> bool:
    """Removes the owner files that a host which has gone left behind. Returns whether there were any.

    Raises UsageError if one names a third host, or if its daemon touches it while this waits.
    The caller must hold `lock_instance`.
    """
    held = {file: touch for file in files if (touch := file.last_touch_elsewhere())}
    if not held:
        return False
    for touch in held.values():
        if touch.host != locations.UNKNOWN_HOST and not locations.is_same_host(touch.host, gone_host):
            raise UsageError(f"The daemon was last started on {touch.host}. If that host has gone, give its name.")
    # Clocks differ between hosts, so a file's age says nothing. Only a change does.
    for _ in range(_TOUCHES_AWAITED):
        time.sleep(TOUCH_SECONDS)
        for file, first in held.items():
            latest = file.last_touch_elsewhere()
            if latest and latest != first:
                raise UsageError(f"The daemon on {latest.host} is still running. Stop it there. Nothing was changed.")
    for file in held:
        file.remove()
    return True
