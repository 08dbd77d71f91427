"""A store of format 5 opens whole, and the daemon goes on from it.

format_5/ has such a store, the log that it had read as /runs/job.log, and its own daemon's answers to some requests.
Its log ends in half an event, which leaves the eviction of 7.0 pending. Its sink has not had the last event.
"""

import json
import shutil
import signal
from pathlib import Path

import pytest

from monitor.store import upgrade
from monitor.store.database import Database
from tests.support.api import after_running, delivered, http, jsonl_sink, lines_of, logs_only, only_known_keys, sql
from tests.support.daemon import JOBTRAIL, assert_unbroken, eventually, jobtrail, run_command
from tests.support.logs import append, execute, held, released, terminated

OLD = Path(__file__).with_name("format_5")
SERVED = dict(map(json.loads, (OLD / "served.jsonl").read_text().splitlines()))
LAST_SEQ = SERVED["/v1/events"]["next"]
NOTHING_NEW = logs_only() + '[sources.ap]\npoll_interval = "off"\n'


@pytest.fixture
def store(embedded):
    embedded.state_dir.mkdir()
    return Path(shutil.copy(OLD / "jobtrail.db", embedded.state_dir))


async def assert_whole(daemon):
    for path, old in SERVED.items():
        answer = (await http(daemon, path)).body
        if "events" in path:
            # The source that was down has come up.
            answer |= {"events": [each for each in answer["events"] if each["seq"] <= LAST_SEQ], "next": LAST_SEQ}
        assert only_known_keys(answer, old) == old, path


async def test_every_answer_is_as_it_was(embedded, store):
    await embedded.start_with(NOTHING_NEW)

    await assert_whole(embedded)
    assert [path.name for path in store.parent.glob("*upgrading*")] == []


async def test_jobs_logs_sinks_alerts_and_groups_go_on_where_they_were(embedded, store, log, folder):
    shutil.copy(OLD / "job.log", log)
    sql(store, f"UPDATE positions SET path = CAST('{log}' AS BLOB) WHERE path = CAST('/runs/job.log' AS BLOB)")
    append(log, held("7.0", 80).removeprefix(b"012 ("), released("2.0", 81), execute("2.0", 82), terminated("6.0", 92))

    await embedded.start_with(logs_only(log) + jsonl_sink(folder / "archive.jsonl") + '[alerts]\nheld_too_long = "off"')
    [finished] = await eventually(lambda: embedded.announced(after=LAST_SEQ))
    await delivered(embedded, LAST_SEQ + 5)

    assert_unbroken(await embedded.events())
    news = [(event.job, event.from_, event.to) for event in await embedded.events(after=LAST_SEQ)]
    assert news == [
        ("7.0", "running", "held"),
        ("2.0", "held", "idle"),
        ("2.0", "idle", "running"),
        ("6.0", "running", "completed"),
    ]
    assert (finished.name, finished.success) == ("6", True)
    jobs = await embedded.jobs()
    assert (jobs["6.0"].usage.wall_seconds, jobs["2.0"].starts) == (20, 2)
    assert [line["seq"] for line in lines_of(folder / "archive.jsonl")] == list(range(LAST_SEQ, LAST_SEQ + 6))


async def test_a_backup_of_that_format_is_restored(embedded, folder):
    backup = shutil.copy(OLD / "jobtrail.db", folder / "backup.db")

    assert (await jobtrail("restore", backup, "--state-dir", embedded.state_dir)).code == 0
    await embedded.start_with(NOTHING_NEW)

    assert only_known_keys((await http(embedded, "/v1/jobs")).body, SERVED["/v1/jobs"]) == SERVED["/v1/jobs"]
    assert (await embedded.events())[0].id == f"{(await embedded.client.health()).store_id}:1"


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", ["upgrade._fill", "upgrade._convert_events", "schema._sync", "schema.prepare_for_writing"]
)
async def test_a_kill_at_any_step_loses_nothing(embedded, store, step):
    kill = after_running(
        f"import os; from monitor.store import schema, upgrade; {step} = lambda *_: os.kill(os.getpid(), 9)"
    )

    killed = await run_command(*kill, JOBTRAIL, "run", "--state-dir", store.parent, "--socket", embedded.socket)
    await embedded.start_with(NOTHING_NEW)

    assert killed.code == -signal.SIGKILL
    await assert_whole(embedded)


async def test_commits_that_were_only_in_the_wal_are_kept(embedded, store):
    commit = (
        f"import os, sqlite3; db = sqlite3.connect('{store}'); db.execute('UPDATE sinks SET cursor = 7'); db.commit()"
    )
    await run_command(*after_running(f"{commit}; os._exit(0)"))
    assert Path(f"{store}-wal").stat().st_size

    await embedded.start_with(NOTHING_NEW)

    assert sql(store, "SELECT * FROM sinks") == [("archive", 7)]
    await assert_whole(embedded)


async def test_it_reports_its_progress(store, monkeypatch):
    monkeypatch.setattr(upgrade, "_PROGRESS_SECONDS", 0)
    lines = []

    async with Database.open(store, lines.append):
        total = len(SERVED["/v1/jobs"]["jobs"]) + LAST_SEQ

    assert (lines[0], lines[-1]) == tuple(f"upgrading the store: {done} of {total} records" for done in (0, total))


async def test_without_room_it_says_how_much_it_needs_and_changes_nothing(store, monkeypatch):
    monkeypatch.setattr(upgrade, "_ROOM_BYTES", shutil.disk_usage(store.parent).total)

    with pytest.raises(ValueError, match=r"Can't upgrade .* It needs [\d,]+ MB, and [\d,]+ MB are free"):
        async with Database.open(store):
            pass

    assert store.read_bytes() == (OLD / "jobtrail.db").read_bytes()


async def test_a_damaged_record_does_not_stop_it(embedded, store):
    sql(store, "UPDATE jobs SET record = x'ff' WHERE cluster = 3")
    sql(store, "UPDATE events SET record = x'ff' WHERE seq = 2")

    await embedded.start_with(NOTHING_NEW)

    job = (await embedded.jobs("3.0"))["3.0"]
    assert (job.status, job.reason) == ("failed", "its stored record is damaged")
    assert [event.seq async for event in embedded.client.events()][:3] == [1, 3, 4]
