"""Decides when to search for a source's logs, check them and read them, and hands what they say to the tracker."""

import asyncio
import contextlib
import itertools
import posixpath
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from datetime import tzinfo
from typing import NamedTuple

from monitor.engine.ingest.health import HealthMonitor
from monitor.engine.ingest.tracker import Tracker
from monitor.hosts.host import Host, fetch_login_info
from monitor.hosts.shell import HostLost
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from monitor.model.pacing import Pace
from monitor.model.positions import LogPattern
from monitor.model.text import valid_utf8
from monitor.schedulers.scheduler import Scheduler
from monitor.tail.closed_folders import ClosedFolders
from monitor.tail.follower import LogFollower, ReadBatch
from monitor.tail.patterns import PatternMatches, absolute, expand, selects
from monitor.tail.remote_sweep import RemoteSweep
from monitor.tail.stat_schedule import StatSchedule
from monitor.tail.wakeups import LocalWakeups, RemoteWakeups

# The shortest pause between two rounds of checking logs.
ROUND_SECONDS = 0.5
SEARCH_SECONDS = 1
# Work that repeats pauses for longer the longer it took, so that a large site is not hammered.
_ROUNDS = Pace(factor=10, shortest=ROUND_SECONDS, longest=10)
_SEARCHES_ASKED_FOR = Pace(factor=10, longest=300)
_ROUTINE_SEARCH_FACTOR = 300
_LOGS_PER_SECOND_OF_PAUSE = 500
# A busy log on another host is read at most this often, as each read starts several processes there.
_REMOTE_GAP_SECONDS = 0.03
_HOST_FACTS_SECONDS = 300


class HostFacts(NamedTuple):
    """What reading needs to know of the host: the login's home, its clock and the zone of its logs."""

    home: str
    # How many seconds its clock is ahead of ours.
    skew: float
    zone: tzinfo
    asked_at: float


