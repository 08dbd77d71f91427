"""The short way for events about a running job's progress gives just what the state machine does."""

from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import json

from monitor.rules import machine
from tests.rules.story import Story, ad
from tests.support import logs

PROGRESS = [
    logs.sample,
    lambda job, at: logs.sample(job, at, megabytes=at),
    lambda job, at: logs.transfer(job, at, "Finished transferring input files"),
    lambda job, at: logs.transfer(job, at, "Started transferring output files"),
    lambda job, at: logs.event(28, 'Job ad information event triggered.\nJobBatchName = "scan"', job, at),
]
CHANGES = [logs.execute, logs.execute, logs.transfer, logs.evicted, logs.held, logs.suspended, logs.terminated]
# A log event, or a poll that finds the job idle, running or not at all.
STEP = st.tuples(
    st.sampled_from([*PROGRESS, *PROGRESS, *CHANGES, 1, 2, None]),
    st.sampled_from(["job.log", "job.log", "nodes.log"]),
    st.sampled_from([-4, -1, 0, 0, 1, 1, 3, 10]),
)


def told(steps):
    story, at, states = Story().log(logs.submit(), logs.execute()), 5, []
    for what, file, seconds in steps:
        at = max(1, at + seconds)
        if callable(what):
            story.log(what("1.0", at), file=file)
        else:
            story.poll(at, *([ad(status=what, entered=max(0, at - 5))] if what else []))
        states.append(json.encode([story.ledger.jobs, story.events]))
    return states


@settings(max_examples=500)
@given(st.lists(STEP, max_size=15))
@example([(1, "", 10), (2, "", 10), (PROGRESS[3], "job.log", -1)])
@example([(logs.resumed, "nodes.log", 1), (PROGRESS[3], "job.log", 0)])
def test_any_events_and_polls_at_any_times(steps):
    with mock.patch.object(machine, "hear_quickly", return_value=False):
        expected = told(steps)

    assert told(steps) == expected


def test_only_events_with_a_cause_reach_the_state_machine():
    with mock.patch.object(machine, "hear_log", wraps=machine.hear_log) as hear_log:
        told([(write, "job.log", 1) for write in PROGRESS[:4]])

    assert [call.args[1].code for call in hear_log.call_args_list] == [0, 1]
