"""Copy a store while it is in use, and put a copy back.

The original has gone on to give out the ids that a copy would give next, and receivers drop an id that they have seen.
So a copy is marked, and the daemon that opens it gives it a new store id, however it came to be in the state folder.
"""

import contextlib
import os
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import structlog

from monitor.model.errors import UsageError
from monitor.model.locations import LOCK_NAME, STORE_NAME
from monitor.store import disk_errors, schema
from monitor.store.database import Database

_MARK = "copy of "
# The endings of the files that SQLite keeps a store in.
_PARTS = ("", "-wal", "-shm")


def save(state_dir: Path, target: Path, *, replace: bool) -> None:
    """Copies the store in the folder to one file. It overwrites that only with `replace`."""
    store = state_dir / STORE_NAME
    if target.is_dir():
        raise UsageError(f"{target} is a folder. Name the file to write.")
    if target.resolve().parent == state_dir.resolve() and target.resolve().name.removeprefix(STORE_NAME) in _PARTS:
        raise UsageError(f"{target} is part of the store itself. Name another file.")
    if os.path.lexists(target) and not replace:
        raise UsageError(f"{target} exists. Name another file, or replace it with --force.")
    with _marked_copy(store, beside=target) as copy:
        schema.replace_durably(copy, target)


def restore(backup: Path, state_dir: Path) -> Path | None:
    """Puts a backup in the store's place, and returns where the old store is now. Hold the instance lock."""
    store, kept = state_dir / STORE_NAME, None
    _give_to_owner_of(state_dir, state_dir / LOCK_NAME)
    with _marked_copy(backup, beside=store) as copy:
        _give_to_owner_of(state_dir, copy)
        # A log left by the old store would be played into the new one.
        for part in (Path(f"{store}{ending}") for ending in _PARTS):
            if part.exists():
                kept = kept or Path(tempfile.mkdtemp(prefix=f"{STORE_NAME}.replaced-", dir=state_dir))
                part.rename(kept / part.name)
        schema.replace_durably(copy, store)
    return kept


async def renew_if_restored(db: Database) -> None:
    """Gives the store a new id if it is a copy, and with that gives each of its events a new id."""
    if not db.store_id.startswith(_MARK):
        return
    new = str(uuid.uuid4())
    await db.commit_or_queue([("UPDATE meta SET store_id = ?", [(new,)])])
    db.store_id = new
    structlog.get_logger().info(
        "store was restored from a backup, and has a new id", store_id=new, last_seq=db.last_seq
    )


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
    with (
        contextlib.closing(sqlite3.connect(f"{store.absolute().as_uri()}?mode=ro", uri=True)) as original,
        contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as db,
    ):
        if original.execute("PRAGMA application_id").fetchone() != (schema.APPLICATION_ID,):
            raise UsageError(f"{store} is not a jobtrail store. Nothing was changed.")
        if original.execute("PRAGMA user_version").fetchone()[0] > schema.latest_format():
            raise UsageError(f"{store} is from a newer jobtrail. Upgrade this one. Nothing was changed.")
        # In one step, so that it reads one commit. The daemon goes on writing to the log meanwhile.
        original.backup(db)
        db.execute("PRAGMA journal_mode = DELETE")
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise UsageError(f"{store} is damaged ({' '.join(verdict.split())[:200]}). Nothing was changed.")
        db.execute("UPDATE meta SET store_id = ?1 || replace(store_id, ?1, '')", [_MARK])


def _give_to_owner_of(folder: Path, file: Path) -> None:
    """What root makes for a service must be the service's."""
    if os.geteuid() == 0:
        os.chown(file, folder.stat().st_uid, folder.stat().st_gid, follow_symlinks=False)