class LogReader:
    """Reads a source's logs in rounds, and sooner when a wake-up says that one has changed."""

    def __init__(
        self,
        host: Host,
        scheduler: Scheduler,
        zone: tzinfo | None,
        tracker: Tracker,
        health_monitor: HealthMonitor,
        follower: LogFollower,
        patterns: Iterable[LogPattern],
        drop_foreign_events: Callable[[ReadBatch], Awaitable[None]],
    ) -> None:
        self._drop_foreign_events = drop_foreign_events
        self._host, self._scheduler, self._zone = host, scheduler, zone
        self._tracker, self._health_monitor, self.follower = tracker, health_monitor, follower
        self.patterns = {pattern.text: pattern for pattern in patterns}
        self._closed_folders = ClosedFolders(host.for_searches)
        self.facts: HostFacts | None = None
        self.search_problem: str | None = None
        self._stat_schedule = StatSchedule(follower.logs, tracker.logs_in_use)
        self._apply_exclusions()
        self._wakeups = LocalWakeups(self._wake) if host.is_local else RemoteWakeups(self._wake, host.for_searches)
        self._sweep = RemoteSweep(self._wake_if_resized, host.for_output)
        self._reading, self._searching = asyncio.Lock(), asyncio.Lock()
        self._matches: PatternMatches | None = None
        self._unstored_bytes = 0
        # Set when a search has lost the connection, as a round with no logs to check would not notice that.
        self._ask_host_again = False
        self._changed: set[str] = set()
        self._read_now, self._search_now = asyncio.Event(), asyncio.Event()

    @property
    def skew(self) -> float:
        """How far the scheduler's clock, which dates the events, is ahead of ours."""
        return (self.facts.skew if self.facts else 0) + self._scheduler.server.clock_offset

    @property
    def closed_folders(self) -> list[str]:
        """The folders that hold logs, or may, and are closed to the login."""
        return sorted({*self._closed_folders.paths, *(self._matches.closed if self._matches else ())})

    async def run(self, host_is_back: Callable[[], None]) -> None:
        """Reads until cancelled. Calls `host_is_back` when a host that was down answers again."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sweep.run())
            tasks.create_task(self._wakeups.run())
            tasks.create_task(self._keep_reading(host_is_back))
            tasks.create_task(self._keep_searching())

    def unread_bytes(self) -> int:
        """Returns how many bytes of the logs are yet to be read. It is not 0 until all that was read is stored."""
        return self.follower.unread_bytes() or self._unstored_bytes

    async def search(self) -> None:
        """Searches for the logs that the patterns match, and follows them."""
        async with self._searching:
            async with self._reading:
                facts = await self._host_facts()
            matches = await expand(self.patterns.values(), self._host, facts.home, self._matches, self.follower.is_file)
            async with self._reading:
                if new := self.follower.follow_matches(matches, self.skew):
                    self._stat_schedule.is_outdated = True
                    self._wake(new)
            self._matches, self.search_problem = matches, None
            await self._closed_folders.check(matches.folders, map(posixpath.dirname, self.follower.absent()))

    async def exclude(self, texts: Collection[str]) -> dict[str, list[str]]:
        """Stops following what these files, folders and globs select, and returns the logs or patterns of each.

        If one of them selects nothing, nothing is changed.
        """
        await self._search_once()
        async with self._searching, self._reading:
            home = (await self._host_facts()).home
            patterns = {text: absolute(text, home) for text, each in self.patterns.items() if not each.excluded}
            logs, dropped = {}, {}
            for text in texts:
                full = absolute(text, home)
                logs[text] = sorted(log.path for log in self.follower.logs() if selects(full, log.name))
                dropped[text] = [given for given, pattern in patterns.items() if selects(full, pattern)]
            stopped = {text: logs[text] or dropped[text] for text in texts}
            if all(stopped.values()):
                for text in itertools.chain(*dropped.values()):
                    self.patterns.pop(text, None)
                for path in map(valid_utf8, itertools.chain(*logs.values())):
                    self.patterns[path] = LogPattern(path, time.time(), excluded=True)
                self._apply_exclusions()
        await self.search()
        return stopped

    async def include(self, texts: Collection[str]) -> bool:
        """Undoes `exclude` for the logs that these files, folders and globs select. Returns whether there were any."""
        if not (excluded := {text for text, pattern in self.patterns.items() if pattern.excluded}):
            return False
        async with self._reading:
            home = (await self._host_facts()).home
            given = {absolute(text, home) for text in texts}
            paths = excluded & given
            paths |= {path for text in given - paths for path in excluded if selects(text, path)}
            for path in paths:
                del self.patterns[path]
            self._apply_exclusions()
        return bool(paths)

    async def follow_named(self, logs: dict[str, set[str]]) -> float:
        """Follows the logs that job ads name. Returns the time before which what they say is backfill."""
        await self._search_once()
        async with self._reading:
            await self._host_facts()
            backfill_before = int(self._tracker.state.watched_since + self.skew)
            self.follower.follow_named(logs, backfill_before)
            self._stat_schedule.is_outdated = True
        return backfill_before

    async def drop_quiet(self, quiet_before: float) -> None:
        """Stops following the logs that ads named, if no active job needs them and they are quiet since this time."""
        async with self._reading:
            self.follower.drop_quiet(*self._tracker.logs_in_use(), quiet_before)

    async def read_batch(self, only: Collection[str] | None = None) -> float:
        """Checks these logs, or all, and reads one batch. Returns how many seconds the check took."""
        await self._search_once()
        async with self._reading:
            facts, began = await self._host_facts(), time.monotonic()
            zone = self._zone or self._scheduler.server_zone() or facts.zone
            # Whoever holds the lock serves the logs that woke us, so that they wait for no other batch.
            changed, self._changed = self._changed, set()
            await self.follower.check(None if only is None else changed.union(only))
            took = time.monotonic() - began
            if self.follower.is_behind:
                batch = await self.follower.read(lambda data, state, at: self._scheduler.parse(data, state, zone, at))
                self._unstored_bytes, self._stat_schedule.is_outdated = batch.size, True
                await self._drop_foreign_events(batch)
                await self._tracker.read(
                    batch.evidence, batch.positions, more=self.follower.is_behind and not batch.is_live
                )
            if not self.follower.is_behind:
                await self._tracker.flush()
                self._unstored_bytes = 0
        return took

    async def read_to_end(self, only: Collection[str] | None = None) -> None:
        """Reads these logs, or all, as far as they went when this was called."""
        await self.read_batch(only)
        while self.follower.is_behind and (only is None or self.follower.is_behind_in(only)):
            await self.read_batch(())

    def _apply_exclusions(self) -> None:
        self.follower.exclude({text for text, pattern in self.patterns.items() if pattern.excluded})
        self._stat_schedule.is_outdated = True

    def _wake(self, paths: Iterable[str]) -> None:
        for path in paths:
            if self.follower.follows(path):
                self._changed.add(path)
                self._read_now.set()
            elif self._matches and self._matches.covers(path):
                self._search_now.set()

    def _wake_if_resized(self, sizes: list[tuple[str, int]]) -> None:
        self._wake(path for path, size in sizes if self.follower.is_new_size(path, size))

    async def _keep_reading(self, host_is_back: Callable[[], None]) -> None:
        backoff, next_round, was_cut = Backoff(), 0.0, False
        while True:
            if not self.follower.is_behind:
                await sleep_unless(next_round - time.monotonic(), self._read_now)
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
                if isinstance(error, HostLost) and next_round:
                    # The connection worked until now, and a new one may. Only a second failure is an outage.
                    was_cut = self._ask_host_again = True
                else:
                    await self._health_monitor.report("logs", error)
                    await self._host.pause(backoff.delay())
                next_round = 0
                continue
            if was_cut or self._health_monitor.is_host_down:
                host_is_back()
            was_cut = False
            await self._health_monitor.report("logs", None)
            backoff.reset()
            next_round = time.monotonic() + _ROUNDS.pause_after(took)

    async def _read_round(self, is_first: bool) -> float:
        """Checks the logs whose round it is, and reads one batch. Returns how many seconds the check took."""
        await self._search_once()
        began, plans = time.monotonic(), self._stat_schedule.plans
        paths = self._stat_schedule.next_round() | (self.follower.paths if is_first else set())
        if self._host.is_local and self._stat_schedule.plans > plans:
            self._wakeups.watch(self.follower.paths)
        took = await self.read_batch(paths)
        if not self._host.is_local:
            self._wakeups.watch(self._stat_schedule.recent)
            self._sweep.watch(self._stat_schedule.to_sweep)
        await self._tracker.settle_evictions(began, lambda: self.follower.unfinished_files(paths))
        return took

    async def _keep_searching(self) -> None:
        took = 0.0
        while True:
            # A long listing is taken less often still. On this machine, a new log beside another asks for one early.
            matched = len(self._matches.paths) if self._matches else 0
            longest = max(SEARCH_SECONDS, matched / _LOGS_PER_SECOND_OF_PAUSE)
            routine_pause = Pace(_ROUTINE_SEARCH_FACTOR, SEARCH_SECONDS, longest).pause_after(took)
            least_pause = _SEARCHES_ASKED_FOR.pause_after(took)
            await asyncio.sleep(least_pause)
            await sleep_unless(routine_pause - least_pause, self._search_now)
            self._search_now.clear()
            began = time.monotonic()
            # While the host is down, it is for the reading to try it again.
            if self._matches and not self._health_monitor.is_host_down:
                try:
                    await self.search()
                except HostLost:
                    self._ask_host_again = True
                except SourceError as error:
                    self.search_problem = str(error)
            took = time.monotonic() - began

    async def _search_once(self) -> None:
        """Searches unless that has been done. Which logs were asked for, and so are trusted, must be known first."""
        if not self._matches:
            await self.search()

    async def _host_facts(self) -> HostFacts:
        stale = not self.facts or time.monotonic() > self.facts.asked_at + _HOST_FACTS_SECONDS
        if stale or self._ask_host_again or self._health_monitor.is_host_down:
            login = await fetch_login_info(self._host.for_files)
            zone = self._zone or await self._scheduler.log_zone()
            self.facts = HostFacts(login.home, 0 if self._host.is_local else login.skew, zone, time.monotonic())
            self._ask_host_again = False
        assert self.facts
        return self.facts


async def sleep_unless(seconds: float | None, unless: asyncio.Event) -> None:
    """Sleeps this long, or for ever if None, but returns as soon as the event is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await unless.wait()
