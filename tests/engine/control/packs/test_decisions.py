"""The pure decisions about a pack: what to submit next, who removed an allocation, and what replaces it."""

import itertools
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from monitor.engine.control.packs.decisions import (
    MAX_QUEUED_SUBMITS,
    next_submit,
    waited_ranges,
    was_cancelled,
)
from monitor.engine.control.packs.open_pack import OWN_REASON
from monitor.engine.control.packs.replacement import Ending, PackFacts, settle
from monitor.model.allocations import PackSupport
from monitor.model.control import Action
from monitor.model.evidence import Hold
from monitor.model.problems import ProblemKind
from monitor.model.records import Job, Request
from monitor.model.status import JobStatus
from monitor.schedulers.registry import load_backend
from monitor.store.intents import Intent
from monitor.store.packs import Allocation

SLURM, CONDOR, SPOOL = PackSupport(True, True), PackSupport(False, True), PackSupport(False, False)
TIME, CRASH = ProblemKind.OUT_OF_TIME, ProblemKind.SIGNAL


def allocation(number, **fields):
    return Allocation(pack="p1", number=number, **fields)


def due(allocations, support, max_running=None):
    submit = next_submit(allocations, max_running, support)
    return submit and tuple([each.number for each in part] for part in submit)


def test_an_allocation_waits_in_the_scheduler_if_it_can_and_else_in_the_daemon():
    allocations = [allocation(0, key="k"), allocation(1, key="k"), allocation(2, after=[(1, 1)])]
    assert due(allocations, SLURM) == ([2], [1])
    assert due(allocations, CONDOR) is None
    assert due([allocations[0], allocations[2]], CONDOR) == ([2], [])


def test_what_waits_for_an_allocation_waits_for_its_replacement():
    waiting, replacement = allocation(1, after=[(0, 0)]), allocation(3, replaces=[0, 2])
    assert due([waiting, replacement], CONDOR) == ([3], [])
    assert due([waiting, replace(replacement, key="k")], CONDOR) is None


def test_nothing_is_submitted_behind_an_allocation_that_has_ended_or_as_a_replacement():
    assert due([allocation(0, key="k", status=JobStatus.FAILED), allocation(1, after=[(0, 0)])], SLURM) is None
    assert due([allocation(0, key="k"), allocation(2, after=[(0, 0)], replaces=[1])], SLURM) is None


def test_a_long_chain_is_submitted_a_part_at_a_time():
    queued = [allocation(number, key=str(number)) for number in range(MAX_QUEUED_SUBMITS)]
    last = allocation(len(queued), after=[(len(queued) - 1,) * 2])
    assert due([*queued, last], SLURM) is None
    assert due([*queued[1:], last], SLURM) == ([last.number], [last.number - 1])


def test_max_running_holds_over_all_submits():
    new = [allocation(number) for number in (1, 2, 3)]
    assert due(new, CONDOR, 2) == ([1, 2, 3], [])
    assert due(new, SPOOL, 2) == ([1, 2], [])
    assert due([allocation(0, key="k"), *new], CONDOR, 2) == ([1], [])
    assert due([allocation(0, key="k"), *new], CONDOR, 1) is None
    assert due([allocation(0, key="k"), *new], SLURM, 2) == ([1, 2, 3], [0])


def test_scattered_blockers_become_one_range():
    assert waited_ranges([1, 2, 5]) == [(1, 2), (5, 5)]
    assert waited_ranges(range(0, 1000, 2)) == [(0, 998)]


BY_HAND, BY_US = "via condor_rm (by user alice)", f"{OWN_REASON} (by user alice)"
BY_POLICY = "The system macro SYSTEM_PERIODIC_REMOVE expression 'RemoteWallClockTime > 60' evaluated to TRUE"
FOR_TIME = Hold("The job exceeded allowed execute duration of 00:01:00", 47)
INTENT = Intent(source="s", actor="p1", action=Action.REMOVE, target="1.0", reason=OWN_REASON)


@pytest.mark.parametrize(
    ("backend", "reason", "hold", "intent", "expected"),
    [
        ("htcondor", BY_HAND, None, None, True),
        ("htcondor", BY_HAND, FOR_TIME, None, True),
        ("htcondor", BY_HAND, FOR_TIME, INTENT, True),
        ("htcondor", BY_US, FOR_TIME, INTENT, False),
        ("htcondor", None, FOR_TIME, replace(INTENT, is_done=True), False),
        ("htcondor", None, None, None, True),
        ("htcondor", BY_POLICY, None, None, False),
        ("htcondor", BY_POLICY, Hold("via condor_hold (by user alice)", 1), None, True),
        ("slurm", "cancelled", None, None, True),
        ("slurm", "cancelled", None, INTENT, False),
    ],
)
def test_a_removal_is_a_persons_unless_it_is_ours_or_a_policys(backend, reason, hold, intent, expected):
    job = Job(source="s", job="1.0", submission="", status=JobStatus.REMOVED, since=datetime.now(UTC), reason=reason)
    job.hold_before_removal = hold
    assert was_cancelled(job, intent, load_backend(backend).problems, backend == "htcondor") is expected


