"""Slurm's controller, which submits with sbatch and acts with scontrol and scancel."""

import asyncio
import contextlib
import re
from collections.abc import Mapping, Sequence

from monitor.model.allocations import NewAllocations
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
from monitor.model.ids import ClusterId
from monitor.model.nodes import Node
from monitor.model.records import Job, Request
from monitor.model.reruns import OldJob, RerunGroup, RerunGroups, RerunPlan
from monitor.model.samples import Sample
from monitor.schedulers import allocation_jobs, scripts, split_submit
from monitor.schedulers.controller import Controller, OnlyQueueSearched
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm import (
    dependencies,
    filenames,
    limits,
    node_count,
    nodes,
    pending_reasons,
    reruns,
    resubmission,
    retries,
    sbatch,
    split_arrays,
    sstat,
    values,
)
from monitor.schedulers.slurm.accounting import sacct_time
from monitor.schedulers.slurm.actions import REQUEST_FIELDS, act_on_jobs
from monitor.schedulers.slurm.observations import observe_job
from monitor.schedulers.slurm.records import ToolRow
from monitor.schedulers.slurm.submission import OTHER_FILES, Submission
from monitor.schedulers.slurm.tools import SlurmTools
from monitor.schedulers.tools import SchedulerTools

# sbatch's words for a request that never left it, and for one whose reply it did not get.
_UNSENT = re.compile(r"controller \(connect failure\)|Only local cluster communication is available")
_UNCLEAR = re.compile(
    r"Zero Bytes were transmitted|(send|receive|shutdown|connection) failure|Unexpected m(essage|issing socket)"
    r"|Insane message length|Protocol authentication error|Connection forced closed|is shutting down"
    r"|Transport endpoint|Interrupted system call"
)

# A partition has a limit of its own, and a job may get less than it asked for. Slurm 23.02 brought the variable.
_TIME_LEFT = """
  end=${SLURM_JOB_END_TIME:-$(SLURM_TIME_FORMAT=%s timeout 30 squeue --noheader --format=%e \\
    --jobs="${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" 2>/dev/null)}
  case $end in '' | *[!0-9]*) ;; *) left=$((end - $(date +%s))); [ $left -gt 0 ] && echo $left ;; esac
"""


