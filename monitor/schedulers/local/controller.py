"""The controller of the local queue, which has the runner submit jobs and act on them."""

from collections.abc import Mapping, Sequence

from msgspec.structs import asdict, replace

from monitor.model.allocations import NewAllocations
from monitor.model.control import (
    Action,
    ActionResult,
    Analysis,
    BulkAction,
    FullDescription,
    SubmitContext,
    SubmitPlan,
    SubmitResult,
)
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.nodes import Node
from monitor.model.records import Job, Request
from monitor.model.reruns import OldJob, RerunGroup, RerunGroups, RerunPlan
from monitor.model.status import NEVER_SATISFIED, JobStatus
from monitor.rules.advice.factors import changed_figures
from monitor.schedulers import allocation_jobs
from monitor.schedulers.actions import LEFT_QUEUE
from monitor.schedulers.controller import Controller
from monitor.schedulers.local import nodes, reruns, submit_plan
from monitor.schedulers.local.queue_commands import ask_queue, decode_answer
from monitor.schedulers.local.records import ListedCluster

_CLOCK_SLACK_SECONDS = 60
_MAX_REASON = 1000


class LocalController(Controller):
    """Submits to the login's queue on one machine, and acts on its jobs."""

    submit_fields = submit_plan.FIELDS
    actions = frozenset(Action)
    action_fields = frozenset({"cpus", "memory_bytes", "disk_bytes", "wall_seconds", "reason"})
    rerun_fields = action_fields - {"reason"}
    node_filters = nodes.FILTERS

    async def plan_submit(self, description: FullDescription, context: SubmitContext) -> SubmitPlan:
        return await submit_plan.plan_submit(self.tools, description, context, has_post_run=bool(description.post_run))

    async def plan_allocations(
        self, description: FullDescription, context: SubmitContext, new: NewAllocations
    ) -> SubmitPlan:
        jobs = allocation_jobs.describe(description, context, new)
        # The pack's runner holds the tasks to --memory by killing the greediest. The queue would kill them all.
        jobs = replace(jobs, memory_bytes=None, after_ok=[*jobs.after_ok, *new.after])
        plan = await submit_plan.plan_submit(self.tools, jobs, context, has_post_run=bool(description.post_run))
        return allocation_jobs.with_script(plan, description, new)

    async def group_reruns(self, jobs: Sequence[OldJob]) -> RerunGroups:
        return reruns.group_reruns(jobs)

    async def plan_rerun(self, group: RerunGroup, context: SubmitContext) -> RerunPlan:
        return await reruns.plan_rerun(self.tools, group, context)

    async def read_submitted(self, context: SubmitContext, output: bytes) -> SubmitResult:
        if not (cluster := decode_answer(output, ListedCluster)):
            raise SourceError("The runner named no job.")
        return _result(cluster, context)

    async def find_submitted(self, context: SubmitContext) -> SubmitResult | None:
        given = {"folder": context.folder, "since": context.time - _CLOCK_SLACK_SECONDS}
        cluster = await ask_queue(self.tools, "find", given, ListedCluster)
        return _result(cluster, context) if cluster else None

    async def act(self, bulk: BulkAction) -> Mapping[str, ActionResult]:
        targets = {job.job: (job.submitted_at or job.since).timestamp() for job in bulk.jobs}
        # A factory that only its submit has told of is dated a little before that.
        targets |= {str(factory.cluster): factory.time + _CLOCK_SLACK_SECONDS for factory in bulk.factories}
        given = {
            "action": bulk.action,
            "targets": targets,
            "reason": (bulk.reason or "")[:_MAX_REASON],
            "request": {name: value for name, value in asdict(bulk.request).items() if value},
        }
        return await ask_queue(self.tools, "act", given, dict[str, ActionResult]) or dict.fromkeys(targets, LEFT_QUEUE)

    async def raise_pending(self, jobs: Sequence[Job], request: Request) -> Sequence[str]:
        given = {
            "targets": {str(split_id(job.job)[0]): (job.submitted_at or job.since).timestamp() for job in jobs},
            "request": changed_figures(request),
        }
        return await ask_queue(self.tools, "raise_waiting", given, list[str]) or []

    async def list_nodes(self, description: FullDescription) -> list[Node]:
        return await nodes.list_nodes(self.tools, description)

    async def explain_wait(self, job: Job) -> Analysis:
        if job.reason == NEVER_SATISFIED:
            return Analysis(summary="It will never start, as a job that it waits for has not succeeded.")
        if job.status is JobStatus.BLOCKED:
            return Analysis(summary="It waits for the jobs that --after-ok named to succeed.")
        if job.status is JobStatus.IDLE:
            return Analysis(
                summary="It waits its turn: earlier jobs have the source's CPUs, or --max-running are running."
            )
        return await super().explain_wait(job)


def _result(cluster: ListedCluster, context: SubmitContext) -> SubmitResult:
    return SubmitResult(
        clusters=[cluster.number], ads=cluster.ads(), factories=cluster.factories(context.time), logs=[cluster.journal]
    )
