"""Sees to one source's pending jobs in rounds: it lets failures gather, polls, decides, and acts."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence

import structlog

from monitor.engine.control.policies.actions import PlannedActions
from monitor.engine.control.policies.planner import Planner
from monitor.engine.control.reruns.rerunner import Rerunner
from monitor.engine.control.source_control import SourceControl
from monitor.engine.ingest.source import Source
from monitor.model.backoff import Backoff
from monitor.model.errors import NoDaemon, SourceError, UsageError
from monitor.rules.policies.policy import Policy
from monitor.store import pending_retries
from monitor.store.database import Database
from monitor.store.pending_retries import Pending
from monitor.store.submit_records import LONGEST_SECONDS

# A round begins when no job has gone wrong for the first of these times, and at the latest after the second.
QUIET_SECONDS: float = 3
GATHER_SECONDS: float = 20
# Where waiting jobs are to be raised, each moment lets more of them start and fail.
_RAISE_SECONDS = 1
_JOBS_PER_ROUND = 50_000
# Jobs are given up on when rounds have failed for this long though polls work. It outlasts a submit's lost reply.
PATIENCE_SECONDS: float = 1.5 * LONGEST_SECONDS


class Retrier:
    """Retries one source's jobs. It keeps nothing that matters in memory, so a restart goes on from the store."""

    def __init__(
        self,
        db: Database,
        name: str,
        sources: Mapping[str, Source],
        configured: Callable[[], Sequence[Policy]],
        reruns: Rerunner,
        planning: asyncio.Lock,
    ) -> None:
        self._db, self._name, self._sources, self._configured = db, name, sources, configured
        self._reruns, self._planning = reruns, planning
        # Others set it when they have made jobs pending.
        self.has_news = asyncio.Event()
        self._failing_since: float | None = None

    async def run(self) -> None:
        """Retries jobs until it is cancelled."""
        backoff = Backoff(1, 30)
        while True:
            self.has_news.clear()
            due_at = await pending_retries.next_due(self._db, self._name)
            if due_at is None or due_at > time.time():
                await self._wait_for_news(due_at and due_at - time.time())
                continue
            try:
                is_done = await self._round()
            except NoDaemon:
                is_done = False
            if is_done:
                backoff.reset()
            else:
                await asyncio.sleep(backoff.delay())

    async def _round(self) -> bool:
        """Returns whether it has seen to all the jobs that were due."""
        if not (source := self._sources.get(self._name)) or source.config.read_only:
            return False
        involved = await Planner(self._db, source, self._configured()).drop_unpicked(await self._due())
        if involved is None:
            return True
        await self._gather(_RAISE_SECONDS if any(each.raise_pending for each in involved) else GATHER_SECONDS)
        # Only these are decided, as the poll may tell more of how each one ended.
        due = await self._due()
        await source.refresh()
        if source.is_down or self._sources.get(self._name) is not source:
            self._failing_since = None
            return False
        control = SourceControl(source, source.host.for_control)
        try:
            trouble = await self._decide_and_act(control, due)
        except (SourceError, UsageError) as error:
            trouble = str(error)
        if trouble:
            await self._note_trouble(control, trouble)
        else:
            self._failing_since = None
        return not trouble

    async def _decide_and_act(self, control: SourceControl, due: list[Pending]) -> str | None:
        planner = Planner(self._db, control.source, self._configured())
        made = await planner.decide(control, due)
        async with self._planning:
            await planner.plan(made)
        planned = [each for each in await self._due() if each.plan]
        return await PlannedActions(self._db, control, self._reruns).carry_out(planned)

    async def _note_trouble(self, control: SourceControl, trouble: str) -> None:
        log, now = structlog.get_logger(), time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            log.warning("retries are delayed", source=self._name, reason=trouble)
        if now - self._failing_since >= PATIENCE_SECONDS:
            due, self._failing_since = await self._due(), None
            log.error("retries are given up", source=self._name, jobs=len(due), reason=trouble)
            await self._db.commit(pending_retries.drop_writes([each for each in due if not each.plan]))
            await PlannedActions(self._db, control, self._reruns).give_up([each for each in due if each.plan], trouble)

    async def _gather(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.has_news.clear()
            await self._wait_for_news(min(QUIET_SECONDS, deadline - time.monotonic()))
            if not self.has_news.is_set():
                return

    async def _wait_for_news(self, seconds: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.has_news.wait()

    async def _due(self) -> list[Pending]:
        return await pending_retries.due(self._db, self._name, time.time(), _JOBS_PER_ROUND)
