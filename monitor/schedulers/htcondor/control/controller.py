"""HTCondor's controller, which passes each kind of request to the module that handles it."""

import asyncio
from collections.abc import Mapping, Sequence

from monitor.model.allocations import NewAllocations, PackSupport, SubmittedAllocation
from monitor.model.control import (
    Action,
    ActionResult,
    Analysis,
    BulkAction,
    FullDescription,
    OutputLocation,
    OutputStream,
    SubmitContext,
    SubmitFailure,
    SubmitPlan,
    SubmitResult,
)
from monitor.model.files import JobOutputs
from monitor.model.nodes import Node
from monitor.model.records import Job, Request
from monitor.model.reruns import OldJob, RerunGroup, RerunGroups, RerunPlan
from monitor.schedulers.controller import Controller
from monitor.schedulers.htcondor.control import (
    allocation_job,
    allocation_results,
    analysis,
    nodes,
    output_files,
    output_location,
    raise_pending,
    rerun_file,
    rerun_groups,
    retry_obstacles,
    submit_file,
    submit_result,
    submit_script,
)
from monitor.schedulers.htcondor.control.actions import act_on_jobs
from monitor.schedulers.htcondor.control.requests import REQUEST_ATTRIBUTES
from monitor.schedulers.htcondor.schedd import Schedd
from monitor.schedulers.tools import SchedulerTools


class CondorController(Controller):
    """Submits to one schedd, acts on its jobs and finds their output."""

    submit_fields = submit_file.FIELDS
    actions = frozenset(Action)
    action_fields = frozenset({*REQUEST_ATTRIBUTES, "reason"})
    rerun_fields = frozenset(REQUEST_ATTRIBUTES)
    node_filters = nodes.FILTERS

    def __init__(self, tools: SchedulerTools) -> None:
        super().__init__(tools)
        self._schedd = Schedd(tools)

    async def plan_submit(self, description: FullDescription, context: SubmitContext) -> SubmitPlan:
        return await submit_script.plan(self._schedd, description, context)

    def judge_failure(self, errors: str) -> SubmitFailure:
        return submit_result.judge_failure(errors) or super().judge_failure(errors)

    async def read_submitted(self, context: SubmitContext, output: bytes) -> SubmitResult:
        return submit_result.read(context, output)

    async def find_submitted(self, context: SubmitContext) -> SubmitResult | None:
        return await submit_result.find(self._schedd, context)

    async def group_reruns(self, jobs: Sequence[OldJob]) -> RerunGroups:
        return await rerun_groups.group(self._schedd, jobs)

    async def plan_rerun(self, group: RerunGroup, context: SubmitContext) -> RerunPlan:
        assert isinstance(group, rerun_groups.AdGroup)
        return await asyncio.to_thread(rerun_file.plan, self._schedd, group, context)

    def pack_support(self, description: FullDescription) -> PackSupport:
        # The throttle needs a job factory, which can't be spooled.
        has_throttle = not description.options.get("spool")
        return PackSupport(has_dependencies=False, has_throttle=has_throttle, runner_uses_image=False)

    async def plan_allocations(
        self, description: FullDescription, context: SubmitContext, new: NewAllocations
    ) -> SubmitPlan:
        return await allocation_job.plan(self._schedd, description, context, new)

    async def collect_results(self, allocations: Sequence[SubmittedAllocation]) -> None:
        await allocation_results.collect(self._schedd, allocations)

    async def cut_off_allocations(self, allocations: Sequence[SubmittedAllocation]) -> list[SubmittedAllocation]:
        return await allocation_results.cut_off(self._schedd, allocations)

    async def act(self, bulk: BulkAction) -> Mapping[str, ActionResult]:
        return await act_on_jobs(self._schedd, bulk)

    async def retry_obstacles(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        return await retry_obstacles.find(self._schedd, jobs)

    async def raise_pending(self, jobs: Sequence[Job], request: Request) -> Sequence[str]:
        return await raise_pending.raise_pending(self._schedd, jobs, request)

    async def list_nodes(self, description: FullDescription) -> list[Node]:
        return await nodes.list_nodes(self._schedd, description)

    async def explain_wait(self, job: Job) -> Analysis:
        return await analysis.explain_wait(self._schedd, job)

    def known_output(self, job: Job, stream: OutputStream) -> str | None:
        return output_location.known_path(job, stream)

    async def locate_output(self, job: Job, stream: OutputStream) -> OutputLocation:
        return await output_location.locate(self._schedd, job, stream)

    async def list_outputs(self, jobs: Sequence[Job], may_change: bool) -> list[JobOutputs]:
        return await output_files.list_outputs(self._schedd, jobs, may_change)
