"""The parser of the runner's journal."""

import json
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.model.observations import ParseState
from monitor.schedulers.local.journal import parse


def line(event, status, job="1.0", **fields):
    fields = {"event": event, "time": 1790000000, "job": job, "status": status} | fields
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


HEADER = b'{"journal":1}\n'
SUBMITTED, STARTED, ENDED = line("submitted", "idle"), line("started", "running"), line("ended", "failed", exit_code=3)


def read(data, chunk=10**7):
    """Returns the statuses and the count of damaged places, when the bytes come in pieces of this size."""
    state, statuses, damage = ParseState(), [], 0
    for end in range(chunk, len(data) + chunk, chunk):
        result = parse(data[state.offset : end], state, UTC, 0)
        statuses += [seen.status for seen in result.evidence]
        damage += len(result.damage)
    return statuses, damage


@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_a_half_written_line_waits_for_its_end(chunk):
    assert read(HEADER + SUBMITTED + STARTED + ENDED + ENDED[:-1], chunk) == (["idle", "running", "failed"], 0)


@pytest.mark.parametrize(
    "bad",
    [
        STARTED[:30],
        STARTED[:30] + b"\n",
        bytes(5000),
        b"\xff\xfe\n",
        b"[" * 50_000 + b"\n",
        line("started", "flying"),
        line("started", "running", job="1.x"),
        line("started", "running", time=10**30),
        line("started", "running", usage={"memory_bytes": 2**63}),
        line("ended", "running"),
        line("started", "completed"),
        b'{"event":"factory","time":1e300,"cluster":1,"total":9,"made":0,"labels":{"owner":"me"}}\n',
    ],
    ids=lambda bad: repr(bad[-50:]),
)
def test_a_torn_or_garbled_line_costs_only_that_line(bad):
    assert read(HEADER + SUBMITTED + bad + ENDED) == (["idle", "failed"], 1)


def test_a_long_stretch_with_no_end_of_line_is_passed():
    state = ParseState()
    parse(bytes(1 << 20), state, UTC, 0)

    assert state.offset > 1 << 19
    assert read(SUBMITTED + bytes(1 << 20) + ENDED, chunk=100_000)[0] == ["idle", "failed"]


def test_unknown_events_and_keys_are_passed_over():
    assert read(b'{"event":"eclipse"}\n' + line("started", "running", colour="red")) == (["running"], 0)


@given(st.binary())
def test_the_line_after_any_bytes_is_read(junk):
    assert read(junk + ENDED)[0] == ["failed"]
