"""Expands the files, folders and globs that a source follows into the paths that they match now."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from monitor.hosts.files import FileSearch, list_files
from monitor.hosts.host import Host
from monitor.model.positions import LogPattern

_MAGIC = re.compile(r"[*?[]")


class _Glob(NamedTuple):
    """A folder to search, and a pattern for each level below it."""

    # As it was given, made absolute.
    text: str
    folder: str
    parts: tuple[str, ...]

    def search(self) -> FileSearch:
        # To find, a backslash is an escape.
        name = self.parts[-1].replace("\\", "\\\\")
        return FileSearch(self.folder, name, None if "**" in self.parts else len(self.parts))


class PatternMatches:
    """The paths that a source's patterns matched in one search."""

    def __init__(self, named: set[str], globs: Iterable[_Glob]) -> None:
        # Each with the time that its earliest pattern was added.
        self.paths: dict[str, float] = {}
        # The paths that were given by name, whether they exist or not.
        self.named = named
        # The folders and globs that hold nothing yet.
        self.empty: list[str] = []
        # The folders that could hold matches, but are closed to the login.
        self.closed: list[str] = []
        # The patterns and the listing, to tell whether the next search found anything new.
        self.made_from: object = None
        # By folder, so that many folders with many logs don't cost their product.
        self._globs = defaultdict(list)
        for glob in globs:
            self._globs[glob.folder.rstrip("/")].append(glob)

    @property
    def folders(self) -> list[str]:
        """The folders that the searches begin in."""
        return list(self._globs)

    def covers(self, path: str) -> list[str]:
        """Returns the folders and globs that a file at this path would be found by."""
        names = tuple(path.split("/"))
        return [
            glob.text
            for depth in range(1, len(names))
            for glob in self._globs.get("/".join(names[:depth]), ())
            if _fits(glob.parts, names[depth:])
        ]

    def reaches_into(self, folder: str) -> bool:
        """Returns whether a file somewhere below this folder could be found."""
        names = tuple(folder.split("/"))
        return any(
            _may_fit_below(glob.parts, names[depth:])
            for depth in range(1, len(names) + 1)
            for glob in self._globs.get("/".join(names[:depth]), ())
        )


async def expand(
    patterns: Iterable[LogPattern],
    host: Host,
    home: str,
    last: PatternMatches | None = None,
    is_file: Callable[[str], bool] = lambda path: False,
) -> PatternMatches:
    """Searches the host for what the patterns match. Returns `last` itself if nothing has changed since that.

    `is_file` tells which paths are already known to be files, which spares a stat of each.
    """
    newest_first = sorted((pattern for pattern in patterns if not pattern.excluded), key=lambda pattern: -pattern.added)
    added = {absolute(pattern.text, home): pattern.added for pattern in newest_first}
    named = set(filter(is_file, added))
    unsure = [text for text in added if text not in named]
    stats, globs = await host.files.stat(unsure), []
    for text in unsure:
        if text in stats and stats[text].is_folder:
            globs.append(_Glob(text, text, ("**", "*.log")))
        elif text not in stats and _MAGIC.search(text):
            globs.append(_split(text))
        else:
            named.add(text)
    listing = await list_files(host.for_searches, {glob.search() for glob in globs})
    if last and last.made_from == (added, globs, listing):
        return last
    matches, found = PatternMatches(named, globs), defaultdict(list)
    matches.made_from = added, globs, listing
    for path in listing.files:
        for text in matches.covers(path):
            found[text].append(path)
    for text, since in added.items():
        matches.paths |= dict.fromkeys([text] if text in named else found[text], since)
    matches.empty = [glob.text for glob in globs if not found[glob.text]]
    # Every ext4 file system has such a folder at its top, for root alone.
    closed = (folder for folder in listing.closed if not folder.endswith("/lost+found"))
    matches.closed = sorted(filter(matches.reaches_into, closed))
    return matches


def selects(text: str, path: str) -> bool:
    """Returns whether an absolute file, folder or glob is the path, holds it or matches it."""
    if path == text or path.startswith(f"{text.rstrip('/')}/"):
        return True
    return bool(_MAGIC.search(text)) and _fits(tuple(text.split("/")), tuple(path.split("/")))


@cache
def absolute(text: str, home: str) -> str:
    """Returns a pattern as an absolute one. One that is relative, or begins with a tilde, is in the home folder."""
    return str(PurePosixPath(home, "." if text == "~" else text.removeprefix("~/")))


def _split(text: str) -> _Glob:
    """Splits a glob into the folder before its first wildcard, and the rest."""
    parts = PurePosixPath(text).parts
    plain = next(index for index, part in enumerate(parts) if _MAGIC.search(part))
    return _Glob(text, str(PurePosixPath(*parts[:plain])), parts[plain:])


@lru_cache(maxsize=1024)
def _fits(parts: tuple[str, ...], names: tuple[str, ...]) -> bool:
    """Returns whether the names along a path match the parts of a glob."""
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return len(parts) == 1 or _fits(parts[1:], names) or _fits(parts, names[1:])
    return _fits_name(parts[0], names[0]) and _fits(parts[1:], names[1:])


def _may_fit_below(parts: tuple[str, ...], names: tuple[str, ...]) -> bool:
    """Returns whether the names along a folder's path match the first parts of a glob, and leave some over."""
    if not parts or not names or parts[0] == "**":
        return bool(parts)
    return _fits_name(parts[0], names[0]) and _may_fit_below(parts[1:], names[1:])


def _fits_name(part: str, name: str) -> bool:
    # A folder's name can have brackets of its own.
    return name == part or fnmatch.fnmatchcase(name, part)
