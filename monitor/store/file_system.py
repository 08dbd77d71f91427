"""Tries whether a folder can hold a store, with a temporary database that two processes open."""

import contextlib
import fcntl
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

# SQLite settles locks within one process by itself, so only another process shows what the file system does.
_SECOND_PROCESS = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
try:
    print("rows", *db.execute("SELECT count(*) FROM trial").fetchone())
    db.execute("BEGIN IMMEDIATE")
except sqlite3.Error as error:
    print(error)
"""
_SECONDS = 30


def why_unfit_for_store(folder: Path) -> str | None:
    """Returns what a store would lack in this existing folder, or None if nothing. It leaves no file behind."""
    try:
        with tempfile.TemporaryDirectory(prefix="jobtrail-check-", dir=folder) as trial:
            return _try_instance_lock(Path(trial, "lock")) or _try_database(Path(trial, "trial.db"))
    except OSError as error:
        return f"files can't be written there ({error.strerror})"


def _try_instance_lock(path: Path) -> str | None:
    with path.open("w") as first, path.open("w") as second:
        try:
            fcntl.flock(first, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return f"files can't be locked there ({error.strerror})"
        try:
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return None
    return "a lock on a file there keeps nobody out"


def _try_database(path: Path) -> str | None:
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
                return "SQLite can't use its write-ahead log (WAL) there"
            db.executescript("CREATE TABLE trial (n); INSERT INTO trial VALUES (1); BEGIN IMMEDIATE")
            command = [sys.executable, "-I", "-S", "-c", _SECOND_PROCESS, str(path)]
            said = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS).stdout.splitlines()
    except sqlite3.Error as error:
        return f"SQLite can't write with its write-ahead log (WAL) there ({error})"
    except subprocess.TimeoutExpired:
        return f"a database there did not open within {_SECONDS} s"
    if said[:1] != ["rows 1"]:
        return f"a second process can't read a database there ({' '.join(said) or 'no answer'})"
    return None if said[1:] == ["database is locked"] else "SQLite's locks there let two processes write at once"
