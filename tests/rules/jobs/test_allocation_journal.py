"""An allocation's journal and its job's events give its tasks their stories, in whichever order they are read."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.model.observations import Observation
from monitor.model.pack_journal import TaskInterrupted, TaskRemoved
from monitor.model.status import Cause, JobStatus
from monitor.rules.jobs.allocation_journal import AllocationJournal, AllocationRun
from monitor.rules.jobs.public_records import to_event, to_job
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.rules.jobs.tasks import TaskChanges
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.jobs.transitions import enter_status
from tests.support.daemon import assert_unbroken
from tests.support.logs import START
from tests.support.stored_pack import began, done, ended, started

GB = 1024**3


class Story:
    """One allocation with four tasks."""

    def __init__(self):
        self.allocation, self.journal = TrackedJob.new("ap", "7.0", "1", START), AllocationJournal()
        self.changes, self.tasks = TaskChanges(), {}
        for row in range(4):
            task = self.tasks[row] = TrackedJob.new("ap", f"p1.{row}", "1", START)
            task.pack, task.allocation_number = "p1", 0
            task.requested_memory_bytes, task.requested_wall_seconds = GB, 600
            self.changes.submit(task, ())
        self.becomes("idle", 0)

    def becomes(self, status, at, cause=Cause.OBSERVED):
        seen = Observation(job="7.0", time=START + at, cause=cause)
        self.allocation.status_cause = cause
        enter_status(self.allocation, JobStatus(status), seen, False, [])
        return self

    def reads(self, *lines):
        run = AllocationRun(self.journal, self.allocation, self.tasks, self.changes, START + 1000)
        for line in lines:
            run.apply(line)
        run.finish()
        events = list(map(to_event, self.changes.transitions))
        for seq, event in enumerate(events):
            event.seq = seq
        assert_unbroken(events)
        assert self.allocation.status in ON_A_SLOT or not ON_A_SLOT & {task.status for task in self.tasks.values()}
        return self

    def statuses(self, row=0):
        return [each.to for each in self.changes.transitions if each.job is self.tasks[row]]

    def job(self, row=0):
        return to_job(self.tasks[row])


@pytest.fixture
def story():
    return Story().becomes("running", 1)


def test_a_task_has_its_host_times_and_use(story):
    job = story.reads(began(), started(0), ended(0, 62, wall_seconds=60, cpu_seconds=58.7, memory_bytes=500)).job()

    assert story.statuses() == ["idle", "running", "completed"]
    assert (job.hosts, job.starts, job.exit_code, job.problem) == (["node7"], 1, 0, None)
    assert (job.started_at.timestamp(), job.ended_at.timestamp()) == (START + 2, START + 62)
    assert (job.usage.wall_seconds, job.usage.cpu_seconds, job.usage.memory_bytes) == (60, 59, 500)


@pytest.mark.parametrize(
    ("end", "kind", "codes", "words"),
    [
        ({"exit_code": 3}, "exit_code", (3, None), "exit 3"),
        ({"signal": 11}, "signal", (None, 11), "signal 11"),
        ({"cause": "out of memory", "signal": 9}, "out_of_memory", (None, 9), "--task-memory 2G"),
        ({"cause": "timeout"}, "out_of_time", (None, None), "--task-time 20m"),
        ({"cause": "unstarted", "error": "fit: not found"}, "cannot_start", (None, None), "fit: not found"),
        ({"cause": "pre-run failed", "error": "--pre-run exited 4"}, "script_failed", (None, None), "exited 4"),
        ({"cause": "output lost", "error": "disk full"}, "missing_output", (None, None), "disk full"),
    ],
)
def test_each_failure_has_its_problem(story, end, kind, codes, words):
    job = story.reads(began(), ended(0, **end)).job()

    assert (job.status, job.problem.kind, (job.exit_code, job.signal)) == ("failed", kind, codes)
    assert words in f"{job.problem.summary} {job.problem.advice}"
    assert to_event(story.changes.transitions[-1]).problem == job.problem


def test_a_removed_task_says_by_whom_or_for_which_blocker(story):
    by_user = TaskRemoved(time=START + 4, row=2, reason="removed by alice")
    story.reads(began(), ended(0, exit_code=1), TaskRemoved(time=START + 3, row=1, reason="x", blocker=0), by_user)

    assert [(job.status, job.problem.kind, job.reason) for job in map(story.job, (1, 2))] == [
        ("removed", "dependency", "its blocker p1.0 failed"),
        ("removed", "by_user", "removed by alice"),
    ]


@pytest.mark.parametrize("status", ["idle", "held", "missing", "removed", "failed", "completed"])
def test_a_task_is_idle_again_when_its_allocation_leaves_its_slot(story, status):
    story.reads(began(), started(0)).becomes(status, 5).reads()

    assert (story.statuses(0), story.statuses(1)) == (["idle", "running", "idle"], ["idle"])
    assert "its allocation 7.0" in story.job().reason


def test_a_task_is_suspended_with_its_allocation(story):
    story.reads(began(), started(0)).becomes("suspended", 5).reads().becomes("running", 8).reads().reads(ended(0, 9))

    assert story.statuses() == ["idle", "running", "suspended", "running", "completed"]
    assert len(story.job().attempts) == 1


def test_a_task_is_not_running_in_an_attempt_that_has_yet_to_write_a_line(story):
    story.reads(began(), started(0)).becomes("idle", 5, Cause.EVICTED).becomes("running", 60).reads()

    assert (story.job().status, story.job().attempts[0].cause) == ("idle", "evicted")


def test_a_start_that_is_read_before_the_allocations_own_shows_after_it(story):
    story.becomes("idle", 5).reads(began(60), started(0, 61))
    assert story.statuses() == ["idle"]

    assert story.becomes("running", 60).reads().statuses() == ["idle", "running"]


def test_a_journal_that_is_read_again_changes_nothing(story):
    lines = began(), started(0), started(1), ended(1), began(10), started(0, 11)
    before = list(story.reads(*lines).changes.transitions), story.job(0), story.job(1)

    story.journal.rewind()

    assert (story.reads(*lines).changes.transitions, story.job(0), story.job(1)) == before


def test_a_task_that_a_new_copy_of_the_journal_lacks_is_idle(story):
    story.reads(began(), started(0)).journal.rewind()

    assert story.reads(began(10)).statuses() == ["idle", "running", "idle"]


def test_an_end_whose_start_is_lost_still_has_its_attempt(story):
    job = story.reads(began(), ended(0, 32, wall_seconds=30)).job()

    assert (job.starts, job.started_at.timestamp(), job.usage.wall_seconds) == (1, START + 2, 30)


@pytest.mark.parametrize("error", [-86400, 86400])
def test_the_times_from_a_node_with_a_wrong_clock_are_put_right(story, error):
    job = story.reads(began(1 + error), started(0, 2 + error), ended(0, 32 + error)).job()

    assert (job.started_at.timestamp(), job.ended_at.timestamp()) == (START + 2, START + 32)


EVENTS = [("running", 1), ("idle", 20), ("running", 40), ("held", 60), ("idle", 70), ("running", 80), ("completed", 99)]
LINES = [
    *(began(1, "a"), started(0, 2), started(1, 2), ended(0, 10, wall_seconds=8)),
    *(began(41, "b"), started(1, 42), started(2, 42), ended(2, 50, exit_code=1, wall_seconds=8)),
    *(TaskInterrupted(time=START + 59, row=1, wall_seconds=17), done(59, "signal")),
    *(began(81, "c"), started(1, 82), started(3, 83), ended(1, 90, wall_seconds=8), ended(3, 91, wall_seconds=8)),
    done(92),
]


@settings(max_examples=25)
@given(st.permutations(["event"] * (len(EVENTS) - 1) + ["line"] * len(LINES)))
def test_the_order_of_events_and_lines_does_not_matter(order):
    story, events, lines = Story().becomes(*EVENTS[0]), iter(EVENTS[1:]), iter(LINES)

    for kind in order:
        story.becomes(*next(events)).reads() if kind == "event" else story.reads(next(lines))

    jobs = list(map(story.job, range(4)))
    assert [(job.status, job.starts, [each.host for each in job.attempts]) for job in jobs] == [
        ("completed", 1, ["a"]),
        ("completed", 3, ["a", "b", "c"]),
        ("failed", 1, ["b"]),
        ("completed", 1, ["c"]),
    ]
    runs = [[each.timestamp() - START for each in (job.attempts[-1].started_at, job.ended_at)] for job in jobs]
    assert runs == [[2, 10], [82, 90], [42, 50], [83, 91]]
