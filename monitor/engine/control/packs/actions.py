"""Turns an action on packs or tasks into one on allocations, or into a removal that the supervisor sees through."""

import asyncio
import os
import secrets
import time
from array import array
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from shlex import join, quote
from typing import Literal

from msgspec.structs import replace

from monitor.engine.control.packs.decisions import ranges_of
from monitor.engine.control.packs.selection import SelectedPack
from monitor.engine.control.packs.supervisor import PackSupervisor
from monitor.engine.control.select_jobs import SelectedJobs
from monitor.engine.control.source_control import SourceControl
from monitor.model.control import UNENDED, Action
from monitor.model.control_messages import ActionReport, ActionRequest, JobActionResult
from monitor.model.errors import NoMatch, SourceError, UsageError
from monitor.model.observations import Factory
from monitor.model.selector import IdPattern, Role, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.store import intents, open_packs, packs, queries, submit_records
from monitor.store.database import Database
from monitor.store.intents import Intent
from monitor.store.packs import Pack

Result = Literal["done", "planned", "skipped", "failed"]
# More tasks of a pack than this are reported together.
MAX_TASKS_NAMED = 1000
# How long the answer waits for tasks to stop. With a whole pack they are sure to, so it waits only to be up to date.
_TASKS_SECONDS = 60
_PACK_SECONDS = 10
_RECHECK_SECONDS = 0.25
_ROWS_AT_ONCE = 10_000


async def with_allocations(db: Database, action: Action, selector: Selector, selected: SelectedJobs) -> SelectedJobs:
    """Returns the selection with the allocations that the action is for, and only the packs to remove tasks from."""
    ids = {each.pack.id for each in selected.packs}
    if action is Action.REMOVE:
        if selector.ids or not ids:
            return selected
        # An allocation that happens to match too would take tasks with it that do not.
        jobs = {row: job for row, job in selected.jobs.items() if job.pack not in ids}
        own = [(each.pack.source, factory) for each in selected.packs for factory in await _factories(db, each.pack)]
        return selected._replace(jobs=jobs, factories=[each for each in selected.factories if each not in own])
    jobs, factories = dict(selected.jobs), list(selected.factories)
    for each in selected.packs if selector.ids else ():
        if each.names_tasks:
            raise _not_for_tasks(action, each.pack)
        pattern = IdPattern.of(each.pack.source, each.pack.id)
        statuses = selector.statuses or tuple(UNENDED)
        allocations = replace(
            selector, ids=(), sources=(), packs=(pattern,), roles=(Role.ALLOCATION,), statuses=statuses
        )
        jobs |= await submit_records.jobs(db, allocations)
        made_later = await _factories(db, each.pack) if each.rows is None else []
        factories += [pair for factory in made_later if (pair := (each.pack.source, factory)) not in factories]
    if not (jobs or factories):
        if selected.packs[0].rows is None:
            raise NoMatch(f"{selected.packs[0].pack.id} has no allocation in the queue. Nothing was done.")
        raise _not_for_tasks(action, selected.packs[0].pack)
    return SelectedJobs(jobs, factories, [])


