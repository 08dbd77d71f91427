"""One scheduler on one host: when to search for logs, read them and poll, and whether that is working."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Collection, Iterable
from datetime import datetime, tzinfo
from typing import NamedTuple, Self

import structlog
from msgspec import Struct

from monitor.config.sources import SourceConfig
from monitor.hosts.host import Host, ask_login
from monitor.hosts.shell import HostLost
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from monitor.model.polls import Scheduler
from monitor.model.positions import Pattern, Position
from monitor.model.reports import LogProblem, SourceHealth
from monitor.model.text import printable, storable
from monitor.model.times import moment
from monitor.store.database import Database
from monitor.store.progress import Progress
from monitor.tail.follower import Follower
from monitor.tail.patterns import expand
from monitor.tail.wakeups import Wakeups
from monitor.tracker import Tracker

LOOK_SECONDS = 0.5
SEARCH_SECONDS = 1
# Polls that clients ask for are at least this far apart.
REFRESH_SECONDS = 1
# Work that repeats also pauses this many times as long as it took, so that a large site is not hammered.
_PAUSE_FACTOR = 10
_HOST_FACTS_SECONDS = 300
_QUIET_LOG_SECONDS = 600
_PROBLEMS_SHOWN = 100
_REASONS_LOGGED = 10


class _HostFacts(NamedTuple):
    home: str
    skew: float
    zone: tzinfo
    asked_at: float


class Counters(Struct):
    """Since the source was loaded. `polls` and `poll_seconds` include those that failed."""

    polls: int = 0
    poll_failures: int = 0
    poll_seconds: float = 0
    last_poll_seconds: float | None = None
    read_failures: int = 0


class Source:
    def __init__(
        self, name: str, config: SourceConfig, host: Host, scheduler: Scheduler, tracker: Tracker,
        progress: Progress, positions: dict[str, Position], patterns: Iterable[Pattern],
    ) -> None:  # fmt: skip
        self.name, self.config = name, config
        self.host, self.scheduler, self._tracker, self._progress = host, scheduler, tracker, progress
        self._log = structlog.get_logger().bind(source=name)
        self._follower = Follower(name, host, positions)
        self._patterns = {pattern.text: pattern for pattern in patterns}
        self._wakeups = Wakeups()
        self._reading, self._searching = asyncio.Lock(), asyncio.Lock()
        self._facts: _HostFacts | None = None
        self._searched = False
        self._search_problem: str | None = None
        self._changed: set[str] = set()
        self._read_now, self._poll_now = asyncio.Event(), asyncio.Event()
        self._next_round_done = asyncio.Event()
        # Why each part is failing, or None if it works. A part is absent until its first try.
        self._failures: dict[str, str | None] = {}
        self._reasons_logged: set[str] = set()
        self._last_poll: datetime | None = None
        self.counters = Counters()
        # When the reader last began a turn, by the monotonic clock. It goes on beating while the host is down.
        self.heartbeat = time.monotonic()

    @classmethod
    async def load(cls, name: str, config: SourceConfig, host: Host, scheduler: Scheduler, db: Database) -> Self:
        progress, tracker = Progress(db, name), await Tracker.load(db, name)
        patterns = {text: Pattern(text, time.time()) for text in config.logs}
        patterns |= {old.text: old for old in await progress.patterns() if old.tracked or old.text in patterns}
        await progress.save_patterns(patterns.values())
        return cls(name, config, host, scheduler, tracker, progress, await progress.positions(), patterns.values())

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                if self.host.is_local:
                    tasks.create_task(self._wakeups.run(self._wake))
                tasks.create_task(self._keep_reading())
                tasks.create_task(self._keep_searching())
                tasks.create_task(self._keep_polling())
        finally:
            await self.host.close()

    async def track(self, texts: Iterable[str]) -> None:
        for text in texts:
            known = self._patterns.get(text)
            self._patterns[text] = Pattern(text, known.added if known else time.time(), tracked=True)
        await self._progress.save_patterns(self._patterns.values())
        with contextlib.suppress(SourceError):
            await self._search()
            await self._read_turn()

    async def refresh(self) -> None:
        """Returns when a search, a poll and a read to the end, all begun after this call, have been tried."""
        self._poll_now.set()
        await self._next_round_done.wait()

    async def next_poll(self) -> None:
        """As `refresh`, but asks for nothing early. With polls off, returns at once."""
        if self.config.poll_seconds:
            await self._next_round_done.wait()

    async def caught_up(self) -> None:
        """Returns when all that the logs held at this call is stored. While the host is down, that is not so."""
        while True:
            with contextlib.suppress(SourceError):
                if not self._failures.get("logs"):
                    return await self._read_to_end()
            await asyncio.sleep(LOOK_SECONDS)

    async def prune(self, stored_before: float) -> None:
        # Until a poll has said which ended jobs are still queued, none can be spared.
        if self._facts and (self._last_poll or self.config.poll_seconds is None):
            await self._tracker.prune(stored_before, self._facts.skew)

    def health(self) -> SourceHealth:
        problems = {"(search)": self._search_problem} if self._search_problem else {}
        problems |= self._follower.problems() if self._facts else {}
        return SourceHealth(
            name=self.name,
            status="down" if self._reason() else "up" if len(self._failures) == 2 else "starting",
            reason=self._reason(),
            ssh=self.config.ssh,
            last_poll=self._last_poll,
            logs=self._follower.count(),
            unread_bytes=self._follower.unread_bytes(),
            damaged_events=self._follower.damaged_events(),
            problems=[
                LogProblem(storable(path), text) for path, text in itertools.islice(problems.items(), _PROBLEMS_SHOWN)
            ],
        )

    def _wake(self, path: str) -> None:
        if self._follower.follows(path):
            self._changed.add(path)
            self._read_now.set()

    async def _keep_reading(self) -> None:
        backoff, next_look = Backoff(), 0.0
        while True:
            if not self._follower.is_behind:
                await _sleep(next_look - time.monotonic(), self._read_now)
            self._read_now.clear()
            changed, self._changed, began = self._changed, set(), time.monotonic()
            self.heartbeat = began
            try:
                if began < next_look:
                    await self._read_turn(changed)
                    continue
                self._wakeups.watch(self._follower.paths)
                took = await self._read_turn()
            except SourceError as error:
                self.counters.read_failures += 1
                await self._report("logs", error)
                await asyncio.sleep(backoff.delay())
                next_look = 0
                continue
            await self._tracker.settle_evictions(began, self._follower.unfinished_files)
            if self._failures.get("logs"):
                self._poll_now.set()
            await self._report("logs", None)
            backoff.reset()
            next_look = time.monotonic() + min(max(LOOK_SECONDS, took * _PAUSE_FACTOR), 10)

    async def _read_turn(self, only: Collection[str] | None = None) -> float:
        """Look at these logs, or all, and read one turn. Returns how long the looking took."""
        if not self._searched:
            # Which logs were asked for, and so are trusted, must be known before any is read.
            await self._search()
        async with self._reading:
            zone, began = (await self._host_facts()).zone, time.monotonic()
            await self._follower.look(only)
            took = time.monotonic() - began
            if self._follower.is_behind:
                turn = await self._follower.read(lambda data, state, at: self.scheduler.parse(data, state, zone, at))
                await self._tracker.read(turn.evidence, turn.positions)
        return took

    async def _read_to_end(self) -> None:
        await self._read_turn()
        while self._follower.is_behind:
            await self._read_turn(())

    async def _keep_searching(self) -> None:
        took = 0.0
        while True:
            await asyncio.sleep(max(SEARCH_SECONDS, took * _PAUSE_FACTOR))
            began = time.monotonic()
            # While the host is down, it is for the reader to try it again.
            if self._searched and not self._failures.get("logs"):
                try:
                    await self._search()
                except HostLost as error:
                    await self._report("logs", error)
                except SourceError as error:
                    self._search_problem = str(error)
            took = min(time.monotonic() - began, 30)

    async def _search(self) -> None:
        async with self._searching:
            async with self._reading:
                facts = await self._host_facts()
            matches = await expand(list(self._patterns.values()), self.host, facts.home)
            async with self._reading:
                for path in self._follower.follow_matches(matches, facts.skew):
                    self._wake(path)
            self._searched, self._search_problem = True, None

    async def _host_facts(self) -> _HostFacts:
        stale = not self._facts or time.monotonic() > self._facts.asked_at + _HOST_FACTS_SECONDS
        if stale or self._failures.get("logs"):
            login = await ask_login(self.host.for_files)
            zone = self.config.zone or await self.scheduler.zone()
            self._facts = _HostFacts(login.home, 0 if self.host.is_local else login.skew, zone, time.monotonic())
        assert self._facts
        return self._facts

    async def _keep_polling(self) -> None:
        interval = self.config.poll_seconds
        backoff = Backoff(ceiling=max(30, interval or 0))
        while True:
            asked, began = self._poll_now.is_set(), time.monotonic()
            self._poll_now.clear()
            done, self._next_round_done = self._next_round_done, asyncio.Event()
            failure, pause = None, interval
            if interval:
                try:
                    failure = await self._poll()
                    backoff.reset()
                except SourceError as error:
                    failure, pause = error, backoff.delay()
                self.counters.polls += 1
                self.counters.poll_failures += failure is not None
                self.counters.last_poll_seconds = time.monotonic() - began
                self.counters.poll_seconds += self.counters.last_poll_seconds
            if asked:
                with contextlib.suppress(SourceError):
                    await self._search()
                    await self._read_to_end()
            await self._report("poll", failure)
            done.set()
            gap = min(max(REFRESH_SECONDS, time.monotonic() - began), pause) if pause else 0
            await asyncio.sleep(gap)
            await _sleep(pause and pause - gap, self._poll_now)

    async def _poll(self) -> SourceError | None:
        """Returns what was lacking, if the rest could be applied."""
        question = self._tracker.question()
        snapshot = await self.scheduler.poll(question)
        self._tracker.expect(snapshot)
        if not self._searched:
            await self._search()
        async with self._reading:
            backfill_before = int(self._tracker.state.watched_since + (await self._host_facts()).skew)
            self._follower.follow_named(snapshot.logs, backfill_before)
        await self._read_to_end()
        await self._tracker.reconcile(question, snapshot, backfill_before)
        async with self._reading:
            self._follower.rest(*self._tracker.logs_in_use(), quiet_before=snapshot.time - _QUIET_LOG_SECONDS)
        self._last_poll = moment(int(time.time()))
        return SourceError(snapshot.lacking) if snapshot.lacking else None

    def _reason(self) -> str | None:
        return self._failures.get("logs") or self._failures.get("poll")

    async def _report(self, part: str, failure: SourceError | None) -> None:
        self._failures[part] = printable(str(failure)) if failure else None
        if failure and self.config.poll_seconds:
            # Only a good poll ends an outage. Otherwise a host that returns before its scheduler would make two.
            self._failures["poll"] = self._failures[part]
        reason = self._reason()
        if reason or len(self._failures) == 2:
            is_news = await self._tracker.report_health(reason)
            if not reason:
                self._reasons_logged.clear()
                if is_news:
                    self._log.info("source is up")
            elif reason not in self._reasons_logged and len(self._reasons_logged) < _REASONS_LOGGED:
                self._log.warning("source is still down" if self._reasons_logged else "source is down", reason=reason)
                self._reasons_logged.add(reason)


async def _sleep(seconds: float | None, unless: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await unless.wait()
