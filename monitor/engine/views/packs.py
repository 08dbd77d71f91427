"""Tells of the packs that a selector has tasks of: their allocations, and why their tasks wait."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from monitor.engine.control.packs.decisions import next_submit
from monitor.engine.ingest.allocation_reader import LATE_SECONDS
from monitor.engine.views.scope import Scope, read_jobs, without_status_and_time
from monitor.model import run_times
from monitor.model.allocations import PackSupport
from monitor.model.errors import NoMatch
from monitor.model.ids import id_order, is_pack_id
from monitor.model.packs import AllocationDetails, PackDetails, PackProgress, PackReport, is_task
from monitor.model.records import Job, Request
from monitor.model.responses import Summary
from monitor.model.run_times import last_host
from monitor.model.selector import IdPattern, Role, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import to_datetime
from monitor.rules.advice import pack_waits
from monitor.rules.verdicts.outcome import OVER
from monitor.schedulers.pack_files import UNFINISHED_EXIT_CODE
from monitor.store import open_packs, pack_queries, packs, queries
from monitor.store.database import Database
from monitor.store.packs import Pack

_UNENDED = tuple(status for status in JobStatus if status not in FINAL)


class WaitingPacks(NamedTuple):
    """The packs that have a selected task which has not ended."""

    progress: list[PackProgress]
    # The allocations that keep selected tasks waiting until somebody acts.
    held: list[Job]
    # The missing allocations, once every selected job that is not over waits for one of them.
    missing: Sequence[Job] = ()


async def summary_with_allocations(db: Database, selector: Selector, by: str | None) -> Summary:
    """Returns the summary of the selected jobs, and apart from it the allocations that go with the selector."""
    summary = await queries.summary(db, selector, by)
    if tasks := selector.whole_packs():
        allocations = replace(await pack_queries.with_rerun_packs(db, tasks), roles=(Role.ALLOCATION,))
        summary.allocations = (await queries.summary(db, allocations.with_earlier_tries())).counts or UNSET
    return summary


async def waiting_packs(db: Database, selector: Selector) -> WaitingPacks:
    """Returns how it stands with the allocations of the selected tasks that have not ended, whatever their status."""
    unended = replace(without_status_and_time(selector), statuses=_UNENDED)
    whole = set(await pack_queries.packs_in(db, tasks)) if (tasks := unended.whole_packs()) else set()
    named: set[tuple[str | None, str | None]] = set()
    if ids := tuple(each for each in selector.ids if is_pack_id(each.cluster) and not each.is_whole_pack):
        named = {(task.pack, task.allocation) async for task in read_jobs(db, replace(unended, ids=ids))}
    if not (pack_ids := whole | {str(pack) for pack, _ in named}):
        return WaitingPacks([], [])
    counts, held = await pack_queries.allocation_counts(db, pack_ids), defaultdict(list)
    if with_holds := [id for id in pack_ids if JobStatus.HELD in counts[id]]:
        async for job in _allocations_of(db, *with_holds, statuses=(JobStatus.HELD,)):
            if pack_waits.needs_a_person(job) and (job.pack in whole or (job.pack, job.job) in named):
                held[job.pack].append(job)
    progress, stalling = [], list[Job]()
    for id in sorted(pack_ids, key=lambda id: int(id[1:])):
        if pack := await packs.with_id(db, id):
            obstacles = [*pack_waits.hold_notes(held[id]), *([pack_waits.delay_note(pack.delay)] if pack.delay else [])]
            if JobStatus.MISSING in counts[id] and (missing := await _missing_allocations(db, id)):
                obstacles.append(pack_waits.missing_note(id, missing))
                stalling += missing if await _is_stalled(db, pack) else []
            note = pack_waits.queue_note(id, counts[id])
            progress.append(
                PackProgress(source=pack.source, pack=id, allocations=counts[id], obstacles=obstacles, queue_note=note)
            )
    all_held = sorted((job for jobs in held.values() for job in jobs), key=lambda job: id_order(job.job))
    is_stuck = stalling and await _are_all_in(db, unended, {str(job.pack) for job in stalling})
    return WaitingPacks(progress, all_held, stalling if is_stuck else ())


async def _missing_allocations(db: Database, id: str) -> list[Job]:
    """Returns the missing allocations that still have tasks, now that their journals have had time to show all."""
    numbers = await pack_queries.missing_allocations(db, id, time.time() - LATE_SECONDS)
    return await open_packs.jobs_of(db, id, sorted(numbers))


async def _is_stalled(db: Database, pack: Pack) -> bool:
    """Returns whether each of a pack's unsettled allocations is missing, or waits for one that is."""
    unsettled = await open_packs.unsettled(db, pack.id)
    if any(each.key and each.status is not JobStatus.MISSING for each in unsettled):
        return False
    return not next_submit(unsettled, pack.request.max_running, PackSupport(has_dependencies=False, has_throttle=False))


