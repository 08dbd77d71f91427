"""The store's file: how it is made, upgraded and refused."""

import contextlib
import errno
import hashlib
import sqlite3

import pytest

from monitor.store import schema
from monitor.store.database import Database
from monitor.store.writer import Writer
from tests.support.api import after_running, assert_refused, delivered, health_is, http, lives, sql
from tests.support.daemon import JOBTRAIL, jobtrail, run_command
from tests.support.logs import append, submit, whole_life


@pytest.fixture
async def store(embedded, log):
    append(log, lives(300), submit("2.0"))
    await embedded.follow(log)
    await embedded.stop()
    return embedded.state_dir / "jobtrail.db"


async def test_commits_are_durable_and_in_wal_mode(folder):
    async with Database.open(folder / "jobtrail.db") as db:
        await db.commit([("CREATE TABLE settings AS SELECT * FROM pragma_synchronous, pragma_journal_mode", [()])])

        assert await db.rows("SELECT * FROM settings") == [(2, "wal")]


def overwrite(store, offset, data):
    with open(store, "r+b") as file:
        file.seek(offset)
        file.write(data)


def emptied_beside_its_wal(store):
    store.write_bytes(b"")
    store.with_name("jobtrail.db-wal").write_bytes(b"the latest commits")


def another_programs(store):
    store.unlink()
    sql(store, "CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda store: store.write_text("not a database\n" * 100), "is damaged"),
        (lambda store: store.write_bytes(store.read_bytes()[:100_000]), "is damaged"),
        (lambda store: overwrite(store, 4096 * 30, b"\xff" * 8192), "is damaged"),
        (emptied_beside_its_wal, "is damaged"),
        (lambda store: sql(store, "DELETE FROM meta"), "is damaged"),
        (lambda store: sql(store, "PRAGMA user_version = 99"), "from a newer jobtrail"),
        (another_programs, "another program's"),
    ],
    ids=["text", "cut short", "bad pages", "emptied", "no meta", "newer", "foreign"],
)
async def test_a_store_that_cannot_be_trusted_is_refused_and_left_byte_for_byte(store, log, spoil, words):
    spoil(store)
    before = {path: path.read_bytes() for path in store.parent.iterdir()}

    result = await jobtrail("run", log, "--poll-interval", "off", "--state-dir", store.parent)

    assert_refused(result, 2, store, words)
    assert {path: path.read_bytes() for path in before} == before


async def test_a_newer_store_whose_daemon_was_killed_keeps_its_wal_byte_for_byte(daemon, log):
    append(log, whole_life())
    await daemon.follow(log)
    store = daemon.state_dir / "jobtrail.db"
    sql(store, "PRAGMA user_version = 99")
    await daemon.kill()
    before = {path: path.read_bytes() for path in (store, store.with_name("jobtrail.db-wal"))}

    assert_refused(await jobtrail("run", log, "--poll-interval", "off", "--state-dir", store.parent), 2, "newer")

    assert all(before.values()) and {path: path.read_bytes() for path in before} == before


@pytest.mark.slow
async def test_moving_a_damaged_store_away_starts_again_from_the_logs(embedded, store):
    overwrite(store, 0, b"garbage")
    store.rename(store.with_name("damaged.db"))

    await embedded.start()

    assert (await embedded.client.summary()).counts == {"completed": 300, "idle": 1}


async def test_damage_that_comes_while_it_runs_is_named_to_clients(embedded, store):
    await embedded.start()
    [(page,)] = sql(store, "SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    overwrite(store, 4096 * (page - 1), b"\xff" * 4096)

    answer = await http(embedded, "/v1/events")

    assert answer.status == 500 and "is damaged" in answer.body["detail"]


@pytest.mark.slow
async def test_a_large_store_is_checked_after_the_start_and_damage_then_ends_the_daemon(daemon, store, log):
    [(page,)] = sql(store, "SELECT rootpage FROM sqlite_master WHERE name = 'events_by_job'")
    overwrite(store, 4096 * (page - 1), b"\xff" * 4096)
    run = *after_running("from monitor.store import schema; schema.CHECKED_AT_ONCE_BYTES = 0"), JOBTRAIL, "run", log

    result = await run_command(*run, "--poll-interval", "off", "--state-dir", store.parent, "--socket", daemon.socket)

    assert result.code == 2 and "Traceback" not in result.stderr, result
    assert f"{store} is damaged" in result.stderr.splitlines()[-1]


async def test_a_migration_runs_once_and_keeps_what_was_stored(embedded, store, log, monkeypatch):
    version = schema.latest_format()
    migration = "CREATE TABLE tally (jobs); INSERT INTO tally SELECT count(*) FROM jobs;"
    monkeypatch.setitem(schema.MIGRATIONS, version + 1, migration)

    for cluster in (3, 4):
        append(log, lives(1, cluster))
        await embedded.start()
        await delivered(embedded, 901 + 3 * (cluster - 2))
        await embedded.stop()

    assert sql(store, "SELECT * FROM tally, pragma_user_version") == [(301, version + 1)]


async def test_a_migration_that_fails_changes_nothing(embedded, store, monkeypatch):
    before = store.read_bytes()
    monkeypatch.setitem(schema.MIGRATIONS, schema.latest_format() + 1, "DELETE FROM jobs; DELETE FROM absent;")

    with pytest.raises(ValueError, match="Can't open the store"):
        await embedded.start()

    embedded.task = None
    assert store.read_bytes() == before


def test_a_released_migration_is_never_edited():
    digests = [
        hashlib.sha256(" ".join(script.split()).encode()).hexdigest()[:12]
        for _, script in sorted(schema.MIGRATIONS.items())
    ]

    assert digests[:4] == ["6fc9abc3814b", "b47416e7e1e8", "be01289d96e0", "21330df4e4b4"], (
        "stores in use have already run it: add another script"
    )


@pytest.mark.slow
async def test_another_program_that_locks_the_store_only_delays_it(embedded, store, log):
    await embedded.start()

    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        append(log, lives(1, cluster=3))
        health = await health_is(embedded, lambda now: now.store_error)

    assert "locked" in health.store_error
    await delivered(embedded, 904)


async def test_a_commit_that_is_tried_again_after_it_had_happened_is_applied_once(embedded, store, log, monkeypatch):
    commit, failed = Writer.commit, set()

    async def fail_afterwards(writer, number, writes):
        await commit(writer, number, writes)
        if number not in failed:
            failed.add(number)
            raise OSError(errno.EIO, "Input/output error")

    await embedded.start()
    monkeypatch.setattr("monitor.store.database._RETRY_SECONDS", 0.01)
    monkeypatch.setattr(Writer, "commit", fail_afterwards)
    append(log, lives(2, cluster=3))
    await delivered(embedded, 907)

    assert failed and (await embedded.client.summary()).counts == {"completed": 302, "idle": 1}


async def test_a_commit_of_many_jobs_fits_the_statements_of_an_old_sqlite(embedded, store):
    assert sql(store, "SELECT count(*) FROM jobs") == [(301,)]
    with contextlib.closing(sqlite3.connect(store)) as db:
        assert db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) == 999


@pytest.mark.slow
async def test_a_write_that_fails_though_the_disk_has_room_is_not_called_a_full_disk(daemon, log):
    daemon.prefix = "prlimit", "--fsize=600000"
    await daemon.start(log, "--poll-interval", "off")

    append(log, lives(3000))
    health = await health_is(daemon, lambda now: now.store_error)

    assert "ulimit -f" in health.store_error and "full" not in health.store_error
