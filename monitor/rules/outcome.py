"""When a wait is over, and whether it ended well."""

from collections.abc import Collection

from msgspec import Struct

from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus

# `missing` is not final, but nothing more is expected of such a job.
_OVER = FINAL | {JobStatus.MISSING}

Key = tuple[str, str, str]


class Goal(Struct, frozen=True, kw_only=True):
    any: bool = False
    # None waits for the end, and wants success.
    until: JobStatus | None = None
    fail_on_hold: bool = False


class Unmade(Struct):
    """The selected jobs that don't exist, because a factory has not made them."""

    to_come: bool = False
    abandoned: bool = False


class Outcome(Struct):
    success: bool
    # The jobs that decided it.
    jobs: list[Job]


def deciding(jobs: Collection[Job]) -> list[Job]:
    """A DAG's result is its DAGMan job's, whatever its nodes' attempts did."""
    selected = {(job.source, job.job) for job in jobs}
    return [job for job in jobs if job.dag is None or (job.source, job.dag) not in selected]


def judge(goal: Goal, jobs: Collection[Job], passed: Collection[Key], unmade: Unmade) -> Outcome | None:
    """None while the wait goes on. `passed` has the keys of jobs that have been in `goal.until` during it."""
    if goal.fail_on_hold and (held := [job for job in jobs if job.status is JobStatus.HELD]):
        return Outcome(False, held)
    wanted = goal.until or JobStatus.COMPLETED
    reached, fell_short = [], []
    candidates = deciding(jobs)
    for job in candidates:
        has_run = wanted is JobStatus.RUNNING and job.status in FINAL and job.started_at is not None
        if job.status is wanted or has_run or key(job) in passed:
            reached.append(job)
        elif job.status in _OVER:
            fell_short.append(job)
    if goal.any and (reached or (fell_short and goal.until is None)):
        first = min(reached + (fell_short if goal.until is None else []), key=lambda job: job.since)
        return Outcome(first in reached, [first])
    if unmade.to_come or len(reached) + len(fell_short) < len(candidates):
        return None
    return Outcome(False, fell_short) if fell_short or unmade.abandoned else Outcome(True, reached)


def key(job: Job) -> Key:
    return job.source, job.job, job.submission
