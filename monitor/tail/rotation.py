"""Finds where a log's bytes went, when its path no longer leads to them.

Nothing here has to be sure. A file that may hold unread events, and is not known for certain, is read from its
start; a position that is carried over to a file's new name only saves that work.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from monitor.hosts.files import FileSearch, FileStat, Unreadable, find
from monitor.hosts.host import Host
from monitor.model.positions import LogPosition
from monitor.tail import anchors
from monitor.tail.followed_log import FollowedLog, new_position, unrotated

_USUAL_SUFFIXES = (".old", ".1")


class FileAtPath(NamedTuple):
    """What is at one path now."""

    path: str
    stat: FileStat | None
    # The log that it is a part of.
    part_of: FollowedLog
    # None if the position that the path has is still right.
    position: LogPosition | None


async def may_have_rotated(just_begun: Collection[FollowedLog], host: Host) -> list[FollowedLog]:
    """Of logs whose first bytes were just read, returns those that may have had a file before this one.

    A folder can be huge, so for a log that is new to us only the usual names are tried.
    """
    new = [log for log in just_begun if not log.position.modified]
    stats = await host.files.stat([log.path + suffix for log in new for suffix in ("", *_USUAL_SUFFIXES)])
    return [
        log
        for log in just_begun
        if log.position.modified
        or log.path not in stats
        or stats[log.path].inode != log.position.inode
        or any(log.path + suffix in stats for suffix in _USUAL_SUFFIXES)
    ]


async def trace(
    suspects: Collection[FollowedLog], relatives: Collection[FollowedLog], known: Mapping[str, FollowedLog], host: Host
) -> list[FileAtPath]:
    """Returns what is at each path that may hold a part of the suspects, the logs whose file may have been rotated.

    `relatives` are the logs of the suspects' families, themselves included. This changes none of them.
    """
    parts = await _find_parts(suspects, relatives, known, host)
    stats = {path: stat for path, stat in (await host.files.stat(parts)).items() if stat.is_file}
    logs = {*relatives, *(known[path] for path in parts if path in known)}
    matched = await _match_positions(logs, set(suspects), stats, host)
    moved = {log for path, log in matched.items() if log.path != path}
    findings = []
    for path, part_of in parts.items():
        stat, at_path, fitting = stats.get(path), known.get(path), matched.get(path)
        position = None
        if fitting and fitting is not at_path:
            position = replace(fitting.position, size=-1, gone=False)
        elif not fitting and (at_path in moved or (stat and not _is_still_unread(at_path, stat))):
            # It keeps the time that the log has been read up to, in case there are more parts to find.
            position = new_position(part_of.position.backfill_before, _read_until(part_of))
        if position:
            position.inode = stat.inode if stat else 0
            position.damaged = at_path.position.damaged if at_path else 0
            position.rotated_from = None if path == part_of.name else os.fsencode(part_of.name)
        findings.append(FileAtPath(path, stat, part_of, position))
    return findings


async def _find_parts(
    suspects: Collection[FollowedLog], relatives: Collection[FollowedLog], known: Mapping[str, FollowedLog], host: Host
) -> dict[str, FollowedLog]:
    """Returns the paths that may hold a part of these logs, each with its log.

    It searches each log's own folder: for its inode under any name, and for its name with a suffix.
    """
    listing = await find(host.for_files, map(FileSearch, {posixpath.dirname(log.path) for log in suspects}))
    by_inode = {log.position.inode: log for log in (*relatives, *suspects)}
    by_name = {log.name: log for log in sorted(suspects, key=_read_until, reverse=True)}
    candidates = {}
    for path, inode in listing.items():
        log = by_inode.get(inode) or by_name.get(unrotated(path))
        if log and not (path in known and known[path].is_own_log):
            candidates[path] = log
    parts = {}
    for path, stat in (await host.files.stat(candidates)).items():
        log = candidates[path]
        # A part that was last written before the bytes that we have read is history, and was never asked for.
        if stat.inode == log.position.inode or stat.modified >= _read_until(log):
            parts[path] = log
    return parts | {log.path: log for log in relatives}


async def _match_positions(
    logs: set[FollowedLog], suspects: set[FollowedLog], stats: dict[str, FileStat], host: Host
) -> dict[str, FollowedLog]:
    """Returns, by path, the log whose position fits the file there. A position goes to one path, its own if it fits."""
    matched = {}
    by_inode, by_name = defaultdict(list), defaultdict(list)
    for path, stat in stats.items():
        by_inode[stat.inode].append(path)
        by_name[unrotated(path)].append(path)
    stays, moves = [], []
    for log in (log for log in logs if log.position.parse.offset):
        if log.path in stats:
            if log not in suspects and log.is_as_read(stats[log.path]):
                matched[log.path] = log
                continue
            stays.append((log, log.path))
        copies = by_name[log.path] if log in suspects else []
        moves += [(log, path) for path in (*by_inode[log.position.inode], *copies) if path != log.path]
    reads = await host.files.read([anchors.range_to_read(path, log.position) for log, path in stays + moves])
    placed = set(matched.values())
    for (log, path), data in zip(stays + moves, reads, strict=True):
        # The anchor of a file that can't be read now is checked when it can.
        is_unreadable = isinstance(data, Unreadable) and stats[path].inode == log.position.inode
        if path not in matched and log not in placed and (is_unreadable or anchors.matches(log.position, data)):
            matched[path] = log
            placed.add(log)
    return matched


def _is_still_unread(log: FollowedLog | None, stat: FileStat) -> bool:
    return log is not None and not log.position.parse.offset and log.position.inode == stat.inode


def _read_until(log: FollowedLog) -> float:
    return log.position.modified or log.position.backfill_before
