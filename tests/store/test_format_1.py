"""A store of the first format opens whole, and the daemon carries on from it.

store_0.1.0.sql is the dump of one. That daemon read ARCHIVED with a sink, and then UNSENT without it.
"""

import contextlib
import json
import sqlite3
from pathlib import Path

import msgspec
import pytest

from monitor import Job
from tests.support.api import delivered, http, jsonl_sink, lines_of
from tests.support.daemon import assert_unbroken
from tests.support.logs import append, evicted, execute, held, released, submit, terminated, whole_life

ARCHIVED = whole_life("1.0") + whole_life("1.1", 3, code=3) + submit("2.0", 6, notes='[ JobBatchName = "scan" ]')
# It ends in half an event, which leaves the eviction unsettled.
UNSENT = submit("3.0", 7) + execute("3.0", 8) + submit("4.0", 9) + execute("4.0", 10) + evicted("4.0", 20) + b"012 ("


@pytest.fixture
def old(embedded, log):
    """The records that the store has."""
    log.write_bytes(ARCHIVED + UNSENT)
    embedded.state_dir.mkdir()
    with contextlib.closing(sqlite3.connect(embedded.state_dir / "jobtrail.db")) as db:
        db.executescript(Path(__file__).with_name("store_0.1.0.sql").read_text().replace("/runs/job.log", str(log)))
        return {
            table: [json.loads(record) for (record,) in db.execute(f"SELECT record FROM {table}")]
            for table in ("jobs", "events")
        }


async def test_its_jobs_and_events_are_all_there_under_any_selector(embedded, log, old):
    await embedded.follow(log)

    events, jobs = (await http(embedded, "/v1/events")).body["events"], (await embedded.jobs()).values()
    # That format kept no problems.
    assert [event["to"] for event in events if event.pop("problem")] == ["failed"]
    assert events == old["events"]
    assert [msgspec.structs.replace(job, problem=None) for job in jobs] == msgspec.convert(old["jobs"], list[Job])
    assert (await embedded.client.summary()).counts == {"completed": 1, "failed": 1, "idle": 1, "running": 2}
    assert list(await embedded.jobs(batch="sc*")) == ["2.0"]
    assert list(await embedded.jobs(log=log, status="running")) == ["3.0", "4.0"]


async def test_its_unended_jobs_and_its_sink_go_on_where_they_were(embedded, log, old, folder):
    append(log, held("4.0", 20).removeprefix(b"012 ("), released("4.0", 21), execute("2.0", 22), terminated("3.0", 23))

    await embedded.follow(log, more=jsonl_sink(folder / "archive.jsonl"))
    await delivered(embedded, len(old["events"]) + 4)

    events = await embedded.events()
    assert_unbroken(events)
    assert len({event.id.partition(":")[0] for event in events}) == 1
    news = [(event.job, event.to) for event in events[len(old["events"]) :]]
    assert news == [("4.0", "held"), ("4.0", "idle"), ("2.0", "running"), ("3.0", "completed")]
    assert (await embedded.client.summary()).counts == {"completed": 2, "failed": 1, "idle": 1, "running": 1}
    assert (await embedded.jobs("3.0"))["3.0"].usage.wall_seconds == 15
    assert [line["seq"] for line in lines_of(folder / "archive.jsonl")] == list(range(8, len(events) + 1))
