"""Hold, release, suspend, resume or remove what a selector means. A job's status still changes only on evidence."""

import asyncio
from collections.abc import Mapping

import structlog
from msgspec.structs import asdict

from monitor.engine.control import cleanup
from monitor.engine.control.select_jobs import SelectedJobs, choose
from monitor.engine.control.source_control import SourceControl, refresh, require_sound, require_writable
from monitor.engine.ingest.source import Source
from monitor.model.control import APPLIES_TO, Action, ActionResult, BulkAction
from monitor.model.control_messages import ActionReport, ActionRequest, JobActionResult
from monitor.model.errors import SourceError, UsageError
from monitor.model.selector import Selector
from monitor.model.status import FINAL
from monitor.store.database import Database

# So that the next command shows the change, unless polls are slow.
_EVIDENCE_SECONDS = 3


async def act(
    db: Database, sources: Mapping[str, Source], action: Action, selector: Selector, asked: ActionRequest
) -> ActionReport:
    require_sound(asdict(asked) | {"as_of": None})
    changes = [name for name, value in asdict(asked.request).items() if value is not None]
    if (changes and action is not Action.RELEASE) or (asked.clean and action is not Action.REMOVE):
        raise UsageError("Only `release` can change a request, and only `remove` can clean.")
    chosen = await choose(db, sources, selector, with_ended=asked.clean, as_of=asked.as_of)
    names = {job.source for job in chosen.jobs.values()} | {name for name, _ in chosen.factories}
    accesses = [SourceControl(source, source.host.for_control) for name, source in sources.items() if name in names]
    for access in accesses:
        require_writable(access.source)
        access.require(changes + ["reason"] * bool(asked.reason), access.controller.action_fields, action)
    parts = await asyncio.gather(*(_on_one_source(db, access, action, chosen, asked) for access in accesses))
    return ActionReport(
        jobs=[acted for part in parts for acted in part.jobs],
        unmade=sum(part.unmade for part in parts),
        cleaned=[path for part in parts for path in part.cleaned],
        warnings=[warning for part in parts for warning in part.warnings],
        as_of=max(chosen.jobs, default=0),
    )


async def _on_one_source(
    db: Database, access: SourceControl, action: Action, chosen: SelectedJobs, asked: ActionRequest
) -> ActionReport:
    name = access.source.name
    jobs = [job for job in chosen.jobs.values() if job.source == name]
    # Of an id that was used twice, only the later job can be in the queue.
    latest = {job.job: job for job in sorted(jobs, key=lambda job: job.submitted_at or job.since)}
    order = BulkAction(
        action=action,
        jobs=[job for job in latest.values() if job.status not in FINAL],
        factories=[
            factory for source, factory in chosen.factories
            if source == name and action not in (Action.SUSPEND, Action.RESUME)
        ],
        reason=asked.reason,
        request=asked.request,
    )  # fmt: skip
    effects = {} if asked.dry_run else await _carry_out(access, order)
    report = ActionReport(jobs=[], unmade=sum(max((each.total or 0) - each.made, 0) for each in order.factories))
    for job in jobs:
        acted = JobActionResult(source=name, job=job.job, result="skipped", detail=f"it is {job.status}")
        if latest[job.job] is not job and job.status not in FINAL:
            acted.detail = "its id is now another job's"
        elif latest[job.job] is job and job.job in effects:
            acted.result, acted.detail = effects[job.job]
        elif asked.dry_run and job.status in APPLIES_TO[action]:
            acted.result, acted.detail = "planned", None
        report.jobs.append(acted)
    for cluster in (str(factory.cluster) for factory in order.factories):
        acted = JobActionResult(source=name, job=cluster, result="planned", detail="the jobs that it has yet to make")
        if cluster in effects:
            acted.result, acted.detail = effects[cluster].result, effects[cluster].detail or acted.detail
        report.jobs.append(acted)
    done = {each for each, effect in effects.items() if effect.result == "done"}
    if asked.clean:
        report.cleaned, report.warnings = await cleanup.clean(db, access, jobs, done, asked.dry_run)
    if done or (report.cleaned and not asked.dry_run):
        await refresh([access.source], _EVIDENCE_SECONDS)
    return report


async def _carry_out(access: SourceControl, order: BulkAction) -> Mapping[str, ActionResult]:
    ids = [job.job for job in order.jobs] + [str(factory.cluster) for factory in order.factories]
    if not ids:
        return {}
    structlog.get_logger().info("acting on jobs", source=access.source.name, action=str(order.action), jobs=len(ids))
    try:
        return await access.controller.act(order)
    except SourceError as error:
        return dict.fromkeys(ids, ActionResult("failed", f"no answer, so it may or may not be done: {error}"))
