"""The report view: passes the selected jobs and their events through a `ReportBuilder`, a page at a time."""

import asyncio
from collections.abc import Container

from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.control.stderr_keeper import wait_until_kept
from monitor.engine.views.awaited_reruns import read_with_undecided
from monitor.engine.views.cause_counts import CauseFinder, check_selectors
from monitor.engine.views.dags import DagTree
from monitor.engine.views.packs import pack_reports
from monitor.engine.views.scope import Scope, read_jobs, read_transitions, without_status_and_time
from monitor.model.errors import NoMatch
from monitor.model.ids import is_pack_id
from monitor.model.records import Job
from monitor.model.report import ParamFailures, Report
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.rules.advice.commands import without_source
from monitor.rules.advice.report.builder import ReportBuilder
from monitor.rules.advice.report.param_failures import OutcomeSample, SuspectTotals, outcome_of
from monitor.rules.advice.report.sampled_jobs import SampledJobs, job_series
from monitor.rules.advice.undecided import as_undecided
from monitor.rules.verdicts.nodes import is_dag_job
from monitor.store import packs, queries, samples, status_changes
from monitor.store.database import Database

# Each of these takes a pass over its jobs, and some reads on its host.
MAX_DAG_RESULTS = 20


async def reported_selector(scope: Scope) -> Selector:
    """Returns the selector of a report, in which a DAG's id also means its nodes. Refuses an id in two sources."""
    await selectors.unmatched_ids(scope.db, scope.all_sources, scope.typed)
    return await DagTree(scope).selector_with_nodes()


async def make_report(scope: Scope, with_plots: bool = False) -> Report:
    """Returns the report on the selected jobs. Raises NoMatch if there are none."""
    db, selector = scope.db, await reported_selector(scope)
    if not (await queries.summary(db, selector)).total:
        asked = str(scope.typed)
        raise NoMatch(f"No job matches {asked}. `jobtrail jobs` lists them all." if asked else "There are no jobs.")
    await wait_until_kept(db, scope.sources(), selector)
    finder, with_events = await CauseFinder.load(scope, selector), without_status_and_time(selector)
    named_packs = {pattern.cluster for pattern in selector.ids if is_pack_id(pattern.cluster)}
    builder = ReportBuilder(expected_jobs=(await queries.summary(db, with_events)).total, named_packs=named_packs)
    # Before the jobs, so that no event is newer than its job's record.
    async for event in read_transitions(db, with_events, *await status_changes.event_range(db, with_events)):
        builder.add_transition(event)
    dags: list[Job] = []
    outcomes, sampled = OutcomeSample(), SampledJobs()
    async for job, is_undecided in read_with_undecided(db, selector):
        job, is_dag = scope.as_shown(as_undecided(job) if is_undecided else job), finder.is_dag(job)
        if job.pack and job.rerun_of and job.pack not in builder.first_packs:
            builder.first_packs[job.pack] = await _first_pack(db, job.pack, named_packs)
        builder.add_job(job, scope.present_for(job), is_dag)
        await finder.add_problem(job, builder.problems)
        sampled.add(job)
        if job.params:
            outcomes.add(outcome_of(job, finder.line_of(job)))
        if is_dag:
            dags = sorted([*dags, job], key=lambda dag: dag.status is JobStatus.COMPLETED)[:MAX_DAG_RESULTS]
    async for job in read_jobs(db, replace(selector, only_replaced=True)):
        if not is_dag_job(job):
            builder.add_earlier_try(job)
    # Only a daemon's store can show that a selector means no other jobs.
    if not scope.is_standalone:
        await check_selectors(db, builder.problems)
    unmade = (await queries.summary(db, selector)).counts.get(JobStatus.UNMATERIALIZED, 0)
    # The last step goes through every transition once more, so the event loop must not wait for it.
    report = await asyncio.to_thread(builder.report, unmade, with_plots)
    for cause in (*report.holds, *report.failures, *report.removals) if scope.is_standalone else ():
        cause.advice_command = cause.advice_command and without_source(cause.advice_command)
    results = (finder.dag_results.of_dag(dag, builder.name_of(dag), with_plots) for dag in dags)
    report.dag_results = await asyncio.gather(*results)
    report.packs = await pack_reports(scope, selector, builder.task_counts, builder.task_seconds)
    report.param_failures = await _param_failures(db, selector, finder, outcomes)
    if report.plots:
        report.plots.sampled_jobs = sampled.count
        for job in sampled.chosen():
            if series := await samples.series(db, job, samples.SAMPLES_TO_DRAW):
                report.plots.series.append(job_series(builder.name_of(job), job, series))
    return report


async def _first_pack(db: Database, id: str, named: Container[object]) -> str:
    """Goes back from a rerun's pack to that of the first tries, or to one that the selector names."""
    while id not in named and (pack := await packs.with_id(db, id)) and pack.rerun:
        id = pack.rerun.pack
    return id


async def _param_failures(
    db: Database, selector: Selector, finder: CauseFinder, outcomes: OutcomeSample
) -> list[ParamFailures]:
    """Returns the values that failures go with. If the sample shows any, a second pass over the jobs counts them."""
    suspects = await asyncio.to_thread(outcomes.suspects)
    if not suspects:
        return []
    totals = SuspectTotals(suspects)
    async for job in read_jobs(db, selector):
        if job.params:
            totals.add(outcome_of(job, finder.line_of(job)))
    return totals.findings()
