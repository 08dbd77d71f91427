"""Says what an error from SQLite or the file system means for the store, and what the user can do about it."""

import errno
import os
import resource
import sqlite3
import tempfile
from pathlib import Path

from monitor.model.errors import StoreDamaged, UsageError

_PROBE_BYTES = 256 * 1024
_MAY_PASS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)
_CAUSES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EROFS: "the file system has become read-only",
}


def is_damage(error: BaseException) -> bool:
    """Returns whether the error means that the file is not a whole SQLite database."""
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def may_pass(error: BaseException) -> bool:
    """Returns whether the same write may work later, as it does when a full disk has room again."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EFBIG)
    return _code(error) in _MAY_PASS


def explain_stall(path: Path, error: BaseException) -> str:
    """Returns the sentences that say why the store can't be written. It tries the disk, so it can block."""
    return f"Can't write to {path}: {cause_of(path, error)}. Nothing is lost, and work goes on when that is mended."


def unusable(path: Path, error: Exception) -> UsageError:
    """Returns the error to end with when the store can't be opened, and waiting would not help."""
    if is_damage(error):
        return damaged(path, error)
    why = getattr(error, "strerror", None) or error
    return UsageError(f"Can't open the store {path}: {why}. Mend that, or give another folder with --state-dir.")


def damaged(path: Path, problem: object) -> StoreDamaged:
    """Returns the error that says that the store is damaged in this way."""
    return StoreDamaged(
        f"The store {path} is damaged ({' '.join(str(problem).split())[:200]}), and was left as it is. "
        "Restore a backup, or move it away to start again from the logs."
    )


def cause_of(path: Path, error: BaseException) -> str:
    """Returns a phrase for why a write to the store failed with this error."""
    if _code(error) == sqlite3.SQLITE_BUSY:
        return "another program has locked it"
    # SQLite gives one of several codes for a full disk, and the same codes for other faults. So we ask the disk.
    if failure := error if isinstance(error, OSError) else _try_writing(path.parent):
        return _CAUSES.get(failure.errno or 0, f"the system says: {failure.strerror}")
    if _code(error) == sqlite3.SQLITE_FULL:
        return "the disk is full"
    name = getattr(error, "sqlite_errorname", "")
    largest, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if name == "SQLITE_IOERR_WRITE" and largest != resource.RLIM_INFINITY:
        return f"it has reached the limit on a file's size, {largest:,} bytes (ulimit -f)"
    if name.startswith(("SQLITE_IOERR_SHM", "SQLITE_IOERR_LOCK", "SQLITE_IOERR_MMAP")):
        return (
            f"its file system has room, but can't map or lock files as SQLite needs ({name}). "
            "Some network file systems can't. Move the folder to a local disk, and name that with --state-dir"
        )
    return f"{error} ({name}), though the disk has room. Look for the cause in the system's log"


def _try_writing(folder: Path) -> OSError | None:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            # Zeros would take no room on a file system that compresses.
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        return error
    return None


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
