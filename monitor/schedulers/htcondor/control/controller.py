"""Act on an HTCondor access point."""

from collections.abc import Mapping

from monitor.hosts.programs import SchedulerPrograms
from monitor.hosts.shell import Shell
from monitor.model.control import (
    ActionResult,
    Analysis,
    BulkAction,
    JobDescription,
    OutputLocation,
    OutputStream,
    SubmitContext,
    SubmitPlan,
    SubmitResult,
)
from monitor.model.records import Job
from monitor.schedulers.htcondor.control import (
    actions,
    analysis,
    description,
    output_location,
    submit_result,
    submit_script,
)
from monitor.schedulers.htcondor.control.tools import CondorTools


class CondorController:
    submit_fields = description.FIELDS
    action_fields = frozenset({*actions.REQUESTS, "reason"})

    def __init__(self, programs: SchedulerPrograms, shell: Shell) -> None:
        self._tools = CondorTools(programs, shell)

    async def plan(self, submission: JobDescription, ticket: SubmitContext) -> SubmitPlan:
        return await submit_script.plan(self._tools, submission, ticket)

    async def receipt(self, submission: JobDescription, ticket: SubmitContext, output: bytes) -> SubmitResult:
        return submit_result.read(ticket, output)

    async def find(self, submission: JobDescription, ticket: SubmitContext) -> SubmitResult | None:
        return await submit_result.find(self._tools, ticket)

    async def act(self, order: BulkAction) -> Mapping[str, ActionResult]:
        return await actions.act(self._tools, order)

    async def why(self, job: Job) -> Analysis:
        return await analysis.why(self._tools, job)

    async def output(self, job: Job, stream: OutputStream) -> OutputLocation:
        return await output_location.locate(self._tools, job, stream)
