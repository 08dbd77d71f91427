"""Decides whether a group of jobs, or a wait for them, is over, and whether it ended well."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple, Self

from msgspec import Struct

from monitor.model.errors import UsageError
from monitor.model.records import Job
from monitor.model.responses import Summary
from monitor.model.selector import parse_status
from monitor.model.status import FINAL, JobStatus

# The statuses of a job that nothing more is expected of. `missing` is one, though it is not final.
OVER = FINAL | {JobStatus.MISSING}
# The statuses that a job stays in until somebody acts.
STUCK = frozenset({JobStatus.HELD, JobStatus.SUSPENDED})


def group_verdict(counts: Mapping[str, int], *, jobs_to_come: bool = False, abandoned: bool = False) -> bool | None:
    """Returns whether a group of jobs succeeded, or None while it is not over.

    `counts` has the number of its jobs in each status. `jobs_to_come` says that a job factory may still add to it, and
    `abandoned` that one was removed with jobs left to make.
    """
    statuses = {status for status, count in counts.items() if count}
    if jobs_to_come or not statuses <= OVER:
        return None
    return not abandoned and statuses <= {JobStatus.COMPLETED}


def summary_verdict(summary: Summary, *, jobs_to_come: bool = False) -> bool | None:
    """Returns the `group_verdict` on the counted jobs. There is none while a policy may be about to retry one."""
    to_come = jobs_to_come or summary.open_factories > 0 or bool(summary.undecided)
    return group_verdict(summary.counts, jobs_to_come=to_come, abandoned=summary.abandoned_factories > 0)


class AwaitedState(NamedTuple):
    """All that a wait's outcome depends on in one job."""

    status: JobStatus
    # Whether it has been in the awaited status. In a wait for the end, a node has if it counts as a success to its DAG.
    has_reached: bool = False
    # For a node of a DAG, what `dag_of` gives, and whether a later try of the node has replaced this one.
    dag: str | None = None
    was_retried: bool = False
    counts_as_held: bool = False
    # Whether a policy may be about to retry it, so that its end or its hold decides nothing yet.
    is_undecided: bool = False

    @property
    def fell_short(self) -> bool:
        """Whether it has ended without ever being in the awaited status."""
        return not self.has_reached and self.status in OVER and not self.is_undecided


class WaitGoal(Struct, frozen=True, kw_only=True):
    """What a wait is waiting for."""

    # The first job to get there ends the wait.
    any: bool = False
    # None waits for the end, and wants success.
    until: JobStatus | None = None
    fail_on_hold: bool = False

    @classmethod
    def parse(cls, any: bool, until: str | None, fail_on_hold: bool) -> Self:
        """Makes a goal from a user's flags. Raises UsageError for a status that no job can reach."""
        status = None if until is None else parse_status(until)
        if status in (JobStatus.TRANSFERRING_OUTPUT, JobStatus.UNMATERIALIZED):
            raise UsageError(f"No job ever has the status {status}, so there is no waiting for it.")
        return cls(any=any, until=status, fail_on_hold=fail_on_hold)

    @property
    def status(self) -> JobStatus:
        """The awaited status."""
        return self.until or JobStatus.COMPLETED

    def is_reached_by(self, job: Job) -> bool:
        """Returns whether the job's record shows that it is in the awaited status, or has run if that is `running`."""
        has_run = job.status in FINAL and job.started_at is not None
        return job.status is self.status or (self.status is JobStatus.RUNNING and has_run)


class UnmadeJobs(NamedTuple):
    """Says whether some selected jobs don't exist because a job factory has not made them."""

    to_come: bool = False
    # The factory was removed first, so they never will.
    abandoned: bool = False


class Outcome(NamedTuple):
    """How a wait ended."""

    success: bool
    # The states of the jobs that made it fail, or of the job that ended a wait for any.
    decided_by: tuple[AwaitedState, ...] = ()
    # Whether only the first job to enter that state decided it.
    is_first_job: bool = False


def judge(
    goal: WaitGoal, counts: Mapping[AwaitedState, int], awaited_dags: Container[str | None], unmade: UnmadeJobs
) -> Outcome | None:
    """Returns the outcome of a wait, or None while it goes on.

    `counts` has the number of jobs in each state, with the state that was entered first in front. The nodes of
    `awaited_dags` count only for holds, since a DAG's result is that of its own job, whatever its nodes' tries did.
    """
    present = [state for state, count in counts.items() if count]
    held = tuple(state for state in present if state.counts_as_held)
    if goal.fail_on_hold and held:
        return Outcome(False, held)
    deciding = [state for state in present if state.dag not in awaited_dags and not state.was_retried]
    if goal.any:
        for state in deciding:
            if state.has_reached or (state.fell_short and goal.until is None):
                return Outcome(state.has_reached, (state,), is_first_job=True)
    against_goal = Counter[str](map(_status_against_goal, deciding))
    success = group_verdict(against_goal, jobs_to_come=unmade.to_come, abandoned=unmade.abandoned)
    if success is None:
        return None
    return Outcome(success, tuple(state for state in deciding if state.fell_short))


def _status_against_goal(state: AwaitedState) -> JobStatus:
    """To a wait, a job that has reached the awaited status has completed, and one that ended without has failed."""
    if state.has_reached:
        return JobStatus.COMPLETED
    return JobStatus.FAILED if state.fell_short else JobStatus.IDLE
