"""Changes the status of a pack's tasks. Evidence that comes twice, or after a task's end, changes nothing."""

from collections.abc import Sequence

from monitor.model.observations import Observation
from monitor.model.pack_journal import TaskEnded, TaskInterrupted, TaskRemoved
from monitor.model.problems import Diagnosis
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules.advice import task_problems
from monitor.rules.advice.phrases import one_line
from monitor.rules.jobs.attempts import MAX_ATTEMPTS
from monitor.rules.jobs.source_jobs import Changes
from monitor.rules.jobs.table import IDLE, ON_A_SLOT, REMOVED, RUNNING, STARTED, SUBMITTED, SUSPENDED
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.jobs.transitions import enter_status

# The `via` of a change that an allocation's journal tells of, and of one that follows from the rest of the pack.
VIA_JOURNAL, VIA_PACK = "journal", "pack"
_BLOCKERS_NAMED = 3


def task_id(pack: str, row: int) -> str:
    """Returns the id of the task for a row."""
    return f"{pack}.{row}"


class TaskChanges(Changes):
    """Applies changes to tasks, and collects them for one commit. Times are by the scheduler's clock."""

    def submit(self, task: TrackedJob, blockers: Sequence[int]) -> None:
        """Gives a new task its first status."""
        task.submitted_at, status, reason = task.since, IDLE, None
        if blockers:
            names = ", ".join(task_id(task.pack or "", row) for row in blockers[:_BLOCKERS_NAMED])
            more = len(blockers) - _BLOCKERS_NAMED
            status, reason = JobStatus.BLOCKED, f"waits for {names}" + (f" and {more:,} more" if more > 0 else "")
        self._enter(
            task, status, Observation(job=task.id, time=task.since, via=VIA_PACK, cause=SUBMITTED, reason=reason)
        )

    def unblock(self, task: TrackedJob, time: float) -> None:
        """Makes a blocked task idle, now that all of its blockers have succeeded."""
        if task.status is JobStatus.BLOCKED:
            self._enter(task, IDLE, Observation(job=task.id, time=time, via=VIA_PACK, cause=Cause.RELEASED))

    def start(self, task: TrackedJob, node_time: float, time: float, host: str | None) -> None:
        """Begins the attempt that the journal dates at `node_time`, unless the task has had that one."""
        if task.status in FINAL or node_time in task.journal_starts:
            return
        self.interrupt(task, time, Cause.INTERRUPTED, "it was started again")
        task.journal_starts = (*task.journal_starts[1 - MAX_ATTEMPTS :], node_time)
        task.starts += 1
        if host and host not in task.hosts:
            task.hosts += (host,)
        self._enter(task, RUNNING, Observation(job=task.id, time=time, via=VIA_JOURNAL, cause=STARTED, host=host))
        # News that was read before this line may have moved the task's `since` past it.
        *earlier, attempt = task.attempts
        attempt.started_at = max(time, earlier[-1].started_at if earlier else task.first_seen_at)
        task.started_at = task.started_at or attempt.started_at
        if earlier and (earlier[-1].ended_at or 0) > attempt.started_at:
            earlier[-1].ended_at = attempt.started_at

    def follow_allocation(self, task: TrackedJob, status: JobStatus, time: float) -> None:
        """Gives a task whose last attempt goes on the status of its allocation, which is on a slot."""
        if task.status in FINAL or task.status is status or not task.attempts:
            return
        attempts = task.attempts
        cause = (
            Cause.SUSPENDED if status is SUSPENDED else Cause.RESUMED if task.status is SUSPENDED else Cause.OBSERVED
        )
        self._enter(task, status, Observation(job=task.id, time=time, via=VIA_PACK, cause=cause))
        task.attempts = attempts
        attempts[-1].ended_at = attempts[-1].cause = None

    def interrupt(self, task: TrackedJob, time: float, cause: Cause, reason: str) -> None:
        """Makes a task that is on a slot idle."""
        if task.status in ON_A_SLOT:
            self._enter(task, IDLE, Observation(job=task.id, time=time, via=VIA_PACK, cause=cause, reason=reason))
            _add_up_attempts(task)

    def end(self, task: TrackedJob, end: TaskEnded, time: float) -> None:
        """Completes or fails a task as its journal says."""
        if task.status in FINAL:
            return
        problem = task_problems.of_end(task, end)
        seen = Observation(job=task.id, time=time, via=VIA_JOURNAL, cause=Cause.TERMINATED)
        if end.cause and problem:
            seen.reason = one_line(end.error or "") or problem.summary
        if end.signal:
            seen.signal = end.signal
        elif end.exit_code or not end.cause:
            seen.exit_code = end.exit_code
        self._enter(task, JobStatus.FAILED if problem else JobStatus.COMPLETED, seen, problem)
        task.ended_at = max(time, task.attempts[-1].started_at if task.attempts else task.first_seen_at)

    def give_up(
        self,
        task: TrackedJob,
        time: float,
        reason: str,
        problem: Diagnosis,
        status: JobStatus = REMOVED,
        via: str = VIA_PACK,
    ) -> None:
        """Removes or fails a task that has not ended, and that will not be run again."""
        if task.status not in FINAL:
            cause = Cause.REMOVED if status is REMOVED else Cause.TERMINATED
            self._enter(task, status, Observation(job=task.id, time=time, via=via, cause=cause, reason=reason), problem)
            _add_up_attempts(task)

    def add_use(self, task: TrackedJob, use: TaskEnded | TaskInterrupted | TaskRemoved, time: float) -> None:
        """Gives a task's last attempt, which has ended, the figures from the line that says so."""
        attempt = task.attempts[-1]
        attempt.ended_at, attempt.cpu_seconds = max(time, attempt.started_at), round(use.cpu_seconds)
        if isinstance(use, TaskEnded):
            attempt.cause = Cause.TERMINATED
        attempt.memory_bytes = max(attempt.memory_bytes or 0, use.memory_bytes) or None
        _add_up_attempts(task)
        self.jobs[task] = None

    def _enter(self, task: TrackedJob, status: JobStatus, seen: Observation, problem: Diagnosis | None = None) -> None:
        seen.time = task.status_as_of = task.last_evidence_at = max(seen.time, task.since)
        task.status_cause = seen.cause
        enter_status(task, status, seen, False, self.transitions)
        task.problem = self.transitions[-1].problem = problem
        self.jobs[task] = None


def _add_up_attempts(task: TrackedJob) -> None:
    if not (attempts := task.attempts):
        return
    task.wall_seconds = round(sum(each.ended_at - each.started_at for each in attempts if each.ended_at))
    if cpu_times := [each.cpu_seconds for each in attempts if each.cpu_seconds is not None]:
        task.cpu_seconds = max(task.cpu_seconds or 0, sum(cpu_times))
    task.memory_bytes = max(task.memory_bytes or 0, *(each.memory_bytes or 0 for each in attempts)) or None
