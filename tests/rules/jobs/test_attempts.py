"""Each stay on a slot is one attempt, with its host, its end and its use."""

from datetime import UTC

import pytest

from monitor.cli.log_replay import LogReplay
from monitor.rules.jobs.attempts import MAX_ATTEMPTS, MAX_SAMPLES
from monitor.rules.jobs.public_records import to_samples
from tests.support.corpus import NEEDS_A_POLL, SCENARIOS
from tests.support.logs import (
    CORPUS,
    START,
    aborted,
    evicted,
    execute,
    held,
    released,
    resumed,
    sample,
    submit,
    suspended,
    terminated,
    transfer,
)
from tests.support.story import Story, ad

MB = 1024**2


def stays(job):
    def at(time):
        return time and time.timestamp() - START

    return [(each.host, at(each.started_at), at(each.ended_at), each.cause) for each in job.attempts]


def samples(story):
    kept = to_samples(story.source_jobs.jobs["1.0"][-1])
    return [(each.time.timestamp() - START, each.memory_bytes // MB) for each in kept]


def replayed(*logs):
    replay = LogReplay(UTC, lambda _: None, lambda _: None)
    list(replay.events(logs))
    return replay.jobs()


@pytest.mark.parametrize("scenario", sorted(set(SCENARIOS) - NEEDS_A_POLL))
def test_a_recorded_job_has_an_attempt_for_each_start_and_they_add_up_to_its_run_time(scenario):
    for job in replayed(*sorted((CORPUS / scenario).glob("*.log"))):
        # One that fails to get its input has had a slot, but no start.
        assert len(job.attempts) == job.starts + (scenario == "hold_missing_input")
        is_on_a_slot = job.status in ("running", "suspended")
        assert [each.cause is None for each in job.attempts] == [
            is_on_a_slot and each is job.attempts[-1] for each in job.attempts
        ]
        if job.attempts and all(each.ended_at for each in job.attempts):
            lasted = sum((each.ended_at - each.started_at).total_seconds() for each in job.attempts)
            assert round(lasted) == job.usage.wall_seconds


@pytest.mark.parametrize(
    ("scenario", "causes"),
    [
        ("vacate", ["evicted", "terminated"]),
        ("max_retries", ["retried", "retried", "terminated"]),
        ("hold_release", ["held", "terminated"]),
        ("rm_running", ["removed"]),
        ("reconnect_failed", ["interrupted", "terminated"]),
        ("self_checkpoint", ["terminated"]),
        ("parallel", ["terminated"]),
    ],
)
def test_what_ended_each_recorded_attempt(scenario, causes):
    [job] = replayed(CORPUS / scenario / "job.log")
    assert [(each.host, each.cause) for each in job.attempts] == [("vm", cause) for cause in causes]


def test_each_attempt_has_its_own_host_times_and_peak():
    story = Story().log(submit(), execute(at=1, host="a"), sample(at=2, megabytes=900), evicted(at=5))
    story.log(execute(at=20, host="b"), sample(at=21, megabytes=40), terminated(at=30))
    assert stays(story.job()) == [("a", 1, 5, "evicted"), ("b", 20, 30, "terminated")]
    assert [each.memory_bytes // MB for each in story.job().attempts] == [900, 40]
    assert samples(story) == [(2, 900), (21, 40)]


def test_an_attempt_begins_with_its_input_and_outlasts_a_suspension():
    story = Story().log(submit(), transfer(at=1), execute(at=3), suspended(at=4), resumed(at=6), terminated(at=9))
    assert stays(story.job()) == [("node7", 1, 9, "terminated")]


@pytest.mark.parametrize(("ending", "cause"), [(held, "held"), (aborted, "removed")])
def test_an_eviction_that_a_hold_or_removal_explains_is_no_eviction(ending, cause):
    story = Story().log(submit(), execute(), evicted(at=5), ending(at=6))
    assert stays(story.job()) == [("node7", 1, 5, cause)]


def test_a_start_with_no_end_before_it_leaves_that_end_unknown():
    story = Story().log(submit(), execute(at=1, host="a"), execute(at=50, host="b"), terminated(at=60))
    assert stays(story.job()) == [("a", 1, None, "interrupted"), ("b", 50, 60, "terminated")]


def test_a_second_log_and_a_poll_add_no_attempt():
    life = [submit(), execute(), held(at=5), released(at=8), execute(at=9, host="b")]
    story = Story().log(*life).log(*life, file="nodes.log").poll(15, ad(status=2, entered=9, RemoteHost="slot1@b"))
    assert stays(story.job()) == [("node7", 1, 5, "held"), ("b", 9, None, None)]


def test_a_start_that_a_poll_saw_first_is_one_attempt():
    story = Story().log(submit()).poll(4, ad(status=2, entered=3, RemoteHost="slot1@node7"))
    story.log(execute(at=5), terminated(at=9))
    assert stays(story.job()) == [("node7", 3, 9, "terminated")]


def test_a_poll_does_not_give_a_new_attempt_the_host_of_the_last():
    story = Story().log(submit(), execute(host="a"), evicted(at=5), transfer(at=20))
    story.poll(25, ad(status=2, entered=20, LastRemoteHost="slot1@a")).log(execute(at=30, host="b"))
    assert [each.host for each in story.job().attempts] == ["a", "b"]


def test_a_job_that_vanishes_has_no_end_to_its_attempt():
    story = Story().log(submit(), execute()).poll(5, ad(status=2, entered=1)).poll(40).poll(70).poll(100)
    assert stays(story.job()) == [("node7", 1, None, "vanished")]


def test_only_the_latest_attempts_are_kept():
    loop = [event for n in range(1, 151) for event in (execute(at=10 * n, host=f"n{n}"), evicted(at=10 * n + 5))]
    job = Story().log(submit(), *loop).quiet().job()
    assert (job.starts, len(job.attempts), job.attempts[-1].host) == (150, MAX_ATTEMPTS, "n150")


def test_samples_are_bounded_and_keep_the_first_the_last_and_the_peak():
    readings = [sample(at=2 + n, megabytes=5000 if n == 7 else 10 + n) for n in range(1000)]
    kept = samples(Story().log(submit(), execute(), *readings))
    assert len(kept) <= MAX_SAMPLES and kept == sorted(kept)
    assert {(2, 10), (9, 5000), (1001, 1009)} <= set(kept)


def test_thinned_samples_still_cover_the_whole_run():
    kept = samples(Story().log(submit(), execute(), *(sample(at=2 + n, megabytes=1 + n) for n in range(1000))))
    assert {int(time - 2) // 100 for time, _ in kept} == set(range(10))
