"""Slurm's controller, which submits with sbatch and acts with scontrol and scancel."""

import contextlib
import re
from collections.abc import Mapping

from monitor.model.control import (
    Action,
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
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.schedulers import scripts
from monitor.schedulers.controller import Controller
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm import filenames, pending_reasons, sbatch, values
from monitor.schedulers.slurm.accounting import sacct_time
from monitor.schedulers.slurm.actions import REQUEST_FIELDS, act_on_jobs
from monitor.schedulers.slurm.observations import observe_job
from monitor.schedulers.slurm.tools import SlurmTools
from monitor.schedulers.tools import SchedulerTools


class SlurmController(Controller):
    """Submits to one Slurm cluster, acts on its jobs and finds their output."""

    submit_fields = sbatch.FIELDS
    actions = frozenset(Action)
    action_fields = REQUEST_FIELDS

    def __init__(self, tools: SchedulerTools) -> None:
        super().__init__(tools)
        self._slurm = SlurmTools(tools)

    async def plan_submit(self, description: JobDescription, context: SubmitContext) -> SubmitPlan:
        work = await scripts.script_or_command(self.tools, description, context)
        if isinstance(work, scripts.BatchScript):
            return sbatch.plan_script(work, description, context)
        return sbatch.plan_command(work, description, context)

    async def read_submitted(self, context: SubmitContext, output: bytes) -> SubmitResult:
        # A site's wrapper or filter may print more than the id.
        if not (ids := re.findall(rb"^(\d+)(?:;\S+)?$", output, re.MULTILINE)):
            raise SourceError("sbatch printed no job id.")
        return await self._result_for(int(ids[-1]), context)

    async def find_submitted(self, context: SubmitContext) -> SubmitResult | None:
        user = f"--user={context.user}"
        rows = await self._slurm.squeue(["JobArrayID", "State", "NodeList", "Command", "Comment"], user)
        rows = [row | {"JobID": row["JobArrayID"]} for row in rows if context.key in row["Command"] + row["Comment"]]
        if not rows:
            with contextlib.suppress(NoHistory):
                since = f"--starttime={sacct_time(int(context.time) - 60)}"
                rows = await self._slurm.sacct(["JobID", "State", "NodeList", "SubmitLine"], "-X", user, since)
                rows = [row for row in rows if context.key in row["SubmitLine"]]
        # When sbatch refuses a job that no node fits, Slurm keeps a failed record of it.
        ids = [row["JobID"] for row in rows if row["State"] != "FAILED" or values.nodes(row["NodeList"])]
        return await self._result_for(min(int(re.split("[_+]", job)[0]) for job in ids), context) if ids else None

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
        return OutputLocation(path)
