"""The plan of a pack: which of its tasks each allocation runs, and which allocations wait for which."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from monitor.model.control import FullDescription

NOT_PLANNED = -1


class PackTasks(Struct, frozen=True, kw_only=True):
    """What planning needs to know of a pack's table, in arrays that take a few bytes for each row."""

    count: int
    # How many seconds each row's task takes. It is empty without an estimate.
    estimates: Sequence[float] = ()
    # The blockers of all rows, one row's after another's, and where each row's begin and the last one's end.
    # Both are empty if no row has a blocker.
    blocker_rows: Sequence[int] = ()
    blocker_starts: Sequence[int] = ()

    def blockers(self, row: int) -> Sequence[int]:
        """Returns the rows that must succeed before this one, each once."""
        starts = self.blocker_starts
        return self.blocker_rows[starts[row] : starts[row + 1]] if starts else ()


class PlannedAllocation(Struct, frozen=True, kw_only=True):
    """The tasks that one allocation is to run."""

    number: int
    # In the order in which to start them, which has each after those of its blockers that are here.
    rows: Sequence[int]
    # How long they take it, if there is an estimate.
    seconds: float | None = None


class AllocationGroup(Struct, frozen=True, kw_only=True):
    """Allocations that wait for the same others, so that one submit can make them all. Their numbers have no gap."""

    allocations: list[PlannedAllocation]
    # The numbers, in order, of the allocations that they wait for. All are in earlier groups.
    after: Sequence[int] = ()


class PackPlan(Struct, frozen=True, kw_only=True):
    """How a pack's tasks, or some of them, are divided among allocations."""

    # With the cores, memory and time of an allocation filled in, where they follow from those of the tasks.
    description: FullDescription
    tasks: PackTasks
    # How many tasks run at once in an allocation.
    concurrency: int
    groups: list[AllocationGroup]
    # For each row of the table, the number of its allocation, or NOT_PLANNED.
    allocation_of: Sequence[int]
    # Sentences about what may not go as the user expects.
    warnings: str = ""

    def allocations(self) -> Iterator[PlannedAllocation]:
        """Yields the allocations of all groups, in the order of their numbers."""
        return (allocation for group in self.groups for allocation in group.allocations)
