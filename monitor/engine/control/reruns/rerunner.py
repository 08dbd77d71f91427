"""Serves the reruns that users and policies ask for. Those of one source take turns, so that none doubles a job."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import structlog
from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.control.packs.submit import PackSubmitter
from monitor.engine.control.reruns.source_rerun import ALREADY_RERUN, SourceRerun, Wanted, reason_to_skip
from monitor.engine.control.select_jobs import SelectedJobs, select_jobs
from monitor.engine.control.source_control import SourceControl, refresh
from monitor.engine.control.submit_outcomes import SubmitOutcomes
from monitor.engine.ingest.source import Source
from monitor.model.control import check_values
from monitor.model.control_messages import JobRerunResult, RerunReport, RerunRequest
from monitor.model.errors import UsageError
from monitor.model.packs import is_allocation, is_task
from monitor.model.records import Job, Request
from monitor.model.reruns import ENDED_BADLY, RerunResult
from monitor.model.selector import IdPattern, Role, Selector
from monitor.rules.advice import factors
from monitor.rules.jobs.tasks import task_id
from monitor.rules.packs import reruns as pack_reruns
from monitor.schedulers.actions import ID_REUSED
from monitor.store import queries, submit_records
from monitor.store.database import Database

# The jobs are held in memory, and what is needed to reproduce them is stored as one record.
MAX_JOBS = 100_000
_POLL_SECONDS = 30
_OTHERS_FAILED = "nothing is submitted unless every job can be"


class Rerunner:
    """Runs ended jobs again."""

    def __init__(
        self, db: Database, sources: Mapping[str, Source], outcomes: SubmitOutcomes, pack_submitter: PackSubmitter
    ) -> None:
        self._db, self._sources, self._outcomes, self._pack_submitter = db, sources, outcomes, pack_submitter
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def for_policy(self, source: Source, wanted: Sequence[Wanted], policy: str) -> Mapping[str, RerunResult]:
        """Runs again each of these jobs that can be, and returns the results by id. It may be repeated at any time."""
        if source.config.read_only:
            return {job.job: RerunResult("failed", "its source is read-only") for job, _ in wanted}
        # A shell of its own, so that a slow submit here delays no user's command.
        rerun = self._new_rerun(SourceControl(source, source.host.new_shell()), policy)
        async with self._locks[source.name]:
            await rerun.plan(wanted)
            await rerun.submit()
        for warning in rerun.warnings if rerun.new_clusters else ():
            structlog.get_logger().warning("rerun has a warning", source=source.name, policy=policy, warning=warning)
        return rerun.results

    async def by_hand(self, selector: Selector, request: RerunRequest) -> RerunReport:
        """Runs again the selected jobs that ended badly, or none of them if any can't be reproduced."""
        check_values(request)
        factors.check_factors(request.request, request.factors)
        selected = await self._select(selector, request.as_of)
        names = sorted({job.source for job in selected.jobs.values()} & self._sources.keys())
        by_source = {name: self._new_rerun(self._control(name), None) for name in names}
        results, figures = dict[int, RerunResult](), dict[int, Request]()
        latest = {(job.source, job.job): row for row, job in sorted(selected.jobs.items(), key=_by_age)}
        had = {each.pack.id: pack_reruns.current_request(each.pack.request) for each in selected.packs}
        for row, job in selected.jobs.items():
            if reason := _reason_to_skip(job, job.source in names, latest[job.source, job.job] == row):
                results[row] = RerunResult("skipped", reason, job.rerun_as)
                continue
            try:
                current = had[str(job.pack)] if is_task(job) else factors.current_request(job)
                figures[row] = factors.scaled(current, request.request, request.factors)
            except UsageError as error:
                results[row] = RerunResult("failed", str(error))
        async with contextlib.AsyncExitStack() as stack:
            for name, rerun in by_source.items():
                await stack.enter_async_context(self._locks[name])
                await rerun.plan([(job, figures[row]) for row in figures if (job := selected.jobs[row]).source == name])
            planned = [*results.values(), *(each for rerun in by_source.values() for each in rerun.results.values())]
            is_refused = any(each.result in ("failed", "unknown") for each in planned)
            if not (is_refused or request.dry_run):
                for rerun in by_source.values():
                    await rerun.submit()
        entries = [
            _entry(job, results.get(row) or by_source[job.source].results[job.job], figures.get(row), is_refused)
            for row, job in selected.jobs.items()
        ]
        prefixes = {name: f"{name}/" if len(self._sources) > 1 else "" for name in names}
        return RerunReport(
            jobs=entries,
            ids=[f"{prefixes[name]}{cluster}" for name, rerun in by_source.items() for cluster in rerun.new_clusters],
            warnings=[] if is_refused else [each for rerun in by_source.values() for each in rerun.warnings],
            as_of=selected.last_row,
        )

    async def _select(self, selector: Selector, as_of: int | None) -> SelectedJobs:
        """Returns the selected jobs, with those of the tasks that ended badly or are named one by one."""
        db, sources = self._db, self._sources
        select = functools.partial(
            select_jobs, db, sources, selector, with_ended=True, as_of=as_of, tasks_apart=True, with_reruns=True
        )
        selected = await select()
        # Only a poll says whose a job is and what it asked for, if a log has told of it.
        if unpolled := {job.source for job in selected.jobs.values() if job.status in ENDED_BADLY and not job.owner}:
            await refresh([source for name, source in sources.items() if name in unpolled], _POLL_SECONDS)
            selected = await select()
        jobs = {row: job for row, job in selected.jobs.items() if selector.ids or not is_allocation(job)}
        count, resolved = sum(job.status in ENDED_BADLY for job in jobs.values()), selectors.resolve(selector, sources)
        for pack, rows, names_tasks, _ in selected.packs:
            ids = [task_id(pack.id, row) for row in rows or ()] if names_tasks else [pack.id]
            statuses = tuple(each for each in selector.statuses or ENDED_BADLY if names_tasks or each in ENDED_BADLY)
            tasks = replace(resolved, ids=tuple(IdPattern.of(pack.source, id) for id in ids), roles=(Role.TASK,))
            tasks = tasks if names_tasks else replace(tasks, statuses=statuses)
            if statuses and (count := count + (await queries.summary(db, tasks)).total) <= MAX_JOBS:
                jobs |= await submit_records.jobs(db, tasks)
        if count > MAX_JOBS:
            raise UsageError(f"`rerun` takes up to {MAX_JOBS:,} jobs, and this selects {count:,}. Select fewer.")
        return selected._replace(jobs=jobs)

    def _control(self, name: str) -> SourceControl:
        source = self._sources[name]
        control = SourceControl(source, source.host.for_control)
        controller = control.controller
        control.require_command("rerun", controller.rerun_fields is not None or bool(controller.pack_fields()))
        return control

    def _new_rerun(self, control: SourceControl, policy: str | None) -> SourceRerun:
        return SourceRerun(self._db, self._outcomes, self._pack_submitter, control, policy)


def _by_age(stored: tuple[int, Job]) -> float:
    _, job = stored
    return (job.submitted_at or job.since).timestamp()


def _reason_to_skip(job: Job, is_followed: bool, is_latest: bool) -> str | None:
    if not is_followed:
        return "its source is not followed now"
    if job.rerun_as:
        return ALREADY_RERUN
    return reason_to_skip(job) or (None if is_latest else ID_REUSED.detail)


def _entry(job: Job, outcome: RerunResult, request: Request | None, is_refused: bool) -> JobRerunResult:
    result, detail, rerun_as = outcome
    if result == "planned" and is_refused:
        result, detail = "skipped", _OTHERS_FAILED
    return JobRerunResult(
        source=job.source,
        job=job.job,
        result="failed" if result == "unknown" else result,
        detail=detail,
        rerun_as=rerun_as,
        request=request if result in ("planned", "done") else None,
    )
