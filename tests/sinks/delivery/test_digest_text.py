"""What a digest says."""

import itertools
import re
import tracemalloc
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from monitor import Event, JobStatus
from monitor.model.records import Problem, Request
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.digest_text import body, title

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def event(job="1.0", source="ap", **fields):
    return Event(time=NOW, source=source, job=job, **fields)


def failure(job, code=1, **fields):
    problem = Problem(kind="exit_code", summary=f"exit {code}", heading=f"exit {code}")
    return event(job, to=JobStatus.FAILED, problem=problem, **fields)


def over_memory(job, gigabytes=1):
    problem = Problem(
        kind="out_of_memory",
        summary=f"over memory limit of {gigabytes} GB",
        heading="over memory limit",
        advice=f"Ask for {2 * gigabytes} GB.",
        advice_command=f"jobtrail release ap/{job} --memory {2 * gigabytes}G",
        next_request=Request(memory_bytes=2 * gigabytes * 1024**3),
    )
    return event(job, to=JobStatus.HELD, problem=problem)


def ended(kind, name, success=True, **fields):
    return event(None, type="group.finished", kind=kind, name=name, counts={"completed": 2}, success=success, **fields)


def lines(*events, limit=6000):
    return body(Digest.of(events), limit).splitlines()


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


def test_the_figure_of_a_command_is_enough_for_each_job_that_is_still_held():
    digest = Digest.of([over_memory("1.0", 1), over_memory("1.1", 8)])
    digest.add(over_memory("1.2", 64), is_current=False)

    assert body(digest, 6000).splitlines() == [
        "cluster 1: 3 held (over memory limit): 1.0, 1.1, 1.2",
        "→ 1 no longer held. Ask for 16 GB. Run: jobtrail release ap/1.0 ap/1.1 --memory 16G",
    ]


def test_a_command_is_never_cut_short():
    digest = Digest.of(over_memory(f"1.{n}") for n in range(100))

    assert body(digest, 6000).endswith("ap/1.98 ap/1.99 --memory 2G --yes")
    assert body(digest, 500).endswith("ap/1.8 ap/1.9 --memory 2G") and "For 10 of them" in body(digest, 500)
    assert body(digest, 150) == "cluster 1: 100 held (over memory limit of 1 GB)"


def test_failures_are_counted_by_their_folded_line_of_stderr():
    failures = [failure(f"1.{n}", stderr_line=f"KeyError: 'run{n}'" if n else "Killed") for n in range(7)]
    assert lines(*failures)[1:] == ["→ 6 × KeyError: 'runN'", "→ 1 × Killed"]  # noqa: RUF001


@pytest.mark.parametrize(
    ("jobs", "listed", "arguments"),
    [
        (["p3.17", "10_2", "p3.9", "9"], "9, 10_2, p3.9, p3.17", "ap/p3.17 ap/10_2 ap/p3.9 ap/9"),
        (["12[10].srv", "12[9].srv"], "12[9].srv, 12[10].srv", "'ap/12[10].srv' 'ap/12[9].srv'"),
    ],
)
def test_ids_of_any_scheduler_are_sorted_and_can_be_pasted_into_a_shell(jobs, listed, arguments):
    counts, advice = lines(*map(over_memory, jobs))

    assert counts.endswith(listed)
    assert advice.endswith(f"jobtrail release {arguments} --memory 2G")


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
    events = (failure(f"1.{n}", n, batch=f"b{n % batches}") for n in range(6000))

    text = body(Digest.of(events), limit)

    assert len(text) <= limit
    assert sum(int(count.replace(",", "")) for count in re.findall(r"(\d[\d,]*) (?:more )?failed", text)) == 6000


def test_a_digests_memory_does_not_grow_with_its_jobs():
    events, digest = (failure(f"{n}.0", batch=f"b{n % 3}") for n in itertools.count()), Digest()
    tracemalloc.start()
    try:
        for each in itertools.islice(events, 3000):
            digest.add(each, is_current=True)
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()


def test_advice_that_ends_in_a_flag_does_not_run_into_the_command():
    held = over_memory("1.0")
    held.problem = replace(held.problem, advice="Ask for 2 GB next time: --memory 2G")

    assert lines(held)[1] == "→ Ask for 2 GB next time: --memory 2G. Run: jobtrail release ap/1.0 --memory 2G"
