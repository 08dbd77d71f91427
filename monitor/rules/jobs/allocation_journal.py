"""Applies an allocation's journal and its job's status to its tasks. Which of the two is read first does not matter."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import field

from monitor.model.pack_journal import (
    AllocationBegan,
    AllocationDone,
    HookEnded,
    PackLine,
    TaskEnded,
    TaskInterrupted,
    TaskRemoved,
    TaskSample,
    TaskStarted,
)
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules.advice import task_problems
from monitor.rules.advice.phrases import one_line
from monitor.rules.jobs.attempts import nearest_attempt
from monitor.rules.jobs.table import MISSING, ON_A_SLOT, RULES
from monitor.rules.jobs.tasks import VIA_JOURNAL, TaskChanges, task_id
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.samples.journal import CLOCK_SLACK_SECONDS, JournalPosition
from monitor.rules.samples.journal_lines import Header, Line

# A scheduler can date an attempt's start a little after the runner's first line.
_START_SLACK_SECONDS = 2
_MAX_HOST = 255
_STOPS = {JobStatus.IDLE: "went back to the queue", JobStatus.HELD: "was held", MISSING: "is missing"}


class AllocationJournal(JournalPosition, kw_only=True, omit_defaults=True):
    """How far an allocation's journal has been read, and what it has said of the runner's latest start."""

    host: str | None = None
    # What to add to the node's time to get the scheduler's. The next two are by the scheduler's clock.
    clock_shift: float = 0
    began_at: float = 0
    last_line_at: float = 0
    # Why the runner exited, if it has said so.
    done: str | None = None
    # By row: the tasks that have started and not stopped, with the node's time of that.
    open_starts: dict[int, float] = field(default_factory=dict)
    # The rows that had open starts in an earlier copy of the file, until this one is read to its end.
    unconfirmed: set[int] = field(default_factory=set)

    def rewind(self) -> None:
        """Goes back to the start of a file that has been replaced. It may repeat what the one before it held."""
        self.offset = self.anchor = 0
        self.unconfirmed.update(self.open_starts)
        self.open_starts, self.done = {}, None

    def reaches_last_attempt(self, allocation: TrackedJob) -> bool:
        """Returns whether its latest lines are of the last attempt that the scheduler has told of, or later."""
        attempts = allocation.attempts
        return len(attempts) < 2 or self.last_line_at >= attempts[-1].started_at - _START_SLACK_SECONDS

    def stopped_for(self, allocation: TrackedJob) -> str | None:
        """Returns why the runner exited in the allocation's last attempt, if it has said so."""
        return self.done if self.done == "finished" or self.reaches_last_attempt(allocation) else None

    def rows_needed(self, lines: Iterable[PackLine]) -> set[int]:
        """Returns the rows whose tasks an `AllocationRun` must have for these lines."""
        named = {line.row for line in lines if not isinstance(line, AllocationBegan | AllocationDone | HookEnded)}
        return named.union(self.open_starts, self.unconfirmed)


