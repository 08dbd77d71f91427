"""Decides whether a policy retries a job that is held or has ended, with what request, and when it must pause."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from monitor.model.packs import is_allocation, is_task
from monitor.model.policies import PolicyAction
from monitor.model.problems import ProblemKind
from monitor.model.records import Job, Layout, Problem, Request
from monitor.model.status import JobStatus
from monitor.model.workflow_tools import workflow_tool
from monitor.rules.advice import factors, sizing
from monitor.rules.advice.limits import ASK_FOR_MORE, RESOURCES, Resource
from monitor.rules.advice.phrases import one_line
from monitor.rules.advice.problem_table import ProblemTable
from monitor.rules.policies.policy import Increase, Policy

SETBACKS = (JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED)
# A poll can show that a job with one of these, or with this exit code, in fact went over a limit.
UNCERTAIN_PROBLEMS, KILLED_EXIT_CODE = (ProblemKind.SIGNAL, ProblemKind.OTHER), 137


class Setback(Struct, kw_only=True):
    """A job that is held or has ended badly, with all that a decision needs to know of it."""

    job: Job
    # The policies whose selectors it matches, apart from status and problem, in the order in which they count.
    policies: list[Policy]
    # How many times policies have retried it, over all its tries, and what the last of those asked for.
    retries: int = 0
    last_request: Request = Request()
    # Only of a task: its own limits, or where it has none those of its allocation.
    task_limits: Request | None = None
    # A clause that says why it must be left alone, from the store or from its scheduler.
    obstacle: str | None = None


class Site(NamedTuple):
    """What a decision needs to know of a job's source."""

    login: str | None
    problems: ProblemTable


class Decision(NamedTuple):
    """What a policy does about one job: an action with the figures that it raises, or a clause that says why not."""

    policy: Policy
    action: PolicyAction | None = None
    request: Request = Request()
    why_not: str | None = None


def decide_all(setbacks: Sequence[Setback], site: Site) -> list[Decision | None]:
    """Returns what `decide` does for each job. Releases with many different requests are rounded up to a few."""
    decisions = [decide(each, site) for each in setbacks]
    alike: dict[tuple[object, ...], dict[int, Decision]] = defaultdict(dict)
    for index, made in enumerate(decisions):
        if made and made.action == "release":
            alike[made.policy.name, *factors.changed_figures(made.request)][index] = made
    for group in alike.values():
        first = next(iter(group.values()))
        ceilings = {resource.field: each.ceiling for resource, each in first.policy.increases.items()}
        raised = dict.fromkeys(factors.changed_figures(first.request), 1.0)
        for index, request in factors.with_few_different(
            {at: each.request for at, each in group.items()}, raised
        ).items():
            figures = {name: min(getattr(request, name), ceilings[name]) for name in raised}
            decisions[index] = first._replace(request=Request(**figures))
    return decisions


def decide(setback: Setback, site: Site) -> Decision | None:
    """Returns the decision of the first policy that picks the job, or None if none does."""
    job = setback.job
    policy = next((each for each in setback.policies if picks(each, job)), None)
    if policy is None or job.problem is None:
        return None
    if why_not := _why_unsafe(job, site) or setback.obstacle:
        return Decision(policy, why_not=why_not)
    if setback.retries >= policy.max_retries:
        return Decision(policy, why_not=f"it has used all its retries (max_retries is {policy.max_retries})")
    figures, increases = {}, policy.increases_for(job.problem.kind)
    for resource, increase in increases.items():
        ran_out = RESOURCES.get(ProblemKind(job.problem.kind)) == resource
        had = _had(setback, resource, ran_out)
        figure = _raised(resource, increase, had)
        if ran_out and not had:
            return Decision(policy, why_not=f"nothing shows that a request for more {resource.name} would help")
        # A job that had no limit is not given one.
        if 0 < had < figure:
            figures[resource.field] = figure
        elif ran_out:
            most = sizing.in_words(resource.field, had)
            return Decision(policy, why_not=f"it had {most} of {resource.name}, and the policy gives no more")
    return Decision(policy, "release" if job.status is JobStatus.HELD else "rerun", Request(**figures))


def picks(policy: Policy, job: Job) -> bool:
    """Returns whether the job's status and problem are among those that the policy retries."""
    if job.status not in SETBACKS or job.status not in (policy.selector.statuses or SETBACKS) or not job.problem:
        return False
    if job.exit_code in policy.exit_codes:
        return job.problem.kind in policy.problems
    is_other_code = job.problem.kind == ProblemKind.EXIT_CODE and policy.exit_codes
    return job.problem.kind in policy.selector.problems and not is_other_code


def may_come_to_pick(policy: Policy, job: Job) -> bool:
    """Returns whether the policy picks the job, or could once a poll has told more of how the job ended."""
    is_uncertain = job.problem and (job.problem.kind in UNCERTAIN_PROBLEMS or job.exit_code == KILLED_EXIT_CODE)
    return picks(policy, job) or bool(is_uncertain and not is_task(job))


def as_in_hold(job: Job, problem: Problem | None) -> Job:
    """Returns a job as it was in an earlier hold with this problem, whose advice is all that tells its request then.

    Where that asks for more but names no figure, the job's present request has to serve.
    """
    held = replace(job, status=JobStatus.HELD, problem=problem)
    if problem and not problem.next_request and (problem.advice or "").startswith(ASK_FOR_MORE):
        return replace(held, problem=replace(problem, next_request=factors.current_request(job)))
    return replace(held, request=Request(), layout=Layout())


def must_pause(policy: Policy, failed: int, unfinished: int) -> bool:
    """Returns whether a policy's retries keep failing, given those that it has made since the last that succeeded.

    Failures tend to come sooner than successes, so they count only when they outnumber the retries that still run.
    """
    return failed >= policy.pause_after and failed > unfinished


def _why_unsafe(job: Job, site: Site) -> str | None:
    if job.owner is None or job.owner != site.login:
        return f"it is {job.owner}'s job" if job.owner else "its owner is not known"
    if job.rerun_as:
        return f"it has been rerun as {job.rerun_as}"
    if job.dag:
        return f"it is a node of the DAG {job.dag}"
    if tool := workflow_tool(job.command or ()):
        return f"{tool} submitted it"
    if is_allocation(job):
        return "it is an allocation, which its pack replaces"
    if job.status is JobStatus.REMOVED:
        # A job keeps the problem of the hold that it was removed in, so only the reason tells who removed it.
        reason = one_line(job.reason or "")
        if not reason or is_task(job) or site.problems.read(reason, None, None).kind is ProblemKind.BY_USER:
            return "a person removed it" if reason else "nothing says who removed it"
    return None


def _had(setback: Setback, resource: Resource, ran_out: bool) -> int:
    """Returns how much of a resource the job had, as the flags count it. It is 0 if there is no request to raise."""
    job, name = setback.job, resource.field
    had = getattr(setback.task_limits or factors.current_request(job), name)
    if ran_out and not is_task(job):
        # There is no advice to ask for more where the limit is the site's own.
        advised = job.problem and job.problem.next_request and getattr(job.problem.next_request, name)
        if not advised:
            return 0
        # The advice is twice the limit that the scheduler's reason names.
        had = had or advised // 2
    return max(had or 0, getattr(setback.last_request, name) or 0)


def _raised(resource: Resource, increase: Increase, had: int) -> int:
    if increase.amount or not had:
        return increase.amount or 0
    scaled = factors.scaled(Request(**{resource.field: had}), Request(), {resource.field: increase.factor})
    return min(int(getattr(scaled, resource.field)), increase.ceiling)