class PackRemoval:
    """A user's removal of one pack, or of some of its tasks."""

    def __init__(
        self, db: Database, supervisor: PackSupervisor, control: SourceControl, request: ActionRequest
    ) -> None:
        self._db, self._supervisor, self._control, self._request = db, supervisor, control, request

    async def run(self, selected: SelectedPack) -> ActionReport:
        """Removes the selected tasks, or in a dry run says which it would."""
        pack, rows = selected.pack, selected.rows
        report = await self._remove_pack(pack) if rows is None else await self._remove_tasks(pack, rows)
        if self._request.clean and rows is not None:
            report.warnings = [
                f"The tasks of {pack.id} share their files, which only `remove --clean {pack.id}` deletes."
            ]
        elif self._request.clean:
            report.cleaned, report.warnings = await self._clean(pack)
        return report

    async def _remove_pack(self, pack: Pack) -> ActionReport:
        summary = await queries.summary(self._db, Selector(ids=(IdPattern.of(pack.source, pack.id),)))
        count = pack.task_count - sum(summary.counts.get(status, 0) for status in FINAL)
        if not await open_packs.is_open(self._db, pack.id):
            return ActionReport(jobs=[_entry(pack, pack.id, "skipped", "all of its tasks have ended")])
        entry = _entry(pack, pack.id, "planned", f"{_tasks(count)} and {'its' if count == 1 else 'their'} allocations")
        if not self._request.dry_run:
            entry.result = "done"
            await self._db.commit(intents.writes([self._intent(pack)]))
            try:
                # A submit that is under way is waited for, as its jobs must go too.
                async with self._supervisor.outcomes.lock(pack.context.key):
                    await self._supervisor.open(self._control, pack).carry_out_removals()
            except SourceError as error:
                entry.result, entry.detail = "failed", f"{str(error).rstrip('.')}. The daemon goes on trying"
            self._supervisor.see_to(pack)
            if entry.result == "done":
                seconds = _TASKS_SECONDS if self._request.clean else _PACK_SECONDS
                await _wait_while(lambda: open_packs.is_open(self._db, pack.id), seconds)
        return ActionReport(jobs=[entry], unmade=count)

    async def _remove_tasks(self, pack: Pack, rows: Sequence[int]) -> ActionReport:
        before = await self._ends(pack, rows)
        unended = array("i", (row for row, end in zip(rows, before, strict=True) if not end))
        if unended and not self._request.dry_run:
            intent = replace(self._intent(pack), submission=secrets.token_hex(8), rows=ranges_of(unended))
            await self._db.commit(intents.writes([intent]))
            self._supervisor.see_to(pack)

            async def is_under_way() -> bool:
                is_stored = any(each.id == intent.id for each in await intents.of_actor(self._db, pack.id))
                return is_stored and not self._control.source.is_down

            await _wait_while(is_under_way, _TASKS_SECONDS)
        after = before if self._request.dry_run else await self._ends(pack, rows)
        delay = (await packs.with_id(self._db, pack.id) or pack).delay
        pending = (
            f"{delay.rstrip('.') if delay else 'its allocation has not stopped it yet'}. The daemon goes on trying"
        )

        def result(before: JobStatus | None, after: JobStatus | None) -> tuple[Result, str | None]:
            if after is JobStatus.REMOVED and not before:
                return "done", None
            if after:
                return "skipped", f"it is {after}"
            return ("planned", None) if self._request.dry_run else ("failed", pending)

        results = map(result, before, after)
        if len(rows) <= MAX_TASKS_NAMED:
            entries = [_entry(pack, f"{pack.id}.{row}", *each) for row, each in zip(rows, results, strict=True)]
            return ActionReport(jobs=entries)
        entries = [
            _entry(pack, pack.id, kind, _tasks(count) + (f", each as {detail}" if detail else ""))
            for (kind, detail), count in Counter(results).items()
        ]
        return ActionReport(jobs=entries, unmade=len(unended))

    async def _ends(self, pack: Pack, rows: Sequence[int]) -> list[JobStatus | None]:
        """Returns the final status of each row's task, or None for one that has not ended."""
        ends: list[JobStatus | None] = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            ended = {
                each.row: each.status for each in await open_packs.task_states(self._db, pack.id, some, are_ended=True)
            }
            ends += map(ended.get, some)
        return ends

    async def _clean(self, pack: Pack) -> tuple[list[str], list[str]]:
        """Deletes the folders of a pack that has ended. Returns the pack's own if it was there, and any warnings."""
        if not self._request.dry_run and await open_packs.is_open(self._db, pack.id):
            return [], [f"The files of {pack.id} are kept, as its allocations have not all ended."]
        folder = pack.context.folder
        parent = os.path.dirname(folder)
        folders = [folder, *(f"{parent}/{key}" for key in await open_packs.submit_keys(self._db, pack.id))]
        deleting = f"printf '%s\\0' {join(folders)} | xargs -0 rm -rf -- || exit\nrmdir -- {quote(parent)} 2>/dev/null"
        script = f"[ -d {quote(folder)} ] && echo found\n{'' if self._request.dry_run else deleting}\nexit 0"
        try:
            result = await self._control.shell.run(script, doing="rm", timeout=600)
        except SourceError as error:
            return [], [f"Not every file was deleted: {error}"]
        if result.code:
            return [], [f"Not every file was deleted: {result.errors[:300]}"]
        return [folder] if result.output else [], []

    def _intent(self, pack: Pack) -> Intent:
        return Intent(
            source=pack.source, actor=pack.id, action=Action.REMOVE, target=pack.id, reason=self._request.reason
        )


async def _factories(db: Database, pack: Pack) -> list[Factory]:
    return [each for each in (await open_packs.factories(db, pack.id)).values() if each.open]


async def _wait_while(condition: Callable[[], Awaitable[bool]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while await condition() and time.monotonic() < deadline:
        await asyncio.sleep(_RECHECK_SECONDS)


def _entry(pack: Pack, job: str, result: Result, detail: str | None) -> JobActionResult:
    return JobActionResult(source=pack.source, job=job, result=result, detail=detail)


def _tasks(count: int) -> str:
    return f"{count:,} task{'s' * (count != 1)}"


def _not_for_tasks(action: Action, pack: Pack) -> UsageError:
    return UsageError(
        f"A task shares its allocation with others, so `{action}` can't act on it alone. Give the whole pack, "
        f"{pack.id}, or the allocation's own id, which `jobtrail show` gives for a task. `remove` does take tasks."
    )
