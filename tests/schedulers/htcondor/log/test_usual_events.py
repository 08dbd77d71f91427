"""The parser's quick way gives just what its careful way does."""

import random
import re
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.model.observations import ParseState
from monitor.schedulers.htcondor.log import parser, timestamps
from tests.support import fuzz, long_logs
from tests.support.log_strategies import PARTS
from tests.support.logs import submit
from tests.support.parsing import A_YEAR_LATER, CORPUS_LOGS

ZONES = [UTC, *map(ZoneInfo, ["America/Chicago", "Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Chatham"])]


def assert_same_both_ways(data, zone=UTC):
    quick, careful = ParseState(), ParseState()
    assert (
        parser.parse(data, quick, zone, A_YEAR_LATER) == parser.ChunkParser(data, careful, zone, A_YEAR_LATER).finish()
    )
    assert quick == careful


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    path = tmp_path_factory.mktemp("campaign") / "job.log"
    long_logs.mixed(path, 300)
    return path.read_bytes()


@pytest.mark.parametrize("zone", ZONES[:2], ids=str)
def test_recorded_logs_and_a_campaign(campaign, zone):
    for data in [campaign, *(path.read_bytes() for path in CORPUS_LOGS)]:
        assert_same_both_ways(data, zone)


def test_only_a_files_first_event_and_a_damaged_one_take_the_careful_way(campaign, monkeypatch):
    decoded, decode = [], parser.decode
    monkeypatch.setattr(parser, "decode", lambda data, frame: decoded.append(frame) or decode(data, frame))

    parsed = parser.parse(campaign + submit()[:-4] + submit("2.0") + campaign, ParseState(), UTC, A_YEAR_LATER)

    assert len(parsed.evidence) == 2 * campaign.count(b"\n...\n") + 2
    assert [frame.whole for frame in decoded] == [True, False, True]


def test_mutated_logs(campaign):
    events = [event + b"\n...\n" for event in campaign.split(b"\n...\n")]
    for seed in range(3000):
        chance = random.Random(seed)
        data = chance.choice(fuzz.LOGS) if seed % 2 else b"".join(chance.sample(events, 6))
        assert_same_both_ways(fuzz.mutate(data, chance), chance.choice(ZONES))


def test_every_small_change_to_the_events_that_are_read_directly():
    run = long_logs.Run(cpu=3725, disk=12345)
    for code, text in [*run.start(), run.eviction(), run.end(long_logs.START)[-1], run.end(long_logs.START, None)[-1]]:
        event = f"{code:03} (012.003.000) 2026-01-01 00:00:00 {text}\n...\n".encode()
        for at in range(len(event)):
            for new in (b"", b" ", b"9", b"\0", event[at : at + 1] * 2):
                assert_same_both_ways(submit() + event[:at] + new + event[at + 1 :] + submit("2.0"))


CELL = st.tuples(st.integers(0, 20), st.sampled_from(["", "0", "7", "0.93", "123456789", "9" * 12, "9" * 13]))


@settings(max_examples=500)
@given(st.sampled_from(["Cpus", "Disk", "GPUs", "Memory"]), st.lists(CELL, max_size=4))
def test_a_resource_row_with_its_cells_anywhere(resource, cells):
    _, text = long_logs.Run().end(long_logs.START)[-1]
    text = re.sub(rf"(?m)(   {resource} [^:]*:).*", lambda row: row[1] + "".join(" " * n + c for n, c in cells), text)
    assert_same_both_ways(submit() + f"005 (001.000.000) 2026-01-01 00:00:00 {text}\n...\n".encode())


@settings(max_examples=500)
@given(st.lists(PARTS, max_size=10).map(b"".join))
def test_cut_events_and_other_formats(data):
    assert_same_both_ways(data)


@pytest.mark.parametrize("zone", ZONES, ids=str)
@pytest.mark.parametrize(
    "day", ["2026-03-08", "2026-04-05", "2026-09-27", "2026-10-04", "2026-11-01", "01/07", "02/29"]
)
def test_a_clock_agrees_with_the_zone_on_the_days_that_it_changes(zone, day):
    clock, answered = timestamps.Clock(zone, A_YEAR_LATER), 0
    for minute in range(0, 24 * 60, 5):
        for ending in ("", ".125", "Z"):
            text = f"{minute // 60:02}:{minute % 60:02}:59{ending}"
            if (time := clock.read(day.encode(), text.encode())) is not None:
                assert (time, time) == timestamps.readings(f"{day} {text}", zone, A_YEAR_LATER)
                answered += 1
    assert answered >= 22 * 12 * 3
