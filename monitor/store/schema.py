"""Makes a store's file, checks it, and brings its format up to date.

A change to the format is a new script in migrations/. A released script is never edited.
"""

import contextlib
import os
import sqlite3
from pathlib import Path
from typing import NamedTuple

import aiosqlite

from monitor.model.errors import UsageError
from monitor.store.disk_errors import damaged, is_damage

# "jtrl"
APPLICATION_ID = 0x6A74726C
# Checking a larger store would hold up the start.
CHECKED_AT_ONCE_BYTES = 128 * 1024 * 1024
_CHECK = "PRAGMA quick_check(1)"
# The script with the number N takes a store to format N. That of this format starts from an empty file.
COMPACT_FORMAT = 6
MIGRATIONS = {int(script.name[:2]): script.read_text() for script in Path(__file__).parent.glob("migrations/*.sql")}


class Inspection(NamedTuple):
    """What a store's file was found to be."""

    # It is 0 where there is no store yet.
    format: int
    # Whether every page has been checked. If not, that is left for `check_pages`.
    is_checked: bool


def latest_format() -> int:
    """Returns the number of the format that this jobtrail writes."""
    return max(MIGRATIONS)


def inspect_store(path: Path, uri: str) -> Inspection:
    """Looks at a store through the URI without writing to it, and raises UsageError if it can't be used."""
    if not path.exists():
        return Inspection(0, True)
    # SQLite would not say why it can't open the file, and waiting would not help.
    path.open("r+b").close()
    wal = Path(f"{path}-wal")
    if not path.stat().st_size and wal.exists() and wal.stat().st_size:
        # SQLite would take it for new, and delete the rest.
        raise damaged(path, f"it is empty, but {wal.name} is not")
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
        application, format, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and tables:
            raise UsageError(f"{path} is another program's database. Give another folder with --state-dir.")
        if format > latest_format():
            raise UsageError(
                f"The store {path} is from a newer jobtrail: it has format {format}, and this one reads up to "
                f"{latest_format()}. Upgrade, or give another folder with --state-dir."
            )
        checks_now = path.stat().st_size <= CHECKED_AT_ONCE_BYTES or format < latest_format()
        if checks_now and (verdict := db.execute(_CHECK).fetchone()[0]) != "ok":
            raise damaged(path, verdict)
        if format and db.execute("SELECT count(*) FROM meta").fetchone() != (1,):
            raise damaged(path, "it has lost its id")
        return Inspection(format, checks_now)


def prepare_for_writing(path: Path, format: int, new_id: str) -> None:
    """Makes the store with this id if its format is 0, or else runs the scripts that it lacks, in place."""
    # SQLite gives its other files this one's mode.
    path.touch(0o600)
    path.chmod(0o600)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        if db.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # A journal left by a kill during the switch to WAL would keep `inspect_store` out for good.
            db.execute("PRAGMA journal_mode = MEMORY")
            db.execute("PRAGMA journal_mode = WAL")
        if format:
            migrate(db, format, latest_format())
        else:
            create_tables(db, new_id)
        # Only a read shows whether the memory that WAL shares between processes can be had.
        db.execute("SELECT * FROM meta").fetchall()


def create_tables(db: sqlite3.Connection, store_id: str) -> None:
    """Makes an empty store of the latest format in a database that has no tables."""
    scripts = "\n".join(MIGRATIONS[number] for number in range(COMPACT_FORMAT, latest_format() + 1))
    db.executescript(f"BEGIN; {scripts}\n{_stamp(latest_format())}")
    db.execute("INSERT INTO meta (store_id, last_seq, pruned_seq, commits) VALUES (?, 0, 0, 0)", [store_id])
    db.execute("COMMIT")


def migrate(db: sqlite3.Connection, old: int, new: int) -> None:
    """Runs the scripts from one format to a later one, each in a transaction of its own."""
    for number in range(old + 1, new + 1):
        db.executescript(f"BEGIN; {MIGRATIONS[number]}\n{_stamp(number)} COMMIT;")


async def check_pages(path: Path) -> None:
    """Checks every page of a store that is in use. Raises StoreDamaged."""
    async with aiosqlite.connect(read_only_uri(path), uri=True) as db:
        try:
            [(verdict,)] = await db.execute_fetchall(_CHECK)
        except sqlite3.Error as error:
            verdict = error if is_damage(error) else "ok"
        finally:
            await db.interrupt()
    if verdict != "ok":
        raise damaged(path, verdict)


def read_only_uri(path: Path) -> str:
    """Returns the URI that opens this file for reading alone."""
    return f"{path.absolute().as_uri()}?mode=ro"


def replace_durably(copy: Path, target: Path) -> None:
    """Gives the copy the target's name, so that a power cut at any moment leaves one of the two there, whole."""
    _sync(copy)
    copy.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _stamp(format: int) -> str:
    return f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {format};"
