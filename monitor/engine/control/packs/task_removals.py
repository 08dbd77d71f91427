"""Sees through a user's removal of some tasks. None is marked removed while a runner may still start it."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from shlex import quote
from typing import NamedTuple

from msgspec.structs import replace

from monitor.engine.control.packs.decisions import ranges_of
from monitor.engine.control.source_control import SourceControl, refresh
from monitor.hosts.programs import first_line
from monitor.model.allocations import SubmittedAllocation
from monitor.model.errors import SourceError
from monitor.model.status import JobStatus
from monitor.rules.verdicts.outcome import OVER
from monitor.schedulers.pack_files import REMOVALS_NAME, removal_line
from monitor.store import intents, open_packs, packs
from monitor.store.database import Database
from monitor.store.intents import Intent
from monitor.store.packs import Allocation, Pack
from monitor.store.writes import Write

_POLL_SECONDS = 30
_ROWS_AT_ONCE = 10_000
_NOT_RUNNING = (None, JobStatus.IDLE, JobStatus.HELD, JobStatus.BLOCKED, JobStatus.MISSING)


def reason_of(intent: Intent) -> str:
    """Returns the reason that the tasks of a user's removal get."""
    return f"removed by its owner: {intent.reason}" if intent.reason else "removed by its owner"


class Progress(NamedTuple):
    """What is left to do for some removals."""

    # The allocations that have to be removed for them, and what to commit once that is done.
    in_the_way: set[int]
    writes: list[Write]
    are_tasks_left: bool


async def advance(db: Database, control: SourceControl, pack: Pack, removals: Sequence[Intent]) -> Progress:
    """Does what can be done now for these removals."""
    in_the_way, writes, are_tasks_left = set[int](), list[Write](), False
    for intent in removals:
        rows, is_told = await _unended_rows(db, pack, intent), intent.is_done
        queued = [each for each in await packs.allocations(db, pack.id, rows) if each.key]
        for number in rows.keys() - {each.number for each in queued}:
            await control.source.packs.remove(pack, rows.pop(number), reason_of(intent))
        if (
            queued
            and not is_told
            and set(await open_packs.keys_in_doubt(db, pack.id)).isdisjoint(each.key for each in queued)
        ):
            await _tell_runners(control, pack, itertools.chain(*rows.values()), reason_of(intent))
            idle = await _not_running(db, control, queued)
            unended = await submitted(db, pack, [each for each in queued if each.status not in OVER])
            cut_off = {each.number for each in await control.controller.cut_off_allocations(unended)}
            for number in idle - cut_off:
                await control.source.packs.remove(pack, rows.pop(number), reason_of(intent))
            in_the_way |= cut_off | {each for each in idle if not await open_packs.has_unended_task(db, pack.id, each)}
            is_told = True
        left = replace(intent, rows=ranges_of(sorted(itertools.chain(*rows.values()))), is_done=is_told)
        writes += intents.deletions([intent]) if not left.rows else intents.writes([left] * (left != intent))
        are_tasks_left |= bool(left.rows)
    return Progress(in_the_way, writes, are_tasks_left)


async def submitted(db: Database, pack: Pack, allocations: Sequence[Allocation]) -> list[SubmittedAllocation]:
    """Returns those of these allocations that have a job, as a controller takes them."""
    numbers = {each.job: each.number for each in allocations}
    jobs = await open_packs.jobs_of(db, pack.id, numbers.values())
    context = pack.context
    return [
        SubmittedAllocation(job, numbers[job.job], context.folder, context.workdir)
        for job in jobs
        if job.job in numbers
    ]


async def _unended_rows(db: Database, pack: Pack, intent: Intent) -> dict[int, "array[int]"]:
    """Returns the intent's rows whose tasks have not ended, by the numbers of their allocations."""
    rows = array("i", (row for first, last in intent.rows for row in range(first, last + 1)))
    found: dict[int, array[int]] = defaultdict(lambda: array("i"))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        for task in await open_packs.task_states(db, pack.id, rows[start : start + _ROWS_AT_ONCE], are_ended=False):
            found[task.allocation].append(task.row)
    return found


async def _tell_runners(control: SourceControl, pack: Pack, rows: Iterable[int], reason: str) -> None:
    path = f"{pack.context.folder}/{REMOVALS_NAME}"
    result = await control.shell.run(f"cat >>{quote(path)}", doing="cat", data=removal_line(rows, reason))
    if result.code:
        raise SourceError(f"Can't tell the allocations which tasks to remove: {first_line(result.errors)}.")


async def _not_running(db: Database, control: SourceControl, allocations: list[Allocation]) -> set[int]:
    """Returns the numbers of those that a new poll shows to have no runner. A later one reads the removals first."""
    source, numbers = control.source, [each.number for each in allocations]
    if not any(each.status in _NOT_RUNNING for each in allocations):
        return set()
    if not await refresh([source], _POLL_SECONDS) or source.is_down:
        raise SourceError(f"{source.name} does not say which allocations have started.")
    # An earlier attempt may have finished some of the tasks.
    await source.packs.read_journals()
    return {
        each.number for each in await packs.allocations(db, allocations[0].pack, numbers) if each.status in _NOT_RUNNING
    }
