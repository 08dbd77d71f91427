"""Plans a pack: divides its tasks among allocations, and groups those by what they wait for."""

import itertools
from array import array
from collections.abc import Sequence

from monitor.model.control import FullDescription
from monitor.model.pack_plan import NOT_PLANNED, AllocationGroup, PackPlan, PackTasks, PlannedAllocation
from monitor.rules.packs import allocation_size
from monitor.rules.packs.dependency_order import related_rows
from monitor.rules.packs.placement import Draft, Placement
from monitor.rules.packs.table_tasks import read_tasks

# Past about this many submits, allocations wait for more than they need to, so that they can share a submit.
_PREFERRED_GROUPS = 32


def plan_pack(
    description: FullDescription,
    rows: Sequence[int] | None = None,
    first_number: int = 0,
    tasks: PackTasks | None = None,
) -> PackPlan:
    """Plans all of a pack's tasks, or only these rows. Raises UsageError if they can't run as it describes them.

    Blockers that are not among `rows` play no part. An earlier plan's `tasks` save reading the table again.
    It takes seconds for a large table, so call it in a thread.
    """
    tasks = tasks or read_tasks(description)
    rows = range(tasks.count) if rows is None else rows
    concurrency = allocation_size.concurrency(description)
    placement = Placement(tasks, description.pack, description.pack_time_seconds, concurrency)
    if tasks.blocker_rows:
        for related in related_rows(tasks, rows, description.table):
            placement.add_related(related)
    else:
        placement.add_independent(rows)
    groups, allocation_of = _numbered_groups(placement, tasks, first_number)
    allocations = [allocation for group in groups for allocation in group.allocations]
    longest = max((allocation.seconds or 0 for allocation in allocations), default=0)
    concurrency = min(concurrency, max((len(allocation.rows) for allocation in allocations), default=1))
    return PackPlan(
        description=allocation_size.with_request(description, concurrency, longest),
        tasks=tasks,
        concurrency=concurrency,
        groups=groups,
        allocation_of=allocation_of,
        warnings=" ".join(allocation_size.warnings(description, concurrency, longest)),
    )


def _numbered_groups(
    placement: Placement, tasks: PackTasks, first_number: int
) -> tuple[list[AllocationGroup], Sequence[int]]:
    """Numbers the allocations, level by level. Returns their groups, and the number of each row's allocation."""
    allocation_of = array("i", [NOT_PLANNED]) * tasks.count
    numbers, groups = itertools.count(first_number), []
    most_groups = max(1, _PREFERRED_GROUPS // max(1, len(placement.levels) - 1))
    for level, drafts in enumerate(placement.levels):
        by_waits = _by_waits(drafts, tasks, allocation_of, most_groups) if level else {(): drafts}
        for after, members in by_waits.items():
            allocations = [
                PlannedAllocation(number=next(numbers), rows=placement.in_start_order(draft), seconds=draft.seconds)
                for draft in members
            ]
            for allocation in allocations:
                for row in allocation.rows:
                    allocation_of[row] = allocation.number
            groups.append(AllocationGroup(allocations=allocations, after=after))
    return groups, allocation_of


def _by_waits(
    drafts: list[Draft], tasks: PackTasks, allocation_of: Sequence[int], most_groups: int
) -> dict[tuple[int, ...], list[Draft]]:
    """Groups one level's allocations by those of lower levels, the only ones with numbers yet, that they wait for."""
    groups: dict[tuple[int, ...], list[Draft]] = {}
    for_any: set[int] = set()
    for draft in drafts:
        waits = {allocation_of[blocker] for row in draft.rows for blocker in tasks.blockers(row)} - {NOT_PLANNED}
        for_any |= waits
        if len(groups) <= most_groups:
            groups.setdefault(tuple(sorted(waits)), []).append(draft)
    return groups if len(groups) <= most_groups else {tuple(sorted(for_any)): drafts}
