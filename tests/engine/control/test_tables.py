"""Each job of a table has its row, however and whenever it is first seen."""

import asyncio
import contextlib
import os
import sqlite3

import pytest

from monitor.engine.control import submit_files, submit_outcomes
from monitor.engine.ingest.source import Source
from monitor.model.errors import NoDaemon
from monitor.store import submit_records
from tests.support.api import http
from tests.support.array_scheduler import installed_array_scheduler
from tests.support.daemon import eventually, jobtrail
from tests.support.sink_events import sink, wait_until_delivered
from tests.support.sources import source

pytestmark = pytest.mark.slow

LAB = source("lab", "1h", scheduler="arrays")
ROWS = [{"mass": str(mass)} for mass in range(100, 600, 100)]
IDS = ["20[0]", "20[1]", "20[2]", "21[0]", "21[1]"]
WITH_ROWS = {id: (row, ["fit", row["mass"]]) for id, row in zip(IDS, ROWS, strict=True)}


@pytest.fixture
def arrays(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with installed_array_scheduler(folder, monkeypatch) as scheduler:
        yield scheduler


def submit(daemon, **options):
    return daemon.client.submit("fit", "{mass}", each=ROWS, **options)


async def rows_of(daemon):
    return {id: (job.params, job.command) for id, job in (await daemon.jobs()).items()}


async def have_their_rows(daemon):
    async def check():
        return await rows_of(daemon) == WITH_ROWS

    return await eventually(check, 60)


async def paused_submit(arrays, daemon, **options):
    """Begins a submit, and has a poll see its jobs while it has yet to answer."""
    arrays.paused.touch()
    submitting = asyncio.create_task(submit(daemon, **options))
    await eventually(arrays.queue.read_text)
    await daemon.client.refresh()
    assert list(await daemon.jobs()) == IDS
    return submitting


def count(daemon, table):
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "jobtrail.db")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def test_the_jobs_of_a_split_table_have_their_rows_and_files(arrays, embedded, folder):
    await embedded.start_with(LAB)

    assert (await submit(embedded, stdout="out/{mass}.txt")).ids == ["20", "21"]

    assert await rows_of(embedded) == WITH_ROWS
    assert (await embedded.jobs())["21[1]"].stdout == f"{folder}/out/500.txt"


async def test_a_line_of_commands_is_its_jobs_command(arrays, embedded):
    await embedded.start_with(LAB)
    await embedded.client.submit(commands=["echo {a}", "exit 3"])
    assert await rows_of(embedded) == {
        "20[0]": (None, ["/bin/sh", "-c", "echo {a}"]),
        "20[1]": (None, ["/bin/sh", "-c", "exit 3"]),
    }


async def test_jobs_that_a_poll_saw_before_the_submit_answered_have_their_rows_in_their_first_events(
    arrays, embedded, receiver
):
    await embedded.start_with(LAB + sink("webhook", url=receiver.url, on="idle", include=["params", "command"]))
    submitting = await paused_submit(arrays, embedded)
    await embedded.client.refresh()

    arrays.paused.unlink()
    await submitting

    assert await rows_of(embedded) == WITH_ROWS
    await wait_until_delivered(embedded)
    assert {event["job"]: (event["params"], event["command"]) for event in receiver.events} == WITH_ROWS


async def test_a_client_whose_daemon_is_killed_gets_its_ids_from_the_next(arrays, daemon):
    await daemon.start_with(LAB)
    submitting = await paused_submit(arrays, daemon)

    await daemon.kill()
    await daemon.start()

    assert (await submitting).ids == ["20", "21"]
    assert await rows_of(daemon) == WITH_ROWS and len(arrays.queue.read_text().splitlines()) == 5


async def test_jobs_get_their_rows_after_a_lost_reply_though_no_client_asks_again(arrays, embedded):
    await embedded.start_with(LAB)
    (await paused_submit(arrays, embedded)).cancel()

    await embedded.stop()
    await embedded.start()

    await have_their_rows(embedded)


