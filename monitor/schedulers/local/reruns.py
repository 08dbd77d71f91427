"""Runs jobs of the local queue again, by submitting what their first `submit` did for just their rows."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.model.ids import split_id
from monitor.model.records import Request
from monitor.model.reruns import OldJob, RerunGroup, RerunGroups, RerunPlan
from monitor.model.tables import Table
from monitor.schedulers.local import submit_plan
from monitor.schedulers.tools import SchedulerTools


def group_reruns(jobs: Sequence[OldJob]) -> RerunGroups:
    """Groups the jobs by their first submit and their new request, as a cluster has one of each."""
    found, groups = RerunGroups(), defaultdict(list)
    for old in jobs:
        if not old.origin:
            found.missing[old.job.job] = "this daemon's store has no record of the submit that made it"
            continue
        groups[old.origin.context, _new_request(old)].append(old)
        if old.origin.description.after_ok and not old.job.starts:
            found.awaited[old.job.job] = dict.fromkeys(old.origin.description.after_ok, True)
            found.warnings = ["The new jobs do not wait for those that --after-ok named."]
    found.groups = [RerunGroup(jobs=members, workdir=context.workdir) for (context, _), members in groups.items()]
    return found


async def plan_rerun(tools: SchedulerTools, group: RerunGroup, context: SubmitContext) -> RerunPlan:
    """Returns the plan of a cluster that has a job for each of the group's, in their order."""
    first, count = group.jobs[0], len(group.jobs)
    assert first.origin
    given = replace(first.origin.description, after_ok=[], count=count, **asdict(_new_request(first)))
    description = with_defaults(given, JobDescription())
    if given.table_id:
        description.table = Table.of(first.origin.columns, (old.values for old in group.jobs))
    folder = (first.rerun_context or first.origin.context).folder
    rerun = submit_plan.Rerun(split_id(first.job.job)[0], folder, [old.row for old in group.jobs])
    plan = await submit_plan.plan_submit(tools, description, context, has_post_run=bool(given.post_run), rerun=rerun)
    return RerunPlan(**asdict(plan), new_ids=[f"{{0}}.{index}" for index in range(count)])


def _new_request(old: OldJob) -> Request:
    return replace(old.job.request, **{name: figure for name, figure in asdict(old.request).items() if figure})
