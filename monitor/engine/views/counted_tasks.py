"""The tasks that a wait judges by the store's counts, so that a pack of any size costs it no memory."""

from collections import Counter
from collections.abc import AsyncIterator

from msgspec.structs import replace

from monitor.engine.views.scope import Scope
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.model.status import FINAL, JobStatus
from monitor.rules.verdicts.outcome import AwaitedState, WaitGoal
from monitor.store import pack_queries, queries


class CountedTasks:
    """Counts the tasks that are selected by their pack or their labels.

    That is enough because a task's id is never reused and its labels never change. It is not enough for a wait that
    must remember each job's past: one that chooses its jobs once, or whose goal is a status that a job can leave.
    """

    def __init__(self, goal: WaitGoal, is_chosen_once: bool) -> None:
        self._goal = goal
        self._is_enough = goal.status in FINAL and not is_chosen_once
        self.states: Counter[AwaitedState] = Counter()
        self.source_names: set[str] = set()

    def selector(self, scope: Scope) -> Selector | None:
        """Returns the selector of the tasks that are counted, if there can be any."""
        return scope.selector.whole_packs() if self._is_enough else None

    def others(self, scope: Scope) -> Selector | None:
        """Returns the selector of the jobs that must be followed one by one, if there can be any."""
        return scope.selector.without_whole_packs() if self.selector(scope) else scope.selector

    def state_of(self, status: JobStatus) -> AwaitedState:
        """Returns the state of a task that has this status."""
        return AwaitedState(status, status is self._goal.status)

    async def count(self, scope: Scope) -> None:
        """Counts the tasks as they are now."""
        if selector := self.selector(scope):
            summary = await queries.summary(scope.db, selector, "source")
            summary.counts.pop(JobStatus.UNMATERIALIZED, None)
            undecided = Counter(summary.undecided or {})
            decided = Counter(summary.counts) - undecided
            self.states = Counter({self.state_of(JobStatus(status)): jobs for status, jobs in decided.items()})
            for status, jobs in undecided.items():
                self.states[self.state_of(JobStatus(status))._replace(is_undecided=True)] = jobs
            self.source_names = {str(group.name) for group in summary.groups or []}

    async def examples(self, scope: Scope, limit: int) -> AsyncIterator[Job]:
        """Yields the ended tasks that the wait's result may have to name."""
        selector = self.selector(scope)
        for state in self.states:
            if not (selector and state.status in FINAL) or (state.is_undecided and not state.has_reached):
                continue
            in_status = replace(selector, statuses=(state.status,), only_decided=state.fell_short)
            jobs = [job for _, job in (await queries.jobs(scope.db, in_status, None, limit)).jobs if state.fell_short]
            if self._goal.any and (first := await pack_queries.earliest_task(scope.db, in_status)) not in (None, *jobs):
                jobs += filter(None, [first])
            for job in jobs:
                yield job
