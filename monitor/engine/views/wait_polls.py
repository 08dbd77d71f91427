"""Decides when a wait needs a poll, so that a scheduler is asked only where the answer depends on it."""

import asyncio
import contextlib
import math

from monitor.engine.views.awaited_jobs import AwaitedJobs
from monitor.engine.views.scope import without_status_and_time
from monitor.model.status import FINAL
from monitor.model.waits import CONFIRM_SECONDS
from monitor.rules.verdicts.outcome import Outcome, WaitGoal, summary_verdict
from monitor.store import queries

# How long a poll may take once it has begun: after a wait's time is up, and where it is only a precaution.
_LATE_POLL_SECONDS = 5
_PRECAUTION_SECONDS = 2


class WaitPolls:
    """The polls of one wait for these jobs."""

    def __init__(self, jobs: AwaitedJobs, goal: WaitGoal) -> None:
        self._jobs = jobs
        self._goal = goal
        typed = jobs.scope.typed
        # Whether every selected job is in one of the selected logs, and has no label to match that only polls give.
        self._is_bounded_by_logs = bool(typed.logs) and not (typed.owners or typed.batches or typed.dags)

    def seconds_to_confirm(self) -> float:
        """Returns how long to allow for a poll that is asked for now, with the gap that must pass before it."""
        gap = max((source.schedule.seconds_until_allowed for source in self._jobs.scope.sources()), default=0)
        return min(gap + _LATE_POLL_SECONDS, CONFIRM_SECONDS)

    async def catch_up(self, *, may_force_poll: bool, is_resumed: bool) -> bool:
        """Reads the logs, and polls if the answer is sure to depend on that. Returns whether it has polled."""
        scope = self._jobs.scope
        polled = [source for source in scope.sources() if source.config.poll_seconds]
        if not polled or (self._jobs.is_chosen_once and not is_resumed):
            await scope.refresh(may_force_poll=may_force_poll)
            return True
        await scope.read_logs()
        if self._is_bounded_by_logs:
            return False
        summary = await queries.summary(scope.db, without_status_and_time(scope.selector))
        looks_over = summary_verdict(summary) is not None
        may_be_reused = scope.typed.ids and summary.counts.keys() & FINAL and not is_resumed
        # Each of a site's servers counts its own ids, so there an old job often has the id of a new one.
        has_children = any(source.parent for source in polled) and len(polled) > 1
        if summary.is_empty or (looks_over and not scope.typed.ids) or (may_be_reused and has_children):
            await scope.refresh(may_force_poll=may_force_poll)
            return True
        # On one server, a new job with an ended job's id is too rare to wait out the gap for.
        if may_be_reused and may_force_poll and all(source.can_poll_now for source in polled):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PRECAUTION_SECONDS):
                    await scope.refresh()
                    return True
        return False

    def request_if_useful(self) -> None:
        """Brings the next poll forward, without waiting for it, unless the wait is for one job or logs can answer."""
        is_one_job = len(self._jobs) == 1 and self._jobs.scope.typed.ids
        # A log does not say that a job was submitted on hold.
        may_miss_hold = self._goal.fail_on_hold and math.inf in self._jobs.last_submitted.values()
        if may_miss_hold or not (is_one_job or self._is_bounded_by_logs):
            for source in self._jobs.scope.sources():
                source.schedule.request()

    def could_change_a_status(self, outcome: Outcome) -> bool:
        """Returns whether an outcome rests on a job that has not ended, and may have moved on since the last poll."""
        if self._is_bounded_by_logs:
            return False
        if self._goal.any and outcome.decided_by:
            return any(state.status not in FINAL for state in outcome.decided_by)
        return bool(self._jobs.counts().keys() - FINAL)

    def could_add_jobs(self) -> bool:
        """Returns whether a poll could find further jobs of the selected clusters, batches, owners or DAGs."""
        if self._goal.any or self._is_bounded_by_logs:
            return False
        # A cluster's jobs enter the queue together, so a whole poll that began after that has seen them all.
        scope, submitted = self._jobs.scope, self._jobs.last_submitted
        is_whole = all(submitted.get(source.name, 0) < source.polled_at - 1 for source in scope.sources())
        return not (scope.typed.ids and is_whole)