class SlurmController(Controller):
    """Submits to one Slurm cluster, acts on its jobs and finds their output."""

    submit_fields = sbatch.FIELDS
    actions = frozenset(Action)
    action_fields = rerun_fields = REQUEST_FIELDS
    node_filters = sbatch.NODE_FILTERS

    def __init__(self, tools: SchedulerTools) -> None:
        super().__init__(tools)
        self._slurm = SlurmTools(tools)

    async def plan_submit(self, description: FullDescription, context: SubmitContext) -> SubmitPlan:
        return await self._plan(description, context)

    async def plan_allocations(
        self, description: FullDescription, context: SubmitContext, new: NewAllocations
    ) -> SubmitPlan:
        # dash would drop exported functions, such as `module`.
        jobs = allocation_jobs.describe(description, context, new, shell=("/bin/bash", "-p"))
        return allocation_jobs.with_script(await self._plan(jobs, context, new.after), description, new, _TIME_LEFT)

    async def _plan(
        self, description: FullDescription, context: SubmitContext, after: Sequence[str] = ()
    ) -> SubmitPlan:
        work = await scripts.script_or_command(self.tools, description, context)
        submission = Submission(work, description, context, await self._slurm.cluster())
        if node_count.is_needed(description, submission.all_options):
            cluster, own = await nodes.read_cluster(self._slurm), submission.own_options
            submission.options = await asyncio.to_thread(
                node_count.sized_options, cluster, description, own, submission.options
            )
        size = submission.count
        if size > 1:
            size = await limits.array_size(self._slurm, size, submission.all_options, context.user)
        waits = await dependencies.after_ok(self._slurm, description.after_ok)
        waits += await dependencies.after_end(self._slurm, after)
        return await asyncio.to_thread(submission.plan, size, waits)

    def judge_failure(self, errors: str) -> SubmitFailure:
        if _UNSENT.search(errors.strip().removesuffix(split_submit.HELD_NOTE).strip().rpartition("\n")[2]):
            return SubmitFailure.UNCLEAR if split_submit.HELD_NOTE in errors else SubmitFailure.UNSENT
        return SubmitFailure.UNCLEAR if _UNCLEAR.search(errors) else super().judge_failure(errors)

    async def read_submitted(self, context: SubmitContext, output: bytes) -> SubmitResult:
        if arrays := split_submit.arrays_in(output.decode(errors="replace")):
            return await self._result_for(arrays, context)
        # A site's wrapper or filter may print more than the id.
        if not (ids := re.findall(rb"^(\d+)(?:;\S+)?$", output, re.MULTILINE)):
            raise SourceError("sbatch printed no job id.")
        return await self._result_for({0: int(ids[-1])}, context)

    async def find_submitted(self, context: SubmitContext) -> SubmitResult | None:
        numbers = await split_arrays.finish(self.tools, context, self.judge_failure)
        if numbers is None:
            numbers = await self._search(context)
        return await self._result_for(numbers, context) if numbers else None

    async def _search(self, context: SubmitContext) -> dict[int, int]:
        """Returns the number of each job or array that has the context's key, by its first row."""
        user = f"--user={context.user}"
        rows = await self._slurm.squeue(["JobArrayID", "State", "NodeList", "Command", "Comment"], user)
        rows = [row | {"JobID": row["JobArrayID"]} for row in rows]
        if numbers := _numbers_with_key(rows, context, "Command", "Comment"):
            return numbers
        since = f"--starttime={sacct_time(int(context.time) - 60)}"
        try:
            rows = await self._slurm.sacct(["JobID", "State", "NodeList", "SubmitLine"], "-X", user, since)
        except (NoHistory, SourceError) as error:
            raise OnlyQueueSearched(str(error)) from None
        return _numbers_with_key(rows, context, "SubmitLine")

    async def _result_for(self, numbers: dict[int, int], context: SubmitContext) -> SubmitResult:
        """Returns the result of a submit that made the job or the arrays with these numbers, by their first rows."""
        first_rows = sorted(numbers)
        clusters: list[ClusterId] = [numbers[first] for first in first_rows]
        files = [scripts.script_path(context), *(f"{context.folder}/{name}" for name in OTHER_FILES)]
        result = SubmitResult(clusters=clusters, ads=[], files=files, first_rows=first_rows)
        # The jobs exist whether or not they can be listed now, and a poll will find them.
        with contextlib.suppress(SourceError):
            queue = await self._slurm.queue(f"--jobs={','.join(map(str, clusters))}")
            ads = (observe_job(record, [], "queue", int(context.time)) for record in queue.values())
            result.ads = await asyncio.to_thread(list, filter(None, ads))
        return result

    async def act(self, bulk: BulkAction) -> Mapping[str, ActionResult]:
        return await act_on_jobs(self._slurm, bulk)

    async def group_reruns(self, jobs: Sequence[OldJob]) -> RerunGroups:
        return await reruns.group_jobs(self.tools, self._slurm, jobs) if jobs else RerunGroups()

    async def plan_rerun(self, group: RerunGroup, context: SubmitContext) -> RerunPlan:
        assert isinstance(group, resubmission.SlurmGroup)
        return await asyncio.to_thread(resubmission.plan, group, context)

    async def retry_obstacles(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        return await retries.obstacles(self._slurm, jobs) if jobs else {}

    async def raise_pending(self, jobs: Sequence[Job], request: Request) -> Sequence[str]:
        return await retries.raise_pending(self._slurm, jobs, request)

    async def list_nodes(self, description: FullDescription) -> list[Node]:
        cluster = await nodes.read_cluster(self._slurm)
        options = [*cluster.login_options, *sbatch.command_options(description)]
        return await asyncio.to_thread(nodes.list_nodes, cluster, options)

    async def explain_wait(self, job: Job) -> Analysis:
        return await pending_reasons.explain(self._slurm, job)

    async def sample_now(self, job: Job) -> Sample | None:
        return await sstat.sample_now(self._slurm, job)

    def known_output(self, job: Job, stream: OutputStream) -> str | None:
        is_default = stream == "stdout" and job.stdout is None and job.ended_at
        return filenames.default_path(job) if is_default else super().known_output(job, stream)

    async def locate_output(self, job: Job, stream: OutputStream) -> OutputLocation:
        path = self.known_output(job, stream)
        if path is None and job.ended_at is None:
            # The name can depend on what is settled only when the job starts.
            record = (await self._slurm.queue(f"--jobs={job.job.partition('+')[0]}")).get(job.job)
            path = filenames.outputs(record).get(stream) if record and record.is_of(job) else None
        return OutputLocation(path)


def _numbers_with_key(rows: list[ToolRow], context: SubmitContext, *fields: str) -> dict[int, int]:
    """Returns, for each first row, the first job that has the context's key, and not just a longer one, in a field."""
    key = re.compile(rf"/{context.key}/job\.sh|jobtrail:{context.key}(?![A-Za-z0-9-])")
    found = []
    for row in rows:
        text = " ".join(row[field] for field in fields)
        first = split_arrays.first_row_in(text, context)
        # Slurm keeps a failed record of a job that no node fits. We cancel the arrays before one that it refuses.
        unrun_ends = "FAILED" if first is None else ("FAILED", "CANCELLED")
        was_refused = row["State"].startswith(unrun_ends) and not values.nodes(row["NodeList"])
        if (first is not None or key.search(text)) and not was_refused:
            found.append((first or 0, int(re.split("[_+]", row["JobID"])[0])))
    return dict(sorted(found, reverse=True))
