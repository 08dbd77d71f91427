"""Decides which of a pack's allocations to remove and to submit, and who removed one. It has no I/O and no clock."""

import itertools
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from monitor.model.allocations import PackSupport
from monitor.model.problems import ProblemKind
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.advice.phrases import one_line
from monitor.rules.advice.problem_table import ProblemTable
from monitor.store.intents import Intent
from monitor.store.packs import Allocation

# Allocations that wait for others are submitted ahead only while a pack has fewer submits than this in the queue.
MAX_QUEUED_SUBMITS = 100
# An allocation with one of these problems would stay in the queue for ever, so it is removed and replaced.
DEAD_ENDS = {
    (JobStatus.HELD, ProblemKind.OUT_OF_TIME),
    (JobStatus.HELD, ProblemKind.OUT_OF_MEMORY),
    (JobStatus.BLOCKED, ProblemKind.DEPENDENCY),
}
_MAX_RANGES = 32


class Submit(NamedTuple):
    """Allocations to submit together, and those in the queue whose end the scheduler is to make them wait for."""

    allocations: list[Allocation]
    after: list[Allocation]


def next_submit(unsettled: Sequence[Allocation], max_running: int | None, support: PackSupport) -> Submit | None:
    """Returns the next submit that is due, given a pack's unsettled allocations in the order of their numbers."""
    queued = [each for each in unsettled if each.key]
    waiting = [each for each in unsettled if not each.key]
    live = _lineage(unsettled)
    ready = [each for each in waiting if not _any_within(live, each.after)]
    room = len(waiting)
    # The scheduler's own throttle keeps only one submit to the limit.
    if max_running and (queued or not support.has_throttle):
        room = max(max_running - len(queued), 0)
    # A replacement is never submitted ahead, so none can start in vain twice.
    ahead = [each for each in waiting if not each.replaces] if support.has_dependencies else []
    if ready and (len(ready) <= room or not ahead):
        return Submit(ready[:room], []) if room else None
    if ahead and len({each.key for each in queued}) < MAX_QUEUED_SUBMITS:
        group = list(itertools.takewhile(lambda each: each.after == ahead[0].after, ahead))
        blockers = [each for each in unsettled if _any_within([*each.replaces, each.number], group[0].after)]
        after = blockers if len(group) <= room else queued
        is_capped = len(group) <= room or support.has_throttle
        if is_capped and all(each.key and each.status not in FINAL for each in blockers + after):
            return Submit(group, after)
    return Submit(ready[:room], []) if ready and room else None


def was_cancelled(job: Job, intent: Intent | None, problems: ProblemTable, records_reasons: bool) -> bool:
    """Returns whether a person removed an allocation's job. `intent` is our own to remove it, if there is one.

    In doubt it was a person, since work that somebody stopped must not start again.
    """
    if job.status is not JobStatus.REMOVED:
        return False
    reason, hold = one_line(job.reason or ""), job.hold_before_removal
    if intent and (intent.is_done or not (records_reasons and reason) or (intent.reason or "") in reason):
        return False
    if hold and problems.read(one_line(hold.reason or ""), hold.code, hold.subcode).kind is ProblemKind.BY_USER:
        return True
    return not reason or problems.read(reason, None, None).kind is ProblemKind.BY_USER


def cause_of_end(allocation: Allocation, job: Job, intent: Intent | None) -> tuple[ProblemKind | None, str]:
    """Returns why a closed allocation left tasks unfinished, as a kind and in words. No kind means no fault."""
    kind = ProblemKind(job.problem.kind) if job.problem else ProblemKind.OTHER
    summary = job.problem.summary if job.problem else f"{job.status}, with tasks left"
    if intent and job.status is JobStatus.REMOVED:
        return intent.problem, summary
    if allocation.stopped_for == "deadline":
        return ProblemKind.OUT_OF_TIME, "its time was up"
    if allocation.stopped_for == "blocked":
        return ProblemKind.DEPENDENCY, "the tasks that these wait for had not ended"
    if kind is ProblemKind.EXIT_CODE and (allocation.stopped_for == "signal" or (job.exit_code or 0) > 128):
        return ProblemKind.SIGNAL, "it was ended by a signal"
    return kind, summary


def ranges_of(ascending: Iterable[int]) -> list[tuple[int, int]]:
    """Returns the first and the last of each run of consecutive numbers."""
    ranges: list[tuple[int, int]] = []
    for number in ascending:
        if ranges and number == ranges[-1][1] + 1:
            ranges[-1] = ranges[-1][0], number
        else:
            ranges.append((number, number))
    return ranges


def waited_ranges(ascending: Sequence[int]) -> list[tuple[int, int]]:
    """Returns `Allocation.after` for these numbers. Rather than grow long, it also takes in those between them."""
    ranges = ranges_of(ascending)
    return ranges if len(ranges) <= _MAX_RANGES else [(ascending[0], ascending[-1])]


def _lineage(allocations: Iterable[Allocation]) -> list[int]:
    """Returns, in order, the numbers of these allocations and of all that they replace."""
    return sorted({number for each in allocations for number in (*each.replaces, each.number)})


def _any_within(ascending: Sequence[int], ranges: Iterable[tuple[int, int]]) -> bool:
    return any(bisect_left(ascending, first) < bisect_left(ascending, last + 1) for first, last in ranges)
