"""Follows the event stream until a wait looks over, and then makes sure that it is."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from monitor.client.awaited import Awaited
from monitor.client.nodes import Nodes
from monitor.client.query import Filters, Id, frozen, without_status_and_time
from monitor.model.errors import CursorGone, NoDaemon, NoMatch
from monitor.model.records import Job
from monitor.model.responses import Health, SourceHealth
from monitor.model.status import FINAL
from monitor.rules.verdicts.outcome import Outcome, WaitGoal

if TYPE_CHECKING:
    from monitor.client import Client

_RECHECK_SECONDS = 1
# A wait that looks over when its time is up gets this much longer to make sure.
CONFIRM_SECONDS = 5


class Waited(list[Job]):
    """The jobs at the end of a wait."""

    # As `jobtrail wait` would exit. A DAG can succeed with failed nodes, and a factory fail with none.
    success: bool


class Waiter:
    def __init__(
        self, client: "Client", ids: Sequence[Id], filters: Filters, goal: WaitGoal,
        progress: Callable[[Counter[str]], None] = lambda _: None, warn: Callable[[str], None] = lambda _: None,
    ) -> None:  # fmt: skip
        self._client, self._ids, self._filters, self._goal = client, ids, frozen(filters), goal
        self._progress, self._warn = progress, warn
        self._awaited, self._nodes = Awaited(client, ids, self._filters, goal), Nodes(client)
        self._selector = self._awaited.selector
        self._held_nodes: list[Job] = []
        self._warned: set[str] = set()
        self._has_followed = False

    def jobs(self) -> list[Job]:
        return [*self._awaited.jobs.values(), *self._held_nodes]

    async def result(self, seconds: float | None) -> Waited:
        if (outcome := await self.wait(seconds)) is None:
            raise TimeoutError(f"The wait was not over after {seconds:g} s.")
        waited = Waited(outcome.jobs if self._goal.any else self.jobs())
        waited.success = outcome.success
        return waited

    async def wait(self, seconds: float | None, grace: float = CONFIRM_SECONDS) -> Outcome | None:
        """None on a timeout."""
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline and deadline + grace):
                # With no daemon at the start this fails. Later, the daemon is only restarting.
                await self._client.health()
                while True:
                    with contextlib.suppress(NoDaemon, CursorGone):
                        if outcome := await self._try(deadline):
                            return outcome
                    async with asyncio.timeout_at(deadline):
                        await asyncio.sleep(_RECHECK_SECONDS)
        return None

    async def _try(self, deadline: float | None) -> Outcome | None:
        """None if it takes a source that is down to tell."""
        if self._goal.fail_on_hold:
            await self._nodes.begin()
        # Until a refresh there may be jobs that the daemon has not heard of, under a new id or a reused one.
        await self._client.refresh(*self._selector.sources)
        is_fresh = True
        while True:
            health = await self._awaited.look()
            unknown, outcome = await self._awaited.unknown(), self._awaited.judge()
            self._held_nodes = [] if outcome else await self._find_held_nodes()
            if self._held_nodes:
                outcome = Outcome(False, self._held_nodes)
            if not unknown and not outcome:
                self._has_followed = True
                async with asyncio.timeout_at(deadline):
                    await self._follow(health)
                is_fresh = False
            elif not is_fresh and (unknown or (self._awaited.may_grow and not self._goal.any)):
                await self._client.refresh(*self._selector.sources)
                is_fresh = True
            elif down := [source for source in self._down(health) if self._needs(source, unknown, outcome)]:
                self._warn_of(down, "Waiting for it to be back.")
                if self._awaited.is_fixed:
                    self._awaited.jobs.clear()
                async with asyncio.timeout_at(deadline):
                    await self._next_poll(health)
                return None
            elif unknown:
                reasons = "".join(f" {source.name} is down: {source.reason}" for source in self._down(health))
                raise NoMatch(f"{unknown}{reasons or ' `jobtrail status` shows what is followed.'}")
            else:
                self._warn_of(self._down(health), "This outcome is from what was known without it.")
                return outcome

    def _down(self, health: Health) -> list[SourceHealth]:
        named = self._selector.sources or [pattern.source for pattern in self._selector.ids] or [None]
        return [each for each in health.sources if each.status == "down" and (None in named or each.name in named)]

    def _needs(self, source: SourceHealth, unknown: str | None, outcome: Outcome | None) -> bool:
        """Whether its next poll could change the answer. One that has never been polled may have no scheduler."""
        if self._awaited.is_fixed and self._has_followed:
            return False
        is_open_ended = not (self._selector.ids or self._selector.dags or self._selector.logs or self._goal.any)
        return source.last_poll is not None and bool(unknown or (is_open_ended and outcome and outcome.success))

    def _warn_of(self, down: list[SourceHealth], consequence: str) -> None:
        for source in down:
            if source.name not in self._warned:
                self._warned.add(source.name)
                self._warn(f"{source.name} is down: {source.reason} {consequence}")

    async def _follow(self, since: Health) -> None:
        """Returns when the wait looks over, or when something may have changed that makes no event."""
        changed, awaited = asyncio.Event(), self._awaited

        async def listen() -> None:
            async for event in self._client.subscribe(
                *self._ids, after=since.last_seq, **without_status_and_time(self._filters)
            ):
                awaited.apply(event)
                changed.set()

        # A poll can give a job its batch or DAG, and a factory can end.
        pause = _RECHECK_SECONDS + len(awaited.jobs) / 1000
        stale = asyncio.sleep(pause) if awaited.unmade.to_come else self._next_poll(since)
        tasks = [asyncio.create_task(listen()), asyncio.create_task(stale)]
        if self._goal.fail_on_hold:
            tasks.append(asyncio.create_task(self._next_held_node()))
        try:
            for task in tasks:
                task.add_done_callback(lambda _: changed.set())
            while not any(task.done() for task in tasks):
                began = time.monotonic()
                changed.clear()
                self._progress(awaited.counts())
                if awaited.judge():
                    return
                # Judging goes through every job, so with many it is done less often than events arrive.
                await asyncio.sleep((time.monotonic() - began) * 5)
                await changed.wait()
            next(task for task in tasks if task.done()).result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _find_held_nodes(self) -> list[Job]:
        if not self._goal.fail_on_hold:
            return []
        unended = {f"{job.source}/{job.job}" for job in self._awaited.jobs.values() if job.status not in FINAL}
        return await self._nodes.held(unended)

    async def _next_held_node(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            await self._nodes.seek_first(self._awaited.jobs.values())
            if await self._nodes.place_new_holds() and await self._find_held_nodes():
                return

    async def _next_poll(self, since: Health) -> None:
        polled = [source.last_poll for source in since.sources]
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            if [source.last_poll for source in (await self._client.health()).sources] != polled:
                return