async def _are_all_in(db: Database, selector: Selector, pack_ids: set[str]) -> bool:
    """Returns whether all the selected jobs that are not over are tasks of these packs."""
    awaited = replace(selector, statuses=tuple(status for status in JobStatus if status not in OVER))
    tasks = replace(awaited, packs=tuple(IdPattern.of(None, id) for id in pack_ids))
    return (await queries.summary(db, awaited)).counts == (await queries.summary(db, tasks)).counts


async def awaits_post_run(db: Database, selector: Selector) -> bool:
    """Returns whether a pack that is selected as a whole has a running allocation with `--post-run` yet to end."""
    if not (tasks := selector.whole_packs()):
        return False
    running = replace(without_status_and_time(tasks), roles=(Role.ALLOCATION,), statuses=(JobStatus.RUNNING,))
    for id in await pack_queries.packs_in(db, running):
        if (pack := await packs.with_id(db, id)) and pack.request.post_run:
            return True
    return False


async def task_note(db: Database, job: Job) -> str | None:
    """Returns what a task that waits to start has to expect of its allocation. It is None for any other job."""
    if not (is_task(job) and job.status in pack_waits.WAITING and (pack := await packs.with_id(db, str(job.pack)))):
        return None
    allocation = await pack_queries.allocation_of(db, job)
    return pack_waits.task_note(job, allocation, pack.concurrency, pack.delay)


async def pack_details(db: Database, id: str) -> PackDetails:
    """Returns all that is known of a pack but its single tasks. Raises NoMatch if there is none with this id."""
    if not (pack := await packs.with_id(db, id)):
        raise NoMatch(f"There is no pack {id[:80]}. `jobtrail watch --once --by cluster` lists them all.")
    selector = Selector(ids=(IdPattern.of(pack.source, id),)).by_latest_try()
    request, context = pack.request, pack.context
    waiting = await waiting_packs(db, selector)
    return PackDetails(
        source=pack.source,
        pack=id,
        counts=(await queries.summary(db, selector)).counts,
        command=list(request.command or pack.command) or None,
        owner=context.user,
        batch=request.batch,
        submitted_at=to_datetime(context.time),
        workdir=context.workdir,
        folder=context.folder,
        concurrency=pack.concurrency,
        allocation_request=Request(**{name: getattr(request, name) for name in Request.__struct_fields__}),
        task_request=Request(
            cpus=request.task_cpus, memory_bytes=request.task_memory_bytes, wall_seconds=request.task_time_seconds
        ),
        allocations=await _allocation_details(db, pack),
        awaits_post_run=await awaits_post_run(db, selector),
        is_stalled=bool(waiting.missing),
        notes=[note for each in waiting.progress for note in each.notes],
    )


async def pack_reports(
    scope: Scope, selector: Selector, task_counts: Mapping[str, int], task_seconds: Mapping[str, float]
) -> list[PackReport]:
    """Returns a report's part on each pack, given how many of its tasks were selected and how long those ran."""
    db, reports = scope.db, []
    notes = {each.pack: each.notes for each in (await waiting_packs(db, selector)).progress} if task_counts else {}
    for id, count in task_counts.items():
        if not (pack := await packs.with_id(db, id)):
            continue
        statuses, seconds, core_seconds = Counter[str](), 0.0, 0.0
        async for job in _allocations_of(db, id):
            statuses[job.status.value] += 1
            held_for = run_times.slot_seconds(job, scope.present_for(job))
            seconds += held_for
            core_seconds += held_for * (job.request.cpus or pack.request.cpus or 1)
        is_measured = seconds > 0 and count == pack.task_count
        reports.append(
            PackReport(
                source=pack.source,
                pack=id,
                allocations=dict(statuses),
                replacements=sum(bool(each.replaces and each.job) for each in await packs.allocations(db, id)),
                core_seconds=core_seconds,
                # The scheduler's times are in whole seconds.
                filled=round(min(task_seconds[id] / (seconds * pack.concurrency), 1), 3) if is_measured else None,
                notes=notes.get(id, []),
            )
        )
    return reports


async def _allocation_details(db: Database, pack: Pack) -> list[AllocationDetails]:
    given = await pack_queries.tasks_given(db, pack.id)
    details, by_job = [], {}
    for each in await packs.allocations(db, pack.id):
        found = AllocationDetails(number=each.number, tasks=given.get(each.number, 0), replaces=list(each.replaces))
        found.detail = pack_waits.allocation_detail(each.stopped_for, is_dropped=each.is_settled and not each.key)
        details.append(found)
        found.job, by_job[each.job, each.submission] = each.job, found
    async for job in _allocations_of(db, pack.id):
        if listed := by_job.get((job.job, job.submission)):
            listed.status, listed.host = job.status.value, last_host(job)
            own = job.problem.summary if job.problem else job.reason
            listed.detail = (listed.detail if job.exit_code == UNFINISHED_EXIT_CODE else None) or own
    return details


def _allocations_of(db: Database, *ids: str, statuses: tuple[JobStatus, ...] = ()) -> AsyncIterator[Job]:
    patterns = tuple(IdPattern.of(None, id) for id in ids)
    return read_jobs(db, Selector(packs=patterns, roles=(Role.ALLOCATION,), statuses=statuses))
