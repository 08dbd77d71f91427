"""Keeps the store's policies in step with the config, and hands the jobs that go wrong to their source's retrier."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence

import structlog

from monitor.engine.control.policies.retrier import Retrier
from monitor.engine.control.reruns.rerunner import Rerunner
from monitor.engine.ingest.source import Source
from monitor.model.errors import NoMatch
from monitor.model.pacing import Pace
from monitor.model.text import suggest
from monitor.rules.policies.policy import USUAL_PROBLEMS, Policy
from monitor.store import called_off, pending_retries, policies, policy_actions
from monitor.store.database import Database
from monitor.store.writes import Write

_EVENTS_AT_ONCE = 20_000
# With no setback the cursors move only this often, to spare the disk. Each wait goes through the events after them.
_EVENTS_PER_SAVE = 2000
_PACE = Pace(4, shortest=0.02, longest=2)


class PolicySupervisor:
    """Runs the daemon's policies. With none, it reads no event."""

    def __init__(self, db: Database, sources: Mapping[str, Source]) -> None:
        self._db, self._sources = db, sources
        # The config's policies, in its order, and the sources that are not read-only.
        self.configured: Sequence[Policy] = ()
        self._usable: Collection[str] | None = None
        # The sources that have a cursor, the problems that any policy retries, and the last event that was looked at.
        self._followed: set[str] = set()
        self._problems: set[str] = set()
        self._scanned = self._saved = 0
        # It is held while the policies change, while events are looked at, and while plans are made.
        self._lock = asyncio.Lock()
        self._has_changed = asyncio.Event()
        self._retriers: dict[str, Retrier] = {}

    async def configure(self, configured: Sequence[Policy], usable: Collection[str]) -> None:
        """Puts these policies in force on these sources. Call it before a source that is new can store a job."""
        async with self._lock:
            if (configured, usable) != (self.configured, self._usable):
                stored = await policies.read(self._db)
                self.configured, self._usable = configured, usable
                await self._change(policies.config_writes(configured, stored, self._db.last_seq))

    async def expect_submit(self, source: str, key: str, max_retries: int | None) -> None:
        """Gives the usual policy, or none, to the jobs that the submit with this key is about to make."""
        if max_retries:
            policy = Policy(name=key, max_retries=max_retries)
            async with self._lock:
                await self._db.commit([policies.submit_write(source, key, policy, self._db.last_seq)])
                if source not in self._followed or not self._problems.issuperset(USUAL_PROBLEMS):
                    await self._change([])
        elif source in self._followed:
            await policies.forget_submit(self._db, key)

    async def resume(self, name: str) -> bool:
        """Lets a policy go on, and returns whether it was paused. A submit's may be named without its source."""
        async with self._lock:
            stored = {each.name: each for each in await policies.read(self._db) if each.name}
            meant = [stored[name]] if name in stored else [stored[each] for each in stored if each.endswith(f"/{name}")]
            if len(meant) != 1:
                choices = suggest(name, stored) if stored else "The daemon has none."
                raise NoMatch(f'There is no policy "{name[:80]}". {choices}')
            if meant[0].paused:
                structlog.get_logger().info("policy is resumed", policy=meant[0].name)
                await self._change([policies.resume_write(meant[0].id)])
            return bool(meant[0].paused)

    async def prune(self, before: float) -> None:
        """Deletes the old actions whose jobs have been pruned, and the policies of submits that have been."""
        await policy_actions.prune(self._db, before)
        await called_off.prune(self._db)
        async with self._lock:
            if await policies.prune(self._db):
                await self._change([])

    async def run(self, reruns: Rerunner) -> None:
        """Follows the events, and retries jobs, until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                began, with_news = time.monotonic(), set()
                async with self._lock:
                    if self._has_changed.is_set():
                        self._has_changed.clear()
                        with_news = await pending_retries.sources(self._db)
                    with_news |= await self._scan()
                for name in with_news:
                    if name not in self._retriers:
                        retrier = Retrier(self._db, name, self._sources, lambda: self.configured, reruns, self._lock)
                        self._retriers[name] = retrier
                        tasks.create_task(retrier.run())
                    self._retriers[name].has_news.set()
                await asyncio.sleep(_PACE.pause_after(time.monotonic() - began))
                if self._followed:
                    await self._db.wait_for_events_or(self._scanned, self._has_changed)
                else:
                    await self._has_changed.wait()

    async def _scan(self) -> set[str]:
        """Makes pending the jobs that have gone wrong since the last look, and returns their sources."""
        db, until = self._db, min(self._db.last_seq, self._scanned + _EVENTS_AT_ONCE)
        if not self._followed or until <= self._scanned:
            return set()
        sources = await pending_retries.take_setbacks(db, self._problems, self._scanned, until)
        self._scanned = until
        if sources is not None:
            self._saved = until
            db.policy_news.announce()
        elif until - self._saved >= _EVENTS_PER_SAVE:
            self._saved = until
            await db.commit([pending_retries.advance_write(until)])
        return sources or set()

    async def _change(self, writes: list[Write]) -> None:
        """Commits a change to the policies, with the cursors that they then need. Held jobs are decided anew."""
        db, usable = self._db, set(self._usable or ())
        of_submits = usable & {each.source for each in await policies.read(db) if each.source}
        followed = of_submits.union(*(usable.intersection(each.selector.sources or usable) for each in self.configured))
        problems: set[str] = {kind for each in self.configured for kind in each.problems}
        problems.update(USUAL_PROBLEMS if of_submits else ())
        cursors, pending = await pending_retries.cursors(db), await pending_retries.sources(db)
        if followed or cursors or pending:
            writes += pending_retries.cursor_writes(followed, db.last_seq)
            writes += pending_retries.reconsidering_writes(usable, problems, db.last_seq)
        self._scanned = self._saved = min((cursors.get(name, db.last_seq) for name in followed), default=0)
        db.policy_news.sources |= followed | pending
        await db.commit(writes)
        self._followed, self._problems, db.policy_news.sources = followed, problems, followed | pending
        db.policy_news.announce()
        self._has_changed.set()
