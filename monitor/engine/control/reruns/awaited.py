"""Finds the jobs that can't run again yet, because of what became of those that they waited for."""

from collections.abc import Container, Iterable, Mapping

from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.store import queries
from monitor.store.database import Database

_UNSUCCESSFUL = tuple(status for status in JobStatus if status is not JobStatus.COMPLETED)


async def unsuccessful_tries(db: Database, source: str, ids: Iterable[str]) -> dict[str, Job]:
    """Returns by its id the latest try of each of these jobs, or these clusters' jobs, unless that has succeeded."""
    # By the id of each try that is yet to be looked at, the id of the first.
    to_read, found = {id: id for id in ids}, dict[str, Job]()
    while to_read:
        selector = Selector(ids=tuple(IdPattern.of(source, id) for id in to_read), statuses=_UNSUCCESSFUL)
        tries = [(to_read.get(job.job, job.job), job) async for _, job in queries.all_jobs(db, selector)]
        to_read = {job.rerun_as: first for first, job in tries if job.rerun_as}
        found |= {first: job for first, job in tries if not job.rerun_as}
    return found


async def not_ready(
    db: Database, source: str, awaited: Mapping[str, Mapping[str, bool]], wanted: Container[str]
) -> dict[str, str]:
    """Says by its id why a job must not run yet. `awaited` is as in `RerunGroups`, and `wanted` are to run again too.

    A failure that nobody has rerun holds up no job, as the user may have made up for it in another way.
    """
    # By an awaited id and whether it has to succeed.
    reasons = dict[tuple[str, bool], str]()
    ids = {id for each in awaited.values() for id in each}
    for first, latest in (await unsuccessful_tries(db, source, ids)).items():
        for id in first, str(split_id(first)[0]):
            if latest.job in wanted:
                reason = f"it has to wait for {latest.job}. Rerun it when the new try of that has ended"
                reasons[id, True] = reasons[id, False] = reason
            elif latest.status not in FINAL:
                reasons[id, True] = reasons[id, False] = f"it has to wait for {latest.job}, which has not ended"
            elif latest.rerun_of:
                reasons[id, True] = f"it has to wait for {latest.job}, which has not succeeded"
    return {job: reasons[key] for job, each in awaited.items() for key in each.items() if key in reasons}