async def test_jobs_get_their_rows_if_the_daemon_stopped_just_after_it_stored_the_record(arrays, embedded, monkeypatch):
    await embedded.start_with(LAB)
    submitting = await paused_submit(arrays, embedded)

    async def stopping(*_):
        submitting.cancel()
        raise NoDaemon("It is stopping.")

    with monkeypatch.context() as patch:
        patch.setattr(Source, "adopt", stopping)
        arrays.paused.unlink()
        await asyncio.wait([submitting])
        await embedded.stop()
    await embedded.start()

    await have_their_rows(embedded)


@pytest.fixture
def may_store(monkeypatch):
    """Makes every table count as large, and its jobs wait to be stored until this event is set."""
    may_store, adopt = asyncio.Event(), Source.adopt

    async def adopt_when_allowed(*arguments):
        await may_store.wait()
        await adopt(*arguments)

    monkeypatch.setattr(submit_outcomes, "JOBS_STORED_AFTER_ANSWER", range(10))
    monkeypatch.setattr(Source, "adopt", adopt_when_allowed)
    return may_store


async def test_a_large_table_is_answered_before_its_jobs_are_stored_and_the_next_request_has_them(
    arrays, embedded, may_store
):
    await embedded.start_with(LAB)
    assert (await submit(embedded)).ids == ["20", "21"]

    listing = asyncio.create_task(rows_of(embedded))
    named = [asyncio.create_task(embedded.jobs(*ids)) for ids in (["lab/20", "other/1"], ["20", "other/1"])]
    await embedded.source()
    assert await embedded.jobs(source="other") == await embedded.jobs("other/20") == {}
    assert count(embedded, "jobs") == 0
    may_store.set()

    assert await listing == WITH_ROWS
    assert [list(await each) for each in named] == [IDS[:3], IDS[:3]]


async def test_a_large_table_s_jobs_get_their_rows_if_the_daemon_stops_after_its_answer(arrays, embedded, may_store):
    await embedded.start_with(LAB)
    await submit(embedded)

    await embedded.stop()
    may_store.set()
    await embedded.start()

    await have_their_rows(embedded)


async def test_a_job_that_appears_after_a_restart_has_its_row(arrays, embedded):
    await embedded.start_with(LAB)
    submitting = await paused_submit(arrays, embedded)
    arrays.paused.unlink()
    await submitting
    await embedded.stop()
    with contextlib.closing(sqlite3.connect(embedded.state_dir / "jobtrail.db")) as db:
        db.executescript("DELETE FROM events; DELETE FROM jobs")

    await embedded.start()

    assert await rows_of(embedded) == WITH_ROWS


@pytest.mark.parametrize(("job", "later"), [("20[1]", 2), ("20[1]", 86400), ("21[2]", 86400)])
async def test_a_later_job_with_the_same_id_has_no_row(arrays, embedded, job, later):
    await embedded.start_with(LAB)
    await submit(embedded)

    arrays.end_all_and_reuse(job, later)
    await embedded.client.refresh()

    found = (await embedded.jobs(job))[job]
    assert (found.batch, found.params, found.command) == ("other", None, None)


async def test_a_split_table_is_waited_for_and_cleaned_as_a_whole(arrays, embedded, folder):
    await embedded.start_with(source("lab", "0.3s", scheduler="arrays"))
    words = "submit", "--socket", embedded.socket, "--each", "-", "--wait", "--", "fit", "{m}"
    waiting = asyncio.create_task(jobtrail(*words, stdin=b"m\n1\n2\n3\n4\n"))
    await eventually(lambda: count(embedded, "jobs") == 4 and count(embedded, "submit_records") == 2)

    assert not (await embedded.client.remove("20", clean=True)).cleaned
    assert not waiting.done()
    await embedded.client.remove("20", "21", clean=True)

    done = await waiting
    assert (done.code, done.stdout) == (1, "20\n21\n")
    assert not (folder / ".jobtrail").exists()


async def test_files_that_take_several_pieces_arrive_whole(arrays, embedded, folder, monkeypatch):
    monkeypatch.setattr(submit_files, "PIECE_BYTES", 1000)
    await embedded.start_with(LAB)
    lines = [os.urandom(1000).hex() for _ in range(4)]

    await embedded.client.submit(commands=lines, key="k")

    assert sorted(os.listdir(folder / ".jobtrail/k")) == [".claim", "jobs"]
    assert (folder / ".jobtrail/k/jobs").read_text() == "".join(f"/bin/sh -c {line}\n" for line in lines)


