"""A digest tells of a pack's tasks. Of its allocations it gives counts, and the holds that need a person."""

from monitor.model.records import Event, Problem
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime
from monitor.sinks.delivery import digest_text
from monitor.sinks.delivery.digest import Digest


def event(job, to, kind=None, summary="", advice=None):
    problem = kind and Problem(kind=kind, summary=summary, heading=summary, advice=advice)
    return Event(time=to_datetime(0), source="ap", job=job, to=JobStatus(to), pack="p3", problem=problem)


def message(*events):
    digest = Digest.of(events)
    return digest_text.title(digest), digest_text.body(digest, 2000), digest_text.has_problems(digest)


def test_the_trouble_of_an_allocation_is_told_once_of_its_tasks():
    assert message(
        event("48.0", "failed", "exit_code", "exit 1", "Read its stderr."),
        event("p3.0", "failed", "script_failed", "pre-run command failed"),
        event("p3.1", "failed", "script_failed", "pre-run command failed"),
    ) == (
        "jobtrail: 2 failed",
        "pack p3: 2 failed (pre-run command failed): p3.0, p3.1\npack p3: 1 allocation failed",
        True,
    )


def test_an_allocation_that_is_replaced_is_no_problem():
    title, body, has_problems = message(
        event("48.0", "held", "out_of_time", "over time limit", "Ask for 2 h."),
        event("48.1", "failed", "out_of_time", "over time limit", "Ask for 2 h."),
    )
    assert (title, has_problems) == ("jobtrail: 1 allocation held, 1 allocation failed", False)
    assert body == "pack p3: 1 allocation held, 1 allocation failed"


def test_an_allocation_that_is_held_for_a_person_is_a_problem():
    held = [event(f"48.{number}", "held", "by_user", "by alice", "Release it.") for number in (0, 1)]
    assert message(*held) == (
        "jobtrail: 2 allocations held",
        "pack p3: 2 allocations held (by alice): 48.0, 48.1\n→ Release it.",
        True,
    )
