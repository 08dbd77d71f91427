"""Splitting a chunk at its terminators finds just the events that framing it does."""

import random
from datetime import UTC
from unittest import mock
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.schedulers.htcondor.log import parser
from tests.support import fuzz, long_logs
from tests.support.log_strategies import PARTS
from tests.support.logs import START, event, execute, submit, terminated, transfer
from tests.support.parsing import CORPUS_LOGS, read

ZONES = [UTC, *map(ZoneInfo, ["America/Chicago", "Australia/Lord_Howe", "Asia/Kathmandu"])]


def assert_same_as_framed(data, zone=UTC):
    split = read(data, zone=zone)
    with mock.patch.object(parser, "_read_piece", refuse_piece):
        assert split == read(data, zone=zone), data[:2000]


def refuse_piece(*piece):
    raise ValueError


@pytest.fixture(scope="module")
def mixed_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("mixed") / "job.log"
    long_logs.mixed(path, 100)
    return path.read_bytes()


@pytest.mark.parametrize("zone", ZONES[:2], ids=str)
def test_recorded_logs_and_a_long_one(mixed_log, zone):
    for data in [mixed_log, *(path.read_bytes() for path in CORPUS_LOGS)]:
        assert_same_as_framed(data, zone)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_only_a_damaged_event_and_the_one_that_cuts_it_are_framed(mixed_log, line_end):
    log = mixed_log + submit()[:-4] + submit("2.0") + mixed_log

    with mock.patch.object(parser, "decode", wraps=parser.decode) as decode:
        reading = read(log.replace(b"\n", line_end))

    assert len(reading.evidence) == 2 * mixed_log.count(b"\n...\n") + 2
    assert [call.args[1].whole for call in decode.call_args_list] == [False, True]


def test_events_with_the_same_body_keep_their_own_job_and_times():
    log = b"".join(make(f"1.{proc}", at=proc) for make in (submit, transfer, execute) for proc in (0, 1))
    first, second = START, START + 1
    assert [(seen.job, seen.time, seen.submitted, seen.started) for seen in read(log).evidence] == [
        ("1.0", first, first, None),
        ("1.1", second, second, None),
        *[("1.0", first, None, first), ("1.1", second, None, second)] * 2,
    ]


def test_events_with_the_same_body_keep_their_own_code():
    assert [seen.cause for seen in read(event(9, "Same") + event(13, "Same")).evidence] == ["removed", "released"]


@pytest.mark.parametrize("job", ["1.0", "10.100", "1000.1000", "123456789.0", "2147483647.2147483646"])
def test_an_id_of_any_length_loses_only_its_leading_zeros(job):
    assert read(submit(job) + terminated(job)).codes == [(job, 0), (job, 5)]


@pytest.mark.slow
def test_mutated_logs(mixed_log):
    events = [piece + b"\n...\n" for piece in mixed_log.split(b"\n...\n")]
    for seed in range(1000):
        chance = random.Random(seed)
        data = chance.choice(fuzz.LOGS) if seed % 2 else b"".join(chance.sample(events, 6))
        assert_same_as_framed(fuzz.mutate(data, chance), chance.choice(ZONES))


@pytest.mark.parametrize(
    "new", [b"", b" ", b"9", b"\0", b"\xc3\xa9", b"\n...", b'{\n  "', b"<c>\n    <a ", submit("3.0")[:38]], ids=repr
)
def test_every_small_change_to_an_event(new):
    whole = terminated("12.3")
    for at in range(len(whole)):
        assert_same_as_framed(submit() + whole[:at] + new + whole[at + 1 :] + submit("2.0"))


@given(st.lists(PARTS, max_size=10).map(b"".join))
def test_cut_events_and_other_formats(data):
    assert_same_as_framed(data)
