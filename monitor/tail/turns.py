"""Which logs to read next, and how much of each, so that a long backlog delays no live log."""

from collections import defaultdict
from collections.abc import Iterable

from monitor.tail.log import Log

# More than the longest event, so that every read gets somewhere.
CHUNK_BYTES = 1024 * 1024
_TURN_BYTES, _TURN_FILES = 2 * CHUNK_BYTES, 500


def next_turn(due: Iterable[Log]) -> dict[Log, int]:
    """How many new bytes to read from which logs, in order. Those with least to read go first: they are live."""
    families = defaultdict(list)
    for log in due:
        families[log.family].append(log)
    sizes: dict[Log, int] = {}
    room = _TURN_BYTES
    for members in sorted(families.values(), key=lambda members: sum(log.unread for log in members)):
        for log in sorted(members, key=Log.age):
            if room <= 0 or len(sizes) == _TURN_FILES:
                return sizes
            sizes[log] = min(log.unread, CHUNK_BYTES)
            room -= sizes[log]
            if log.unread > CHUNK_BYTES:
                break
    return sizes
