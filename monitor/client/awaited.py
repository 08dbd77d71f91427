"""The jobs that a wait is about, kept up to date by listings and events."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from monitor.client.query import Filters, Id, as_cli_args, query_pairs, without_status_and_time
from monitor.model.errors import CursorGone
from monitor.model.ids import split_id
from monitor.model.records import Event, Job
from monitor.model.responses import Health
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.rules.verdicts.outcome import JobKey, Outcome, UnmadeJobs, WaitGoal, job_key, judge

if TYPE_CHECKING:
    from monitor.client import Client


class Awaited:
    def __init__(self, client: "Client", ids: Sequence[Id], filters: Filters, goal: WaitGoal) -> None:
        self._client, self._ids, self._filters, self._goal = client, ids, filters, goal
        self.selector = Selector.parse(query_pairs(ids, {**filters}))
        self.jobs: dict[tuple[str, ...], Job] = {}
        self.unmade = UnmadeJobs()
        # How many there will be when their factories have made them all.
        self._expected = 0
        self._passed: set[JobKey] = set()
        # The ids that were asked for and match no job.
        self._absent: set[IdPattern] = set()
        self._last_look: int | None = None
        # Status and time choose the jobs at the start. Those are then followed wherever they go.
        self.is_fixed = bool(self.selector.statuses or self.selector.since)
        only_jobs = self.selector.ids and all(pattern.proc is not None for pattern in self.selector.ids)
        self.may_grow = not (self.is_fixed or only_jobs)

    def counts(self) -> Counter[str]:
        made = Counter[str](job.status for job in self.jobs.values())
        return made + Counter(unmaterialized=self._expected - len(self.jobs))

    def judge(self) -> Outcome | None:
        return judge(self._goal, self.jobs.values(), self._passed, self.unmade)

    async def look(self) -> Health:
        """List the jobs, and return the health from just before."""
        health = await self._client.health()
        chosen = self.is_fixed and bool(self.jobs)
        # Before the jobs, as a factory can make its last job in between.
        summary = (
            await self._client.summary(*self._ids, **without_status_and_time(self._filters)) if self.may_grow else None
        )
        clusters = {str(each._replace(proc=None)) for each in self.selector.ids if each.proc is not None}
        is_making = bool(clusters) and (await self._client.summary(*clusters)).open_factories > 0

        unlisted = set(self.jobs)
        async for job in self._client.jobs(
            *self._ids, **(without_status_and_time(self._filters) if chosen else self._filters)
        ):
            known = self.jobs.get(self._place(job))
            if known.submission == job.submission if known else not chosen:
                self.jobs[self._place(job)] = job
                unlisted.discard(self._place(job))
        for place in unlisted:
            _give_up(self.jobs[place])
        await self._note_passed(health.last_seq)
        self._absent = {*self.selector.ids, *self.selector.dags}
        for job in self.jobs.values():
            if not self._absent:
                break
            cluster, proc = split_id(job.job)
            self._absent -= {IdPattern(source, cluster, part) for source in (None, job.source) for part in (None, proc)}
        self._expected = summary.total if summary and summary.open_factories else 0
        awaits_one = is_making and not self.is_fixed and any(each.proc is not None for each in self._absent)
        self.unmade = UnmadeJobs(
            to_come=awaits_one or bool(summary and summary.open_factories),
            abandoned=bool(summary and summary.abandoned_factories),
        )
        return health

    async def unknown(self) -> str | None:
        """What is asked for and not there. One id that never existed must not pass because the others succeeded."""
        if not self.jobs and self.unmade == UnmadeJobs():
            asked = as_cli_args(self._ids, self._filters)
            return f"No job matches {asked}." if asked else "There are no jobs."
        for pattern in self._absent:
            if pattern.proc is None or not self.unmade.to_come:
                summary = await self._client.summary(str(pattern))
                if not (summary.total or summary.open_factories or summary.abandoned_factories):
                    return f"No job matches {pattern}."
        return None

    def apply(self, event: Event) -> None:
        if not (event.job and event.submission and event.to):
            return
        job = Job(source=event.source, job=event.job, submission=event.submission, status=event.to, since=event.time)
        if known := self.jobs.get(self._place(job)):
            if known.submission != job.submission:
                _give_up(known)
                return
            known.status, known.since, known.activity = event.to, event.time, None
            job = known
        elif not self.is_fixed:
            self.jobs[self._place(job)] = job
        # A wait that times out shows its jobs as they are here.
        job.reason, job.exit_code, job.signal = event.reason, event.exit_code, event.signal
        if event.to is self._goal.until:
            self._passed.add(job_key(job))

    async def _note_passed(self, last_seq: int) -> None:
        """A job can go through the awaited status while we are not subscribed, as during a restart."""
        if self._goal.until and self._last_look is not None:
            entered = self._client.events(*self._ids, after=self._last_look, status=self._goal.until)
            with contextlib.suppress(CursorGone):
                self._passed |= {(each.source, each.job or "", each.submission or "") async for each in entered}
        self._last_look = last_seq

    def _place(self, job: Job) -> tuple[str, ...]:
        """An id means one submission: the latest when the wait began."""
        return job_key(job)[:2] if self.selector.ids else job_key(job)


def _give_up(job: Job) -> None:
    """We would never hear of its end."""
    if job.status not in FINAL:
        job.status, job.reason = JobStatus.MISSING, "it is no longer selected: its id was reused, or its labels changed"
