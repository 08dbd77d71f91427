"""What a policy decides about a job, from the events in the job's log."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from monitor.daemon.config.policy_tables import read_policies
from monitor.model.records import Layout, Request
from monitor.rules.policies.decision import Setback, Site, decide, decide_all, must_pause
from monitor.schedulers.htcondor.problems import PROBLEMS
from tests.support.logs import aborted, execute, held, submit, terminated
from tests.support.story import Story

MB, GB = 1024**2, 1024**3
SITE = Site("alice", PROBLEMS)
OVER_MEMORY = held(reason="Job has gone over cgroup memory limit of 2048 megabytes.", code=34)
OVER_TIME = held(reason="The job exceeded allowed job duration of 1:00:00", code=46)


def policy(name="p", **keys):
    return read_policies({"policies": {name: keys}}, Path("/"))[name]


def job(*events, **fields):
    story = Story()
    story.log(submit(), execute(), *events)
    return replace(
        story.job(), **{"owner": "alice", "request": Request(memory_bytes=2 * GB, wall_seconds=3600)} | fields
    )


def decided(job, *policies, **history):
    made = decide(Setback(job=job, policies=list(policies or [policy()]), **history), SITE)
    return made and (made.why_not or (made.action, made.request))


@pytest.mark.parametrize(
    ("event", "keys", "expected"),
    [
        (OVER_MEMORY, {}, Request(memory_bytes=4 * GB)),
        (OVER_TIME, {}, Request(wall_seconds=7200)),
        (OVER_MEMORY, {"memory": "1.5x", "time": "3x"}, Request(memory_bytes=3 * GB)),
        (OVER_MEMORY, {"memory": "10G"}, Request(memory_bytes=10 * GB)),
        (OVER_MEMORY, {"max_memory": "3G"}, Request(memory_bytes=3 * GB)),
        (OVER_MEMORY, {"problem": "out_of_memory", "time": "2x"}, Request(memory_bytes=4 * GB, wall_seconds=7200)),
    ],
)
def test_a_held_job_is_released_with_what_ran_out_raised(event, keys, expected):
    assert decided(job(event), policy(**keys)) == ("release", expected)


def test_memory_is_raised_for_each_node_and_from_the_last_target_if_no_poll_has_shown_that():
    on_two_nodes = job(OVER_MEMORY, layout=Layout(nodes=2))
    assert decided(on_two_nodes) == ("release", Request(memory_bytes=2 * GB))
    again = decided(job(OVER_MEMORY), retries=1, last_request=Request(memory_bytes=4 * GB))
    assert again == ("release", Request(memory_bytes=8 * GB))
    assert decided(job(OVER_MEMORY, request=Request())) == ("release", Request(memory_bytes=4 * GB))


def test_an_exit_code_is_retried_only_by_a_policy_that_names_it():
    failed = job(terminated(code=75))
    assert decided(failed) is decided(failed, policy(exit_code=[1, 2])) is None
    assert decided(failed, policy(exit_code=75)) == decided(failed, policy(problem="exit_code")) == ("rerun", Request())
    assert decided(failed, policy(exit_code=75, memory="2x")) == ("rerun", Request(memory_bytes=4 * GB))
    assert decided(failed, policy(exit_code=75, status="held")) is None


def test_a_policy_that_raises_memory_after_an_exit_code_does_so_also_when_the_exit_is_known_to_be_for_memory():
    killed = job(terminated(code=137), problem=job(OVER_MEMORY).problem)
    assert decided(killed, policy(exit_code=137, memory="2x")) == ("rerun", Request(memory_bytes=4 * GB))
    assert decided(killed, policy(exit_code=137), policy(exit_code=1, memory="2x")) is None


def test_the_bounds_of_the_first_policy_that_picks_a_job_hold_whatever_a_later_one_allows():
    over = job(OVER_MEMORY)
    assert "gives no more" in decided(over, policy(time="2x"), policy(max_memory="2G"), policy())
    assert "gives no more" in decided(over, policy(memory="1G"))
    assert "gives no more" in decided(job(OVER_MEMORY, request=Request(memory_bytes=256 * GB)))
    assert decided(over, retries=2)[0] == "release" and "used all its retries" in decided(over, retries=3)


@pytest.mark.parametrize(
    ("events", "fields", "why_not"),
    [
        ([OVER_MEMORY], {"owner": "bob"}, "it is bob's job"),
        ([OVER_MEMORY], {"owner": None}, "its owner is not known"),
        ([OVER_MEMORY], {"dag": "7.0"}, "it is a node of the DAG 7.0"),
        ([OVER_MEMORY], {"command": ["/w/.snakemake/tmp.x1/snakejob.fit.3.sh"]}, "Snakemake submitted it"),
        ([OVER_MEMORY], {"command": ["bash", ".command.run"]}, "Nextflow submitted it"),
        ([OVER_MEMORY], {"pack": "p1"}, "it is an allocation, which its pack replaces"),
        ([OVER_MEMORY, aborted(at=9)], {}, "a person removed it"),
        ([OVER_MEMORY, aborted(at=9, reason="not needed (by user alice)")], {}, "a person removed it"),
        ([OVER_MEMORY, aborted(at=9)], {"reason": None}, "nothing says who removed it"),
        ([OVER_MEMORY, aborted(at=9)], {"rerun_as": "2.0"}, "it has been rerun as 2.0"),
        ([held(reason="memory limit exceeded (by user alice)")], {}, None),
        (
            [held(reason="The job attribute PeriodicHold expression 'MemoryUsage > 100' evaluated to TRUE", code=3)],
            {},
            "nothing shows that a request for more memory would help",
        ),
    ],
)
def test_a_job_that_is_not_safe_to_retry_is_left_alone(events, fields, why_not):
    assert decided(job(*events, **fields)) == why_not


def test_a_job_that_the_site_removed_for_its_memory_is_rerun_unless_its_scheduler_objects():
    reason = "The system macro SYSTEM_PERIODIC_REMOVE expression 'JobStatus == 5' evaluated to TRUE"
    removed = job(OVER_MEMORY, aborted(at=9, reason=reason))
    assert decided(removed) == ("rerun", Request(memory_bytes=4 * GB))
    assert decided(removed, obstacle="Nextflow submitted it") == "Nextflow submitted it"


def test_jobs_with_many_different_requests_are_released_with_few_and_within_the_ceiling():
    over, rules = job(OVER_MEMORY), [policy(max_memory="2900M")]
    had = [Request(memory_bytes=megabytes * MB) for megabytes in range(1000, 1500)]
    made = decide_all([Setback(job=replace(over, request=each), policies=rules) for each in had], SITE)
    assert len({each.request for each in made}) <= 4
    for old, new in zip(had, made, strict=True):
        assert min(2 * old.memory_bytes, 2900 * MB) <= new.request.memory_bytes <= 2900 * MB


def test_early_failures_pause_no_policy_while_most_of_its_retries_still_run():
    assert [must_pause(policy(), *counts) for counts in [(9, 0), (10, 0), (30, 970), (501, 499)]] == [0, 1, 0, 1]
