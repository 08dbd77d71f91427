"""Lists files of a host, and streams them as a tar archive. Any number of paths takes one script."""

import os
from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from decimal import Decimal
from shlex import quote
from typing import NamedTuple

from monitor.hosts.programs import first_line
from monitor.hosts.shell import Shell
from monitor.model.errors import SourceError

_LIST_SECONDS = 1800
# Prints the path that was given, the path below it, and then a type with a size and a time. `!` is no access.
_FIND = r"""find -L "$@" -printf '%H\0%P\0' \( -readable -printf %y -o -printf ! \) -printf ' %s %T@\0'; true"""
# With an empty IFS, a pattern is expanded but not split.
_GLOB = r"""IFS=; for folder; do for path in "$folder"/$0; do
    [ -e "$path" ] && printf '%s\0%s\0' "$folder" "$path"; done; done; true"""


class ListedFile(NamedTuple):
    """A file at or below a path that was asked about."""

    # From that path on. It is empty for the path itself.
    below: str
    size: int
    modified_ns: int
    # False for what is closed to the login, for a broken link and for a special file.
    is_readable: bool


async def list_files(shell: Shell, paths: Collection[str]) -> bytes:
    """Returns, for `read_listing`, what is at and below these absolute paths. Links are followed."""
    return await _run_on(shell, paths, f"xargs -0r sh -c {quote(_FIND)} sh 2>/dev/null")


def read_listing(listing: bytes) -> dict[str, list[ListedFile]]:
    """Returns the files at or below each path that exists. It takes long for many files."""
    found: dict[str, list[ListedFile]] = {}
    fields = os.fsdecode(listing).split("\0")
    for path, below, facts in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        kind, size, modified = facts.split()
        files = found.setdefault(path, [])
        if kind != "d":
            files.append(ListedFile(below, int(size), int(Decimal(modified) * 10**9), kind == "f"))
    return found


async def glob(shell: Shell, folders: Collection[str], pattern: str) -> dict[str, list[str]]:
    """Returns the paths that a shell pattern matches from each folder on. Folders with no match are left out."""
    fields = os.fsdecode(await _run_on(shell, folders, f"xargs -0r sh -c {quote(_GLOB)} {quote(pattern)}")).split("\0")
    found: dict[str, list[str]] = {}
    for folder, path in zip(fields[0::2], fields[1::2], strict=False):
        found.setdefault(folder, []).append(path)
    return found


def stream_archive(shell: Shell, paths: Sequence[str]) -> AsyncGenerator[bytes, None]:
    """Yields a GNU tar archive of the files at these absolute paths, which are also their names in it."""
    options = "--format=gnu --absolute-names --dereference --hard-dereference --no-recursion --null --no-unquote"
    return shell.stream(f"TAR_OPTIONS= tar -c -f - {options} -T -", doing="tar", data=_as_list(paths))


async def _run_on(shell: Shell, paths: Collection[str], command: str) -> bytes:
    """Runs a command that reads the paths from its stdin, and returns its stdout."""
    result = await shell.run(command, doing="the search for files", timeout=_LIST_SECONDS, data=_as_list(paths))
    if result.code:
        raise SourceError(f"Can't list the files: {first_line(result.errors) or f'exit {result.code}'}")
    return result.output


def _as_list(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
