"""Records how far a source has read its logs and its history. These are stored, so a new field needs a default."""

from msgspec import Struct, field

from monitor.model.observations import ParseState
from monitor.model.servers import Server


class LogPosition(Struct, kw_only=True):
    """How far one path has been read."""

    # An id that stays with the file through a rename, and changes when the path comes to hold another file.
    file: int
    # Events before this time, by the host's clock, happened before we watched.
    backfill_before: float
    parse: ParseState = field(default_factory=ParseState)
    # A checksum of the bytes just before the offset. If they are still there, it is the same file.
    anchor: int = 0
    # As at the last read. The size is that of the last read that reached the end.
    inode: int = 0
    modified: float = 0
    size: int = -1
    # Its path led nowhere, and the file was not found under another name.
    gone: bool = False
    # How many of its events were unreadable.
    damaged: int = 0
    # The path that it was rotated away from.
    rotated_from: bytes | None = None
    # The owners of the job ads that name it.
    owners: list[str] = field(default_factory=list)
    # A job ad names it, or the log that it was rotated away from. The number in `log.7` is then no rotation suffix.
    named_by_ad: bool = False
    # The clusters that another server has submitted to it, each with how many jobs of that id have yet to end.
    foreign_clusters: dict[str, int] = field(default_factory=dict)


class SourceState(Struct, kw_only=True):
    """What a source must remember across restarts, besides its jobs and its positions in logs."""

    # By our clock.
    watched_since: float
    # Where the next poll goes on reading the scheduler's history.
    history_cursor: str | None = None
    down: bool = False
    # Evidence up to this time, by the access point's clock, is of pruned jobs and starts no new one.
    pruned_until: float = 0
    # The name of its back end. None in a store that is older than this field.
    scheduler: str | None = None
    server: Server = field(default_factory=Server)
    # The name of each child source that it has had, with the name of that child's server.
    children: dict[str, str] = field(default_factory=dict)


class LogPattern(Struct, frozen=True):
    """A file, folder or glob to follow."""

    text: str
    # By our clock.
    added: float
    # Asked for by `track`, so it stays when the config does not name it.
    tracked: bool = False
    # Set by `untrack`. The text is then the full path of one log, which no other pattern or job ad brings back.
    excluded: bool = False
