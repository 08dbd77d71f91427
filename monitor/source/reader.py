"""When to search for a source's logs, look at them and read them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Iterable
from datetime import tzinfo
from typing import NamedTuple

from monitor.hosts.host import Host, ask_login
from monitor.hosts.shell import HostLost
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from monitor.model.polls import Scheduler
from monitor.model.positions import Pattern
from monitor.source.health import Condition
from monitor.tail.follower import Follower
from monitor.tail.patterns import expand
from monitor.tail.wakeups import Wakeups
from monitor.tracker import Tracker

LOOK_SECONDS = 0.5
SEARCH_SECONDS = 1
# Work that repeats also pauses this many times as long as it took, so that a large site is not hammered.
_PAUSE_FACTOR = 10
_HOST_FACTS_SECONDS = 300


class HostFacts(NamedTuple):
    home: str
    skew: float
    zone: tzinfo
    asked_at: float


class Reader:
    def __init__(
        self, host: Host, scheduler: Scheduler, zone: tzinfo | None, tracker: Tracker, condition: Condition,
        follower: Follower, patterns: Iterable[Pattern],
    ) -> None:  # fmt: skip
        self._host, self._scheduler, self._zone = host, scheduler, zone
        self._tracker, self._condition, self.follower = tracker, condition, follower
        self.patterns = {pattern.text: pattern for pattern in patterns}
        self.facts: HostFacts | None = None
        self.search_problem: str | None = None
        self._wakeups = Wakeups()
        self._reading, self._searching = asyncio.Lock(), asyncio.Lock()
        self._searched = False
        self._unstored_bytes = 0
        self._changed: set[str] = set()
        self._read_now = asyncio.Event()

    async def run(self, host_is_back: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._host.is_local:
                tasks.create_task(self._wakeups.run(self._wake))
            tasks.create_task(self._keep_reading(host_is_back))
            tasks.create_task(self._keep_searching())

    def unread_bytes(self) -> int:
        """Not 0 until all is stored."""
        return self.follower.unread_bytes() or self._unstored_bytes

    async def search(self) -> None:
        async with self._searching:
            async with self._reading:
                facts = await self._host_facts()
            matches = await expand(list(self.patterns.values()), self._host, facts.home)
            async with self._reading:
                for path in self.follower.follow_matches(matches, facts.skew):
                    self._wake(path)
            self._searched, self.search_problem = True, None

    async def follow_named(self, logs: dict[str, set[str]]) -> float:
        """Follow the logs that job ads name. Returns the time before which what they say is backfill."""
        await self._search_once()
        async with self._reading:
            backfill_before = int(self._tracker.state.watched_since + (await self._host_facts()).skew)
            self.follower.follow_named(logs, backfill_before)
        return backfill_before

    async def rest(self, quiet_before: float) -> None:
        async with self._reading:
            self.follower.rest(*self._tracker.logs_in_use(), quiet_before)

    async def read_turn(self, only: Collection[str] | None = None) -> float:
        """Look at these logs, or all, and read one turn. Returns how long the looking took."""
        await self._search_once()
        async with self._reading:
            zone, began = (await self._host_facts()).zone, time.monotonic()
            await self.follower.look(only)
            took = time.monotonic() - began
            if self.follower.is_behind:
                turn = await self.follower.read(lambda data, state, at: self._scheduler.parse(data, state, zone, at))
                self._unstored_bytes = turn.size
                await self._tracker.read(turn.evidence, turn.positions, more=self.follower.is_behind)
            if not self.follower.is_behind:
                await self._tracker.flush()
                self._unstored_bytes = 0
        return took

    async def read_to_end(self) -> None:
        await self.read_turn()
        while self.follower.is_behind:
            await self.read_turn(())

    def _wake(self, path: str) -> None:
        if self.follower.follows(path):
            self._changed.add(path)
            self._read_now.set()

    async def _keep_reading(self, host_is_back: Callable[[], None]) -> None:
        backoff, next_look = Backoff(), 0.0
        while True:
            if not self.follower.is_behind:
                await sleep(next_look - time.monotonic(), self._read_now)
            self._read_now.clear()
            changed, self._changed, began = self._changed, set(), time.monotonic()
            try:
                if began < next_look:
                    await self.read_turn(changed)
                    continue
                self._wakeups.watch(self.follower.paths)
                took = await self.read_turn()
            except SourceError as error:
                await self._condition.report("logs", error)
                await asyncio.sleep(backoff.delay())
                next_look = 0
                continue
            await self._tracker.settle_evictions(began, self.follower.unfinished_files)
            if self._condition.is_host_down:
                host_is_back()
            await self._condition.report("logs", None)
            backoff.reset()
            next_look = time.monotonic() + min(max(LOOK_SECONDS, took * _PAUSE_FACTOR), 10)

    async def _keep_searching(self) -> None:
        took = 0.0
        while True:
            await asyncio.sleep(max(SEARCH_SECONDS, took * _PAUSE_FACTOR))
            began = time.monotonic()
            # While the host is down, it is for the reading to try it again.
            if self._searched and not self._condition.is_host_down:
                try:
                    await self.search()
                except HostLost as error:
                    await self._condition.report("logs", error)
                except SourceError as error:
                    self.search_problem = str(error)
            took = min(time.monotonic() - began, 30)

    async def _search_once(self) -> None:
        """Which logs were asked for, and so are trusted, must be known before any is read."""
        if not self._searched:
            await self.search()

    async def _host_facts(self) -> HostFacts:
        stale = not self.facts or time.monotonic() > self.facts.asked_at + _HOST_FACTS_SECONDS
        if stale or self._condition.is_host_down:
            login = await ask_login(self._host.for_files)
            zone = self._zone or await self._scheduler.zone()
            self.facts = HostFacts(login.home, 0 if self._host.is_local else login.skew, zone, time.monotonic())
        assert self.facts
        return self.facts


async def sleep(seconds: float | None, unless: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await unless.wait()
