"""Decides on one source's pending jobs, holds each policy to its bounds, and commits the plans."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import structlog

from monitor.engine.control.policies import setbacks
from monitor.engine.control.policies.setbacks import Found, Setbacks
from monitor.engine.control.source_control import SourceControl
from monitor.engine.ingest.source import Source
from monitor.model.policies import POLICY_PAUSED
from monitor.model.records import ALERT, Event, Request
from monitor.model.status import FINAL
from monitor.model.times import to_datetime
from monitor.rules.policies.decision import Decision, may_come_to_pick, must_pause
from monitor.rules.policies.policy import Policy
from monitor.store import pending_retries, policies, policy_actions
from monitor.store.database import Database
from monitor.store.event_rows import EventRows
from monitor.store.pending_retries import Pending, Plan
from monitor.store.policies import StoredPolicy
from monitor.store.submit_records import CLOCK_SLACK_SECONDS, LONGEST_SECONDS

_HOUR = 3600
_REFUSALS_LOGGED = 5


class Planner:
    """One round of decisions on a source's jobs."""

    def __init__(self, db: Database, source: Source, configured: Sequence[Policy]) -> None:
        self._db, self._source = db, source
        self._setbacks = Setbacks(db, source.name, configured)

    async def drop_unpicked(self, due: Sequence[Pending]) -> list[Policy] | None:
        """Passes over the jobs that no policy can come to pick, which need wait for no poll.

        Returns the policies of the other undecided jobs, or None if no job is left.
        """
        undecided = await self._decidable([each for each in due if not each.plan], due)
        dropped = [each for each, found in undecided if not found or not _may_be_picked(found)]
        await self._drop(dropped)
        kept = (found.setback for _, found in undecided if found and _may_be_picked(found))
        met = {policy.name: policy for setback in kept for policy in setback.policies}
        return list(met.values()) if len(dropped) < len(due) else None

    async def decide(self, control: SourceControl, due: Sequence[Pending]) -> list[tuple[Pending, Found, Decision]]:
        """Passes over the jobs that are not to be retried, and returns the others. The source must be up to date."""
        undecided = await self._decidable([each for each in due if not each.plan], due)
        stored = [(each, found) for each, found in undecided if found]
        decisions = await setbacks.decide(self._db, control, [found.setback for _, found in stored]) if stored else []
        made = [(each, found, decision) for (each, found), decision in zip(stored, decisions, strict=True) if decision]
        retried = {each.row for each, _, decision in made if decision.action}
        await self._drop([each for each, _ in undecided if each.row not in retried])
        _log_refusals(self._source.name, [decision for _, _, decision in made])
        return made

    async def plan(self, made: Sequence[tuple[Pending, Found, Decision]]) -> None:
        """Commits the plans that the policies' bounds allow. Only one task may call it at a time."""
        by_policy = defaultdict(list)
        for each in made:
            by_policy[each[2].policy.name].append(each)
        for name, group in by_policy.items():
            chosen, policy = [each for each in group if each[2].action], group[0][2].policy
            # It may have been paused, resumed or taken out of the config meanwhile.
            stored = await policies.read(self._db, [self._setbacks.stored[name].id])
            if not stored or stored[0].paused or await pause_if_failing(self._db, policy, stored[0], group[-1][1]):
                await self._drop([pending for pending, _, _ in chosen])
            elif chosen:
                await self._plan_within_limit(policy, stored[0].id, chosen)

    async def _plan_within_limit(
        self, policy: Policy, id: str, chosen: Sequence[tuple[Pending, Found, Decision]]
    ) -> None:
        db, now = self._db, time.time()
        used, first_at = await policy_actions.retries_since(db, id, now - _HOUR)
        used += (await pending_retries.count_by_policy(db, only_planned=True)).get(id, 0)
        room = max(policy.max_per_hour - used, 0)
        planned = [each._replace(policy=id, plan=_plan(found, made, now)) for each, found, made in chosen[:room]]
        if delayed := [each.row for each, _, _ in chosen[room:]]:
            structlog.get_logger().warning("policy is at its hourly limit", policy=policy.name, jobs=len(delayed))
        delay = pending_retries.delay_write(delayed, id, (first_at or now) + _HOUR)
        await db.commit([pending_retries.plan_write(planned), delay])

    async def _decidable(
        self, undecided: Sequence[Pending], due: Sequence[Pending]
    ) -> list[tuple[Pending, Found | None]]:
        """Returns the jobs with their setbacks, but for those that may be from a submit whose answer is not in yet.

        Which policy such a job has, and how many retries it has had, can't be told.
        """
        doubts = [each.plan.decided_at for each in due if each.plan and each.plan.action == "rerun"]
        submit = await policies.unanswered_submit_since(self._db, self._source.name, time.time() - LONGEST_SECONDS)
        in_doubt_since = min([*doubts, submit or math.inf]) + self._source.skew - CLOCK_SLACK_SECONDS
        found = await self._setbacks.read({each.row for each in undecided})
        decidable = []
        for each in undecided:
            if job := found.get(each.row):
                job.setback.policies = [policy for policy in job.setback.policies if self._existed(policy, each, job)]
            if not job or job.tracked.first_seen_at < in_doubt_since:
                decidable.append((each, job))
        return decidable

    def _existed(self, policy: Policy, pending: Pending, found: Found) -> bool:
        """Returns whether a policy was there before the job ended. A job that is held has not ended."""
        stored, job = self._setbacks.stored.get(policy.name), found.tracked
        if not stored or job.status not in FINAL:
            return bool(stored)
        # A scheduler's times are whole seconds. A submit's own jobs can't be older, whatever the clocks say.
        since = int(stored.since + self._source.skew) - (CLOCK_SLACK_SECONDS if stored.source else 0)
        return pending.seq > stored.since_seq and (job.ended_at or job.since) >= since

    async def _drop(self, dropped: Sequence[Pending]) -> None:
        if dropped:
            await self._db.commit(pending_retries.drop_writes(dropped))
            self._db.policy_news.announce()


