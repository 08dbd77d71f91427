"""Submits the allocations of a pack that are due. Their key is committed first, and stands for the intent to submit."""

import asyncio
import contextlib
import itertools
import os
import secrets
import time
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from monitor.engine.control import after_ok, submit_once
from monitor.engine.control.packs import decisions
from monitor.engine.control.packs.task_lists import TaskLists
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_attempt import SubmitAttempt
from monitor.engine.control.submit_outcomes import SubmitOutcomes
from monitor.model.allocations import NewAllocations, PackSupport
from monitor.model.control import FullDescription, SubmitContext, SubmitPlan
from monitor.model.errors import NoMatch, SourceError, UsageError
from monitor.model.problems import Diagnosis, ProblemKind
from monitor.model.status import JobStatus
from monitor.model.tables import Table
from monitor.rules.advice.phrases import one_line, shorten
from monitor.rules.jobs.tasks import task_id
from monitor.rules.packs.placement import MAX_ALLOCATIONS
from monitor.schedulers.allocation_jobs import changed
from monitor.schedulers.pack_files import TaskSettings
from monitor.schedulers.row_scripts import marked_job
from monitor.store import open_packs, packs, param_tables, submit_records
from monitor.store.database import Database
from monitor.store.packs import Allocation, Pack
from monitor.store.submit_records import SubmitIntent

# Tasks fail when their allocations have been refused for this long, with none of the pack's in the queue to make room.
REFUSAL_SECONDS = 86400
# A submit waits for whole clusters rather than for more single jobs than this.
_MAX_JOBS_NAMED = 500


