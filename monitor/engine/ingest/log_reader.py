"""When to search for a source's logs, look at them and read them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Iterable
from datetime import tzinfo
from typing import NamedTuple

from monitor.engine.ingest.health import HealthMonitor
from monitor.engine.ingest.tracker import Tracker
from monitor.hosts.host import Host, fetch_login_info
from monitor.hosts.shell import HostLost
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from monitor.model.positions import LogPattern
from monitor.schedulers.scheduler import Scheduler
from monitor.tail.follower import LogFollower
from monitor.tail.patterns import PatternMatches, expand
from monitor.tail.stat_schedule import StatSchedule
from monitor.tail.wakeups import LocalWakeups, RemoteWakeups

LOOK_SECONDS = 0.5
SEARCH_SECONDS = 1
# Work that repeats also pauses this many times as long as it took, so that a large site is not hammered.
_PAUSE_FACTOR = 10
# A busy log on another host is read at most this often, as each read starts several processes there.
_REMOTE_GAP_SECONDS = 0.03
_HOST_FACTS_SECONDS = 300


class HostFacts(NamedTuple):
    home: str
    skew: float
    zone: tzinfo
    asked_at: float


class LogReader:
    def __init__(
        self, host: Host, scheduler: Scheduler, zone: tzinfo | None, tracker: Tracker, condition: HealthMonitor,
        follower: LogFollower, patterns: Iterable[LogPattern],
    ) -> None:  # fmt: skip
        self._host, self._scheduler, self._zone = host, scheduler, zone
        self._tracker, self._health_monitor, self.follower = tracker, condition, follower
        self.patterns = {pattern.text: pattern for pattern in patterns}
        self.facts: HostFacts | None = None
        self.search_problem: str | None = None
        self._stat_schedule = StatSchedule(follower.logs, tracker.logs_in_use)
        self._wakeups = LocalWakeups(self._wake) if host.is_local else RemoteWakeups(self._wake, host.for_searches)
        self._reading, self._searching = asyncio.Lock(), asyncio.Lock()
        self._matches: PatternMatches | None = None
        self._unstored_bytes = 0
        self._changed: set[str] = set()
        self._read_now, self._search_now = asyncio.Event(), asyncio.Event()

    async def run(self, host_is_back: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._wakeups.run())
            tasks.create_task(self._keep_reading(host_is_back))
            tasks.create_task(self._keep_searching())

    def unread_bytes(self) -> int:
        """Not 0 until all is stored."""
        return self.follower.unread_bytes() or self._unstored_bytes

    async def search(self) -> None:
        async with self._searching:
            async with self._reading:
                facts = await self._host_facts()
            matches = await expand(self.patterns.values(), self._host, facts.home, self._matches, self.follower.is_file)
            async with self._reading:
                if new := self.follower.follow_matches(matches, facts.skew):
                    self._stat_schedule.is_outdated = True
                    self._wake(new)
            self._matches, self.search_problem = matches, None

    async def follow_named(self, logs: dict[str, set[str]]) -> float:
        """Follow the logs that job ads name. Returns the time before which what they say is backfill."""
        await self._search_once()
        async with self._reading:
            backfill_before = int(self._tracker.state.watched_since + (await self._host_facts()).skew)
            self.follower.follow_named(logs, backfill_before)
            self._stat_schedule.is_outdated = True
        return backfill_before

    async def rest(self, quiet_before: float) -> None:
        async with self._reading:
            self.follower.rest(*self._tracker.logs_in_use(), quiet_before)

    async def read_batch(self, only: Collection[str] | None = None) -> float:
        """Look at these logs, or all, and read one turn. Returns how long the looking took."""
        await self._search_once()
        async with self._reading:
            zone, began = (await self._host_facts()).zone, time.monotonic()
            # Whoever has the turn serves the logs that woke us, so that they wait for no other.
            changed, self._changed = self._changed, set()
            await self.follower.look(None if only is None else changed.union(only))
            took = time.monotonic() - began
            if self.follower.is_behind:
                turn = await self.follower.read(lambda data, state, at: self._scheduler.parse(data, state, zone, at))
                self._unstored_bytes, self._stat_schedule.is_outdated = turn.size, True
                await self._tracker.read(
                    turn.evidence, turn.positions, more=self.follower.is_behind and not turn.is_live
                )
            if not self.follower.is_behind:
                await self._tracker.flush()
                self._unstored_bytes = 0
        return took

    async def read_to_end(self, only: Collection[str] | None = None) -> None:
        await self.read_batch(only)
        while self.follower.is_behind and (only is None or self.follower.is_behind_in(only)):
            await self.read_batch(())

    def _wake(self, paths: Iterable[str]) -> None:
        for path in paths:
            if self.follower.follows(path):
                self._changed.add(path)
                self._read_now.set()
            elif self._matches and self._matches.covers(path):
                self._search_now.set()

    async def _keep_reading(self, host_is_back: Callable[[], None]) -> None:
        backoff, next_round = Backoff(), 0.0
        while True:
            if not self.follower.is_behind:
                await sleep(next_round - time.monotonic(), self._read_now)
            self._read_now.clear()
            began = time.monotonic()
            try:
                if began < next_round:
                    await self.read_batch(())
                    if not (self._host.is_local or self.follower.is_behind):
                        await asyncio.sleep(began + _REMOTE_GAP_SECONDS - time.monotonic())
                    continue
                took = await self._read_round(is_first=not next_round)
            except SourceError as error:
                await self._health_monitor.report("logs", error)
                await asyncio.sleep(backoff.delay())
                next_round = 0
                continue
            if self._health_monitor.is_host_down:
                host_is_back()
            await self._health_monitor.report("logs", None)
            backoff.reset()
            next_round = time.monotonic() + min(max(LOOK_SECONDS, took * _PAUSE_FACTOR), 10)

    async def _read_round(self, is_first: bool) -> float:
        await self._search_once()
        began, plans = time.monotonic(), self._stat_schedule.plans
        paths = self._stat_schedule.next() | (self.follower.paths if is_first else set())
        if self._host.is_local and self._stat_schedule.plans > plans:
            self._wakeups.watch(self.follower.paths)
        took = await self.read_batch(paths)
        if not self._host.is_local:
            self._wakeups.watch(self._stat_schedule.recent)
        await self._tracker.settle_evictions(began, lambda: self.follower.unfinished_files(paths))
        return took

    async def _keep_searching(self) -> None:
        took = 0.0
        while True:
            # A long listing is taken less often still. On this machine, a new log beside another asks for one early.
            pause = max(SEARCH_SECONDS, min(took * 300, len(self._matches.paths if self._matches else ()) / 500))
            await asyncio.sleep(took * _PAUSE_FACTOR)
            await sleep(pause - took * _PAUSE_FACTOR, self._search_now)
            self._search_now.clear()
            began = time.monotonic()
            # While the host is down, it is for the reading to try it again.
            if self._matches and not self._health_monitor.is_host_down:
                try:
                    await self.search()
                except HostLost as error:
                    await self._health_monitor.report("logs", error)
                except SourceError as error:
                    self.search_problem = str(error)
            took = min(time.monotonic() - began, 30)

    async def _search_once(self) -> None:
        """Which logs were asked for, and so are trusted, must be known before any is read."""
        if not self._matches:
            await self.search()

    async def _host_facts(self) -> HostFacts:
        stale = not self.facts or time.monotonic() > self.facts.asked_at + _HOST_FACTS_SECONDS
        if stale or self._health_monitor.is_host_down:
            login = await fetch_login_info(self._host.for_files)
            zone = self._zone or await self._scheduler.log_zone()
            self.facts = HostFacts(login.home, 0 if self._host.is_local else login.skew, zone, time.monotonic())
        assert self.facts
        return self.facts


async def sleep(seconds: float | None, unless: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await unless.wait()
