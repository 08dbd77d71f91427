"""Brings one pack up to date with what has become of its allocations. Each pass starts from the store alone."""

import asyncio
import itertools
from collections.abc import Collection

import structlog
from msgspec.structs import replace

from monitor.engine.control.intended_actions import carry_out
from monitor.engine.control.packs import decisions, replacement, task_removals
from monitor.engine.control.packs.allocation_submits import AllocationSubmits
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_outcomes import SubmitOutcomes
from monitor.model.control import Action, ActionResult, BulkAction
from monitor.model.errors import SourceError
from monitor.model.problems import ProblemKind
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.advice import factors
from monitor.store import intents, open_packs, packs
from monitor.store.database import Database
from monitor.store.intents import Intent
from monitor.store.packs import Allocation, Pack
from monitor.store.tasks import TaskStore
from monitor.store.writes import Write

# Where the scheduler records a reason, this one tells our removal of an allocation from a person's.
OWN_REASON = "its pack no longer needs this allocation"
_SETTLED_AT_ONCE = 100


class OpenPack:
    """One pack that has unsettled allocations. Whoever uses it holds the lock of the pack's key.

    Its methods raise SourceError if the host or the scheduler fails, and may be called again after that or a crash.
    """

    def __init__(self, db: Database, control: SourceControl, outcomes: SubmitOutcomes, pack: Pack) -> None:
        self.db, self.control, self.pack = db, control, pack
        self.submits = AllocationSubmits(db, control, outcomes, pack)
        self._tasks = control.source.packs

    async def settle_ended(self) -> bool:
        """Moves or ends the tasks of the allocations that have ended. Returns False if some must be tried again."""
        unsettled, stored = await open_packs.unsettled(self.db, self.pack.id), await self._intents()
        removal = next((each for each in stored if each.target == self.pack.id and not each.rows), None)
        over = [each for each in unsettled if each.status in FINAL or each.is_closed]
        factories = await open_packs.factories(self.db, self.pack.id)
        # One that is older than the pack has only the same id.
        abandoned = {key for key, each in factories.items() if each.abandoned and each.time >= self.pack.context.time}
        over += [each for each in unsettled if each.key in abandoned and not each.job]
        missing = [each.number for each in unsettled if each.status is JobStatus.MISSING]
        left = await TaskStore(self.db, self.pack).unended_rows(missing) if missing and not removal else {}
        # One that is missing may still run, so it is given up only if nothing of it would be submitted again.
        over += [each for each in unsettled if each.status is JobStatus.MISSING and not left.get(each.number)]
        over += [each for each in unsettled if removal and not each.key]
        numbers, is_done = sorted({each.number for each in over}), True
        for start in range(0, len(numbers), _SETTLED_AT_ONCE):
            some = numbers[start : start + _SETTLED_AT_ONCE]
            unended = await self._tasks.close(self.pack, some)
            is_done &= len(unended) == len(some)
            await self._settle(unended, {each.target: each for each in stored}, removal)
        return is_done

    async def carry_out_removals(self) -> bool:
        """Removes what users have asked to, and allocations that can't go on. Returns False if tasks are left."""
        stored = await self._intents()
        of_pack = [each for each in stored if each.target == self.pack.id]
        if removal := next((each for each in of_pack if not each.rows), None):
            await self._remove_allocations(removal, {each.target for each in stored if each.is_done})
            return True
        progress = await task_removals.advance(self.db, self.control, self.pack, of_pack)
        stuck = await open_packs.with_problems(self.db, self.pack.id, decisions.DEAD_ENDS)
        await self._withdraw({*stuck, *progress.in_the_way}, [each for each in stored if each.target != self.pack.id])
        await self.db.commit(progress.writes)
        return not progress.are_tasks_left

    async def _remove_allocations(self, removal: Intent, done: Collection[str]) -> None:
        """Removes all the allocations that are in the queue, or that a factory has yet to make.

        It leaves out the jobs and factories that are `done`. The store shows those as unended until the next poll.
        """
        unsettled, controller = await open_packs.unsettled(self.db, self.pack.id), self.control.controller
        factories = (await open_packs.factories(self.db, self.pack.id)).values()
        bulk = BulkAction(
            action=Action.REMOVE,
            jobs=await self._ready_for_removal([each for each in unsettled if each.job not in done]),
            factories=[each for each in factories if each.open and str(each.cluster) not in done],
            reason=removal.reason if "reason" in controller.action_fields else None,
        )
        if bulk.ids:
            results = await controller.act(bulk)
            removed = (id for id, result in results.items() if result.result == "done")
            await self.db.commit(intents.writes(replace(removal, target=id, is_done=True) for id in removed))
            self.control.source.schedule.request()
            _require_no_failure(results.values())

    async def _intents(self) -> list[Intent]:
        return await intents.of_actor(self.db, self.pack.id)

    async def _withdraw(self, numbers: Collection[int], stored: Collection[Intent]) -> None:
        """Removes these allocations so that they can be replaced, and gives up any such intent that is out of date."""
        undone = {each.target: each for each in stored if not each.is_done}
        if undone:
            unsettled = await open_packs.unsettled(self.db, self.pack.id)
            moved_on = [each.job for each in unsettled if each.status not in FINAL and each.number not in numbers]
            await self.db.commit(intents.deletions(undone[job] for job in moved_on if job in undone))
        done = {each.target for each in stored if each.is_done}
        allocations = await packs.allocations(self.db, self.pack.id, numbers) if numbers else []
        jobs = await self._ready_for_removal([each for each in allocations if each.job not in done])
        planned = [(self._intent_to_remove(job), job) for job in jobs]
        if results := await carry_out(self.db, self.control, planned, stored):
            self.control.source.schedule.request()
            _require_no_failure(results.values())

    async def _ready_for_removal(self, allocations: Collection[Allocation]) -> list[Job]:
        """Returns the unended jobs of these allocations, after fetching the results that would be deleted with them."""
        unended = [each for each in allocations if each.status not in FINAL]
        if submitted := await task_removals.submitted(self.db, self.pack, unended):
            await self.control.controller.collect_results(submitted)
        return [each.job for each in submitted]

    def _intent_to_remove(self, job: Job) -> Intent:
        kind = ProblemKind(job.problem.kind) if job.problem else None
        return Intent(
            source=job.source,
            actor=self.pack.id,
            action=Action.REMOVE,
            target=job.job,
            submission=job.submission,
            reason=OWN_REASON,
            problem=kind if (job.status, kind) in decisions.DEAD_ENDS else None,
        )

    async def _settle(
        self, unended: dict[int, list[int]], by_target: dict[str, Intent], removal: Intent | None
    ) -> None:
        db, pack, source = self.db, self.pack, self.control.source
        jobs = {job.job: job for job in await open_packs.jobs_of(db, pack.id, unended)}
        if pack.request.after_ok and any(job.starts for job in jobs.values()):
            # They have succeeded, and may be forgotten by the time of a replacement.
            pack.request.after_ok = []
            await db.commit([packs.pack_update(pack)])
        records_reasons, writes = "reason" in self.control.controller.action_fields, list[Write]()
        for allocation in await packs.allocations(db, pack.id, unended):
            rows, job = unended.pop(allocation.number), jobs.get(allocation.job or "")
            intent = by_target.get(allocation.job or "")
            settled = packs.allocation_writes(source.name, [replace(allocation, is_settled=True)])
            settled += intents.deletions(filter(None, [intent]))
            if rows and removal:
                await self._tasks.remove(pack, rows, task_removals.reason_of(removal))
            elif rows and not job:
                await self._tasks.remove(pack, rows, "its allocation was removed before it was made")
            elif rows and job and decisions.was_cancelled(job, intent, source.config.backend.problems, records_reasons):
                await self._tasks.remove(pack, rows, f"its allocation {job.job} was removed")
            elif rows and job:
                await self._replace(allocation, job, intent, rows, settled)
                continue
            writes += settled
        await db.commit(writes)

    async def _replace(
        self, allocation: Allocation, job: Job, intent: Intent | None, rows: list[int], writes: list[Write]
    ) -> None:
        db, pack = self.db, self.pack
        [allocation] = await packs.allocations(db, pack.id, [allocation.number], with_rows=True)
        kind, summary = decisions.cause_of_end(allocation, job, intent)
        starts = await open_packs.starts_of_unended(db, pack.id, allocation.number)
        has_run, request = bool(job.starts or job.started_at), factors.current_request(job)
        ending = replacement.Ending(allocation, kind, job.job, summary, has_run, rows, starts, request)
        completed = await open_packs.completed_count(db, pack.id)
        pack.ends_since_success = 0 if completed > pack.completed_count else pack.ends_since_success + 1
        pack.completed_count, blockers = completed, await self.submits.lists.blockers()
        facts = replacement.PackFacts(pack.concurrency, blockers, completed > 0, pack.ends_since_success)
        numbers = itertools.count(await open_packs.next_number(db, pack.id))
        settlement = await asyncio.to_thread(replacement.settle, ending, facts, numbers)
        if settlement.failed:
            problem = settlement.problem
            await self._tasks.remove(pack, settlement.failed, problem.summary, problem, JobStatus.FAILED)
        await self._tasks.move(pack, settlement.replacements, [*writes, packs.pack_update(pack)])
        left = len(rows) - len(settlement.failed)
        structlog.get_logger().info("an allocation ended early", pack=pack.id, job=job.job, why=summary, tasks=left)


def _require_no_failure(results: Collection[ActionResult]) -> None:
    if failure := next((each for each in results if each.result == "failed"), None):
        raise SourceError(f"An allocation could not be removed: {failure.detail}")
