"""Stats, reads and finds many files in one call: with system calls on this machine, with one script elsewhere."""

import asyncio
import contextlib
import fnmatch
import grp
import os
import pwd
import re
import secrets
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from shlex import quote
from typing import NamedTuple, Protocol

from msgspec import Struct

from monitor.hosts.shell import Shell
from monitor.model.errors import SourceError


class FileStat(Struct, frozen=True, gc=False):
    """What `stat` says of a path, with links followed and with names for its user and group."""

    inode: int
    size: int
    modified: float
    mode: int
    user: str
    group: str

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def sole_writer(self) -> str | None:
        """The file's user if nobody else may write to it, or else None.

        A group with the user's own name is taken to be that user's private group.
        """
        is_shared = self.mode & stat.S_IWOTH or (self.mode & stat.S_IWGRP and self.group != self.user)
        return None if is_shared else self.user


class ByteRange(NamedTuple):
    """A part of a file to read."""

    path: str
    offset: int
    length: int


class Unreadable(NamedTuple):
    """Stands in for the bytes of a file that could not be read."""

    why: str


class FileSearch(NamedTuple):
    """A search below a folder for the files whose name matches a glob."""

    folder: str
    name: str = "*"
    # None goes all the way down, and then does not follow links to folders.
    depth: int | None = 1


class Listing(NamedTuple):
    """What some searches found."""

    # The regular files, with their inodes.
    files: dict[str, int]
    # The folders on the way that the login may not list or enter.
    closed: set[str]


class Files(Protocol):
    """The files of one host."""

    async def stat(self, paths: Collection[str]) -> dict[str, FileStat]:
        """Returns each path's stat, and leaves out the paths that lead nowhere."""

    async def read(self, ranges: Sequence[ByteRange]) -> list[bytes | Unreadable]:
        """Returns the bytes of each range, in order. Where a file ends early there are fewer."""


class LocalFiles:
    """The files of this machine. Each call runs in a thread, as a file on NFS can block for long."""

    async def stat(self, paths: Collection[str]) -> dict[str, FileStat]:
        if not paths:
            return {}
        return await asyncio.to_thread(lambda: {path: found for path in paths if (found := _stat(path))})

    async def read(self, ranges: Sequence[ByteRange]) -> list[bytes | Unreadable]:
        return await asyncio.to_thread(lambda: [_read(byte_range) for byte_range in ranges]) if ranges else []


def _stat(path: str) -> FileStat | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return FileStat(found.st_ino, found.st_size, found.st_mtime, found.st_mode, *_names(found.st_uid, found.st_gid))


@lru_cache(maxsize=4096)
def _names(user: int, group: int) -> tuple[str, str]:
    names = [str(user), str(group)]
    with contextlib.suppress(KeyError):
        names[0] = pwd.getpwuid(user).pw_name
        names[1] = grp.getgrgid(group).gr_name
    return names[0], names[1]


