"""Keeps, for one followed path, what was last seen there and how far it has been read.

A rotation family is a log together with the files that it was rotated into, such as job.log, job.log.1 and job.log.old.
"""

import math
import os
import re
import secrets
import time
from collections.abc import Callable

import structlog

from monitor.hosts.files import FileStat, Unreadable
from monitor.model.observations import ParseResult, ParseState
from monitor.model.positions import LogPosition
from monitor.model.text import valid_utf8
from monitor.tail import anchors

Parse = Callable[[bytes, ParseState, float], ParseResult]

# What HTCondor and logrotate add to a rotated file's name.
_SUFFIX = re.compile(r"[.-](old|\d[\dT-]*)\Z")
_DAMAGE_LOGGED_PER_FILE = 100


def unrotated(path: str) -> str:
    """Returns the path without the suffix that rotation adds, if it has one."""
    return _SUFFIX.sub("", path)


def new_position(backfill_before: float, modified: float = 0) -> LogPosition:
    """Returns a position at the start of a file. Reading again is safe, as the rules know the events they have had."""
    return LogPosition(file=secrets.randbits(48), backfill_before=backfill_before, modified=modified)


class FollowedLog:
    """One path, with its latest stat and its position."""

    __slots__ = ("family", "name", "path", "position", "read_at", "stat", "unreadable")

    def __init__(self, path: str, position: LogPosition) -> None:
        self.path = path
        self.stat: FileStat | None = None
        self.unreadable: str | None = None
        # By the monotonic clock.
        self.read_at = -math.inf
        self.move_to(position)

    def move_to(self, position: LogPosition) -> None:
        """Takes this position, and the name and the rotation family that follow from it."""
        self.position = position
        # The path that its writers know it by.
        self.name = os.fsdecode(position.rotated_from or self.path)
        # The files of one family are parts of one log, and must be read oldest first.
        self.family = self.name if self.has_name_from_ad else unrotated(self.name)

    @property
    def has_name_from_ad(self) -> bool:
        """Whether a job ad names this log, or the one that it was rotated away from."""
        # A position that an older version stored has only the owners to show it.
        return self.position.named_by_ad or bool(self.position.owners)

    @property
    def is_own_log(self) -> bool:
        """Whether a job ad names this very path, which is then never taken for a rotated part of another log."""
        return self.has_name_from_ad and not self.position.rotated_from

    @property
    def is_file(self) -> bool:
        return self.stat is not None and self.stat.is_file

    @property
    def unread(self) -> int:
        """How many bytes are yet to be read, as of its latest stat."""
        state = self.position.parse
        return max(0, self.stat.size - state.offset) if self.stat and self.is_file and not state.is_given_up else 0

    @property
    def is_healthy(self) -> bool:
        """Whether it is a file that has given events, with nothing in it to warn about."""
        state = self.position.parse
        return bool(state.events) and state.contradicting_offset is None and self.is_file

    @property
    def was_there(self) -> bool:
        """Whether a file has been seen at its path that is not yet known to be gone."""
        return bool(self.position.inode) and not self.position.gone

    def is_as_read(self, stat: FileStat) -> bool:
        """Returns whether the stat is that of the last read that reached the file's end."""
        position = self.position
        return stat.modified == position.modified and stat.size == position.size and stat.inode == position.inode

    def age_key(self) -> tuple[bool, float, int]:
        """Returns the key that sorts a family, oldest first.

        The file with the plain name is last whatever its time, as a running job goes on writing to a renamed log.
        File times are coarse, so a tie goes to the higher rotation number.
        """
        suffix = _SUFFIX.search(self.path)
        number = int(suffix[1]) if suffix and suffix[1].isdecimal() else 0
        return self.path == self.family, self.stat.modified if self.stat else 0, -number

    def parse_new_bytes(
        self, data: bytes | Unreadable, parse: Parse, logger: structlog.BoundLogger
    ) -> ParseResult | None:
        """Parses `data`, which is the anchor and what follows it, and moves the position. None means unreadable."""
        if isinstance(data, Unreadable):
            if self.unreadable != data.why:
                logger.warning("can't read a log", file=valid_utf8(self.path), reason=data.why)
            self.unreadable = data.why
            return None
        assert self.stat
        position = self.position
        anchor_length, start = anchors.length(position), position.parse.offset
        parsed = parse(data[anchor_length:], position.parse, self.stat.modified)
        anchors.update(position, data, anchor_length + position.parse.offset - start)
        at_end = position.parse.is_given_up or start + len(data) - anchor_length >= self.stat.size
        position.inode, position.modified = self.stat.inode, self.stat.modified
        position.size = self.stat.size if at_end else -1
        for damage in parsed.damage:
            position.damaged += 1
            if position.damaged <= _DAMAGE_LOGGED_PER_FILE:
                logger.warning(
                    "damage in a log", file=valid_utf8(self.path), offset=damage.offset, found=damage.problem
                )
        self.unreadable, self.read_at = None, time.monotonic()
        return parsed