def play(count, concurrency, bad, kind, is_seen=True, per_allocation=None):
    """Runs a pack whose `bad` rows end their allocations. Returns the rows that fail, and how many allocations it took.

    An allocation runs `concurrency` tasks at a time. Without `is_seen`, its journal loses those that were running.
    """
    queue, numbers = [allocation(0, rows=range(count))], itertools.count(1)
    completed, failed, starts = set(), set(), dict.fromkeys(range(count), 0)
    completed_count = ends_since_success = 0
    for used, current in enumerate(queue, 1):
        assert used < 20 * count + 20
        rows = list(current.rows)
        for start in range(0, len(rows), concurrency):
            running = rows[start : start + concurrency]
            if not bad.isdisjoint(running) or start == per_allocation:
                starts |= {row: starts[row] + is_seen for row in running}
                completed |= set(running) - bad if kind is TIME and start != per_allocation else set()
                break
            completed.update(running)
        if unended := sorted(set(rows) - completed):
            ending = Ending(current, kind, "7.0", "it ended", True, unended, starts)
            ends_since_success = 0 if len(completed) > completed_count else ends_since_success + 1
            completed_count = len(completed)
            facts = PackFacts(concurrency, lambda row: (), bool(completed), ends_since_success)
            settlement = settle(ending, facts, numbers)
            assert (
                sorted(itertools.chain(settlement.failed, *(each.rows for each in settlement.replacements))) == unended
            )
            failed.update(settlement.failed)
            queue += settlement.replacements
    return failed, len(queue)


def test_allocations_that_get_somewhere_are_replaced_as_often_as_it_takes():
    assert play(100, 2, set(), TIME, per_allocation=4) == (set(), 25)


def test_a_task_that_never_fits_fails_the_third_time():
    assert play(12, 4, {9}, TIME) == ({9}, 3)


@given(st.sets(st.integers(0, 39), max_size=3), st.integers(1, 8), st.sampled_from([TIME, CRASH]))
def test_only_the_tasks_that_end_allocations_fail(bad, concurrency, kind):
    assert play(40, concurrency, bad, kind)[0] == bad


@given(st.integers(0, 39), st.integers(1, 8))
def test_a_task_that_leaves_no_trace_is_found_by_halving(bad, concurrency):
    assert play(40, concurrency, {bad}, CRASH, is_seen=False)[0] == {bad}


def test_tasks_fail_after_three_replacements_that_get_nowhere():
    assert play(40, 4, set(range(40)), ProblemKind.EXIT_CODE, is_seen=False) == (set(range(40)), 4)
    assert play(400, 4, set(range(400)), CRASH, is_seen=False) == (set(range(400)), 15)


@pytest.mark.parametrize(("kind", "is_seen", "most"), [(TIME, True, 13), (CRASH, True, 70), (TIME, False, 1000)])
def test_the_allocations_that_finish_no_task_do_not_grow_with_the_tasks(kind, is_seen, most):
    failed, used = play(4000, 4, set(range(4, 4000)), kind, is_seen)
    assert failed == set(range(4, 4000)) and used <= most


@pytest.mark.parametrize("kind", [None, ProblemKind.PREEMPTED])
def test_no_task_is_blamed_for_preemption_or_for_the_removal_of_others(kind):
    old = allocation(0, rows=[5], setbacks={5: (9, 2)})
    settlement = settle(Ending(old, kind, "7.0", "", True, [5], {5: 10}), PackFacts(1, lambda row: (), True), iter([1]))
    assert not settlement.failed and settlement.replacements[0].setbacks == {5: (10, 2)}


def test_a_half_waits_for_the_other_only_if_it_has_a_blocker_there():
    ending = Ending(allocation(4, rows=range(4), after=[(0, 1)]), CRASH, "7.0", "", True, range(4), {})
    for blockers, after in [({3: [2]}, [(0, 1)]), ({3: [0]}, [(0, 1), (5, 5)])]:
        facts = PackFacts(1, lambda row, blockers=blockers: blockers.get(row, ()), True)
        assert settle(ending, facts, itertools.count(5)).replacements[1].after == after


def test_a_task_that_outlasts_its_allocation_is_advised_a_longer_one():
    ending = Ending(
        allocation(0, rows=[0]), TIME, "4.0", "its time was up", True, [0], {0: 1}, Request(wall_seconds=3600)
    )
    settled = settle(ending, PackFacts(1, lambda row: (), False), itertools.count(1))
    assert settled.problem.next_request == Request(wall_seconds=7200)
