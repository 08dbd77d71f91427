"""The short ways through the state machine give just what the long one does."""

import contextlib
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import json

from monitor.rules.jobs import machine, shortcuts
from monitor.rules.jobs.source_jobs import SourceJobs
from tests.support import logs, long_logs
from tests.support.story import Story, ad

PROGRESS = [
    logs.sample,
    lambda job, at: logs.sample(job, at, megabytes=at),
    lambda job, at: logs.transfer(job, at, "Finished transferring input files"),
    lambda job, at: logs.transfer(job, at, "Started transferring output files"),
    lambda job, at: logs.event(28, 'Job ad information event triggered.\nJobBatchName = "scan"', job, at),
]
SUBMITS = [logs.submit, lambda job, at: logs.submit(job, at, notes='[ JobBatchName = "scan"; DAGNodeName = "A" ]')]
STARTS = [
    logs.execute,
    logs.transfer,
    lambda job, at: logs.execute(job, at, host="node8"),
    lambda job, at: logs.event(14, "Node 0 executing on host: <10.0.0.9:9618?alias=node9>", job, at),
]
CHANGES = [logs.evicted, logs.held, logs.released, logs.suspended, logs.resumed, logs.terminated]
# What a poll finds: the job idle, running or not at all.
POLLS = [1, 2, None]
EXECUTE, RELEASE = (logs.execute, "job.log", 1), (logs.released, "job.log", 3)


def steps(*kinds):
    return st.tuples(
        st.one_of(*map(st.sampled_from, kinds)),
        st.sampled_from(["job.log", "job.log", "job.log", "nodes.log"]),
        st.sampled_from([-4, -1, 0, 0, 1, 1, 3, 10]),
    )


@contextlib.contextmanager
def the_long_way():
    with (
        mock.patch.object(SourceJobs, "_is_plainly_new", return_value=False),
        mock.patch.object(shortcuts, "first_run", return_value=False),
        mock.patch.object(shortcuts, "progress", return_value=False),
    ):
        yield


def told(steps):
    story, at, states = Story(watched_since=7), 5, []
    for what, file, seconds in steps:
        at = max(1, at + seconds)
        if callable(what):
            story.log(what("1.0", at), file=file)
        else:
            story.poll(at, *([ad(status=what, entered=max(0, at - 5))] if what else []))
        states.append(json.encode([story.source_jobs.jobs, story.events]))
    return states


def assert_the_same_either_way(steps):
    with the_long_way():
        expected = told(steps)

    assert told(steps) == expected


@settings(max_examples=500)
@given(st.lists(steps(PROGRESS, STARTS, CHANGES, POLLS), max_size=15))
@example([(1, "", 10), (2, "", 10), (PROGRESS[3], "job.log", -1)])
@example([(logs.resumed, "nodes.log", 1), (PROGRESS[3], "job.log", 0)])
def test_whatever_follows_a_start(later):
    assert_the_same_either_way([(logs.submit, "job.log", -4), (logs.execute, "job.log", 1), *later])


@settings(max_examples=1000)
@given(
    st.lists(steps(SUBMITS), max_size=2),
    st.lists(steps(SUBMITS, PROGRESS, STARTS, CHANGES, POLLS), max_size=4),
    st.lists(steps(STARTS), min_size=1, max_size=3),
)
@example([(logs.submit, "job.log", 0)], [(1, "", 10)], [(logs.execute, "job.log", -4)])
@example([(logs.submit, "job.log", 0)], [(logs.suspended, "job.log", 1), (logs.resumed, "job.log", 1)], [EXECUTE])
@example([(logs.submit, "job.log", 0)], [(logs.transfer, "job.log", 1), (logs.evicted, "job.log", 1)], [EXECUTE])
@example([(logs.submit, "job.log", 0)], [(logs.transfer, "job.log", 1), (None, "", 10), (None, "", 10)], [EXECUTE])
@example([(logs.submit, "job.log", 0)], [(logs.suspended, "job.log", 1), (logs.released, "job.log", 1)], [EXECUTE])
@example([(logs.submit, "job.log", 0)], [(logs.held, "job.log", 3), (logs.transfer, "job.log", -1), RELEASE], [EXECUTE])
def test_whatever_comes_before_a_start(submits, between, starts):
    assert_the_same_either_way([*submits, *between, *starts])


@pytest.mark.parametrize("make", [long_logs.uniform, long_logs.mixed])
def test_a_whole_campaign(make, tmp_path):
    make(log := tmp_path / "job.log", 300)
    with the_long_way():
        expected = Story().log(log.read_bytes())

    story = Story().log(log.read_bytes())

    assert (story.events, json.encode(story.source_jobs.jobs)) == (
        expected.events,
        json.encode(expected.source_jobs.jobs),
    )


def test_only_the_end_of_a_plain_life_takes_the_long_way():
    life = [logs.submit, logs.transfer, logs.execute, *PROGRESS[:4], logs.terminated]
    with mock.patch.object(machine, "hear_log", wraps=machine.apply_log_event) as hear_log:
        told([(write, "job.log", 1) for write in life])

    assert [call.args[1].code for call in hear_log.call_args_list] == [5]