class AllocationRun:
    """Applies the next lines of one journal, and advances the journal's state."""

    def __init__(
        self,
        journal: AllocationJournal,
        allocation: TrackedJob,
        tasks: Mapping[int, TrackedJob],
        changes: TaskChanges,
        now: float,
    ) -> None:
        """`allocation` must have been loaded before the lines were read. `tasks` are by row, and only its own."""
        self._journal, self._allocation, self._tasks, self._changes = journal, allocation, tasks, changes
        self._earliest = allocation.first_seen_at - CLOCK_SLACK_SECONDS
        self._latest = (allocation.ended_at or now) + CLOCK_SLACK_SECONDS
        # By row: the task's samples, each after the header of its attempt.
        self.samples: defaultdict[int, list[Line]] = defaultdict(list)

    def apply(self, line: PackLine) -> None:
        """Applies one line."""
        journal = self._journal
        if isinstance(line, TaskSample):
            if (started := journal.open_starts.get(line.row)) is not None:
                self.samples[line.row] += Header(started), line.sample
                journal.last_line_at = self._time_of(line.sample.time.timestamp())
            return
        if isinstance(line, AllocationBegan):
            self._stop_all(journal.last_line_at, "its allocation was started again")
            self._begin(line)
            return
        time = journal.last_line_at = self._time_of(line.time)
        if isinstance(line, AllocationDone):
            self._stop_all(time, "its allocation stopped")
            journal.done = line.why
        elif not isinstance(line, HookEnded) and (task := self._tasks.get(line.row)):
            if isinstance(line, TaskStarted):
                self._start(task, line, time)
            else:
                self._stop(task, line, time)

    def finish(self) -> None:
        """Brings the tasks that have started in line with the allocation's status. Call it at the journal's end."""
        journal, allocation, changes = self._journal, self._allocation, self._changes
        for row in journal.unconfirmed - journal.open_starts.keys():
            if task := self._tasks.get(row):
                changes.interrupt(task, journal.last_line_at, Cause.INTERRUPTED, "its allocation was started again")
        journal.unconfirmed = set()
        if self._is_live():
            for row in journal.open_starts:
                if task := self._started(row):
                    changes.follow_allocation(task, allocation.status, allocation.since)
            return
        time, cause, reason = _stop_after(allocation, journal.began_at)
        # Otherwise the runner may be of an attempt that the scheduler has yet to tell of.
        is_over = allocation.status in FINAL or (
            allocation.status not in (*ON_A_SLOT, MISSING) and journal.began_at < allocation.since
        )
        if is_over:
            self._stop_all(time, reason, cause)
        for row in journal.open_starts.keys() & self._tasks.keys():
            changes.interrupt(self._tasks[row], time, cause, reason)

    def _is_live(self) -> bool:
        """Returns whether the runner that wrote the latest lines is on a slot, as far as the scheduler has said."""
        return self._allocation.status in ON_A_SLOT and self._journal.reaches_last_attempt(self._allocation)

    def _begin(self, line: AllocationBegan) -> None:
        journal, allocation = self._journal, self._allocation
        journal.host, journal.done, journal.clock_shift = line.host[:_MAX_HOST] or None, None, 0
        if not self._earliest <= line.time <= self._latest:
            starts = [each.started_at for each in allocation.attempts] or [allocation.started_at or allocation.since]
            began_at = next((start for start in starts if start > journal.began_at), journal.last_line_at)
            journal.clock_shift = max(began_at, journal.last_line_at) - line.time
        journal.began_at = journal.last_line_at = line.time + journal.clock_shift

    def _time_of(self, node_time: float) -> float:
        """Returns a line's time by the scheduler's clock. One that can't be true is taken to be that of the last."""
        time = node_time + self._journal.clock_shift
        return time if self._earliest <= time <= self._latest else self._journal.last_line_at or self._allocation.since

    def _start(self, task: TrackedJob, line: TaskStarted, time: float) -> None:
        self._started(line.row)
        self._journal.open_starts[line.row] = line.time
        if task.status not in FINAL:
            for name in ("stdout", "stderr"):
                if path := getattr(line, name):
                    setattr(task, name, os.path.normpath(os.path.join(task.workdir or "", path)))
                    self._changes.jobs[task] = None
        if self._is_live():
            self._changes.start(task, line.time, time, self._journal.host)

    def _started(self, row: int) -> TrackedJob | None:
        """Begins a row's open start, if it has one. Returns the task if that is its last attempt."""
        task, started = self._tasks.get(row), self._journal.open_starts.get(row)
        if task is None or started is None:
            return None
        self._changes.start(task, started, self._time_of(started), self._journal.host)
        return task if task.journal_starts[-1:] == (started,) else None

    def _stop(self, task: TrackedJob, line: TaskEnded | TaskInterrupted | TaskRemoved, time: float) -> None:
        changes, open_starts = self._changes, self._journal.open_starts
        if line.row not in open_starts:
            self._reopen_start(task, line)
        is_last_attempt = self._started(line.row)
        open_starts.pop(line.row, None)
        if isinstance(line, TaskEnded):
            changes.end(task, line, time)
        elif isinstance(line, TaskRemoved):
            reason = one_line(line.reason)
            problem = task_problems.of_removal(reason)
            if line.blocker is not None:
                blocker = self._tasks.get(line.blocker)
                outcome = blocker.status if blocker and blocker.status in FINAL - {JobStatus.COMPLETED} else None
                problem = task_problems.of_blocker(task_id(task.pack or "", line.blocker), outcome)
                reason = problem.summary
            changes.give_up(task, time, reason, problem, via=VIA_JOURNAL)
        elif is_last_attempt:
            changes.interrupt(task, time, Cause.INTERRUPTED, "its allocation stopped")
        if is_last_attempt:
            changes.add_use(task, line, time)

    def _reopen_start(self, task: TrackedJob, line: TaskEnded | TaskInterrupted | TaskRemoved) -> None:
        """Finds the start of a task that was taken to be cut short before this line was read, or whose line is lost."""
        journal = self._journal
        if task.journal_starts and journal.began_at - journal.clock_shift <= task.journal_starts[-1] <= line.time:
            journal.open_starts[line.row] = task.journal_starts[-1]
        elif line.wall_seconds:
            journal.open_starts[line.row] = line.time - line.wall_seconds

    def _stop_all(self, time: float, reason: str, cause: Cause = Cause.INTERRUPTED) -> None:
        for row in self._journal.open_starts:
            if task := self._started(row):
                self._changes.interrupt(task, time, cause, reason)
        self._journal.open_starts = {}


def _stop_after(allocation: TrackedJob, began_at: float) -> tuple[float, Cause, str]:
    """Returns when an allocation left the slot that it had at this time, with the cause and reason for its tasks."""
    attempt = nearest_attempt(allocation, began_at)
    time, cause = (attempt.ended_at, attempt.cause) if attempt else (None, None)
    what = _STOPS.get(allocation.status, "ended" if allocation.status in FINAL else "was started again")
    if not (cause and RULES[cause].waits_for_grace):
        cause = Cause.INTERRUPTED
    return time or allocation.since, cause, f"its allocation {allocation.id} {what}"
