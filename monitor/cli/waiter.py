"""Follows the event stream until a wait looks over, and then makes sure that it is."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from monitor.cli import render
from monitor.cli.options import Selection
from monitor.client import Client
from monitor.model.errors import CursorGone, NoDaemon, NoMatch
from monitor.model.ids import numbers
from monitor.model.records import Event, Job
from monitor.model.reports import Health, SourceHealth
from monitor.model.selector import IdPattern
from monitor.model.status import FINAL, JobStatus
from monitor.rules.outcome import Goal, Key, Outcome, Unmade, judge, key

_RECHECK_SECONDS = 1
# A wait that looks over when its time is up gets this much longer to make sure.
_CONFIRM_SECONDS = 5


class Waiter:
    def __init__(
        self, client: Client, selection: Selection, goal: Goal, report: Callable[[Counter[str]], None]
    ) -> None:
        self._client, self._selection, self._goal, self._report = client, selection, goal, report
        self._selector = selection.selector
        self.jobs: dict[tuple[str, ...], Job] = {}
        self._passed: set[Key] = set()
        self._unmade = Unmade()
        # The ids that were asked for and match no job.
        self._absent: set[IdPattern] = set()
        self._warned: set[str] = set()
        self._has_followed = False
        self._last_look: int | None = None
        # Status and time choose the jobs at the start. Those are then followed wherever they go.
        self._lasting: Any = {name: each for name, each in selection.filters.items() if name not in ("status", "since")}
        self._is_fixed = len(self._lasting) < len(selection.filters)
        only_jobs = self._selector.ids and all(pattern.proc is not None for pattern in self._selector.ids)
        self._may_grow = not (self._is_fixed or only_jobs)

    def counts(self) -> Counter[str]:
        return Counter(job.status for job in self.jobs.values())

    async def wait(self, seconds: float | None) -> Outcome | None:
        """None on a timeout."""
        # With no daemon at the start this fails. Later, the daemon is only restarting.
        await self._client.health()
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline and deadline + _CONFIRM_SECONDS):
                while True:
                    with contextlib.suppress(NoDaemon, CursorGone):
                        if outcome := await self._try(deadline):
                            return outcome
                    async with asyncio.timeout_at(deadline):
                        await asyncio.sleep(_RECHECK_SECONDS)
        return None

    async def _try(self, deadline: float | None) -> Outcome | None:
        """None if it takes a source that is down to tell."""
        # Until a refresh there may be jobs that the daemon has not heard of, under a new id or a reused one.
        await self._client.refresh(*self._selector.sources)
        is_fresh = True
        while True:
            health = await self._look()
            unknown, outcome = await self._unknown(), self._judge()
            if not unknown and not outcome:
                self._has_followed = True
                async with asyncio.timeout_at(deadline):
                    await self._follow(health)
                is_fresh = False
            elif not is_fresh and (unknown or (self._may_grow and not self._goal.any)):
                await self._client.refresh(*self._selector.sources)
                is_fresh = True
            elif down := [source for source in self._down(health) if self._needs(source, unknown, outcome)]:
                self._warn(down, "Waiting for it to be back.")
                if self._is_fixed:
                    self.jobs = {}
                async with asyncio.timeout_at(deadline):
                    await self._next_poll(health)
                return None
            elif unknown:
                reasons = "".join(f" {source.name} is down: {source.reason}" for source in self._down(health))
                raise NoMatch(f"{unknown}{reasons or ' `jobtrail status` shows what is followed.'}")
            else:
                self._warn(self._down(health), "This outcome is from what was known without it.")
                return outcome

    def _down(self, health: Health) -> list[SourceHealth]:
        named = self._selector.sources or [pattern.source for pattern in self._selector.ids] or [None]
        return [each for each in health.sources if each.status == "down" and (None in named or each.name in named)]

    def _needs(self, source: SourceHealth, unknown: str | None, outcome: Outcome | None) -> bool:
        """Whether its next poll could change the answer. One that has never been polled may have no scheduler."""
        if self._is_fixed and self._has_followed:
            return False
        is_open_ended = not (self._selector.ids or self._selector.dags or self._selector.logs or self._goal.any)
        return source.last_poll is not None and bool(unknown or (is_open_ended and outcome and outcome.success))

    def _warn(self, down: list[SourceHealth], consequence: str) -> None:
        for source in down:
            if source.name not in self._warned:
                self._warned.add(source.name)
                render.warn(f"{source.name} is down: {source.reason} {consequence}")

    async def _look(self) -> Health:
        """List the jobs, and return the health from just before."""
        health = await self._client.health()
        ids, chosen = self._selection.ids, self._is_fixed and bool(self.jobs)
        # Before the jobs, as a factory can make its last job in between.
        summary = await self._client.summary(*ids, **self._lasting) if self._may_grow else None
        clusters = {str(each._replace(proc=None)) for each in self._selector.ids if each.proc is not None}
        is_making = bool(clusters) and (await self._client.summary(*clusters)).open_factories > 0

        unlisted = set(self.jobs)
        async for job in self._client.jobs(*ids, **(self._lasting if chosen else self._selection.filters)):
            known = self.jobs.get(self._place(job))
            if known.submission == job.submission if known else not chosen:
                self.jobs[self._place(job)] = job
                unlisted.discard(self._place(job))
        for place in unlisted:
            _give_up(self.jobs[place])
        await self._note_passed(health.last_seq)
        self._absent = {*self._selector.ids, *self._selector.dags}
        for job in self.jobs.values():
            cluster, proc = numbers(job.job)
            self._absent -= {IdPattern(source, cluster, part) for source in (None, job.source) for part in (None, proc)}
        awaits_one = is_making and not self._is_fixed and any(each.proc is not None for each in self._absent)
        self._unmade = Unmade(
            to_come=awaits_one or bool(summary and summary.open_factories),
            abandoned=bool(summary and summary.abandoned_factories),
        )
        return health

    async def _note_passed(self, last_seq: int) -> None:
        """A job can go through the awaited status while we are not subscribed, as during a restart."""
        if self._goal.until and self._last_look is not None:
            entered = self._client.events(*self._selection.ids, after=self._last_look, status=self._goal.until)
            with contextlib.suppress(CursorGone):
                self._passed |= {(each.source, each.job or "", each.submission or "") async for each in entered}
        self._last_look = last_seq

    def _place(self, job: Job) -> tuple[str, ...]:
        """An id means one submission: the latest when the wait began."""
        return key(job)[:2] if self._selector.ids else key(job)

    async def _unknown(self) -> str | None:
        """What is asked for and not there. One id that never existed must not pass because the others succeeded."""
        if not self.jobs and self._unmade == Unmade():
            return f"No job matches {self._selection}." if str(self._selection) else "There are no jobs."
        for pattern in self._absent:
            if pattern.proc is None or not self._unmade.to_come:
                summary = await self._client.summary(str(pattern))
                if not (summary.total or summary.open_factories or summary.abandoned_factories):
                    return f"No job matches {pattern}."
        return None

    def _judge(self) -> Outcome | None:
        return judge(self._goal, self.jobs.values(), self._passed, self._unmade)

    async def _follow(self, since: Health) -> None:
        """Returns when the wait looks over, or when something may have changed that makes no event."""
        changed = asyncio.Event()

        async def listen() -> None:
            async for event in self._client.subscribe(*self._selection.ids, after=since.last_seq, **self._lasting):
                self._apply(event)
                changed.set()

        # A poll can give a job its batch or DAG, and a factory can end.
        stale = (
            asyncio.sleep(_RECHECK_SECONDS + len(self.jobs) / 1000) if self._unmade.to_come else self._next_poll(since)
        )
        tasks = [asyncio.create_task(listen()), asyncio.create_task(stale)]
        try:
            for task in tasks:
                task.add_done_callback(lambda _: changed.set())
            while not any(task.done() for task in tasks):
                began = time.monotonic()
                changed.clear()
                self._report(self.counts())
                if self._judge():
                    return
                # Judging goes through every job, so with many it is done less often than events arrive.
                await asyncio.sleep((time.monotonic() - began) * 5)
                await changed.wait()
            next(task for task in tasks if task.done()).result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _next_poll(self, since: Health) -> None:
        polled = [source.last_poll for source in since.sources]
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            if [source.last_poll for source in (await self._client.health()).sources] != polled:
                return

    def _apply(self, event: Event) -> None:
        if not (event.job and event.submission and event.to):
            return
        job = Job(source=event.source, job=event.job, submission=event.submission, status=event.to, since=event.time)
        if known := self.jobs.get(self._place(job)):
            if known.submission != job.submission:
                _give_up(known)
                return
            known.status, known.since = event.to, event.time
        elif not self._is_fixed:
            self.jobs[self._place(job)] = job
        if event.to is self._goal.until:
            self._passed.add(key(job))


def _give_up(job: Job) -> None:
    """We would never hear of its end."""
    if job.status not in FINAL:
        job.status, job.reason = JobStatus.MISSING, "it is no longer selected: its id was reused, or its labels changed"
