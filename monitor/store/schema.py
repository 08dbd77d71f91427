"""The store's format. A change to it is a new entry in MIGRATIONS; a released entry is never edited."""

import contextlib
import os
import sqlite3
from pathlib import Path

from monitor.model.errors import Refusal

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
    try:
        version = _inspect(path) if path.exists() else 0
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
                db.executescript(f"BEGIN; {script} {stamp} COMMIT;")
    except (sqlite3.Error, OSError) as error:
        if is_damage(error):
            raise damaged(path, error) from None
        raise Refusal(f"Can't open the store {path}: {error}. Check its disk and its permissions.") from None


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def damaged(path: Path, problem: object) -> Refusal:
    return Refusal(
        f"The store {path} is damaged ({' '.join(str(problem).split())[:200]}), and was left as it is. "
        "Restore a backup, or move it away to start again from the logs."
    )


def _inspect(path: Path) -> int:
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
        return int(version)
