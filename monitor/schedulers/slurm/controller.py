"""Slurm's controller, which submits with sbatch and acts with scontrol and scancel."""

import contextlib
import re
from collections.abc import Mapping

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
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.schedulers import scripts
from monitor.schedulers.controller import Controller, OnlyQueueSearched
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm import filenames, pending_reasons, sbatch, values
from monitor.schedulers.slurm.accounting import sacct_time
from monitor.schedulers.slurm.actions import REQUEST_FIELDS, act_on_jobs
from monitor.schedulers.slurm.observations import observe_job
from monitor.schedulers.slurm.records import ToolRow
from monitor.schedulers.slurm.tools import SlurmTools
from monitor.schedulers.tools import SchedulerTools

# sbatch's words for a request that never left it, and for one whose reply it did not get.
_UNSENT = re.compile(r"controller \(connect failure\)|Only local cluster communication is available")
_UNCLEAR = re.compile(
    r"Zero Bytes were transmitted|(send|receive|shutdown|connection) failure|Unexpected m(essage|issing socket)"
    r"|Insane message length|Protocol authentication error|Connection forced closed|is shutting down"
    r"|Transport endpoint|Interrupted system call"
)


class SlurmController(Controller):
    """Submits to one Slurm cluster, acts on its jobs and finds their output."""

    submit_fields = sbatch.FIELDS
    actions = frozenset(Action)
    action_fields = REQUEST_FIELDS

    def __init__(self, tools: SchedulerTools) -> None:
        super().__init__(tools)
        self._slurm = SlurmTools(tools)

    async def plan_submit(self, description: FullDescription, context: SubmitContext) -> SubmitPlan:
        work = await scripts.script_or_command(self.tools, description, context)
        cluster = await self._slurm.cluster()
        if isinstance(work, scripts.BatchScript):
            return sbatch.plan_script(work, description, context, cluster)
        return sbatch.plan_command(work, description, context, cluster)

    def judge_failure(self, errors: str) -> SubmitFailure:
        if _UNSENT.search(errors.strip().rpartition("\n")[2]):
            return SubmitFailure.UNSENT
        return SubmitFailure.UNCLEAR if _UNCLEAR.search(errors) else super().judge_failure(errors)

    async def read_submitted(self, context: SubmitContext, output: bytes) -> SubmitResult:
        # A site's wrapper or filter may print more than the id.
        if not (ids := re.findall(rb"^(\d+)(?:;\S+)?$", output, re.MULTILINE)):
            raise SourceError("sbatch printed no job id.")
        return await self._result_for(int(ids[-1]), context)

    async def find_submitted(self, context: SubmitContext) -> SubmitResult | None:
        user = f"--user={context.user}"
        rows = await self._slurm.squeue(["JobArrayID", "State", "NodeList", "Command", "Comment"], user)
        rows = [row | {"JobID": row["JobArrayID"]} for row in rows]
        number = _number_with_key(rows, context, "Command", "Comment")
        if number is None:
            since = f"--starttime={sacct_time(int(context.time) - 60)}"
            try:
                rows = await self._slurm.sacct(["JobID", "State", "NodeList", "SubmitLine"], "-X", user, since)
            except (NoHistory, SourceError) as error:
                raise OnlyQueueSearched(str(error)) from None
            number = _number_with_key(rows, context, "SubmitLine")
        return None if number is None else await self._result_for(number, context)

    async def _result_for(self, number: int, context: SubmitContext) -> SubmitResult:
        """Returns the result of a submit that made the job or array with this number."""
        result = SubmitResult(clusters=[number], ads=[], files=[scripts.script_path(context)])
        # The jobs exist whether or not they can be listed now, and a poll will find them.
        with contextlib.suppress(SourceError):
            queue = await self._slurm.queue(f"--jobs={number}")
            ads = (observe_job(record, [], "queue", int(context.time)) for record in queue.values())
            result.ads = [ad for ad in ads if ad]
        return result

    async def act(self, bulk: BulkAction) -> Mapping[str, ActionResult]:
        return await act_on_jobs(self._slurm, bulk)

    async def explain_wait(self, job: Job) -> Analysis:
        return await pending_reasons.explain(self._slurm, job)

    async def locate_output(self, job: Job, stream: OutputStream) -> OutputLocation:
        path = getattr(job, stream)
        if path is None and job.ended_at is None:
            # The name can depend on what is settled only when the job starts.
            record = (await self._slurm.queue(f"--jobs={job.job.partition('+')[0]}")).get(job.job)
            path = filenames.outputs(record).get(stream) if record and record.is_of(job) else None
        if path is None and job.ended_at and stream == "stdout":
            path = filenames.default_path(job)
        return OutputLocation(path)


def _number_with_key(rows: list[ToolRow], context: SubmitContext, *fields: str) -> int | None:
    """Returns the number of the first job that has the context's key, and not just a longer one, in these fields."""
    key = re.compile(rf"/{context.key}/job\.sh|jobtrail:{context.key}(?![A-Za-z0-9-])")
    numbers = [
        int(re.split("[_+]", row["JobID"])[0])
        for row in rows
        if any(key.search(row[field]) for field in fields)
        # When sbatch refuses a job that no node fits, Slurm keeps a failed record of it.
        and (row["State"] != "FAILED" or values.nodes(row["NodeList"]))
    ]
    return min(numbers, default=None)
