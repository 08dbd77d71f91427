"""How far a source has come. This is stored: give a new field a default."""

from msgspec import Struct, field

from monitor.model.observations import ParseState


class LogPosition(Struct, kw_only=True):
    """How far one path has been read."""

    # Stays with the file through a rename, and changes when the path comes to hold another file.
    file: int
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
    damaged: int = 0
    # The path that it was rotated away from.
    rotated_from: bytes | None = None
    # The owners of the job ads that name it.
    owners: list[str] = field(default_factory=list)


class SourceState(Struct, kw_only=True):
    # By our clock.
    watched_since: float
    history_cursor: str | None = None
    down: bool = False
    # By the access point's clock.
    pruned_until: float = 0


class LogPattern(Struct, frozen=True):
    """A file, folder or glob to follow."""

    text: str
    # By our clock.
    added: float
    # Asked for by `track`, so it stays when the config does not name it.
    tracked: bool = False
