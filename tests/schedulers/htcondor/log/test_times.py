"""Each spelling of a time, both changes of the clocks, and New Year."""

import os
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from monitor.schedulers.htcondor.log import timestamps
from tests.support.log_formats import ad, as_json, as_xml
from tests.support.logs import append
from tests.support.parsing import A_YEAR_LATER, only, read

CHICAGO = ZoneInfo("America/Chicago")


def utc(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


def log_at(*stamps):
    return "".join(f"006 (001.000.000) {stamp} Image size of job updated: 1\n...\n" for stamp in stamps).encode()


def end_at(stamp, utc_stamp):
    return (
        f"005 (001.000.000) {stamp} Job terminated.\n\t(1) Normal termination (return value 0)\n\n"
        f"\tJob terminated of its own accord at {utc_stamp}Z with exit-code 0.\n...\n"
    ).encode()


def times(log, modified="2027-06-01T00:00", zone=CHICAGO):
    return [seen.time for seen in read(log, zone=zone, modified=utc(modified)).evidence]


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        ("2027-01-10 12:00:01", "18:00:01"),
        ("2027-01-10T12:00:01", "18:00:01"),
        ("2027-01-10 12:00:01.250", "18:00:01.250"),
        ("2027-01-10 12:00:01Z", "12:00:01"),
        ("2027-01-10 12:00:01.250Z", "12:00:01.250"),
        ("01/10 12:00:01", "18:00:01"),
        ("01/10 12:00:01.500", "18:00:01.500"),
        ("01/10 12:00:01Z", "12:00:01"),
    ],
)
def test_every_spelling_of_a_time_is_read_in_every_format(stamp, expected):
    log = log_at(stamp) + as_json(ad(6, time=stamp)) + as_xml(ad(6, time=stamp))
    assert times(log) == [utc(f"2027-01-10T{expected}")] * 3


def test_the_hour_that_is_skipped_in_spring_takes_no_time():
    assert times(log_at("2026-03-08 01:59:59", "2026-03-08 03:00:00")) == [
        utc("2026-03-08T07:59:59"),
        utc("2026-03-08T08:00:00"),
    ]


@pytest.mark.parametrize("day", ["2026-11-01", "11/01"])
def test_the_hour_that_repeats_in_autumn_is_told_apart_by_order(day):
    log = log_at(*(f"{day} {time}:00" for time in ["00:50", "01:10", "01:50", "01:05", "01:55", "02:05"]))
    expected = [utc(f"2026-11-01T{time}") for time in ["05:50", "06:10", "06:50", "07:05", "07:55", "08:05"]]
    assert times(log) == expected
    assert [seen.time for seen in read(log, range(len(log)), CHICAGO, utc("2026-12-01T00:00")).evidence] == expected


def test_two_writers_a_second_out_of_order_do_not_begin_the_repeated_hour():
    assert times(log_at("2026-11-01 01:10:01", "2026-11-01 01:10:00"))[1] == utc("2026-11-01T06:10")


def test_events_just_written_in_the_repeated_hour_are_dated_by_their_file():
    log = log_at("2026-11-01 01:10:00", "2026-11-01 01:40:00", "2026-11-01 01:40:01")
    assert times(log, "2026-11-01T07:40:01") == [utc(f"2026-11-01T{t}") for t in ["06:10", "07:40", "07:40:01"]]


def test_an_event_an_hour_before_the_last_write_is_not_taken_for_that_write():
    log = log_at("2026-11-01 01:30:00", "2026-11-01 01:50:00", "2026-11-01 01:30:00")
    assert times(log, "2026-11-01T07:30") == [utc(f"2026-11-01T{time}") for time in ["06:30", "06:50", "07:30"]]


def test_an_end_that_is_also_given_in_utc_settles_the_repeated_hour():
    reading = read(end_at("2026-11-01 01:40:00", "2026-11-01T07:40:00"), zone=CHICAGO)
    assert (reading.evidence[0].time, reading.state.contradicting_offset) == (utc("2026-11-01T07:40"), None)


def test_a_change_of_half_an_hour_in_the_south_is_followed_too():
    log = log_at("2026-04-05 01:50:00", "2026-04-05 01:35:00")
    assert times(log, zone=ZoneInfo("Australia/Lord_Howe")) == [utc("2026-04-04T14:50"), utc("2026-04-04T15:05")]


