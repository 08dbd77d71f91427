"""Puts each task of a pack into an allocation, within the limits on an allocation's tasks and time.

An allocation has a level, and waits only for allocations of lower levels, so that they can never wait in a cycle.
"""

import math
from array import array
from bisect import bisect_right, insort
from collections.abc import Iterable, Sequence

from monitor.model.errors import UsageError
from monitor.model.pack_plan import NOT_PLANNED, PackTasks

MAX_ALLOCATIONS = 100_000
MAX_LEVELS = 10_000
# How many of a level's latest allocations are tried before a new one is made.
_TRIED = 8
# A sum of fractions of a second may come out a little over its true value.
_ROUNDING_SECONDS = 1e-6


class Draft:
    """An allocation that is being filled."""

    __slots__ = ("index", "lanes", "level", "rows")

    def __init__(self, index: int, level: int) -> None:
        self.index, self.level = index, level
        self.rows = array("i")
        # A lane runs one task after another. These are the times, in order, at which those in use become free.
        self.lanes = array("d")

    @property
    def seconds(self) -> float | None:
        """How long its tasks take, if they have estimates."""
        return self.lanes[-1] if self.lanes else None


class Placement:
    """The allocations of a pack, as its tasks are added to them."""

    def __init__(self, tasks: PackTasks, most_tasks: int | None, most_seconds: int | None, concurrency: int) -> None:
        self.levels: list[list[Draft]] = []
        self._tasks, self._concurrency = tasks, concurrency
        self._most_tasks = most_tasks or tasks.count
        self._most_seconds = (most_seconds or math.inf) + _ROUNDING_SECONDS
        self._shortest = min(tasks.estimates, default=0)
        self._drafts: list[Draft] = []
        self._with_room: dict[int, list[Draft]] = {}
        self._draft_of = array("i", [NOT_PLANNED]) * tasks.count
        # When each task starts in its allocation, which matters only to one that waits for it.
        self._starts = array("d", [-math.inf]) * (len(tasks.estimates) if tasks.blocker_rows else 0)

    def add_independent(self, rows: Sequence[int]) -> None:
        """Adds tasks that have no blockers."""
        step = 1 if self._tasks.estimates else self._most_tasks
        for start in range(0, len(rows), step):
            self._add_at_level(rows[start : start + step], 0)

    def add_related(self, rows: Sequence[int]) -> None:
        """Adds tasks that dependencies connect, each after its blockers. They share an allocation if they can."""
        if not self._add_at_level(rows, 0):
            for row in rows:
                self._add_after_blockers(row)

    def in_start_order(self, draft: Draft) -> Sequence[int]:
        """Returns an allocation's rows in the order in which its time was planned."""
        return array("i", sorted(draft.rows, key=self._starts.__getitem__)) if self._starts else draft.rows

    def _add_after_blockers(self, row: int) -> None:
        indexes = {self._draft_of[blocker] for blocker in self._tasks.blockers(row)} - {NOT_PLANNED}
        level = max((self._drafts[index].level for index in indexes), default=-1)
        highest = [self._drafts[index] for index in indexes if self._drafts[index].level == level]
        if not (len(highest) == 1 and self._add_to(highest[0], (row,))):
            self._add_at_level((row,), level + 1)

    def _add_at_level(self, rows: Sequence[int], level: int) -> bool:
        """Adds all the rows to one allocation, and returns True, unless even an empty one can't take them."""
        with_room = self._with_room.setdefault(level, [])
        for draft in with_room:
            if self._add_to(draft, rows):
                break
        else:
            draft = Draft(len(self._drafts), level)
            if not self._add_to(draft, rows):
                return False
            self._keep(draft)
            with_room.append(draft)
            del with_room[:-_TRIED]
        if self._is_full(draft):
            with_room.remove(draft)
        return True

    def _is_full(self, draft: Draft) -> bool:
        all_busy = len(draft.lanes) == self._concurrency
        return len(draft.rows) == self._most_tasks or (
            all_busy and draft.lanes[0] + self._shortest > self._most_seconds
        )

    def _add_to(self, draft: Draft, rows: Sequence[int]) -> bool:
        if len(draft.rows) + len(rows) > self._most_tasks:
            return False
        if self._tasks.estimates:
            lanes = draft.lanes[:] if len(rows) > 1 else draft.lanes
            if not self._schedule(rows, lanes, draft.index):
                return False
            draft.lanes = lanes
        draft.rows.extend(rows)
        for row in rows:
            self._draft_of[row] = draft.index
        return True

    def _schedule(self, rows: Iterable[int], lanes: "array[float]", index: int) -> bool:
        """Gives each row its time in a lane. It stops, and returns False, at the first that would end too late."""
        estimates, starts = self._tasks.estimates, self._starts
        for row in rows:
            start = 0.0
            for blocker in self._tasks.blockers(row):
                if self._draft_of[blocker] in (index, NOT_PLANNED):
                    start = max(start, starts[blocker] + estimates[blocker])
            # The lane that was last to become free, so that a chain keeps to one lane and leaves the others whole.
            lane = bisect_right(lanes, start) - 1
            if lane < 0 and len(lanes) == self._concurrency:
                lane, start = 0, lanes[0]
            if (end := start + estimates[row]) > self._most_seconds:
                return False
            if lane >= 0:
                del lanes[lane]
            insort(lanes, end)
            if starts:
                starts[row] = start
        return True

    def _keep(self, draft: Draft) -> None:
        advice = "Put more tasks in each, with a larger --pack or --pack-time."
        if len(self._drafts) == MAX_ALLOCATIONS:
            raise UsageError(f"A pack can have up to {MAX_ALLOCATIONS:,} allocations. {advice}")
        if draft.level == MAX_LEVELS:
            raise UsageError(f"Up to {MAX_LEVELS:,} allocations can wait for each other in a chain. {advice}")
        if draft.level == len(self.levels):
            self.levels.append([])
        self.levels[draft.level].append(draft)
        self._drafts.append(draft)
