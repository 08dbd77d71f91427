"""PBS's controller, which submits with qsub and acts with qhold, qrls, qsig and qdel."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from shlex import quote

from monitor.model.allocations import PackSupport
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
    SubmitOption,
    SubmitPlan,
    SubmitResult,
)
from monitor.model.errors import SourceError
from monitor.model.nodes import Node
from monitor.model.records import Job
from monitor.model.reruns import OldJob, RerunGroup, RerunGroups, RerunPlan
from monitor.model.samples import Sample
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import to_datetime
from monitor.schedulers import around_command, scripts, split_submit
from monitor.schedulers.controller import Controller
from monitor.schedulers.pbs import dependencies, output_paths, reruns, resources, resubmission, values
from monitor.schedulers.pbs.actions import REQUEST_FIELDS, act_on_jobs
from monitor.schedulers.pbs.qsub_options import DIRECTIVE, RequestSettings
from monitor.schedulers.pbs.records import Attributes
from monitor.schedulers.pbs.site import Site
from monitor.schedulers.pbs.submission import Submission
from monitor.schedulers.pbs.submitted_jobs import SubmittedJobs
from monitor.schedulers.pbs.tools import PbsTools
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.tools import SchedulerTools

# The flags of `jobtrail submit` that PBS has, and not every scheduler.
SUBMIT_OPTIONS = (
    SubmitOption("partition", str, "The partition, which on PBS is the queue.", "NAME"),
    SubmitOption("reservation", str, "The reservation.", "NAME"),
    SubmitOption("nodelist", str, "The nodes to use.", "NODES"),
    SubmitOption("exclude", str, "The nodes to avoid.", "NODES"),
    SubmitOption("exclusive", bool, "Share the nodes with no other job."),
    SubmitOption("tasks_per_node", int, "Tasks on each node.", "N"),
)
# qsub's words for a request that never left it, and for one whose reply it did not get.
_UNSENT = re.compile(r"cannot connect to server")
_UNCLEAR = re.compile(r"End of File|Premature end|[Pp]rotocol (error|failure)|Error \(\d+\) submitting|Server shutting")
_ON_NODE = "PBS keeps it there, and copies it to {path} when the job ends. With `-k oed` a job writes it there at once."


class PbsController(Controller):
    """Submits to one PBS server, acts on its jobs and finds their output."""

    submit_fields = frozenset(
        {"memory_bytes", "cpus", "gpus", "wall_seconds", "account", "batch", "count", "env", "extra"}
        | {"each", "commands", "max_running", "after_ok", "stdout", "stderr", "sample_seconds", *around_command.FIELDS}
        | {"nodes", "min_nodes", "tasks", "launcher"}
    )
    actions = frozenset(Action)
    action_fields = rerun_fields = REQUEST_FIELDS
    node_filters = frozenset(
        {"cpus", "memory_bytes", "gpus", "extra", "partition", "reservation", "nodelist", "exclude", "tasks_per_node"}
    )

    def __init__(self, tools: SchedulerTools) -> None:
        super().__init__(tools)
        self._pbs = PbsTools(tools)

    async def plan_submit(self, description: FullDescription, context: SubmitContext) -> SubmitPlan:
        work = await scripts.script_or_command(self.tools, description, context, DIRECTIVE)
        settings = RequestSettings(description, work if isinstance(work, BatchScript) else None)
        site = await Site.ask(self._pbs, settings)
        submission = Submission(work, description, context, settings, site.server)
        asked = resources.request_settings(description, settings, *await site.node_request(description, settings))
        waits = await dependencies.after_ok(self._pbs, site.server, description.after_ok)
        return await asyncio.to_thread(submission.plan, site.array_size(submission.count), asked, waits)

    def pack_support(self, description: FullDescription) -> PackSupport:
        # Allocations are subjobs, and PBS lets no job wait for one of those.
        return PackSupport(has_dependencies=False, has_throttle=True)

    def judge_failure(self, errors: str) -> SubmitFailure:
        if _UNSENT.search(errors):
            return SubmitFailure.UNCLEAR if split_submit.HELD_NOTE in errors else SubmitFailure.UNSENT
        return SubmitFailure.UNCLEAR if _UNCLEAR.search(errors) else super().judge_failure(errors)

    async def read_submitted(self, context: SubmitContext, output: bytes) -> SubmitResult:
        text = output.decode(errors="replace")
        # A site's wrapper may print more than the id.
        ids = re.findall(r"^(\d+)(?:\[\])?\.\S+$", text, re.MULTILINE)
        if not (numbers := split_submit.arrays_in(text) or dict(enumerate(map(int, ids[-1:])))):
            raise SourceError("qsub printed no job id.")
        return await SubmittedJobs(self._pbs, context).result(numbers)

    async def find_submitted(self, context: SubmitContext) -> SubmitResult | None:
        jobs = SubmittedJobs(self._pbs, context)
        numbers = await split_submit.finish(self.tools, context, jobs, self.judge_failure)
        if numbers is None:
            numbers = await jobs.search()
        return await jobs.result(numbers) if numbers else None

    async def act(self, bulk: BulkAction) -> Mapping[str, ActionResult]:
        return await act_on_jobs(self._pbs, bulk)

    async def group_reruns(self, jobs: Sequence[OldJob]) -> RerunGroups:
        return await reruns.group_jobs(self.tools, self._pbs, jobs) if jobs else RerunGroups()

    async def plan_rerun(self, group: RerunGroup, context: SubmitContext) -> RerunPlan:
        assert isinstance(group, resubmission.PbsGroup)
        return await asyncio.to_thread(resubmission.plan, group, context, await self._pbs.server())

    async def retry_obstacles(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        return await reruns.obstacles(self._pbs, jobs) if jobs else {}

    async def list_nodes(self, description: FullDescription) -> list[Node]:
        settings = RequestSettings(description, None)
        site = await Site.ask(self._pbs, settings)
        return await site.nodes(description, settings, any_queue="-q" not in settings.all)

    async def explain_wait(self, job: Job) -> Analysis:
        # What keeps a subjob waiting is told of its array.
        id = values.array_of(job.job) or job.job
        if (attributes := await self._attributes(id)) is None:
            return Analysis(summary="It is not in PBS's queue.")
        summary = (await super().explain_wait(job)).summary
        if job.status is JobStatus.BLOCKED:
            summary = f"It waits for {attributes.get('depend', 'another job')}."
        elif start := values.moment(attributes.get("estimated.start_time") or attributes.get("Execution_Time")):
            summary += f" PBS expects it to start at {to_datetime(start):%Y-%m-%d %H:%M} UTC, or later."
        shown = ("job_state", "queue", "Hold_Types", "depend", "comment", "Resource_List.select")
        return Analysis(
            summary=summary, text="\n".join(f"{key} = {attributes[key]}" for key in shown if key in attributes)
        )

    async def sample_now(self, job: Job) -> Sample | None:
        attributes = await self._attributes(job.job) or {}
        wall, cpu = (values.seconds(attributes.get(f"resources_used.{name}")) for name in ("walltime", "cput"))
        memory, virtual = (values.size(attributes.get(f"resources_used.{name}")) for name in ("mem", "vmem"))
        if not (wall and memory):
            return None
        return Sample(
            time=datetime.now(UTC),
            memory_bytes=memory,
            virtual_bytes=virtual or None,
            cpu_cores=None if cpu is None else round(cpu / wall, 2),
            cpu_seconds=cpu,
        )

    async def locate_output(self, job: Job, stream: OutputStream) -> OutputLocation:
        path = self.known_output(job, stream)
        if path and job.status not in FINAL and job.status is not JobStatus.MISSING:
            attributes = await self._attributes(job.job)
            if attributes and output_paths.is_copied_at_end(attributes, stream):
                # A file that is at the path by now is another run's.
                peek = f"{{ echo {quote(_ON_NODE.format(path=path))} >&2; false; }}" if job.starts else "true"
                return OutputLocation(path, peek)
        return OutputLocation(path)

    async def _attributes(self, id: str) -> Attributes | None:
        return (await self._pbs.jobs([id], subjobs=False)).attributes.get(id)