def _read(byte_range: ByteRange) -> bytes | Unreadable:
    try:
        # Opened for each read, as a descriptor on NFS goes stale. Without blocking, in case it has become a FIFO.
        descriptor = os.open(byte_range.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(descriptor, byte_range.length, byte_range.offset)
        finally:
            os.close(descriptor)
    except OSError as error:
        return Unreadable(error.strerror or str(error))


class ShellFiles:
    """The files of another host, reached through a shell there.

    It needs only GNU coreutils and findutils on the host. SFTP is slower, and gives no inode numbers.
    """

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        # By user and group id. `stat` would look them up again for every file.
        self._names: dict[tuple[str, str], tuple[str, str]] = {}

    async def stat(self, paths: Collection[str]) -> dict[str, FileStat]:
        if not paths:
            return {}
        with contextlib.suppress(KeyError):
            if self._names:
                return await self._stat(paths, names=":")
        return await self._stat(paths, names="%U:%G")

    async def _stat(self, paths: Collection[str], names: str) -> dict[str, FileStat]:
        result = await self._shell.run(
            f"printf '%s\\0' {' '.join(map(quote, paths))} | "
            f"LC_ALL=C xargs -0 stat -L --printf '%i:%s:%.9Y:%f:%u:%g:{names}:%n\\0' -- 2>/dev/null",
            doing="stat",
        )
        # 123 means that some of the files are absent.
        if result.code in (0, 123):
            rows = [row.split(":", 8) for row in os.fsdecode(result.output).split("\0")[:-1]]
            with contextlib.suppress(ValueError):
                self._names |= {(uid, gid): (user, group) for _, _, _, _, uid, gid, user, group, _ in rows if user}
                return {
                    path: FileStat(int(inode), int(size), float(modified), int(mode, 16), *self._names[uid, gid])
                    for inode, size, modified, mode, uid, gid, _, _, path in rows
                }
        raise SourceError(f"Can't stat files (exit {result.code}). The host needs GNU stat, xargs and timeout.")

    async def read(self, ranges: Sequence[ByteRange]) -> list[bytes | Unreadable]:
        if not ranges:
            return []
        mark = secrets.token_hex(16)
        define = (
            'part() { { why=$(LC_ALL=C dd if="$1" skip="$2" count="$3" bs=256K status=none '
            f"iflag=skip_bytes,count_bytes,nonblock 2>&1 >&3); }} 3>&1; printf '{mark}%s %s{mark}' $? \"$why\"; }}\n"
        )
        calls = "".join(
            f"part {quote(byte_range.path)} {byte_range.offset} {byte_range.length}\n" for byte_range in ranges
        )
        parts = (await self._shell.run(define + calls, doing="reading logs")).output.split(mark.encode())
        if len(parts) != 2 * len(ranges) + 1:
            raise SourceError("The host's answer was cut short while reading logs.")
        return [
            data if ending.startswith(b"0 ") else Unreadable(ending.decode(errors="replace").rpartition(": ")[2])
            for data, ending in zip(parts[0::2], parts[1::2], strict=False)
        ]


async def find(shell: Shell, searches: Iterable[FileSearch]) -> dict[str, int]:
    """Returns the regular files that the searches find, with their inodes."""
    return (await list_files(shell, searches)).files


async def list_files(shell: Shell, searches: Iterable[FileSearch]) -> Listing:
    """Returns the files that the searches find, and the folders that they could not look in."""
    listing = Listing({}, set())
    if not (searches := list(searches)):
        return listing
    if shell.is_local:
        await asyncio.to_thread(_walk_all, searches, listing)
        return listing
    commands = [
        f"find {'-H' if depth is None else '-L'} {quote(folder.rstrip('/') + '/')} "
        f"{'' if depth is None else f'-maxdepth {depth}'} "
        "-type d \\( ! -readable -o ! -executable \\) -printf 'closed %p\\0' -prune -o "
        f"-name {quote(name)} \\( -type f -o -xtype f \\) -printf '%i %p\\0' 2>/dev/null"
        for folder, name, depth in searches
    ]
    result = await shell.run("\n".join(commands), doing="the search for logs", timeout=300)
    # 1 means that some of the folders are absent or closed.
    if result.code in (0, 1):
        with contextlib.suppress(ValueError):
            for inode, _, path in (os.fsdecode(row).partition(" ") for row in result.output.split(b"\0")[:-1]):
                if inode == "closed":
                    listing.closed.add(path.rstrip("/"))
                else:
                    listing.files[path] = int(inode)
            return listing
    raise SourceError(f"Can't search for logs (exit {result.code}). The host needs GNU find.")


def _walk_all(searches: Iterable[FileSearch], listing: Listing) -> None:
    """Does on this machine what `find` does on another. That of macOS can't print inodes."""
    for search in searches:
        # To find, a backslash is an escape.
        fits = re.compile(fnmatch.translate(search.name.replace("\\\\", "\\"))).match
        folders = [(search.folder.rstrip("/") + "/", 1)]
        while folders:
            folder, level = folders.pop()
            for entry in _entries(folder, listing.closed):
                try:
                    if entry.is_dir(follow_symlinks=search.depth is not None):
                        if search.depth is None or level < search.depth:
                            folders.append((entry.path, level + 1))
                    elif fits(entry.name) and entry.is_file():
                        listing.files[entry.path] = entry.stat().st_ino
                except OSError:
                    continue


def _entries(folder: str, closed: set[str]) -> Iterator[os.DirEntry[str]]:
    """Yields what a folder holds, or else adds it to `closed` if that is why it can't."""
    try:
        # A folder that may be listed but not entered gives names that lead nowhere.
        os.stat(f"{folder}/.")
        with os.scandir(folder) as entries:
            yield from entries
    except PermissionError:
        # The folder that a search begins in may lie behind the one that is closed.
        if os.path.exists(folder.rstrip("/")):
            closed.add(folder.rstrip("/"))
    except OSError:
        pass
