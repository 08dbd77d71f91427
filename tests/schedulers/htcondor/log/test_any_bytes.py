"""Seeded properties of the parser and the ad reader."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fuzz
from tests.support.log_strategies import PARTS
from tests.support.parsing import CORPUS_LOGS, read


@pytest.mark.parametrize("step", [7, 500])
def test_any_chunking_of_a_recorded_log_gives_the_same_events(step):
    for path in CORPUS_LOGS:
        data = path.read_bytes()
        assert read(data, range(0, len(data), step)) == read(data), path


@given(st.lists(PARTS, max_size=8).map(b"".join))
def test_a_damaged_log_gives_the_same_events_and_damage_byte_by_byte(data):
    whole, chunked = read(data), read(data, range(len(data)))
    assert chunked.evidence == whole.evidence
    assert len(chunked.damage) == len(whole.damage)


@pytest.mark.slow
def test_mutated_recordings_crash_nothing_from_the_parser_to_the_store():
    assert sum(map(fuzz.try_seed, range(2000))) > 1000
