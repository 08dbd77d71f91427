"""Chooses the logs for the next read batch, and how much of each, so that a long backlog delays no live log."""

from collections import defaultdict
from collections.abc import Collection

from monitor.tail.followed_log import FollowedLog

# More than the longest event, so that every read gets somewhere.
CHUNK_BYTES = 1024 * 1024
_BATCH_BYTES = 2 * CHUNK_BYTES
_BATCH_FILES = 500
# A log with no more than this to read is live, and not a backlog.
_LIVE_BYTES = 128 * 1024
# A remote host runs a process for each, and all must end within one script's deadline.
_MOST_BATCH_FILES = 5000


def live_among_backlog(due: Collection[FollowedLog]) -> list[FollowedLog]:
    """Returns the logs with little to read, if they would otherwise share a batch with a long backlog."""
    backlog = {log.family for log in due if log.unread > _LIVE_BYTES}
    return [log for log in due if log.family not in backlog] if backlog else []


def plan_reads(due: Collection[FollowedLog]) -> dict[FollowedLog, int]:
    """Returns how many new bytes to read from which logs, in order. Live ones go first."""
    families = defaultdict(list)
    for log in due:
        families[log.family].append(log)
    sizes: dict[FollowedLog, int] = {}
    # Each batch costs something for every log that waits, so batches of a fixed size would take quadratic time.
    room = max(_BATCH_BYTES, 128 * len(due))
    files = min(max(_BATCH_FILES, len(due) // 3), _MOST_BATCH_FILES)
    for members in sorted(families.values(), key=_urgency):
        for log in sorted(members, key=FollowedLog.age_key):
            if room <= 0 or len(sizes) == files:
                return sizes
            sizes[log] = min(log.unread, CHUNK_BYTES)
            room -= sizes[log]
            if log.unread > CHUNK_BYTES:
                break
    return sizes


def _urgency(family: list[FollowedLog]) -> tuple[int, float]:
    """Returns a key that puts the shortest backlog first, and among equals the family that was written last."""
    reads_needed = sum(log.unread for log in family) // CHUNK_BYTES
    last_written = max(log.stat.modified if log.stat else 0 for log in family)
    return reads_needed, -last_written
