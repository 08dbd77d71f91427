"""Which files a list of files, folders and globs means, right now."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from monitor.hosts.files import Search, find
from monitor.hosts.host import Host
from monitor.model.positions import Pattern

_MAGIC = re.compile(r"[*?[]")


class Matches(NamedTuple):
    # Each with the time that its earliest pattern was added.
    paths: dict[str, float]
    # The paths that were given by name, whether they exist or not.
    named: set[str]
    # The folders and globs that hold nothing yet.
    empty: list[str]


class _Glob(NamedTuple):
    folder: str
    parts: tuple[str, ...]

    def search(self) -> Search:
        # To find, a backslash is an escape.
        name = self.parts[-1].replace("\\", "\\\\")
        return Search(self.folder, name, None if "**" in self.parts else len(self.parts))

    def matches(self, path: str) -> bool:
        prefix = self.folder.rstrip("/") + "/"
        return path.startswith(prefix) and _fits(self.parts, tuple(path.removeprefix(prefix).split("/")))


async def expand(patterns: Iterable[Pattern], host: Host, home: str) -> Matches:
    newest_first = sorted(patterns, key=lambda pattern: -pattern.added)
    added = {_absolute(pattern.text, home): pattern.added for pattern in newest_first}
    stats = await host.files.stat(list(added))
    named, globs = set(), {}
    for text in added:
        if text in stats and stats[text].is_folder:
            globs[text] = _Glob(text, ("**", "*.log"))
        elif text not in stats and _MAGIC.search(text):
            globs[text] = _split(text)
        else:
            named.add(text)
    found = await find(host.for_searches, [glob.search() for glob in globs.values()])
    paths: dict[str, float] = {}
    empty = []
    for text, since in added.items():
        matching = [text] if text in named else [path for path in found if globs[text].matches(path)]
        paths |= dict.fromkeys(matching, since)
        if not matching:
            empty.append(text)
    return Matches(paths, named, empty)


def _absolute(text: str, home: str) -> str:
    return str(PurePosixPath(home, "." if text == "~" else text.removeprefix("~/")))


def _split(text: str) -> _Glob:
    parts = PurePosixPath(text).parts
    plain = next(index for index, part in enumerate(parts) if _MAGIC.search(part))
    return _Glob(str(PurePosixPath(*parts[:plain])), parts[plain:])


@lru_cache(maxsize=1024)
def _fits(parts: tuple[str, ...], names: tuple[str, ...]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return len(parts) == 1 or _fits(parts[1:], names) or _fits(parts, names[1:])
    return fnmatch.fnmatchcase(names[0], parts[0]) and _fits(parts[1:], names[1:])