def test_a_log_that_is_read_in_the_wrong_zone_shows_its_own():
    assert read(end_at("2026-07-01 12:00:01", "2026-07-01T06:30:00"), zone=CHICAGO).state.contradicting_offset == 19800


def test_the_last_end_that_shows_a_zone_decides_whether_the_zone_is_wrong():
    wrong, right, unclear = (end_at("2026-07-01 12:00:00", f"2026-07-01T{at}:00") for at in ["06:30", "17:00", "16:53"])
    assert read(right + wrong + unclear, zone=CHICAGO).state.contradicting_offset == 19800
    assert read(wrong + right + unclear, zone=CHICAGO).state.contradicting_offset is None


@pytest.mark.parametrize("zone", ["UTC", "America/Chicago", "Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Chatham"])
@pytest.mark.parametrize(
    "day", ["2026-03-08", "2026-04-05", "2026-09-27", "2026-10-04", "2026-11-01", "01/07", "02/29"]
)
def test_counting_from_the_start_of_the_hour_agrees_with_the_zone_on_the_days_that_it_changes(zone, day):
    reader = timestamps.TimeReader(ZoneInfo(zone), A_YEAR_LATER)
    refused_hours = set()
    for ending in ("", ".125", "Z"):
        for minute in range(0, 24 * 60, 14):
            text = f"{minute // 60:02}:{minute % 60:02}:59{ending}"
            try:
                time = reader.read(day, text)
            except ValueError:
                refused_hours.add(minute // 60)
            else:
                assert (time, time) == timestamps.readings(f"{day} {text}", ZoneInfo(zone), A_YEAR_LATER)
    assert len(refused_hours) <= 2


@pytest.mark.parametrize("modified", ["2027-01-01T06:00:01", "2027-01-01T05:00", "2027-11-30T00:00"])
def test_dates_with_no_year_cross_new_year(modified):
    log = log_at("12/31 23:59:59", "01/01 00:00:01")
    assert times(log, modified) == [utc("2027-01-01T05:59:59"), utc("2027-01-01T06:00:01")]


def test_new_year_comes_earlier_in_the_east_than_in_utc():
    assert times(log_at("01/01 00:30:00"), "2026-12-31T11:30", ZoneInfo("Pacific/Auckland")) == [
        utc("2026-12-31T11:30")
    ]


def test_a_leap_day_with_no_year_is_the_latest_one():
    assert times(log_at("02/29 12:00:00Z")) == [utc("2024-02-29T12:00")]


@pytest.mark.parametrize("modified", [0, -5, 2**40, 2**62])
def test_a_file_with_an_absurd_time_still_gives_its_events(modified):
    assert only(log_at("01/10 12:00:00"), modified=modified).time > 0


@pytest.mark.parametrize(
    "stamp", ["2026-13-01 00:00:00", "02/30 00:00:00", "2026-01-01 25:00:00", "0000-01-01 00:00:00"]
)
def test_an_impossible_time_costs_its_event_alone(stamp):
    reading = read(log_at("2026-01-01 00:00:00", stamp, "2026-01-01 00:00:02"))
    assert (len(reading.evidence), len(reading.damage)) == (2, 1)


@pytest.mark.slow
async def test_the_daemon_follows_yearless_times_through_both_changes_and_new_year(daemon, folder):
    log = folder / "job.log"
    await daemon.start_with(f'[sources.ap]\nlogs = ["{log}"]\npoll_interval = "off"\ntimezone = "America/Chicago"')
    moments = ["2025-11-02T06:20", "2025-11-02T07:40", "2026-01-01T05:59", "2026-01-01T06:01", "2026-03-08T08:01"]
    for cluster, moment in enumerate(moments, 1):
        await daemon.kill()
        stamp = datetime.fromtimestamp(utc(moment), CHICAGO)
        append(log, f"000 ({cluster:03}.000.000) {stamp:%m/%d %H:%M:%S} Job submitted from host: <x>\n...\n".encode())
        os.utime(log, (0, utc(moment)))
        await daemon.start()
        await daemon.client.refresh()
    assert [event.time.timestamp() for event in await daemon.events()] == list(map(utc, moments))


@pytest.mark.slow
async def test_status_shows_a_log_that_is_read_in_the_wrong_zone(daemon, folder):
    append(folder / "job.log", end_at("2026-07-01 12:00:01", "2026-07-01T06:30:00"))
    await daemon.follow(folder / "job.log")
    assert "UTC+5.5" in (await daemon.source()).problems[0].problem
