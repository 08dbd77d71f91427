"""Where a log's unread bytes went, when its path no longer leads to them."""

import os
import posixpath
import re
from collections import defaultdict
from typing import NamedTuple

from monitor.hosts.files import FileStat, Search, find
from monitor.hosts.host import Host
from monitor.model.positions import Position
from monitor.tail import anchors

# What HTCondor and logrotate add to a rotated file's name.
_SUFFIX = re.compile(r"[.-](old|\d[\dT-]*)$")


class Successor(NamedTuple):
    path: str
    stat: FileStat
    lost_path: str
    # True for the lost file itself, or a copy. False for one that had its name after it, and was rotated too.
    is_the_lost_file: bool


def family(path: str, position: Position) -> str:
    """The files of one family are parts of one log, and must be read oldest first."""
    return _SUFFIX.sub("", os.fsdecode(position.rotated_from or path))


def age(path: str, stat: FileStat) -> tuple[float, int]:
    """Sorts a family, oldest first. File times are coarse, so a tie goes to the higher rotation number."""
    suffix = _SUFFIX.search(path)
    return stat.modified, 0 if not suffix else -int(suffix[1]) - 1 if suffix[1].isdecimal() else -1


async def successors(lost: dict[str, Position], host: Host) -> list[Successor]:
    """Looks in each lost file's own folder: for its inode under any name, and for its name with a suffix."""
    folders = {posixpath.dirname(path) for path in lost}
    by_inode = defaultdict(list)
    for path, position in lost.items():
        by_inode[position.inode].append(path)
    pairs = set()
    for path, inode in (await find(host.for_files, map(Search, folders))).items():
        for lost_path in [*by_inode.get(inode, ()), _SUFFIX.sub("", path)]:
            if lost_path in lost and lost_path != path:
                pairs.add((lost_path, path))

    stats = await host.files.stat({path for _, path in pairs})
    candidates = [(lost_path, path) for lost_path, path in sorted(pairs) if path in stats]
    reads = await host.files.read([anchors.span(path, lost[lost_path]) for lost_path, path in candidates])
    found, claimed = [], set()
    for (lost_path, path), data in zip(candidates, reads, strict=True):
        position, stat = lost[lost_path], stats[path]
        is_rotated = _SUFFIX.sub("", path) == lost_path
        if position.parse.offset and anchors.holds(position, data) and lost_path not in claimed:
            claimed.add(lost_path)
            found.append(Successor(path, stat, lost_path, True))
        elif stat.modified >= position.modified and (is_rotated or not position.parse.offset):
            found.append(Successor(path, stat, lost_path, False))
    return found
