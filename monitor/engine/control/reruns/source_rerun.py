"""Runs some of one source's jobs again, in two steps: plan every submit, which changes nothing, and then make them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from monitor.engine.control import stderr_keeper
from monitor.engine.control.packs.submit import PackSubmitter
from monitor.engine.control.reruns import awaited, job_groups, old_output, pack_tasks
from monitor.engine.control.reruns.job_groups import GroupRerun
from monitor.engine.control.reruns.origins import add_origins
from monitor.engine.control.reruns.pack_tasks import PackRerun
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_errors import UnclearSubmit, UnusableWorkdir
from monitor.engine.control.submit_outcomes import SubmitOutcomes
from monitor.hosts.host import fetch_login_info
from monitor.model.control import flag_name
from monitor.model.errors import SourceError, UsageError
from monitor.model.ids import ClusterId
from monitor.model.packs import is_allocation, is_task
from monitor.model.records import Job, Request
from monitor.model.reruns import ENDED_BADLY, OldJob, RerunResult
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.rules.advice.factors import changed_figures
from monitor.store import open_packs, packs, reruns, submit_records
from monitor.store.database import Database

ALREADY_RERUN = "it has been rerun already"
# A job, and the figures of its request that are to change.
Wanted = tuple[Job, Request]


class SourceRerun:
    """One request to run jobs again. Its user holds the source's lock for reruns from `plan` until `submit` returns."""

    def __init__(
        self,
        db: Database,
        outcomes: SubmitOutcomes,
        pack_submitter: PackSubmitter,
        control: SourceControl,
        policy: str | None,
    ) -> None:
        self._db, self._outcomes, self._pack_submitter = db, outcomes, pack_submitter
        self._control, self._policy, self._source = control, policy, control.source.name
        self._planned: list[GroupRerun | PackRerun] = []
        self._other_outputs: dict[str, list[str]] = {}
        # By the jobs' ids.
        self.results: dict[str, RerunResult] = {}
        self.new_clusters: list[ClusterId] = []
        # Each sentence once.
        self.warnings: dict[str, None] = {}

    async def plan(self, wanted: Sequence[Wanted]) -> None:
        """Gives each job a result, which is "planned" for one that `submit` would run. No two may have one id."""
        for job, _ in wanted:
            if reason := reason_to_skip(job):
                self.results[job.job] = RerunResult("skipped", reason)
        try:
            for step in (self._settle_earlier, self._leave_out_rerun, self._leave_out_others, self._plan_submits):
                if left := [each for each in wanted if each[0].job not in self.results]:
                    await step(left)
        except SourceError as error:
            self._give_up([job for job, _ in wanted if job.job not in self.results], error)

    async def submit(self) -> None:
        """Keeps the old output and makes the planned submits. It goes on after one that is refused."""
        if not (planned := list(self._planned)):
            return
        await stderr_keeper.wait_until_kept(self._db, [self._control.source], Selector())
        try:
            jobs = [job for each in planned for job in each.jobs]
            await old_output.move_aside(self._db, self._control, jobs, self._other_outputs)
            while planned:
                try:
                    await self._submit(planned[0])
                except UsageError as error:
                    self._give_up(planned[0].jobs, error)
                del planned[0]
        except (SourceError, UsageError) as error:
            self._give_up([job for each in planned for job in each.jobs], error)

    async def _submit(self, planned: GroupRerun | PackRerun) -> None:
        if isinstance(planned, PackRerun):
            clusters, warnings = await planned.submit(self._pack_submitter, self._outcomes, self._policy)
        else:
            clusters, warnings = await planned.submit(self._outcomes, self._policy)
        self.new_clusters += clusters
        self.warnings |= dict.fromkeys(filter(None, [warnings]))
        next_tries = await reruns.next_tries(self._db, self._source, planned.jobs)
        for job in planned.jobs:
            self.results[job.job] = RerunResult("done", None, next_tries[job.job].id if job.job in next_tries else None)

    async def _settle_earlier(self, wanted: Sequence[Wanted]) -> None:
        """Finds out what came of each earlier rerun of any of these jobs that got no clear answer."""
        db, jobs = self._db, {(job.job, job.submission): job for job, _ in wanted}
        for intent in await submit_records.intents(db):
            tries = intent.rerun.tries if intent.rerun and intent.source == self._source else ()
            if in_doubt := [job for each in tries if (job := jobs.get((each.old_id, each.old_submission)))]:
                try:
                    await job_groups.find_out(db, self._control, self._outcomes, intent)
                except SourceError as error:
                    self._give_up(in_doubt, error)
        old_packs = {job.pack for job in jobs.values() if job.pack}
        for id in await open_packs.summaries(db, self._source) if old_packs else ():
            pack = await packs.with_id(db, id)
            if pack and pack.rerun and pack.rerun.pack in old_packs and not pack.is_accepted:
                async with self._outcomes.lock(pack.context.key):
                    await self._pack_submitter.earlier(pack.context.key, {self._source: self._control.source})

    async def _leave_out_rerun(self, wanted: Sequence[Wanted]) -> None:
        for id, new in (await reruns.next_tries(self._db, self._source, (job for job, _ in wanted))).items():
            is_ours = self._policy is not None and new.policy == self._policy
            skipped = RerunResult("skipped", ALREADY_RERUN, new.id)
            self.results[id] = RerunResult("done", None, new.id) if is_ours else skipped

    async def _leave_out_others(self, wanted: Sequence[Wanted]) -> None:
        """Leaves out the jobs that are not the login's own, and those that ask for what the scheduler can't change."""
        user, controller = (await fetch_login_info(self._control.shell)).user, self._control.controller
        for job, request in wanted:
            fields = controller.pack_fields() if is_task(job) else controller.rerun_fields
            if job.owner is None:
                self.results[job.job] = RerunResult("failed", "no poll has shown whose it is, or what it ran")
            elif job.owner != user:
                self.results[job.job] = RerunResult("skipped", f"it belongs to {job.owner}")
            elif fields is None:
                self.results[job.job] = RerunResult("failed", "its scheduler's back end has no `rerun`")
            elif lacking := [flag_name(name) for name in changed_figures(request) if name not in fields]:
                self.results[job.job] = RerunResult("failed", f"its scheduler's `rerun` has no {lacking[0]}")

    async def _plan_submits(self, wanted: Sequence[Wanted]) -> None:
        by_pack = defaultdict(list)
        for job, request in wanted:
            by_pack[job.pack].append((job, request))
        for id, members in by_pack.items():
            try:
                await (self._plan_tasks(id, members) if id else self._plan_jobs(members))
            except UsageError as error:
                self._give_up([job for job, _ in members if job.job not in self.results], error)

    async def _plan_jobs(self, wanted: Sequence[Wanted]) -> None:
        jobs = [OldJob(job=job, request=request) for job, request in wanted]
        await add_origins(self._db, self._source, jobs)
        found = await self._control.controller.group_reruns(jobs)
        if waiting := await awaited.not_ready(self._db, self._source, found.awaited, {job.job for job, _ in wanted}):
            self.results |= {id: RerunResult("skipped", why) for id, why in waiting.items()}
            if not (jobs := [each for each in jobs if each.job.job not in waiting]):
                return
            found = await self._control.controller.group_reruns(jobs)
        self._other_outputs |= found.other_outputs
        self.results |= {id: RerunResult("failed", why) for id, why in found.missing.items()}
        self.results |= {id: RerunResult("skipped", why) for id, why in found.skipped.items()}
        self.warnings |= dict.fromkeys(found.warnings)
        for group in found.groups:
            try:
                self._add(await GroupRerun.plan(self._control, group))
            except UsageError as error:
                self._give_up((each.job for each in group.jobs), error)

    async def _plan_tasks(self, id: str, wanted: Sequence[Wanted]) -> None:
        if not (pack := await packs.with_id(self._db, id)):
            raise UsageError(f"The record of its pack {id} is no longer in the store.")
        # A task that is left out holds up those that wait for it.
        while missing := await pack_tasks.unmet_blockers(self._db, pack, [task for task, _ in wanted]):
            self.results |= {id: RerunResult("failed", why) for id, why in missing.items()}
            wanted = [each for each in wanted if each[0].job not in missing]
        if wanted:
            self._add(await PackRerun.plan(self._db, self._pack_submitter, self._control, pack, wanted))

    def _add(self, planned: GroupRerun | PackRerun) -> None:
        self._planned.append(planned)
        self.results |= dict.fromkeys((job.job for job in planned.jobs), RerunResult("planned"))

    def _give_up(self, jobs: Iterable[Job], error: Exception) -> None:
        """Records an error as these jobs' result. It drops the advice to give flags that only `submit` has."""
        if isinstance(error, UnclearSubmit):
            error.key = None
        detail = error.problem if isinstance(error, UnusableWorkdir) else str(error)
        result = RerunResult("unknown" if isinstance(error, SourceError) else "failed", detail.rstrip("."))
        self.results |= dict.fromkeys((job.job for job in jobs), result)


def reason_to_skip(job: Job) -> str | None:
    """Says why a job is not one to run again, if its own record shows that."""
    if job.status not in ENDED_BADLY:
        return f"it is {job.status}" + (", so `release` is what lets it go on" if job.status is JobStatus.HELD else "")
    return "it is an allocation, and its pack's tasks are what can be rerun" if is_allocation(job) else None
