"""What `replay` says of a log whose year, zone or beginning it can't be sure of."""

import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from monitor.cli import log_replay
from monitor.cli.log_replay import LogReplay
from tests.support import log_formats
from tests.support.logs import CASES, START, append, sample, submit
from tests.support.parsing import read


def replayed(*logs):
    warnings = []
    replay = LogReplay(UTC, warnings.append, lambda _: None)
    list(replay.events(logs))
    return replay.jobs(), warnings


def day(text):
    return datetime.fromisoformat(f"{text}T12:00Z").timestamp()


def log_on(*days):
    return "".join(f"006 (001.000.000) {each} 12:00:00 Image size of job updated: 1\n...\n" for each in days).encode()


@pytest.mark.parametrize(("dated", "is_guess"), [("2026-03-04", True), ("2026-08-01", True), ("2026-03-09", False)])
def test_a_run_keeps_its_length_whatever_the_date_of_a_log_with_no_years(dated, is_guess, folder):
    log = folder / "job.log"
    shutil.copy(CASES / "year-split.log", log)
    os.utime(log, (0, day(dated)))

    [job], warnings = replayed(log)

    assert job.ended_at - job.started_at == timedelta(days=8)
    assert job.ended_at.timestamp() <= day(dated)
    assert ["is a guess" in warning for warning in warnings] == [True] * is_guess


@pytest.mark.parametrize(
    ("days", "dated", "expected"),
    [
        (["12/20", "12/31", "01/05"], "2020-12-25", ["2019-12-20", "2019-12-31", "2020-01-05"]),
        (["03/01", "03/09", "11/20"], "2020-03-04", ["2019-03-01", "2019-03-09", "2019-11-20"]),
        (["01/10", "11/20"], "2020-11-25", ["2020-01-10", "2020-11-20"]),
        (["06/01", "06/09", "03/01", "03/09"], "2020-08-01", ["2020-06-01", "2020-06-09", "2020-03-01", "2020-03-09"]),
    ],
    ids=["over New Year", "most of a year", "a long gap", "two logs joined out of order"],
)
def test_the_year_never_goes_back_within_a_log(days, dated, expected):
    assert [seen.time for seen in read(log_on(*days), modified=day(dated)).evidence] == list(map(day, expected))


def test_a_log_that_is_read_in_parts_goes_on_in_the_year_that_it_began_in():
    log = log_on("03/01", "03/09", "03/10")
    times = [seen.time for seen in read(log, range(len(log)), modified=day("2020-03-04")).evidence]

    assert times == list(map(day, ["2020-03-01", "2020-03-09", "2020-03-10"]))


def test_a_fresh_copy_of_a_large_log_is_not_split_at_todays_date(log, monkeypatch):
    monkeypatch.setattr(log_replay, "CHUNK_BYTES", 200)
    monkeypatch.setattr(log_replay, "_END_BYTES", 200)
    today = datetime.now(UTC)
    days = [f"{today + timedelta(days=n):%m/%d}" for n in (-9, -8, -7, -6, 6, 7, 8, 9)]
    log.write_bytes(log_on(*(each for each in days if each != "02/29")))
    warnings = []

    times = [seen.time for _, chunk in log_replay.read_logs([log], UTC, warnings.append, int) for seen in chunk]

    assert times == sorted(times) and times[-1] < today.timestamp()
    assert len(warnings) == 1 and "is a guess" in warnings[0]


def test_a_termination_shows_the_zone_without_an_exit_code_and_in_json(folder):
    end = {"How": "OF_ITS_OWN_ACCORD", "When": START - 9 * 3600}
    append(folder / "json.log", log_formats.as_json(log_formats.ad(5, ReturnValue=0, ToE=end)))

    for log in (CASES / "zone-no-exit-code.log", folder / "json.log"):
        assert replayed(log)[1] == [f"{log} seems to be in UTC+9. Name its zone with --timezone."]


def test_an_id_with_events_but_no_status_is_named(log):
    jobs, [warning] = replayed(CASES / "only-updates.log")
    assert not jobs and warning.startswith("Read events for 1.0, but none that gives a status.")

    append(log, sample("2.0"), submit("2.0", at=3), sample("3.0"))
    assert replayed(log)[1][0].startswith("Read events for 3.0,")
