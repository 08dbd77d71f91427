"""Carries out the stored plans for one source's jobs, and records each result with its `job.action` event."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import structlog
from msgspec.structs import astuple, replace

from monitor.engine.control.policies.setbacks import JOBS_AT_ONCE
from monitor.engine.control.reruns.rerunner import Rerunner
from monitor.engine.control.source_control import SourceControl
from monitor.model.control import Action, BulkAction
from monitor.model.errors import UsageError
from monitor.model.ids import ClusterId, split_id
from monitor.model.pacing import let_other_tasks_run
from monitor.model.policies import PolicyAction
from monitor.model.records import ACTION, Event, Job, Request
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime
from monitor.rules.advice.factors import current_request
from monitor.rules.jobs.public_records import to_job
from monitor.store import pending_retries, policy_actions
from monitor.store.database import Database
from monitor.store.event_rows import EventRows
from monitor.store.pending_retries import Pending, Plan
from monitor.store.policy_actions import PastAction
from monitor.store.writes import Write

# A controller reports an outage as a refusal, so one is believed only when it is repeated, with good polls between.
_MOST_REFUSALS = 4


class _Planned(NamedTuple):
    pending: Pending
    plan: Plan
    job: Job


class _Result(NamedTuple):
    """What came of an action on the job in this row."""

    planned: _Planned
    action: PolicyAction
    row: int
    job: Job
    failure: str | None = None
    rerun_as: str | None = None


class PlannedActions:
    """Sees through some plans. After a crash or a SourceError, those that are left can be given to it again."""

    def __init__(self, db: Database, control: SourceControl, reruns: Rerunner) -> None:
        self._db, self._control, self._reruns = db, control, reruns

    async def carry_out(self, pending: Sequence[Pending]) -> str | None:
        """Acts on the jobs, whose source must be up to date. Returns why some are not done with yet, if so."""
        planned = await self._with_jobs(pending)
        planned = await self._raise_pending(planned)
        refusal = await self._release([each for each in planned if each.plan.action == "release"])
        return await self._rerun([each for each in planned if each.plan.action == "rerun"]) or refusal

    async def give_up(self, pending: Sequence[Pending], reason: str) -> None:
        """Records that these plans have failed."""
        await self._finish([_result(each, failure=reason) for each in await self._with_jobs(pending)])

    async def _with_jobs(self, pending: Sequence[Pending]) -> list[_Planned]:
        jobs, planned = await pending_retries.jobs(self._db, [each.row for each in pending]), []
        await self._finish([], [each for each in pending if each.row not in jobs])
        for count, each in enumerate(pending, 1):
            if each.plan and each.row in jobs:
                planned.append(_Planned(each, each.plan, to_job(jobs[each.row])))
            if count % JOBS_AT_ONCE == 0:
                await let_other_tasks_run()
        return planned

    async def _raise_pending(self, planned: list[_Planned]) -> list[_Planned]:
        """Raises the waiting jobs of each cluster to the most that one of its jobs is to get, before they can fail."""
        clusters: dict[ClusterId, _Planned] = {}
        for each in (each for each in planned if each.plan.raises_pending):
            first = clusters.setdefault(cluster := split_id(each.job.job)[0], each)
            most = _most(first.plan.request, each.plan.request)
            clusters[cluster] = first._replace(plan=replace(first.plan, request=most))
        groups = defaultdict(list)
        for each in clusters.values():
            groups[each.plan.request].append(each)
        for request, group in groups.items():
            try:
                ids = await self._control.controller.raise_pending([each.job for each in group], request)
            except UsageError as error:
                await self._record([_result(each, "raise", str(error)) for each in group], [])
            else:
                await self._record_raised(ids, {split_id(each.job.job)[0]: each for each in group})
        if not clusters:
            return planned
        plans = [(each, replace(each.plan, raises_pending=False)) for each in planned]
        planned = [_Planned(each.pending._replace(plan=plan), plan, each.job) for each, plan in plans]
        await self._db.commit([pending_retries.plan_write(each.pending for each in planned)])
        return planned

    async def _record_raised(self, ids: Sequence[str], causes: dict[ClusterId, _Planned]) -> None:
        factories = {str(cluster): cause for cluster, cause in causes.items() if str(cluster) in ids}
        parts = [split_id(id) for id in ids if id not in factories]
        rows = await policy_actions.latest_rows(self._db, self._control.source.name, parts)
        jobs = await pending_retries.jobs(self._db, rows)
        results = [_Result(causes[split_id(job.id)[0]], "raise", row, to_job(job)) for row, job in jobs.items()]
        events = EventRows()
        for cluster, cause in factories.items():
            event = _event(_result(cause, "raise"), time.time())
            events.add(cause.pending.row, replace(event, job=None, submission=None, name=cluster))
        await self._record(results, [], events)

    async def _release(self, planned: list[_Planned]) -> str | None:
        groups: dict[Request, list[_Planned]] = defaultdict(list)
        moved_on: list[_Planned] = []
        for each in planned:
            job, plan = each.job, each.plan
            is_in_that_hold = (job.status, job.since, job.starts) == (JobStatus.HELD, plan.since, plan.starts)
            (groups[plan.request] if is_in_that_hold else moved_on).append(each)
        # Our reply may have been lost. If the job lacks the request, then it was somebody else who acted.
        others = [each.pending._replace(plan=None) for each in moved_on if not _was_released(each)]
        await self._db.commit([pending_retries.plan_write(others)])
        await self._finish([_result(each) for each in moved_on if _was_released(each)])
        refusal = None
        for request, group in groups.items():
            refusal = await self._release_with(request, group) or refusal
        return refusal

    async def _release_with(self, request: Request, group: list[_Planned]) -> str | None:
        controller = self._control.controller
        self._log("release", group)
        bulk = BulkAction(action=Action.RELEASE, jobs=[each.job for each in group], request=request)
        bulk.reason = "by a jobtrail policy" if "reason" in controller.action_fields else None
        answers = await controller.act(bulk)
        results, skipped, again, refusal = [], [], [], None
        for each in group:
            result, detail = answers[each.job.job]
            if result == "skipped":
                skipped.append(each.pending)
            elif result == "failed" and each.plan.refusals + 1 < _MOST_REFUSALS:
                again.append(each.pending._replace(plan=replace(each.plan, refusals=each.plan.refusals + 1)))
                refusal = detail or "it was refused"
            else:
                results.append(_result(each, failure=None if result == "done" else detail or "it was refused"))
        await self._db.commit([pending_retries.plan_write(again)])
        await self._finish(results, skipped)
        return refusal

    async def _rerun(self, planned: list[_Planned]) -> str | None:
        groups, doubt = defaultdict(list), None
        for each in planned:
            groups[each.plan.policy_name].append(each)
        for name, group in groups.items():
            self._log("rerun", group)
            requests = [(each.job, each.plan.request) for each in group]
            answers, results, skipped = await self._reruns.for_policy(self._control.source, requests, name), [], []
            for each in group:
                answer = answers[each.job.job]
                if answer.result == "done":
                    results.append(_result(each)._replace(rerun_as=answer.rerun_as))
                elif answer.result == "failed":
                    results.append(_result(each, failure=answer.detail or "it was refused"))
                elif answer.result == "skipped":
                    skipped.append(each.pending)
                else:
                    doubt = answer.detail or "whether it was submitted is not known"
            await self._finish(results, skipped)
        return doubt

    async def _finish(self, results: Sequence[_Result], skipped: Sequence[Pending] = ()) -> None:
        """Records the results, and ends these jobs' plans.

        A job that was released stays pending, as the store shows it held until a log or a poll says otherwise.
        """
        released = [each.planned.pending for each in results if each.action == "release" and not each.failure]
        ended = [each.planned.pending for each in results if each.action == "rerun" or each.failure]
        writes = [pending_retries.plan_write(each._replace(plan=None) for each in released)]
        await self._record(results, writes + pending_retries.drop_writes([*ended, *skipped]))
        self._db.policy_news.announce()

    async def _record(self, results: Sequence[_Result], writes: list[Write], events: EventRows | None = None) -> None:
        now, actions, events = time.time(), [], EventRows() if events is None else events
        for count, each in enumerate(results, 1):
            actions.append(_past_action(each, now))
            events.add(each.row, _event(each, now))
            if count % JOBS_AT_ONCE == 0:
                await let_other_tasks_run()
        await self._db.commit([policy_actions.write(actions), *writes], events)

    def _log(self, action: str, group: Sequence[_Planned]) -> None:
        source, policy = self._control.source.name, group[0].plan.policy_name
        structlog.get_logger().info("retrying jobs", source=source, policy=policy, action=action, jobs=len(group))


def _result(planned: _Planned, action: PolicyAction | None = None, failure: str | None = None) -> _Result:
    return _Result(planned, action or planned.plan.action, planned.pending.row, planned.job, failure)


def _most(first: Request, second: Request) -> Request:
    figures = (max(one or 0, other or 0) or None for one, other in zip(astuple(first), astuple(second), strict=True))
    return Request(**dict(zip(Request.__struct_fields__, figures, strict=True)))


def _was_released(planned: _Planned) -> bool:
    """Returns whether a job that has left its hold has what the plan asked for. Not every back end tells its time."""
    job, wanted = planned.job, planned.plan.request
    if job.status is JobStatus.REMOVED and job.starts == planned.plan.starts:
        return False
    pairs = zip(astuple(current_request(job)), astuple(wanted), strict=True)
    return all(has is None or has >= (figure or 0) for has, figure in pairs)


def _past_action(result: _Result, now: float) -> PastAction:
    pending, plan, _ = result.planned
    return PastAction(
        policy=pending.policy or "",
        at=now,
        action=result.action,
        is_done=result.failure is None,
        job=result.row,
        first_job=plan.first_job,
        source=result.job.source,
        next_id=result.rerun_as or result.job.job,
        retries=plan.retries,
        began_at=plan.began_at,
        request=plan.request,
    )


def _event(result: _Result, now: float) -> Event:
    job, plan = result.job, result.planned.plan
    return Event(
        type=ACTION,
        time=to_datetime(int(now)),
        source=job.source,
        job=job.job,
        submission=job.submission,
        reason=result.failure,
        owner=job.owner,
        batch=job.batch,
        pack=job.pack,
        # The advice has been followed.
        problem=plan.problem and replace(plan.problem, advice=None, advice_command=None, next_request=None),
        policy=plan.policy_name,
        action=result.action,
        request=plan.request,
        result="failed" if result.failure else "done",
        rerun_as=result.rerun_as,
    )
