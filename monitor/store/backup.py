"""Copies a store while it is in use, and puts a copy back.

An event's id is the store's id and the event's `seq`. After a backup the original goes on giving out ids, so a restored
copy would give the same ids to other events, and receivers would drop those as repeats. So a copy's store id gets a
prefix, and the daemon that finds the prefix gives the store a new id, however the copy came to be in the state folder.
"""

import contextlib
import os
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import structlog

from monitor.model.errors import UsageError
from monitor.model.locations import LOCK_NAME, STORE_NAME
from monitor.store import disk_errors, schema
from monitor.store.database import Database
from monitor.store.writes import Write

# What the store id of a copy begins with.
_COPY_PREFIX = "copy of "
# SQLite keeps a store in three files: the database, its write-ahead log (WAL), and the WAL's index.
_FILE_SUFFIXES = ("", "-wal", "-shm")


def save(state_dir: Path, target: Path, *, replace: bool) -> None:
    """Copies the store in the folder to one file. It overwrites that only with `replace`."""
    store = state_dir / STORE_NAME
    if target.is_dir():
        raise UsageError(f"{target} is a folder. Name the file to write.")
    if target.resolve() in _files_of(state_dir.resolve() / STORE_NAME):
        raise UsageError(f"{target} is part of the store itself. Name another file.")
    if os.path.lexists(target) and not replace:
        raise UsageError(f"{target} exists. Name another file, or replace it with --force.")
    with _marked_copy(store, beside=target) as copy:
        schema.replace_durably(copy, target)


def restore(backup: Path, state_dir: Path) -> Path | None:
    """Puts a backup in the store's place. Returns the folder that the old store was moved to, if there was one.

    The caller must hold the instance lock.
    """
    store, old_folder = state_dir / STORE_NAME, None
    _give_to_owner_of(state_dir, state_dir / LOCK_NAME)
    with _marked_copy(backup, beside=store) as copy:
        _give_to_owner_of(state_dir, copy)
        # All of the old files must go, or SQLite would apply the old store's WAL to the new one.
        if old_files := [file for file in _files_of(store) if file.exists()]:
            old_folder = Path(tempfile.mkdtemp(prefix=f"{STORE_NAME}.replaced-", dir=state_dir))
            for file in old_files:
                file.rename(old_folder / file.name)
        schema.replace_durably(copy, store)
    return old_folder


async def renew_if_restored(db: Database) -> None:
    """Gives the store a new id if it is a copy, and with that gives each of its events a new id."""
    if not db.store_id.startswith(_COPY_PREFIX):
        return
    new = str(uuid.uuid4())
    await db.commit_or_queue([("UPDATE meta SET store_id = ?", [(new,)]), *_policy_writes()])
    db.store_id = new
    structlog.get_logger().info(
        "store was restored from a backup, and has a new id", store_id=new, last_seq=db.last_seq
    )


def _policy_writes() -> list[Write]:
    """Returns the writes that make every policy new, as a copy does not know which jobs have been retried since."""
    return [("UPDATE policies SET since = ?", [(time.time(),)]), ("DELETE FROM pending_retries", [()])]


def _files_of(store: Path) -> list[Path]:
    return [Path(f"{store}{suffix}") for suffix in _FILE_SUFFIXES]


@contextlib.contextmanager
def _marked_copy(store: Path, beside: Path) -> Iterator[Path]:
    """Makes a checked copy in one file that only its owner can read. It is removed unless the block moves it."""
    try:
        # SQLite would not say why it can't open a file.
        store.open("rb").close()
    except OSError as error:
        raise UsageError(
            f"Can't read {store}: {error.strerror}. Check the path, and who you are logged in as."
        ) from None
    try:
        with tempfile.TemporaryDirectory(prefix=f".{beside.name}.", dir=beside.parent) as scratch:
            copy = Path(scratch, STORE_NAME)
            copy.touch(0o600)
            _copy(store, copy)
            yield copy
    except (sqlite3.Error, OSError) as error:
        if disk_errors.is_damage(error):
            raise UsageError(f"{store} is damaged, or is not a store ({error}). Nothing was changed.") from None
        raise UsageError(f"Can't copy {store} to {beside}: {getattr(error, 'strerror', None) or error}.") from None


def _copy(store: Path, copy: Path) -> None:
    """Copies a store that this release can open, checks the copy for damage, and gives its store id the prefix."""
    with (
        contextlib.closing(sqlite3.connect(f"{store.absolute().as_uri()}?mode=ro", uri=True)) as original,
        contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as db,
    ):
        if original.execute("PRAGMA application_id").fetchone() != (schema.APPLICATION_ID,):
            raise UsageError(f"{store} is not a jobtrail store. Nothing was changed.")
        if original.execute("PRAGMA user_version").fetchone()[0] > schema.latest_format():
            raise UsageError(f"{store} is from a newer jobtrail. Upgrade this one. Nothing was changed.")
        # In one step, so that it reads one commit. The daemon goes on writing to the WAL meanwhile.
        original.backup(db)
        db.execute("PRAGMA journal_mode = DELETE")
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise UsageError(f"{store} is damaged ({' '.join(verdict.split())[:200]}). Nothing was changed.")
        # A copy of a copy gets the prefix only once.
        db.execute("UPDATE meta SET store_id = ?1 || replace(store_id, ?1, '')", [_COPY_PREFIX])


def _give_to_owner_of(folder: Path, file: Path) -> None:
    """Gives a file that root has made to the folder's owner, so that a service's own user can still open it."""
    if os.geteuid() == 0:
        os.chown(file, folder.stat().st_uid, folder.stat().st_gid, follow_symlinks=False)
