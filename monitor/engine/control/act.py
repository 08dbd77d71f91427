"""Holds, releases, suspends, resumes or removes the selected jobs. Their statuses change only on a log or a poll."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Mapping

import structlog
from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.control import cleanup
from monitor.engine.control.packs.actions import PackRemoval, with_allocations
from monitor.engine.control.packs.supervisor import PackSupervisor
from monitor.engine.control.policies.calling_off import CallOff
from monitor.engine.control.select_jobs import SelectedJobs, select_jobs
from monitor.engine.control.source_control import SourceControl, refresh
from monitor.engine.ingest.source import Source
from monitor.model.control import APPLIES_TO, Action, ActionResult, BulkAction, check_values
from monitor.model.control_messages import ActionReport, ActionRequest, JobActionResult
from monitor.model.errors import NoMatch, SourceError, UsageError
from monitor.model.records import Request
from monitor.model.selector import Selector
from monitor.model.status import FINAL, JobStatus
from monitor.rules.advice import factors
from monitor.schedulers.actions import ID_REUSED, all_failed
from monitor.store import policy_actions
from monitor.store.database import Database

# How long an action waits for the poll after it, so that the user's next command shows the change.
_POLL_SECONDS = 3
# How long a release by a factor waits for the poll before it.
_REQUEST_SECONDS = 30


async def act(
    db: Database,
    sources: Mapping[str, Source],
    packs: PackSupervisor,
    action: Action,
    selector: Selector,
    request: ActionRequest,
) -> ActionReport:
    """Carries out an action on the selected jobs, and reports on each. If any source would refuse it, none is asked."""
    check_values(request)
    factors.check_factors(request.request, request.factors)
    flags = [*factors.changed_figures(request.request), *request.factors]
    if (flags and action is not Action.RELEASE) or (request.clean and action is not Action.REMOVE):
        raise UsageError("Only `release` can change a request, and only `remove` can clean.")
    if request.reason:
        flags.append("reason")
    if request.factors and request.as_of is None:
        # A log does not say what a job asks for now.
        await refresh(selectors.sources_involved(selectors.resolve(selector, sources), sources), _REQUEST_SECONDS)
    select = functools.partial(
        select_jobs,
        db,
        sources,
        selector,
        with_ended=request.clean,
        tasks_apart=True,
        with_reruns=True,
        with_undecided=action is Action.REMOVE,
    )
    last_retry, found = await policy_actions.last_id(db), await select(as_of=request.as_of)
    selected = await with_allocations(db, action, selector, found)
    names = {job.source for job in selected.jobs.values()} | {name for name, _ in selected.factories}
    names |= {each.pack.source for each in selected.packs}
    controls = [SourceControl(source, source.host.for_control) for name, source in sources.items() if name in names]
    for control in controls:
        control.require_command(action, action in control.controller.actions)
        control.require_flags(action, flags, control.controller.action_fields)
    call_off = CallOff(db, action, request.dry_run)
    if action in (Action.REMOVE, Action.HOLD) and names & db.policy_news.sources:
        await call_off.run(selected, waits=not any(control.source.is_down for control in controls))
        if not request.dry_run and last_retry != await policy_actions.last_id(db):
            with contextlib.suppress(NoMatch):
                selected = await with_allocations(db, action, selector, await select(as_of=found.last_row))
                await call_off.run(selected, waits=False)
    reports = await asyncio.gather(
        *(_act_on_source(db, control, action, selected, request) for control in controls),
        *(
            PackRemoval(db, packs, control, request).run(each)
            for control in controls
            for each in selected.packs
            if each.pack.source == control.source.name
        ),
    )
    whole = ActionReport(
        jobs=[job for report in reports for job in report.jobs],
        unmade=sum(report.unmade for report in reports),
        cleaned=[path for report in reports for path in report.cleaned],
        warnings=[warning for report in reports for warning in report.warnings],
        as_of=max(found.last_row, selected.last_row),
    )
    call_off.add_to(whole)
    return whole


async def _act_on_source(
    db: Database, control: SourceControl, action: Action, selected: SelectedJobs, request: ActionRequest
) -> ActionReport:
    name = control.source.name
    jobs = [job for job in selected.jobs.values() if job.source == name]
    # Of an id that was used twice, only the later job can be in the queue.
    latest = {job.job: job for job in sorted(jobs, key=lambda job: job.submitted_at or job.since)}
    # The jobs that a factory has yet to make are not running, so there is nothing to suspend or resume.
    applies_to_factories = action not in (Action.SUSPEND, Action.RESUME)
    bulk = BulkAction(
        action=action,
        jobs=[job for job in latest.values() if job.status not in FINAL],
        factories=[factory for source, factory in selected.factories if source == name and applies_to_factories],
        reason=request.reason,
        request=request.request,
    )
    bulks, results = _by_request(bulk, request.factors) if request.factors else ([bulk], {})
    for each in () if request.dry_run else bulks:
        results |= await _carry_out(control, each)
    report = ActionReport(jobs=[], unmade=sum(max((each.total or 0) - each.made, 0) for each in bulk.factories))
    for job in jobs:
        if job.rerun_as in latest:
            # The entry of its next try stands for it.
            continue
        entry = JobActionResult(source=name, job=job.job, result="skipped", detail=f"it is {job.status}")
        if latest[job.job] is not job and job.status not in FINAL:
            entry.detail = ID_REUSED.detail
        elif latest[job.job] is job and job.job in results:
            entry.result, entry.detail = results[job.job]
        elif request.dry_run and job.status in APPLIES_TO[action]:
            entry.result, entry.detail = "planned", None
        report.jobs.append(entry)
    for cluster in (str(factory.cluster) for each in bulks for factory in each.factories):
        entry = JobActionResult(source=name, job=cluster, result="planned", detail="the jobs that it has yet to make")
        if cluster in results:
            entry.result, entry.detail = results[cluster].result, results[cluster].detail or entry.detail
        report.jobs.append(entry)
    done = {job_id for job_id, result in results.items() if result.result == "done"}
    if request.clean:
        report.cleaned, report.warnings = await cleanup.clean(db, control, jobs, done, request.dry_run)
    if done or (report.cleaned and not request.dry_run):
        # A log shows the change as soon as a poll would, so for jobs that have one the poll's turn is not waited for.
        is_logged = all(job.log and control.source.follows(job.log) for job in bulk.jobs) and not bulk.factories
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS if is_logged else None):
                await refresh([control.source], _POLL_SECONDS)
    return report


def _by_request(bulk: BulkAction, given: factors.Factors) -> tuple[list[BulkAction], dict[str, ActionResult]]:
    """Divides a release among the figures that its factors come to. Also returns the results of the jobs with none."""
    requests, results = dict[str, Request](), dict[str, ActionResult]()
    for job in bulk.jobs:
        try:
            if job.status is JobStatus.HELD:
                requests[job.job] = factors.scaled(factors.current_request(job), bulk.request, given)
        except UsageError as error:
            results[job.job] = ActionResult("failed", str(error))
    final, groups = factors.with_few_different(requests, given), defaultdict(list)
    for job in bulk.jobs:
        if job.job in final:
            groups[final[job.job]].append(job)
    bulks = [replace(bulk, jobs=jobs, factories=(), request=request) for request, jobs in groups.items()]
    # A factory has no request to multiply. It comes last, as its release can reach held jobs of its cluster.
    if bulk.factories and not results:
        bulks.append(replace(bulk, jobs=(), request=Request()))
    return bulks, results


async def _carry_out(control: SourceControl, bulk: BulkAction) -> Mapping[str, ActionResult]:
    if not bulk.ids:
        return {}
    log = structlog.get_logger()
    log.info("acting on jobs", source=control.source.name, action=str(bulk.action), jobs=len(bulk.ids))
    try:
        if bulk.action is Action.REMOVE and any(job.pack for job in bulk.jobs):
            # A scheduler may delete an allocation's results with it.
            await control.source.packs.read_journals()
        return await control.controller.act(bulk)
    except SourceError as error:
        return all_failed(bulk, f"no answer, so it may or may not be done: {error}")
