"""The store's format. A change to it is a new script in migrations/; a released one is never edited."""

import contextlib
import errno
import sqlite3
from pathlib import Path

import aiosqlite

from monitor.model.errors import StoreDamaged, UsageError

# "jtrl"
APPLICATION_ID = 0x6A74726C
# Checking a larger store would hold up the start.
CHECKED_AT_ONCE_BYTES = 128 * 1024 * 1024
_CHECK = "PRAGMA quick_check(1)"

# Script N takes a store to version N. Records are JSON; the other columns repeat what queries need.
MIGRATIONS = [script.read_text() for script in sorted(Path(__file__).with_name("migrations").glob("*.sql"))]


def prepare(path: Path) -> bool:
    """Make the store, or bring it up to date. One that is refused is not written to.

    Returns whether every page has been checked. If not, that is left for `check_meanwhile`.
    """
    version, is_checked = _inspect(path) if path.exists() else (0, True)
    # SQLite gives its other files this one's mode.
    path.touch(0o600)
    path.chmod(0o600)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        if not version:
            # A journal left by a kill during the switch to WAL would keep `_inspect` out for good.
            db.execute("PRAGMA journal_mode = MEMORY")
        db.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
            db.executescript(f"BEGIN; {script}\n{stamp} COMMIT;")
    return is_checked


async def check_meanwhile(path: Path) -> None:
    """Raises StoreDamaged."""
    async with aiosqlite.connect(_read_only(path), uri=True) as db:
        try:
            [(verdict,)] = await db.execute_fetchall(_CHECK)
        except sqlite3.Error as error:
            verdict = error if is_damage(error) else "ok"
        finally:
            await db.interrupt()
    if verdict != "ok":
        raise damaged(path, verdict)


def is_damage(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_passing(error: BaseException) -> bool:
    """A full disk shows as any of these, depending on which of SQLite's files needed room."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)


def unusable(path: Path, error: Exception) -> UsageError:
    if is_damage(error):
        return damaged(path, error)
    why = getattr(error, "strerror", None) or error
    return UsageError(f"Can't open the store {path}: {why}. Mend that, or give another folder with --state-dir.")


def damaged(path: Path, problem: object) -> StoreDamaged:
    return StoreDamaged(
        f"The store {path} is damaged ({' '.join(str(problem).split())[:200]}), and was left as it is. "
        "Restore a backup, or move it away to start again from the logs."
    )


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _read_only(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro"


def _inspect(path: Path) -> tuple[int, bool]:
    # SQLite would not say why it can't open the file, and waiting would not help.
    path.open("r+b").close()
    wal = Path(f"{path}-wal")
    if not path.stat().st_size and wal.exists() and wal.stat().st_size:
        # SQLite would take it for new, and delete the rest.
        raise damaged(path, f"it is empty, but {wal.name} is not")
    with contextlib.closing(sqlite3.connect(_read_only(path), uri=True)) as db:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and tables:
            raise UsageError(f"{path} is another program's database. Give another folder with --state-dir.")
        if version > len(MIGRATIONS):
            raise UsageError(
                f"The store {path} is from a newer jobtrail: it has format {version}, and this one reads up to "
                f"{len(MIGRATIONS)}. Upgrade, or give another folder with --state-dir."
            )
        checks_now = path.stat().st_size <= CHECKED_AT_ONCE_BYTES or version < len(MIGRATIONS)
        if checks_now and (verdict := db.execute(_CHECK).fetchone()[0]) != "ok":
            raise damaged(path, verdict)
        if version and db.execute("SELECT count(*) FROM meta").fetchone() != (1,):
            raise damaged(path, "it has lost its id")
        return int(version), checks_now
