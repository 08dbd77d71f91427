"""The store's format. A change to it is a new entry in MIGRATIONS; a released entry is never edited."""

import contextlib
import errno
import sqlite3
from pathlib import Path

from monitor.model.errors import Refusal, StoreDamaged

# "jtrl"
APPLICATION_ID = 0x6A74726C

# Entry N takes a store from version N to N + 1. Records are JSON; the other columns repeat what queries need.
MIGRATIONS = [
    """
    CREATE TABLE meta (store_id TEXT NOT NULL, last_seq INTEGER NOT NULL, pruned_seq INTEGER NOT NULL);
    INSERT INTO meta VALUES (
        lower(printf('%s-%s-4%.3s-a%.3s-%s', hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)),
                     hex(randomblob(2)), hex(randomblob(6)))), 0, 0);

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
        born REAL NOT NULL, status TEXT NOT NULL, since REAL NOT NULL,
        owner TEXT, batch TEXT, dag INTEGER, log TEXT,
        stored_at REAL NOT NULL, record BLOB NOT NULL, memory BLOB NOT NULL);
    CREATE INDEX jobs_by_id ON jobs (cluster, proc);
    CREATE INDEX jobs_by_status ON jobs (status, source, stored_at);

    CREATE TABLE job_logs (job INTEGER NOT NULL, log TEXT NOT NULL, PRIMARY KEY (job, log)) WITHOUT ROWID;

    CREATE TABLE factories (
        source TEXT NOT NULL, cluster INTEGER NOT NULL, open INTEGER NOT NULL, unmade INTEGER, since REAL NOT NULL,
        owner TEXT, batch TEXT, dag INTEGER, log TEXT, record BLOB NOT NULL, PRIMARY KEY (source, cluster));

    CREATE TABLE events (
        seq INTEGER PRIMARY KEY, job INTEGER, source TEXT NOT NULL, status TEXT, time REAL NOT NULL,
        stored_at REAL NOT NULL, record BLOB NOT NULL);
    CREATE INDEX events_by_job ON events (job);

    CREATE TABLE sources (source TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE patterns (source TEXT, pattern TEXT, record BLOB NOT NULL, PRIMARY KEY (source, pattern));
    CREATE TABLE positions (source TEXT, path BLOB, record BLOB NOT NULL, PRIMARY KEY (source, path));
    CREATE TABLE sinks (name TEXT PRIMARY KEY, cursor INTEGER NOT NULL);
    """,
]


def prepare(path: Path) -> None:
    """Make the store, or bring it up to date. One that is refused is not written to."""
    version = _inspect(path) if path.exists() else 0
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
            db.executescript(f"BEGIN; {script} {stamp} COMMIT;")


def is_damage(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_passing(error: BaseException) -> bool:
    """A full disk shows as any of these, depending on which of SQLite's files needed room."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)


def unusable(path: Path, error: Exception) -> Refusal:
    if is_damage(error):
        return damaged(path, error)
    why = getattr(error, "strerror", None) or error
    return Refusal(f"Can't open the store {path}: {why}. Mend that, or give another folder with --state-dir.")


def damaged(path: Path, problem: object) -> StoreDamaged:
    return StoreDamaged(
        f"The store {path} is damaged ({' '.join(str(problem).split())[:200]}), and was left as it is. "
        "Restore a backup, or move it away to start again from the logs."
    )


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _inspect(path: Path) -> int:
    # SQLite would not say why it can't open the file, and waiting would not help.
    path.open("r+b").close()
    wal = Path(f"{path}-wal")
    if not path.stat().st_size and wal.exists() and wal.stat().st_size:
        # SQLite would take it for new, and delete the rest.
        raise damaged(path, f"it is empty, but {wal.name} is not")
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and tables:
            raise Refusal(f"{path} is another program's database. Give another folder with --state-dir.")
        if version > len(MIGRATIONS):
            raise Refusal(
                f"The store {path} is from a newer jobtrail: it has format {version}, and this one reads up to "
                f"{len(MIGRATIONS)}. Upgrade, or give another folder with --state-dir."
            )
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise damaged(path, verdict)
        if version and db.execute("SELECT count(*) FROM meta").fetchone() != (1,):
            raise damaged(path, "it has lost its id")
        return int(version)
