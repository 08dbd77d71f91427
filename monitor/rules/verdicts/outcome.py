"""When a wait is over, and whether it ended well."""

from collections.abc import Collection, Mapping
from typing import Self

from msgspec import Struct

from monitor.model.errors import UsageError
from monitor.model.records import Job
from monitor.model.selector import parse_status
from monitor.model.status import FINAL, JobStatus

# `missing` is not final, but nothing more is expected of such a job.
_OVER = FINAL | {JobStatus.MISSING}

NODES_LOG, DAGMAN_LOG = ".nodes.log", ".dagman.log"

JobKey = tuple[str, str, str]


class WaitGoal(Struct, frozen=True, kw_only=True):
    any: bool = False
    # None waits for the end, and wants success.
    until: JobStatus | None = None
    fail_on_hold: bool = False

    @classmethod
    def parse(cls, any: bool, until: str | None, fail_on_hold: bool) -> Self:
        status = None if until is None else parse_status(until)
        if status in (JobStatus.TRANSFERRING_OUTPUT, JobStatus.UNMATERIALIZED):
            raise UsageError(f"No job ever has the status {status}, so there is no waiting for it.")
        return cls(any=any, until=status, fail_on_hold=fail_on_hold)


class UnmadeJobs(Struct):
    """The selected jobs that don't exist, because a factory has not made them."""

    to_come: bool = False
    abandoned: bool = False


class Outcome(Struct):
    success: bool
    # The jobs that decided it.
    jobs: list[Job]


def group_verdict(counts: Mapping[str, int], *, jobs_to_come: bool = False, abandoned: bool = False) -> bool | None:
    """Returns whether a group of jobs succeeded, or None while it is not over.

    `counts` has the number of its jobs in each status. `jobs_to_come` says that a job factory may still add to it, and
    `abandoned` that one was removed with jobs left to make.
    """
    statuses = {status for status, count in counts.items() if count}
    if jobs_to_come or not statuses <= _OVER:
        return None
    return not abandoned and statuses <= {JobStatus.COMPLETED}


def deciding(jobs: Collection[Job]) -> list[Job]:
    """A DAG's result is its DAGMan job's, whatever its nodes' attempts did."""
    if not (nodes := [job for job in jobs if job.dag or job.node]):
        return list(jobs)
    selected = {(job.source, name) for job in jobs for name in (job.job, job.log)}
    decided = {id(job) for job in nodes if (job.source, job.dag or _dagman_log(job)) in selected}
    return [job for job in jobs if id(job) not in decided]


def _dagman_log(node: Job) -> str:
    """With no poll to name a node's DAG, the name of its log does."""
    return (node.log or "").removesuffix(NODES_LOG) + DAGMAN_LOG


def judge(goal: WaitGoal, jobs: Collection[Job], passed: Collection[JobKey], unmade: UnmadeJobs) -> Outcome | None:
    """None while the wait goes on. `passed` has the keys of jobs that have been in `goal.until` during it."""
    if goal.fail_on_hold and (held := [job for job in jobs if job.status is JobStatus.HELD]):
        return Outcome(False, held)
    wanted = goal.until or JobStatus.COMPLETED
    reached, fell_short = [], []
    candidates = deciding(jobs)
    for job in candidates:
        has_run = wanted is JobStatus.RUNNING and job.status in FINAL and job.started_at is not None
        if job.status is wanted or has_run or job_key(job) in passed:
            reached.append(job)
        elif job.status in _OVER:
            fell_short.append(job)
    if goal.any and (reached or (fell_short and goal.until is None)):
        first = min(reached + (fell_short if goal.until is None else []), key=lambda job: job.since)
        return Outcome(first in reached, [first])
    if unmade.to_come or len(reached) + len(fell_short) < len(candidates):
        return None
    return Outcome(False, fell_short) if fell_short or unmade.abandoned else Outcome(True, reached)


def job_key(job: Job) -> JobKey:
    return job.source, job.job, job.submission
