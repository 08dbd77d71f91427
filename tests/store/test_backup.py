"""`backup` and `restore`."""

import asyncio
import contextlib
import os
import shutil
import sqlite3

import pytest

from tests.support.api import assert_refused, delivered, jsonl_sink, lines_of, lives, logs_only, needs_root, sql
from tests.support.daemon import assert_unbroken, jobtrail
from tests.support.logs import append


@pytest.fixture
async def backup(embedded, log, folder):
    """Of a store with one job, whose daemon is still running."""
    append(log, lives(1))
    await embedded.follow(log, more=jsonl_sink(folder / "out.jsonl"))
    await delivered(embedded, 3)
    assert (await jobtrail("backup", folder / "backup.db", "--state-dir", embedded.state_dir)).code == 0
    return folder / "backup.db"


async def restore(daemon, file):
    return await jobtrail("restore", file, "--state-dir", daemon.state_dir)


async def test_a_backup_taken_during_writes_restores_after_a_crash_and_catches_up(daemon, log, folder):
    await daemon.start_with(logs_only(log) + '[alerts]\ngroups = []\nidle_too_long = "off"\n')
    saving = asyncio.create_task(jobtrail("backup", folder / "backup.db", "--state-dir", daemon.state_dir))
    clusters = 0
    while not saving.done():
        append(log, lives(5, cluster=(clusters := clusters + 1)))
        await asyncio.wait([saving], timeout=0.02)
    append(log, lives(5, cluster=(clusters := clusters + 1)))
    await daemon.client.refresh()
    await daemon.kill()

    restored = await restore(daemon, folder / "backup.db")
    await daemon.start()
    await daemon.client.refresh()

    assert (saving.result().code, restored.code, (folder / "backup.db").stat().st_mode & 0o777) == (0, 0, 0o600)
    assert (await daemon.client.summary()).counts == {"completed": 5 * clusters}
    assert_unbroken(events := await daemon.events())
    assert len(events) == 15 * clusters
    [kept] = daemon.state_dir.glob("*.replaced-*")
    assert str(kept) in restored.stdout and sql(kept / "jobtrail.db", "SELECT count(*) FROM jobs") == [(5 * clusters,)]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["restore", "copied by hand", "restore of another tool's copy"])
async def test_a_restored_store_never_gives_an_id_out_again(embedded, backup, log, folder, how):
    if "another" in how:
        backup.unlink()
        with (
            contextlib.closing(sqlite3.connect(embedded.state_dir / "jobtrail.db")) as store,
            contextlib.closing(sqlite3.connect(backup)) as copy,
        ):
            store.backup(copy)
    # Three times, other events take the numbers after the backup's last.
    for cluster in (2, 3, 4):
        log.write_bytes(lives(1) + lives(1, cluster))
        await embedded.client.refresh()
        await delivered(embedded, 6)
        last = (await embedded.events())[-1].id
        await embedded.stop()
        log.write_bytes(lives(1))
        if how == "copied by hand":
            shutil.rmtree(embedded.state_dir)
            embedded.state_dir.mkdir()
            shutil.copy(backup, embedded.state_dir / "jobtrail.db")
        else:
            assert (await restore(embedded, backup)).code == 0
        await embedded.start()
        with pytest.raises(LookupError, match="another store"):
            await embedded.events(after=last)

    lines = lines_of(folder / "out.jsonl")
    assert [line["job"] for line in lines] == [f"{cluster}.0" for cluster in (1, 2, 3, 4) for _ in range(3)]
    assert len({line["id"] for line in lines}) == len(lines)
    store = (await embedded.client.health()).store_id
    assert [event.id for event in await embedded.events()] == [f"{store}:{seq}" for seq in (1, 2, 3)]
    await embedded.stop()
    assert (await (await embedded.start()).client.health()).store_id == store


async def test_nothing_is_overwritten_unasked_and_the_store_never(embedded, backup):
    def save(*arguments):
        return jobtrail("backup", *arguments, "--state-dir", embedded.state_dir)

    assert_refused(await save(backup), 2, "--force")
    assert (await save(backup, "--force")).code == 0
    assert_refused(await save(embedded.state_dir / "jobtrail.db-wal", "--force"), 2, "the store itself")
    assert_refused(await save(backup.parent, "--force"), 2, "is a folder")
    assert_refused(await save(backup.parent / "absent/b.db"), 2, "No such file")
    assert_refused(await jobtrail("backup", "--force", backup), 2, "Can't read", ".local/state")
    assert_refused(await restore(embedded, backup), 2, "Stop it")


async def test_a_file_that_is_no_good_leaves_the_store_as_it_was(embedded, backup, folder):
    await embedded.stop()
    before = {path.name: path.read_bytes() for path in embedded.state_dir.iterdir()}
    whole = backup.read_bytes()
    sql(backup, "PRAGMA user_version = 999")
    sql(folder / "other.db", "CREATE TABLE other (a)")
    files = {
        "damaged": whole[: len(whole) // 2],
        "not a store": b"some text\n" * 500,
        "not a jobtrail store": (folder / "other.db").read_bytes(),
        "newer jobtrail": backup.read_bytes(),
    }

    for words, content in files.items():
        backup.write_bytes(content)
        assert_refused(await restore(embedded, backup), 2, words, backup)

    assert {path.name: path.read_bytes() for path in embedded.state_dir.iterdir()} == before


@needs_root
async def test_what_root_restores_belongs_to_the_folders_owner(backup, folder):
    (state := folder / "service").mkdir()
    os.chown(state, 65534, 65534)

    assert (await jobtrail("restore", backup, "--state-dir", state)).code == 0

    assert {path.name: path.stat().st_uid for path in state.iterdir()} == {"jobtrail.db": 65534, "jobtrail.lock": 65534}
