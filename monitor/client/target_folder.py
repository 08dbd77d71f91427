"""Writes fetched files below one folder, and never anywhere else."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from typing import BinaryIO


class TargetFolder:
    """A folder whose files are named by relative paths. No link in it is followed. Its methods raise OSError."""

    def __init__(self, path: str) -> None:
        self.path = path

    def has(self, name: str, size: int, modified_ns: int) -> bool:
        """Returns whether there is a plain file of this name, size and time."""
        with contextlib.suppress(OSError), self._parent(name, create=False) as (parent, last):
            found = os.stat(last, dir_fd=parent, follow_symlinks=False)
            return stat.S_ISREG(found.st_mode) and (found.st_size, found.st_mtime_ns) == (size, modified_ns)
        return False

    @contextlib.contextmanager
    def writing(self, name: str, mode: int, modified_ns: int) -> Iterator[BinaryIO]:
        """Gives a file to write, which takes the place of any other of that name only if the block ends well."""
        partial = f".jobtrail-{secrets.token_hex(8)}.part"
        with self._parent(name, create=True) as (parent, last):
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777, dir_fd=parent)
            try:
                with open(descriptor, "wb") as file:
                    yield file
                os.utime(partial, ns=(modified_ns, modified_ns), dir_fd=parent)
                os.replace(partial, last, src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                os.unlink(partial, dir_fd=parent)
                raise

    @contextlib.contextmanager
    def _parent(self, name: str, create: bool) -> Iterator[tuple[int, str]]:
        """Gives a descriptor of the folder that holds this name, and the name's last part."""
        *folders, last = parts = name.split("/")
        if "\0" in name or any(part in ("", ".", "..") for part in parts):
            raise OSError(errno.EINVAL, "It is not a path below the folder")
        parent = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=parent)
                if stat.S_ISLNK(os.stat(folder, dir_fd=parent, follow_symlinks=False).st_mode):
                    raise OSError(errno.ELOOP, f"{folder} is a link, and nothing is written through one")
                above, parent = parent, os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                os.close(above)
            yield parent, last
        finally:
            os.close(parent)
