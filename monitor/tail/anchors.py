"""Know a file by the bytes just before its position.

Inodes are reused, and its first bytes won't do: a DAG's nodes.log starts with the same event as a node's own log.
"""

import zlib

from monitor.hosts.files import ByteRange, Unreadable
from monitor.model.positions import LogPosition

# More than a job's end takes up, so that it includes an event's id and time.
ANCHOR_BYTES = 2048


def span(path: str, position: LogPosition, new_bytes: int = 0) -> ByteRange:
    """The anchor, and this many bytes after it."""
    return ByteRange(path, position.parse.offset - length(position), length(position) + new_bytes)


def length(position: LogPosition) -> int:
    return min(position.parse.offset, ANCHOR_BYTES)


def holds(position: LogPosition, data: bytes | Unreadable) -> bool:
    """Whether `data`, read by `span`, is from the file that the position is in."""
    size = length(position)
    return isinstance(data, bytes) and len(data) >= size and zlib.crc32(data[:size]) == position.anchor


def place(position: LogPosition, data: bytes, end: int) -> None:
    """The position's offset has moved to `end` in `data`."""
    position.anchor = zlib.crc32(data[end - length(position) : end])
