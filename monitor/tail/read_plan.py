"""Which logs to read next, and how much of each, so that a long backlog delays no live log."""

from collections import defaultdict
from collections.abc import Collection

from monitor.tail.followed_log import FollowedLog

# More than the longest event, so that every read gets somewhere.
CHUNK_BYTES = 1024 * 1024
_TURN_BYTES, _TURN_FILES = 2 * CHUNK_BYTES, 500
_LIVE_BYTES = 128 * 1024
# A remote host runs a process for each, and all must end within one script's deadline.
_MOST_TURN_FILES = 5000


def live_among_backlog(due: Collection[FollowedLog]) -> list[FollowedLog]:
    """The logs with little to read, if they would otherwise share a turn with a long backlog."""
    backlog = {log.family for log in due if log.unread > _LIVE_BYTES}
    return [log for log in due if log.family not in backlog] if backlog else []


def plan_reads(due: Collection[FollowedLog]) -> dict[FollowedLog, int]:
    """How many new bytes to read from which logs, in order. Live ones go first."""
    families = defaultdict(list)
    for log in due:
        families[log.family].append(log)
    sizes: dict[FollowedLog, int] = {}
    # Each turn costs something for every log that waits, so turns of a fixed size would take quadratic time.
    room, files = max(_TURN_BYTES, 128 * len(due)), min(max(_TURN_FILES, len(due) // 3), _MOST_TURN_FILES)
    for members in sorted(families.values(), key=_urgency):
        for log in sorted(members, key=FollowedLog.age):
            if room <= 0 or len(sizes) == files:
                return sizes
            sizes[log] = min(log.unread, CHUNK_BYTES)
            room -= sizes[log]
            if log.unread > CHUNK_BYTES:
                break
    return sizes


def _urgency(family: list[FollowedLog]) -> tuple[int, float]:
    """The shortest backlog first, and of those that one read will end, the one that was written last."""
    return sum(log.unread for log in family) // CHUNK_BYTES, -max(
        log.stat.modified if log.stat else 0 for log in family
    )
