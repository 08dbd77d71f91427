"""Goes through the selected jobs' problems, as the board and the report both count them."""

from collections.abc import Container
from typing import NamedTuple, Self

from msgspec.structs import replace

from monitor.engine.views.awaited_reruns import read_with_undecided
from monitor.engine.views.dag_results import DagResults
from monitor.engine.views.scope import Scope, submission_key, without_status_and_time
from monitor.model.problems import ProblemKind
from monitor.model.records import Job
from monitor.model.selector import Role, Selector
from monitor.model.status import JobStatus
from monitor.rules.advice.report.causes import MAX_STDERR_CAUSES, Incident, ProblemTotals, common_lines
from monitor.rules.advice.stderr_lines import TellingLine
from monitor.rules.advice.undecided import as_undecided
from monitor.rules.verdicts.nodes import is_dag_job
from monitor.store import pack_queries, policy_reruns, queries, stderr_tails
from monitor.store.database import Database

# With more tasks that have a problem than this, the store groups them, and their hosts are not counted.
MOST_TASKS_READ = 5000


class CauseFinder(NamedTuple):
    """Knows what a job's record does not say about its problem: its line of stderr, and the result of its node."""

    # "source/id" of the own job of each selected node's DAG.
    dags: Container[str]
    lines: dict[str, TellingLine]
    dag_results: DagResults

    @classmethod
    async def load(cls, scope: Scope, selector: Selector) -> Self:
        """Makes one for the selected jobs."""
        by_dag = await queries.summary(scope.db, without_status_and_time(selector), "dag")
        lines = await stderr_tails.telling_lines(scope.db, selector) if scope.is_own_user else {}
        dags = {group.name for group in by_dag.groups or [] if group.name}
        return cls(dags, common_lines(lines), DagResults(scope))

    def is_dag(self, job: Job) -> bool:
        """Returns whether this is a DAG's own job."""
        return is_dag_job(job) or f"{job.source}/{job.job}" in self.dags

    def line_of(self, job: Job) -> TellingLine | None:
        """Returns the line of its stderr that says why a job failed, if that was kept."""
        return self.lines.get(submission_key(job))

    async def add_problem(self, job: Job, totals: ProblemTotals) -> None:
        """Adds the problem of a job that is not held, unless its DAG makes it none."""
        if job.problem is None:
            return
        # A DAG's exit code only follows from what its nodes did.
        is_dag_exit = job.problem.kind == ProblemKind.EXIT_CODE and self.is_dag(job)
        if not (is_dag_exit or await self.dag_results.is_recovered(job)):
            totals.add_unless_held(job, self.line_of(job))


def with_problems(selector: Selector) -> Selector:
    """Narrows a selector to the jobs that have a problem."""
    return replace(selector, problems=selector.problems or tuple(ProblemKind))


async def current_problems(scope: Scope, selector: Selector) -> ProblemTotals:
    """Adds up the problems that the selected jobs have now. It reads only the jobs that have one."""
    totals, tasks = ProblemTotals(), with_problems(selector).whole_packs()
    if tasks and (await queries.summary(scope.db, tasks)).total > MOST_TASKS_READ:
        most_lines = MAX_STDERR_CAUSES if scope.is_own_user else 0
        # Somebody can remove a million tasks at once, and that is no news.
        kinds = tuple(kind for kind in tasks.problems if kind is not ProblemKind.BY_USER)
        alike = await pack_queries.alike_tasks(scope.db, replace(tasks, problems=kinds), most_lines) if kinds else []
        undecided = {each.spelling for each in await policy_reruns.undecided_ids(scope.db, tasks)}
        for first, count, line in alike:
            # Tasks that are alike are nearly always decided together.
            first = as_undecided(first) if first.job in undecided else first
            assert first.problem
            causes = totals.removals if first.status is JobStatus.REMOVED else totals.failures
            causes.add(scope.as_shown(first), [Incident(first.problem, None, line=line, jobs=count)])
        if not (others := selector.without_whole_packs()):
            await check_selectors(scope.db, totals)
            return totals
        selector = others
    finder = await CauseFinder.load(scope, selector)
    async for job, is_undecided in read_with_undecided(scope.db, with_problems(selector)):
        job = scope.as_shown(as_undecided(job) if is_undecided else job)
        if job.status is JobStatus.HELD and job.problem:
            totals.holds.add(job, [Incident(job.problem, None)])
        await finder.add_problem(job, totals)
    await check_selectors(scope.db, totals)
    return totals


async def check_selectors(db: Database, totals: ProblemTotals) -> None:
    """For each cause with too many jobs to name in a command, finds out whether a selector means just those."""
    for total in (*totals.holds, *totals.failures, *totals.removals):
        for selector in total.selectors_to_check():
            # The command would reach allocations too.
            reached = await policy_reruns.as_reached(db, replace(selector, roles=tuple(Role)))
            if (await queries.summary(db, reached)).total == total.group.command_jobs:
                total.exact_selector = selector
                break
