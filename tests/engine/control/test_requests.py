"""What is settled before any access point is asked."""

import pytest
from msgspec import ValidationError, json

from monitor.model.control_messages import SubmitRequest
from monitor.model.sizes import parse_size
from monitor.schedulers.htcondor.control.analysis import summarise


@pytest.mark.parametrize(
    ("text", "mib"), [("512", 512), ("4G", 4096), (" 1.5 gib", 1536), ("2048kB", 2), ("1T", 2**20)]
)
def test_a_size_is_read_as_schedulers_read_it(text, mib):
    assert parse_size(text) == mib << 20


@pytest.mark.parametrize("text", ["", "-1G", "4X", "4 G B", "1e3", "nan"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        ("[0]   0  GPUs >= 1\n[1]   4  Cpus > 1\n[2]   0  [0] && [1]\n", "No slot meets GPUs >= 1."),
        (
            "[0]   3  GPUs >= 1\n[1]   4  Cpus > 1\n[2]   0  [0] && [1]\n",
            "No slot meets all of its requirements at once.",
        ),
        (
            "  2 match but are serving other users\n  0 are able to run your job",
            "Every slot that could run it is busy.",
        ),
        ("  2 are able to run your job", "2 of the pool's slots can run it, so it is waiting for its turn."),
    ],
)
def test_an_analysis_is_put_in_one_sentence(text, summary):
    assert summarise(text) == summary


def test_the_options_that_are_keys_of_a_request_join_the_others():
    body = b'{"command": ["true"], "cpus": 2, "partition": "gpu", "exclusive": false, "options": {"lane": "fast"}}'
    description = json.decode(body, type=SubmitRequest).description()
    assert description.options == {"partition": "gpu", "exclusive": False, "lane": "fast"}
    assert description.given_flags() == ["cpus", "partition", "lane"]


def test_a_request_is_sent_without_its_defaults_and_refused_with_an_unknown_key():
    assert json.encode(SubmitRequest(memory_bytes=5, exclusive=True)) == b'{"memory_bytes":5,"exclusive":true}'
    with pytest.raises(ValidationError, match="unknown field `partitoin`"):
        json.decode(b'{"partitoin": "gpu"}', type=SubmitRequest)
