"""What a digest says."""

import itertools
import re
import tracemalloc
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import Event, JobStatus
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.digest_text import body, title
from monitor.sinks.delivery.markup import escape_markup

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def event(job="1.0", source="ap", **fields):
    return Event(time=NOW, source=source, job=job, **fields)


def failure(job, code=1, **fields):
    return event(job, to=JobStatus.FAILED, exit_code=code, **fields)


def ended(kind, name, success=True, **fields):
    return event(None, type="group.finished", kind=kind, name=name, counts={"completed": 2}, success=success, **fields)


def lines(*events, limit=6000):
    return body(Digest.of(events), limit).splitlines()


def word(number):
    """Spells a number in letters, as reasons that differ only in a number are one cause."""
    return str(number).translate(str.maketrans("0123456789", "abcdefghij"))


def test_the_most_problems_come_first_and_batches_of_one_name_are_told_apart():
    assert lines(
        event("9.0", to=JobStatus.COMPLETED, batch="scan", owner="bob", exit_code=0),
        failure("2.0", batch="scan", owner="alice"),
        failure("2.1", 2, batch="scan", owner="alice"),
        event(None, "far", type="source.down", reason="no route"),
    ) == [
        "far is down: no route",
        "scan of alice: 1 failed (exit 1): 2.0; 1 failed (exit 2): 2.1",
        "scan of bob: 1 completed: 9.0",
    ]


def test_an_outage_that_is_over_is_not_called_down():
    down, up = event(None, type="source.down", reason="no route"), event(None, type="source.up")
    assert lines(down, up, down, up) == ["ap is up again. It was down 2 times: no route"]
    assert title(Digest.of([up, down])) == "jobtrail: ap is down"


def test_alerts_are_counted_and_one_gives_its_advice():
    alerts = [event(f"1.{n}", type="job.alert", alert="held_too_long", reason="Held for 2 h.") for n in range(9)]
    assert lines(*alerts) == ["cluster 1: 9 held too long", "→ For 1.0: Held for 2 h."]


def test_one_command_is_advised_only_if_it_suits_all():
    def held(job, limit):
        return event(job, to=JobStatus.HELD, reason=f"Job has gone over memory limit of {limit} megabytes.")

    assert lines(held("1.0", 1024), held("1.1", 1024))[1].endswith("jobtrail release ap/1.0 ap/1.1 --memory 2G")
    assert lines(held("1.0", 1024), held("1.1", 8192)) == [
        "cluster 1: 2 held (over memory limit): 1.0, 1.1",
        "→ For 1.0: Ask for more memory: jobtrail release ap/1.0 --memory 2G",
    ]


@pytest.mark.parametrize(
    ("jobs", "listed", "arguments"),
    [
        (["p3.17", "10_2", "p3.9", "9"], "9, 10_2, p3.9, p3.17", "ap/p3.17 ap/10_2 ap/p3.9 ap/9"),
        (["12[10].srv", "12[9].srv"], "12[9].srv, 12[10].srv", "'ap/12[10].srv' 'ap/12[9].srv'"),
        (["p3.1", "p3.2", "10.0", "10.1", "100.0", "9.0", "9.1"], "limit of 1 GB)", "ap/9 ap/10 ap/100 ap/p3"),
    ],
)
def test_ids_of_any_scheduler_are_sorted_and_can_be_pasted_into_a_shell(jobs, listed, arguments):
    reason = "Job has gone over memory limit of 1024 megabytes."

    counts, advice = lines(*(event(job, to=JobStatus.HELD, reason=reason) for job in jobs))

    assert counts.endswith(listed)
    assert advice.endswith(f"jobtrail release {arguments} --memory 2G")


@pytest.mark.parametrize("text", ["1[2](//a.example)", "1[2]: a.example", "1[2][3]", "[2]"])
def test_an_index_that_could_be_part_of_a_link_is_escaped(text):
    assert not re.search(r"\][(:\[]|^\[", escape_markup(text))


def test_an_end_is_said_of_the_widest_group():
    assert lines(ended("cluster", "1", batch="scan"), ended("batch", "scan", batch="scan")) == [
        "scan: finished successfully: 2 completed"
    ]
    assert lines(ended("cluster", "1"), ended("cluster", "2", False), ended("dag", "3.0")) == [
        "2 clusters finished (1 with failures): 4 completed",
        "DAG 3.0 finished successfully: 2 completed",
    ]


def test_clusters_of_two_sources_are_told_apart():
    ends = ended("cluster", "1"), ended("cluster", "1", source="far")
    assert lines(*ends) == [f"cluster 1 on {source} finished successfully: 2 completed" for source in ("ap", "far")]
    assert title(Digest.of(ends)) == "jobtrail: 2 clusters finished successfully"


@pytest.mark.parametrize(("batches", "limit"), [(1, 6000), (1, 160), (7, 1000), (3000, 6000)])
def test_every_job_is_counted_however_many_batches_and_causes_and_however_little_room(batches, limit):
    events = (failure(f"1.{n}", batch=word(n % batches), reason=word(n)) for n in range(6000))

    text = body(Digest.of(events), limit)

    assert len(text) <= limit
    assert sum(int(count.replace(",", "")) for count in re.findall(r"(\d[\d,]*) (?:more )?failed", text)) == 6000


def test_a_digests_memory_does_not_grow_with_its_jobs():
    events, digest = (failure(f"{n}.0", batch=f"b{n % 3}") for n in itertools.count()), Digest()
    tracemalloc.start()
    try:
        for each in itertools.islice(events, 3000):
            digest.add(each, each.to)
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()


@given(st.text("<>@[]*`~|&#;:/=?_\\\r\n a"))
def test_no_text_is_markup(text):
    assert not re.search(r"[<>@\[\]*`~|\r\n]|://|=\?|&#?[a-z]+;|(^|\s)[#_]|^/", escape_markup(text))


@pytest.mark.parametrize(
    "text", ["my_scan-2.dag+19: 3 failed (exit 1)", "in /a/b_c.txt", "R&D, étape 1", "ap/12[4].srv"]
)
def test_ordinary_text_is_left_as_it_is(text):
    assert escape_markup(text) == text
