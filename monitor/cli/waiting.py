"""`jobtrail wait`."""

import asyncio
import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from monitor.cli import render
from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.client import Client
from monitor.model.errors import CursorGone, NoDaemon, NoMatch, Refusal
from monitor.model.ids import numbers
from monitor.model.records import Event, Job
from monitor.model.reports import Health
from monitor.model.selector import IdPattern, parse_status
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import parse_duration
from monitor.rules.outcome import Goal, Outcome, judge, key

_TIMED_OUT = 124
_RECHECK_SECONDS = 0.5
# A wait that looks over when its time is up gets this much longer to make sure.
_CONFIRM_SECONDS = 5
_JOBS_NAMED = 20


@click.command(epilog="Example: jobtrail wait 123 --timeout 2h && ./next-step")
@with_selection
@click.option("--any", "first", is_flag=True, help="Wait only for the first job.")
@click.option("--until", metavar="STATUS", help="Wait for this status, not for the end.")
@click.option("--timeout", metavar="DURATION", help="Give up after this long.")
@click.option("--fail-on-hold", is_flag=True, help="Fail as soon as a job is held.")
@json_option
@with_client
async def wait(
    client: Client, selection: Selection, first: bool, until: str | None, timeout: str | None, fail_on_hold: bool,
    as_json: bool,
) -> None:  # fmt: skip
    """Wait for jobs to end. Exits 0 if all succeeded, 1 if some did not, and 124 on a timeout."""
    goal = Goal(any=first, until=parse_status(until) if until else None, fail_on_hold=fail_on_hold)
    if goal.until in (JobStatus.TRANSFERRING_OUTPUT, JobStatus.UNMATERIALIZED):
        raise Refusal(f"No job ever has the status {goal.until}, so there is no waiting for it.")
    seconds = None if timeout is None else parse_duration(timeout)
    with render.progress_bar() as bar:
        task = bar.add_task("Waiting", total=None)

        def report(counts: Counter[str]) -> None:
            ended = sum(counts[status] for status in FINAL)
            bar.update(task, description=render.tally(counts), total=counts.total(), completed=ended)

        waiter = _Waiter(client, selection, goal, report)
        outcome = await waiter.wait(seconds)
    jobs = list(waiter.jobs.values())
    if as_json:
        for job in outcome.jobs if outcome and first else jobs:
            render.write_json(job)
    else:
        if outcome and (first or not outcome.success):
            for job in outcome.jobs[:_JOBS_NAMED]:
                render.write(
                    render.plain(f"{job.job} ") + render.coloured(job.status) + render.plain(f"  {render.detail(job)}")
                )
        render.write(render.tally(waiter.counts()))
    if outcome is None:
        render.warn(f"Timed out after {timeout}.")
    sys.exit(_TIMED_OUT if outcome is None else 0 if outcome.success else 1)


class _Waiter:
    """Follows the event stream until the wait looks over, and then makes sure that it is."""

    def __init__(
        self, client: Client, selection: Selection, goal: Goal, report: Callable[[Counter[str]], None]
    ) -> None:
        self._client, self._selection, self._goal, self._report = client, selection, goal, report
        self.jobs: dict[tuple[str, str, str], Job] = {}
        self._passed: set[tuple[str, str, str]] = set()
        self._open_factories = 0
        # Status and time choose the jobs at the start. Those are then followed wherever they go.
        self._lasting: Any = {
            name: value for name, value in selection.filters.items() if name not in ("status", "since")
        }
        self._is_fixed = len(self._lasting) < len(selection.filters)
        ids = selection.selector.ids
        self._may_grow = not (self._is_fixed or (ids and all(pattern.proc is not None for pattern in ids)))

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
                    try:
                        return await self._wait(deadline)
                    except (NoDaemon, CursorGone):
                        async with asyncio.timeout_at(deadline):
                            await asyncio.sleep(_RECHECK_SECONDS)
        return None

    async def _wait(self, deadline: float | None) -> Outcome:
        # Until a refresh, there may be jobs that the daemon has not heard of, under a new id or a reused one.
        health = await self._client.health()
        is_fresh = any(source.status == "starting" or source.unread_bytes for source in health.sources)
        if is_fresh:
            # In a catch-up, a job's status is one that it had long ago.
            health = await self._refresh()
        while True:
            after = await self._look()
            unknown = await self._unknown()
            if not unknown and not (outcome := self._judge()):
                async with asyncio.timeout_at(deadline):
                    await self._follow(after)
                is_fresh = not self._may_grow or self._goal.any
            elif not is_fresh:
                health, is_fresh = await self._refresh(), True
            elif unknown:
                down = "".join(f" {each.name} is down: {each.reason}" for each in health.sources if each.reason)
                raise NoMatch(f"{unknown}{down or ' `jobtrail status` shows what is followed.'}")
            else:
                assert outcome
                return outcome

    async def _refresh(self) -> Health:
        return await self._client.refresh(*self._selection.selector.sources)

    async def _look(self) -> int:
        """List the jobs, and return the seq to follow them from."""
        after = (await self._client.health()).last_seq
        # Before the jobs, as a factory can make its last job in between.
        await self._count_factories()
        chosen = self._is_fixed and self.jobs
        listed = self._client.jobs(*self._selection.ids, **(self._lasting if chosen else self._selection.filters))
        self.jobs = {key(job): job async for job in listed if not chosen or key(job) in self.jobs}
        return after

    async def _count_factories(self) -> None:
        if self._may_grow:
            self._open_factories = (await self._client.summary(*self._selection.ids, **self._lasting)).open_factories

    async def _unknown(self) -> str | None:
        """What is asked for and not there. One id that never existed must not pass because the others succeeded."""
        if not self.jobs and not self._open_factories:
            return f"No job matches {self._selection}." if str(self._selection) else "There are no jobs."
        known = set()
        for job in self.jobs.values():
            cluster, proc = numbers(job.job)
            known |= {IdPattern(source, cluster, part) for source in (None, job.source) for part in (None, proc)}
        for pattern in {*self._selection.selector.ids, *self._selection.selector.dags} - known:
            summary = await self._client.summary(str(pattern))
            if not summary.total and not summary.open_factories:
                return f"No job matches {pattern}."
        return None

    def _judge(self) -> Outcome | None:
        return judge(self._goal, self.jobs.values(), self._passed, self._open_factories > 0)

    async def _follow(self, after: int) -> None:
        changed = asyncio.Event()

        async def listen() -> None:
            async for event in self._client.subscribe(*self._selection.ids, after=after, **self._lasting):
                self._apply(event)
                changed.set()

        listener = asyncio.create_task(listen())
        try:
            while not listener.done():
                began = time.monotonic()
                self._report(self.counts())
                if self._judge():
                    return
                # Judging goes through every job, so with many it is done less often than events arrive.
                await asyncio.sleep((time.monotonic() - began) * 5)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _RECHECK_SECONDS)
                changed.clear()
                if self._open_factories:
                    await self._count_factories()
            listener.result()
        finally:
            listener.cancel()
            await asyncio.wait([listener])

    def _apply(self, event: Event) -> None:
        if not (event.job and event.submission and event.to):
            return
        heard = Job(source=event.source, job=event.job, submission=event.submission, status=event.to, since=event.time)
        job = self.jobs.get(key(heard)) if self._is_fixed else self.jobs.setdefault(key(heard), heard)
        if job:
            job.status, job.since = event.to, event.time
            if event.to is self._goal.until:
                self._passed.add(key(job))