async def test_a_table_is_pruned_with_its_submission_or_when_none_has_used_it(arrays, embedded, monkeypatch):
    await embedded.start_with(f'[daemon]\nretention = "1s"\n{LAB}')
    await submit(embedded)
    await embedded.client.submit(commands=["true"], dry_run=True)
    assert count(embedded, "param_tables") == 2

    monkeypatch.setattr(submit_records, "UNUSED_TABLE_SECONDS", 0)
    monkeypatch.setattr(submit_records, "_KEPT_SECONDS", 0)
    await eventually(lambda: count(embedded, "param_tables") == count(embedded, "param_pages") == 1)
    await embedded.client.remove("20", "21")
    await embedded.client.refresh()

    await eventually(lambda: count(embedded, "param_pages") == count(embedded, "param_table_uses") == 0)


async def test_defaults_give_way_to_a_table_and_to_off(arrays, embedded):
    await embedded.start_with(f'{LAB}\n[sources.lab.submit]\ncount = 4\nsample = "10s"\n')

    assert (await submit(embedded, dry_run=True)).description.splitlines()[:2] == ["after=[] sample=10", "fit 100"]
    done = await jobtrail("submit", "--socket", embedded.socket, "--sample", "off", "--dry-run", "--", "x")
    assert done.stdout.startswith("after=[] sample=None")


async def test_after_ok_passes_on_the_ids_that_have_yet_to_succeed(arrays, embedded):
    await embedded.start_with(LAB)
    arrays.set_jobs({"1[0]": "OK", "1[1]": "R", "2[0]": "OK", "3[4]": "Q"})

    planned = await embedded.client.submit("true", after_ok=["1,2", "lab/3.4\n1[0] 1"], dry_run=True)

    assert planned.description.startswith("after=['1', '3[4]']")


@pytest.mark.parametrize(
    ("id", "error", "message"),
    [
        ("1", ValueError, "A job of 1 has failed"),
        ("2[0]", ValueError, r"2\[0\] was removed"),
        ("7", LookupError, "No job matches --after-ok 7"),
        ("hpc/1", ValueError, "hpc/1 is not on lab"),
        ("", ValueError, "was given no id"),
        ("last", ValueError, "is not a job id"),
    ],
)
async def test_after_ok_refuses_what_can_never_succeed(arrays, embedded, id, error, message):
    arrays.set_jobs({"1[0]": "ERR", "1[1]": "OK", "2[0]": "Q"})
    await embedded.start_with(LAB)
    await embedded.client.remove("2")
    await embedded.client.refresh()

    with pytest.raises(error, match=message):
        await embedded.client.submit("true", after_ok=[id])

    assert not arrays.queue.read_text()


async def test_the_socket_takes_a_table_as_json_lines(arrays, embedded):
    await embedded.start_with(LAB)
    long_value = "x" * 100_000

    stored = await http(embedded, "/v1/tables", "POST", data='["a"]\r\n' + f'[ "{long_value}" ]\n\n' * 12)

    assert stored.body["rows"] == 12
    request = {"command": ["echo", "{a}"], "each": stored.body["id"], "dry_run": True}
    assert (await http(embedded, "/v1/submit", "POST", json=request)).body["description"].count(long_value) == 12
    unknown = await http(embedded, "/v1/submit", "POST", json=request | {"each": "runs.csv"})
    assert unknown.status == 400 and 'no table "runs.csv"' in unknown.body["detail"]
    for body, message in [
        ("a,b\n1,2\n", "JSON array of strings"),
        ('["a"]\n[1]\n', "JSON array of strings"),
        ('["a"]\n["1", "2"]\n', "Row 1 has 2 values"),
        ('["a"]\n["\\u0000"]\n', "NUL"),
        ('["a"]\n', "no rows"),
        ("", "columns"),
    ]:
        refusal = await http(embedded, "/v1/tables", "POST", data=body)
        assert refusal.status == 400 and message in refusal.body["detail"]
