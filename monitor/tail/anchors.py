"""Recognises a file by its anchor: the bytes just before the position up to which it has been read.

Inodes are reused, and its first bytes won't do: a DAG's nodes.log starts with the same event as a node's own log.
"""

import zlib

from monitor.hosts.files import ByteRange, Unreadable
from monitor.model.positions import LogPosition

# More than a job's end takes up, so that it includes an event's id and time.
ANCHOR_BYTES = 2048


def range_to_read(path: str, position: LogPosition, new_bytes: int = 0) -> ByteRange:
    """Returns the range of the anchor, and of this many bytes after it."""
    return ByteRange(path, position.parse.offset - length(position), length(position) + new_bytes)


def length(position: LogPosition) -> int:
    """Returns the anchor's length, which is shorter near the start of a file."""
    return min(position.parse.offset, ANCHOR_BYTES)


def matches(position: LogPosition, data: bytes | Unreadable) -> bool:
    """Returns whether `data`, read from `range_to_read`, is from the file that the position is in."""
    size = length(position)
    return isinstance(data, bytes) and len(data) >= size and zlib.crc32(data[:size]) == position.anchor


def update(position: LogPosition, data: bytes, end: int) -> None:
    """Sets the position's anchor anew, after its offset has moved to the index `end` of `data`."""
    position.anchor = zlib.crc32(data[end - length(position) : end])
