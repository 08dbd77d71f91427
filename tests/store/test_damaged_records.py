"""One record that can't be decoded is named, and everything else is served."""

import sqlite3

import pytest

from monitor.store import disk_errors
from tests.support.api import lives, sql
from tests.support.logs import append


@pytest.fixture
async def store(embedded, log):
    append(log, lives(5))
    await embedded.follow(log)
    await embedded.stop()
    return embedded.state_dir / "jobtrail.db"


@pytest.mark.parametrize(
    ("damage", "name"),
    [
        ("UPDATE jobs SET record = x'c1' WHERE name = '1.2'", "1.2"),
        ("UPDATE jobs SET record = 'text' WHERE name = '1.2'", "1.2"),
        ("UPDATE events SET details = x'c1' WHERE seq = 4", "event 4"),
    ],
)
async def test_events_and_reports_are_served_and_status_names_the_record(embedded, store, damage, name):
    sql(store, damage)
    await embedded.start()

    events, report = await embedded.cli("events", "--json"), await embedded.cli("report", "1")

    assert (events.code, report.code) == (0, 0)
    assert len(events.records) >= 14 and "5 completed" in report.stdout
    status = await embedded.cli("status")
    assert any("damaged" in line and name in line for line in (status.stdout + status.stderr).splitlines())


def test_a_file_system_that_cannot_map_files_is_not_called_a_full_disk(folder):
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_IOERR_SHMMAP, "SQLITE_IOERR_SHMMAP"

    said = disk_errors.explain_stall(folder / "jobtrail.db", error)

    assert "can't map or lock files" in said and "--state-dir" in said and "full" not in said