class AllocationSubmits:
    """The submits of one pack's allocations."""

    def __init__(self, db: Database, control: SourceControl, outcomes: SubmitOutcomes, pack: Pack) -> None:
        self._db, self._control, self._outcomes, self._pack = db, control, outcomes, pack
        self.lists = TaskLists(db, control.shell, pack)
        # What the scheduler has said besides, each sentence once.
        self.warnings: dict[str, None] = {}

    async def find_out(self) -> None:
        """Finds out what came of each submit that got no clear answer. Raises SourceError if that is still not known.

        The allocations of one that made no job are due again. If it was the pack's first, the pack is deleted.
        """
        db, pack = self._db, self._pack
        for key in await open_packs.keys_in_doubt(db, pack.id):
            async with self._outcomes.lock(key):
                if (intent := await submit_records.intent_with_key(db, key)) and not intent.over_at:
                    script = submit_once.was_never_started(intent.context, submit_once.claim_path(pack.context.folder))
                    if not (await self._control.shell.run(script, doing="the search for the submission")).code:
                        await submit_records.delete_intent(db, key)
                record = await self._outcomes.of_key(key)
            if not record:
                await self._set_key([each for each in await open_packs.unsettled(db, pack.id) if each.key == key], None)
        if not pack.is_accepted and await open_packs.submit_keys(db, pack.id):
            await self._accept()
        elif not pack.is_accepted:
            await self.give_up()

    async def give_up(self) -> None:
        """Deletes a pack of which nothing was submitted, with its folder if the host can be reached."""
        with contextlib.suppress(SourceError):
            await self._control.shell.run(submit_once.discard(self._pack.context), doing="rm")
        await self._db.commit([packs.pack_deletion(self._pack.id)])

    async def submit_due(self) -> None:
        """Makes every submit that is due. Raises UsageError if one is refused, and SourceError for other trouble."""
        db, pack = self._db, self._pack
        support = self._control.controller.pack_support(full_description(pack))
        while True:
            unsettled = await open_packs.unsettled(db, pack.id)
            if not (due := decisions.next_submit(unsettled, pack.request.max_running, support)):
                return
            if await open_packs.keys_in_doubt(db, pack.id):
                return
            # Fewer may fit under a cap on queued jobs.
            allocations = due.allocations[: pack.submit_limit]
            try:
                await self._submit(allocations, await self._ids(due.after, unsettled), support)
            except UsageError as error:
                if pack.is_accepted:
                    await self._note_refusal(allocations, unsettled, error)
                raise

    async def _submit(self, allocations: list[Allocation], after: list[str], support: PackSupport) -> None:
        db, control, pack = self._db, self._control, self._pack
        try:
            waited_for = await after_ok.unfinished_ids(db, control.source, pack.request.after_ok)
        except (UsageError, NoMatch):
            if not pack.is_accepted:
                raise
            summary = "a job that --after-ok names has not succeeded"
            return await self._end_tasks(
                allocations, Diagnosis(ProblemKind.DEPENDENCY, summary, summary), JobStatus.REMOVED
            )
        numbers = await self.lists.write([each.number for each in allocations], await self._settings(support))
        await self._settle(sorted({each.number for each in allocations}.difference(numbers)))
        if not numbers:
            return None
        context = submit_context(pack.context, await self._scheduler_time())
        new = NewAllocations(pack.context.folder, numbers, after)
        description = changed(full_description(pack), after_ok=waited_for)
        if pack.request.table_id:
            description.table = await param_tables.load(db, pack.request.table_id)
        plan = await plan_allocations(control, description, context, new)
        del description
        files = [f"{context.folder}/{name}" for name in plan.files]
        intent = SubmitIntent(
            source=pack.source, context=context, command=plan.command, began_at=time.time(), files=files
        )
        listed = set(numbers)
        allocations = [each for each in allocations if each.number in listed]
        await self._set_key(allocations, context.key)
        try:
            result, warnings = await SubmitAttempt(db, control, intent).run(plan)
        except (SourceError, UsageError):
            if not await submit_records.intent_with_key(db, context.key):
                await self._set_key(allocations, None)
            raise
        self.warnings[warnings] = None
        await self._outcomes.store(control.source, intent, result)
        return await self._accept()

    async def _accept(self) -> None:
        pack = self._pack
        if (old := pack.rerun) and not pack.is_accepted:
            links = [
                (task_id(old.pack, row), old.submission, task_id(pack.id, new)) for new, row in enumerate(old.rows)
            ]
            await self._control.source.link_tries(links, old.policy, pack.context.time)
        if not pack.is_accepted or pack.submit_limit:
            pack.is_accepted, pack.refused_since = True, None
            pack.submit_limit = min(pack.submit_limit * 2, MAX_ALLOCATIONS) if pack.submit_limit else None
            await self._db.commit([packs.pack_update(pack)])
        await self._control.source.packs.make_tasks(pack)

    async def _note_refusal(self, refused: list[Allocation], unsettled: list[Allocation], error: UsageError) -> None:
        pack, now = self._pack, time.time()
        pack.submit_limit = max(len(refused) // 2, 1)
        pack.refused_since = now if any(each.key for each in unsettled) else pack.refused_since or now
        await self._db.commit([packs.pack_update(pack)])
        if now - pack.refused_since >= REFUSAL_SECONDS:
            heading = "the scheduler keeps refusing its allocation"
            problem = Diagnosis(ProblemKind.CANNOT_START, heading, shorten(f"{heading}: {one_line(str(error))}"))
            await self._end_tasks(unsettled, problem, JobStatus.FAILED)

    async def _end_tasks(self, allocations: Sequence[Allocation], problem: Diagnosis, status: JobStatus) -> None:
        for allocation in allocations:
            await self._settle([allocation.number], problem, status)

    async def _settle(
        self, numbers: Sequence[int], problem: Diagnosis | None = None, status: JobStatus = JobStatus.REMOVED
    ) -> None:
        """Settles allocations that will never be submitted. Any tasks that they still have end with the problem."""
        if not numbers:
            return
        pack, tasks = self._pack, self._control.source.packs
        while len(unended := await tasks.close(pack, numbers)) < len(numbers):
            # Its tasks are still being made.
            await asyncio.sleep(1)
        if problem:
            await tasks.remove(pack, itertools.chain(*unended.values()), problem.summary, problem, status)
        settled = [replace(each, is_settled=True) for each in await packs.allocations(self._db, pack.id, numbers)]
        await self._db.commit(packs.allocation_writes(pack.source, settled))

    async def _set_key(self, allocations: Sequence[Allocation], key: str | None) -> None:
        await self._db.commit(
            packs.allocation_writes(self._pack.source, [replace(each, key=key) for each in allocations])
        )
        await self._control.source.tracker.expect_allocations()

    async def _ids(self, waited_for: Sequence[Allocation], unsettled: Sequence[Allocation]) -> list[str]:
        """Returns the ids by which the scheduler knows these allocations, or some more than these."""
        sizes, ids = Counter(each.key for each in unsettled), list[str]()
        for key in dict.fromkeys(each.key for each in waited_for):
            jobs = [each.job or "" for each in waited_for if each.key == key]
            if len(jobs) < sizes[key] and all(jobs) and len(ids) + len(jobs) <= _MAX_JOBS_NAMED:
                ids += jobs
            elif record := await submit_records.with_key(self._db, key or ""):
                ids += map(str, record.clusters)
        return ids

    async def _settings(self, support: PackSupport) -> TaskSettings:
        pack, request, description = self._pack, self._pack.request, full_description(self._pack)
        if request.table_id:
            description.table = Table(await param_tables.columns_of(self._db, request.table_id), b"")
        return TaskSettings(
            pack=pack.id,
            job=marked_job(description, request.command),
            concurrency=pack.concurrency,
            cpus=request.cpus or 0,
            memory_bytes=request.memory_bytes or 0,
            gpus=request.gpus or 0,
            task_cpus=request.task_cpus or 0,
            task_memory_bytes=request.task_memory_bytes or 0,
            task_wall_seconds=request.task_time_seconds or 0,
            sample_seconds=request.sample_seconds or 0,
            pre_run=request.pre_run,
            post_run=request.post_run,
            image=request.image if support.runner_uses_image else None,
        )

    async def _scheduler_time(self) -> float:
        result = await self._control.shell.run("date +%s", doing="date")
        if not result.output.strip().isdigit():
            raise SourceError(f"{self._pack.source} does not say what time it is.")
        return int(result.output) + self._control.source.scheduler.server.clock_offset


def full_description(pack: Pack) -> FullDescription:
    """Returns all that a pack was submitted with, apart from its table."""
    return FullDescription(**asdict(pack.request), given=pack.given, defaults=pack.defaults)


def submit_context(of_pack: SubmitContext, now: float) -> SubmitContext:
    """Returns the context for a new submit of a pack's allocations, whose folder is beside the pack's."""
    key = f"{of_pack.key[:48]}-{secrets.token_hex(4)}"
    return replace(of_pack, key=key, folder=f"{os.path.dirname(of_pack.folder)}/{key}", time=now)


async def plan_allocations(
    control: SourceControl, description: FullDescription, context: SubmitContext, new: NewAllocations
) -> SubmitPlan:
    """Plans a submit, with `max_running` only if the scheduler has to keep these allocations to it."""
    if len(new.numbers) <= (description.max_running or 0):
        description = changed(description, max_running=None)
    return await control.controller.plan_allocations(description, context, new)
