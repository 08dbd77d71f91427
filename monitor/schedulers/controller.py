"""The base class of a back end's controller, which submits jobs, acts on them and finds their output."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from msgspec.structs import replace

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
from monitor.model.errors import SourceError
from monitor.model.files import JobOutputs
from monitor.model.nodes import Node
from monitor.model.records import Job, Request
from monitor.model.reruns import OldJob, RerunGroup, RerunGroups, RerunPlan
from monitor.model.samples import Sample
from monitor.schedulers import allocation_jobs
from monitor.schedulers.tools import SchedulerTools

# How programs say that they gave up on an answer. A word that is part of a path does not count.
_NO_ANSWER = re.compile(
    r"(?<![\w/.-])(timed? ?out|no (reply|response|answer)|not responding|broken pipe|lost (the )?connection"
    r"|connection (was )?(lost|reset|closed|dropped|aborted))(?![\w/-]|\.\w)",
    re.IGNORECASE,
)


class OnlyQueueSearched(SourceError):
    """The queue has no job from a submit, but the history can't show that none has been and gone."""


class Controller:
    """Does what users ask of one scheduler. A subclass declares what it supports, and overrides only those methods.

    Whatever is not declared is refused before any method is called. Each method runs a bounded number of commands,
    and raises UsageError for bad input, or SourceError if the scheduler gives no usable answer.
    """

    # The fields of `JobDescription` that `plan_submit` honours, besides the command or file and the work folder.
    # None means that it can't submit. Otherwise it needs `plan_submit`, `read_submitted` and `find_submitted`.
    submit_fields: ClassVar[frozenset[str] | None] = None
    # The actions that `act` carries out.
    actions: ClassVar[frozenset[Action]] = frozenset()
    # The fields of `Request` that a release can change, and "reason" if the scheduler records one.
    action_fields: ClassVar[frozenset[str]] = frozenset()
    # The fields of `Request` that a rerun can change. None means that it can't run jobs again. Otherwise it needs
    # `group_reruns` and `plan_rerun`, besides what a submit needs.
    rerun_fields: ClassVar[frozenset[str] | None] = None
    # The fields of `JobDescription` and the submit options by which `list_nodes` filters.
    # None means that it can't list nodes.
    node_filters: ClassVar[frozenset[str] | None] = None

    def __init__(self, tools: SchedulerTools) -> None:
        self.tools = tools

    async def plan_submit(self, description: FullDescription, context: SubmitContext) -> SubmitPlan:
        """Returns the script that would submit the jobs. It changes nothing on the host."""
        raise NotImplementedError

    async def read_submitted(self, context: SubmitContext, output: bytes) -> SubmitResult:
        """Returns the jobs that the plan's script made, given its stdout. Raises SourceError if that names no job."""
        raise NotImplementedError

    async def find_submitted(self, context: SubmitContext) -> SubmitResult | None:
        """Searches for the jobs that carry the context's key, ended or not, after a submit that failed or was cut.

        None means that there are none. If only the queue could be searched for that, it raises OnlyQueueSearched.
        """
        raise NotImplementedError

    def judge_failure(self, errors: str) -> SubmitFailure:
        """Says, from the stderr of a plan's script that failed, whether its jobs may exist all the same."""
        return SubmitFailure.UNCLEAR if _NO_ANSWER.search(errors) or not errors.strip() else SubmitFailure.REFUSED

    async def group_reruns(self, jobs: Sequence[OldJob]) -> RerunGroups:
        """Looks up what is needed to reproduce these jobs, and groups them into as few submits as it can.

        They are the login's own, they have ended badly, no two have one id, and none is of a pack. It changes nothing.
        """
        raise NotImplementedError

    async def plan_rerun(self, group: RerunGroup, context: SubmitContext) -> RerunPlan:
        """Plans, as `plan_submit` does, a new try of each job of a group that `group_reruns` gave.

        `read_submitted` and `find_submitted` then serve it too, and must give its clusters in the same order. The
        files that `known_output` names for the old jobs are moved aside before the script runs.
        """
        raise NotImplementedError

    @classmethod
    def pack_fields(cls) -> frozenset[str]:
        """Returns the fields that a pack may have. There are none unless the scheduler takes tables."""
        fields = cls.submit_fields or frozenset()
        return fields | {*allocation_jobs.RUNNER_FIELDS, "env", "max_running"} if "each" in fields else frozenset()

    def pack_support(self, description: FullDescription) -> PackSupport:
        """Says what the scheduler does by itself for this pack. By default that is what it does for any table."""
        fields = self.submit_fields or frozenset()
        return PackSupport(has_dependencies="after_ok" in fields, has_throttle="max_running" in fields)

    async def plan_allocations(
        self, description: FullDescription, context: SubmitContext, new: NewAllocations
    ) -> SubmitPlan:
        """Plans, as `plan_submit` does, one job for each of some allocations of the pack with this description.

        The context's folder is not the pack's. By default the nodes must see both.
        """
        jobs = allocation_jobs.describe(description, context, new)
        plan = await self.plan_submit(replace(jobs, after_ok=[*jobs.after_ok, *new.after]), context)
        return allocation_jobs.with_script(plan, description, new)

    async def collect_results(self, allocations: Sequence[SubmittedAllocation]) -> None:
        """Brings to each pack's folder what these allocations have sent elsewhere. By default they write in place.

        An allocation that had ended before a call that raises nothing will add no more to its journal.
        """

    async def cut_off_allocations(self, allocations: Sequence[SubmittedAllocation]) -> list[SubmittedAllocation]:
        """Returns those of these unended allocations that may never see what is added to their pack's removals."""
        return []

    async def act(self, bulk: BulkAction) -> Mapping[str, ActionResult]:
        """Carries out an action, and returns the result for each job by its id and for each factory by its cluster."""
        raise NotImplementedError

    async def retry_obstacles(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        """Returns, by id, why a policy must leave some of these held or ended jobs alone. It changes nothing.

        Each is a clause such as "job 51 depends on it", "the scheduler retries it itself" or "Nextflow submitted it".
        """
        return {}

    async def raise_pending(self, jobs: Sequence[Job], request: Request) -> Sequence[str]:
        """Raises to this request the jobs that wait to start in the clusters of these jobs, and those yet to be made.

        It lowers no figure. It returns the id of each job, and the cluster of each factory, that it changed.
        """
        return []

    async def list_nodes(self, description: FullDescription) -> list[Node]:
        """Returns the nodes, in any state, that a job with this description could be given if they were free."""
        raise NotImplementedError

    async def explain_wait(self, job: Job) -> Analysis:
        """Says why a waiting job has not started. By default that is the reason from the last poll."""
        because = f": {job.reason.rstrip('.')}" if job.reason else ", and its scheduler does not say why"
        return Analysis(summary=f"It is {job.status}{because}.")

    async def sample_now(self, job: Job) -> Sample | None:
        """Asks the scheduler what a running job is using. None means that it has no figures, which is the default."""
        return None

    def known_output(self, job: Job, stream: OutputStream) -> str | None:
        """Returns the path of a job's stdout or stderr as of the last poll. It runs no command."""
        path: str | None = getattr(job, stream)
        return path

    async def locate_output(self, job: Job, stream: OutputStream) -> OutputLocation:
        """Says where a job's stdout or stderr is. By default that is the path from the last poll."""
        return OutputLocation(self.known_output(job, stream))

    async def list_outputs(self, jobs: Sequence[Job], may_change: bool) -> list[JobOutputs]:
        """Says where the files of each of these ended jobs are. By default they are its stdout and stderr.

        Only with `may_change` may it have the scheduler move them to where the login can read them.
        """
        known = self.known_output
        return [JobOutputs.of(job.workdir, known(job, "stdout"), known(job, "stderr")) for job in jobs]
