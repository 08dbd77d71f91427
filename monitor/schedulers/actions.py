"""Carries out an action safely: list the queue, act on the jobs that it still applies to, and list the queue again.

The first listing keeps an action off a job that has reused an id. The second gives the results, as many a scheduler's
tools exit 0 after a refusal.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping

from monitor.model.control import APPLIES_TO, Action, ActionResult, BulkAction
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.model.status import JobStatus
from monitor.schedulers.job_records import JobRecord, RecordT

DONE = ActionResult("done")
LEFT_QUEUE = ActionResult("skipped", "it has left the queue")
ID_REUSED = ActionResult("skipped", "its id is now another job's")


async def act_and_verify(
    bulk: BulkAction,
    list_queue: Callable[[], Awaitable[Iterable[RecordT]]],
    carry_out: Callable[[list[str], Mapping[str, RecordT]], Awaitable[Mapping[str, str]]],
) -> dict[str, ActionResult]:
    """Applies the action to each job that is still in a state for it, and returns the result for every job's id.

    `carry_out` takes those jobs' ids and the queue, runs the scheduler's command, and returns its refusals by id.
    """
    try:
        before = {record.job: record for record in await list_queue()}
    except SourceError as error:
        return all_failed(bulk, str(error))
    results, ready = {}, []
    for job in bulk.jobs:
        if skipped := _reason_to_skip(bulk.action, job, before.get(job.job)):
            results[job.job] = skipped
        else:
            ready.append(job.job)
    if not ready:
        return results
    refusals = await carry_out(ready, before)
    after = {record.job: record for record in await list_queue()}
    return results | {job: _result(bulk.action, before[job], after.get(job), refusals.get(job)) for job in ready}


def all_failed(bulk: BulkAction, reason: str) -> dict[str, ActionResult]:
    """Returns the results of an action that failed for all of its jobs and factories alike."""
    return dict.fromkeys(bulk.ids, ActionResult("failed", reason))


def _reason_to_skip(action: Action, job: Job, record: JobRecord | None) -> ActionResult | None:
    if record is None:
        return LEFT_QUEUE
    if not record.is_of(job):
        return ID_REUSED
    # A job that is leaving its nodes may be on its way back to the queue, so it is removed too.
    applies = not record.is_over if action is Action.REMOVE else record.settled_status in APPLIES_TO[action]
    return None if applies else ActionResult("skipped", f"it is {_state_name(record)}")


def _result(action: Action, before: JobRecord, after: JobRecord | None, refusal: str | None) -> ActionResult:
    """Judges from a job's records before and after an action whether the action was done."""
    status = after.settled_status if after else None
    match action:
        case Action.REMOVE:
            is_done = status is JobStatus.REMOVED or (status is None and not refusal)
        case Action.HOLD:
            # A running job is held by a requeue, which can take a while.
            is_done = status is JobStatus.HELD or bool(after and after.restarts != before.restarts)
        case Action.SUSPEND:
            is_done = status is JobStatus.SUSPENDED
        case Action.RELEASE | Action.RESUME:
            is_done = status not in APPLIES_TO[action]
    if is_done:
        return DONE
    if after is None or after.is_over or after.activity:
        return ActionResult("skipped", "it has ended")
    return ActionResult("failed", refusal or f"it is still {_state_name(after)}")


def _state_name(record: JobRecord) -> str:
    return record.settled_status or record.state.lower()