async def pause_if_failing(db: Database, policy: Policy, stored: StoredPolicy, last: Found) -> bool:
    """Pauses a policy whose retries keep failing, with an alert about this job of its. Returns whether it did."""
    failed, unfinished = await policy_actions.since_last_success(db, stored.id, stored.resumed_after)
    if not must_pause(policy, failed, unfinished):
        return False
    job, events = last.setback.job, EventRows()
    reason = (
        f"The policy {policy.name} has paused itself, as {failed:,} of its retries have failed since any succeeded. "
        f"When the cause is mended, `jobtrail policy resume {policy.name}` lets it go on."
    )
    alert = Event(
        type=ALERT,
        time=to_datetime(int(time.time())),
        source=job.source,
        job=job.job,
        submission=job.submission,
        reason=reason,
        owner=job.owner,
        batch=job.batch,
        problem=job.problem,
        alert=POLICY_PAUSED,
        policy=policy.name,
    )
    events.add(last.tracked.row, alert)
    await db.commit([policies.pause_write(stored.id, reason), pending_retries.undelay_write(stored.id)], events)
    structlog.get_logger().warning("policy has paused itself", policy=policy.name, failed_retries=failed)
    return True


def _may_be_picked(found: Found) -> bool:
    if found.setback.obstacle:
        return False
    # Only a poll gives the labels that selectors go by.
    if not (found.tracked.first_polled_at or found.tracked.is_task):
        return True
    return any(may_come_to_pick(policy, found.setback.job) for policy in found.setback.policies)


def _plan(found: Found, decision: Decision, now: float) -> Plan:
    assert decision.action
    return Plan(
        policy_name=decision.policy.name,
        action=decision.action,
        request=decision.request,
        problem=found.setback.job.problem,
        decided_at=now,
        first_job=found.history.first_job,
        retries=found.history.retries + 1,
        began_at=found.history.began_at or round(now, 3),
        since=found.setback.job.since,
        starts=found.tracked.starts,
        raises_pending=decision.policy.raise_pending and decision.request != Request() and not found.tracked.is_task,
    )


def _log_refusals(source: str, decisions: Sequence[Decision]) -> None:
    refusals = Counter((each.policy.name, each.why_not) for each in decisions if each.why_not)
    for (policy, why_not), jobs in refusals.most_common(_REFUSALS_LOGGED):
        structlog.get_logger().info("not retrying jobs", source=source, policy=policy, jobs=jobs, reason=why_not)
