"""Follows one scheduler on one host: polls it on a schedule, reads its logs, and passes both to the tracker."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Self, TypeVar

import structlog

from monitor.engine.ingest.family import Family
from monitor.engine.ingest.health import HealthMonitor
from monitor.engine.ingest.journal_reader import JournalReader
from monitor.engine.ingest.log_reader import ROUND_SECONDS, LogReader
from monitor.engine.ingest.packs import SourcePacks
from monitor.engine.ingest.poll_schedule import PollSchedule
from monitor.engine.ingest.shared_logs import drop_foreign_events
from monitor.engine.ingest.source_config import SourceConfig
from monitor.engine.ingest.tracker import Tracker
from monitor.hosts.host import Host
from monitor.model.errors import NoDaemon, NoMatch, SourceError
from monitor.model.ids import is_pack_id, split_id
from monitor.model.observations import Factory, Observation
from monitor.model.polls import Snapshot
from monitor.model.positions import LogPattern, LogPosition
from monitor.model.responses import LogProblem, SourceHealth
from monitor.model.text import printable, valid_utf8
from monitor.model.times import to_datetime
from monitor.schedulers.scheduler import Scheduler
from monitor.store.database import Database
from monitor.store.reruns import Link
from monitor.store.source_store import SourceStore
from monitor.tail.follower import LogFollower

T = TypeVar("T")
_QUIET_LOG_SECONDS = 600
_PROBLEMS_SHOWN = 100
# A poll that fails after this long, as at our own deadline for a command, gets no second try. A scheduler's programs
# give up sooner, and one such failure is no outage.
_TIMED_OUT_SECONDS = 100


class Source:
    """One configured source while it runs. Others use it to ask for a poll, to track a log or to read its health.

    It runs once. After that `next_poll` returns at once, and what would need work raises NoDaemon.
    """

    def __init__(
        self,
        name: str,
        config: SourceConfig,
        host: Host,
        scheduler: Scheduler,
        tracker: Tracker,
        db: Database,
        positions: dict[str, LogPosition],
        patterns: Iterable[LogPattern],
    ) -> None:
        self.name, self.config = name, config
        self.host, self.scheduler, self.tracker, self._store = host, scheduler, tracker, SourceStore(db, name)
        self._health_monitor = HealthMonitor(name, tracker, is_polled=bool(config.poll_seconds))
        self.counters = self._health_monitor.counters
        follower = LogFollower(name, host, positions)
        self._reader = LogReader(
            host,
            scheduler,
            config.zone,
            tracker,
            self._health_monitor,
            follower,
            patterns,
            partial(drop_foreign_events, self),
        )
        self.journals = JournalReader(name, host, tracker, db, lambda: time.time() + self.skew)
        self.packs = SourcePacks(db, name, host, scheduler, lambda: time.time() + self.skew, self._result_of)
        self._tasks, self._started = asyncio.TaskGroup(), asyncio.Event()
        self.schedule = PollSchedule(config.poll_seconds, config.backend.is_shared)
        self._next_round_done = asyncio.Event()
        self._last_poll: datetime | None = None
        self._poll_warning: str | None = None
        # A daemon sets it before the source runs.
        self.family: Family | None = None
        # By the host's clock: when the last whole poll that is stored began.
        self.polled_at = 0.0

    @classmethod
    async def load(cls, name: str, config: SourceConfig, host: Host, db: Database) -> Self:
        """Makes a source from its config, with the jobs, log patterns and positions that the store has for it."""
        store, tracker = SourceStore(db, name), await Tracker.load(db, name, config.backend.problems)
        scheduler = config.scheduler_on(host, tracker.state.server)
        patterns = {text: LogPattern(text, time.time()) for text in config.logs}
        for old in await store.patterns():
            # The config has the last word on a log that it names.
            if (not old.excluded) if old.text in patterns else (old.tracked or old.excluded):
                patterns[old.text] = old
        await store.save_patterns(patterns.values())
        source = cls(name, config, host, scheduler, tracker, db, await store.positions(), patterns.values())
        await source.journals.load()
        await source.packs.load()
        return source

    @property
    def skew(self) -> float:
        """How far the scheduler's clock, which dates the jobs, is ahead of ours."""
        return self._reader.skew

    @property
    def parent(self) -> str | None:
        """The name of the configured source that this one is a child of, if it is a child."""
        return self.family.name if self.family and self.family.name != self.name else None

    @property
    def is_down(self) -> bool:
        """Whether the host or its scheduler is failing. Unlike `health`, this costs nothing for each log."""
        return self._health_monitor.status == "down"

    @property
    def is_up(self) -> bool:
        """Whether the host and its scheduler have both been tried, and work."""
        return self._health_monitor.status == "up"

    @property
    def can_poll_now(self) -> bool:
        """Whether a `refresh` would begin a poll at once."""
        return self.schedule.is_open_to_requests

    async def run(self) -> None:
        """Reads the logs and polls until it is cancelled, and then closes the host's shells."""
        try:
            async with self._tasks:
                self._started.set()
                self._tasks.create_task(self._reader.run(host_is_back=self.schedule.note_host_is_back))
                self._tasks.create_task(self._keep_polling())
                self._tasks.create_task(self._poll_after_recoveries())
                self._tasks.create_task(self._follow_journals())
                self._tasks.create_task(self.packs.keep_making_tasks())
                self._tasks.create_task(self._follow_allocations())
        finally:
            await self.host.close()

    async def track(self, texts: Collection[str]) -> None:
        """Follows these paths or globs from now on, also after a restart, and reads a first batch from them."""

        async def add() -> None:
            await self._reader.include(texts)
            patterns = self._reader.patterns
            for text in texts:
                patterns[text] = LogPattern(
                    text, patterns[text].added if text in patterns else time.time(), tracked=True
                )
            await self._store.save_patterns(patterns.values())
            await self._reader.search()
            await self._reader.read_batch()
            await self.tracker.flush()

        await self._run_shielded(add)

    async def untrack(self, texts: Collection[str]) -> list[str]:
        """Stops following the logs at these paths, in these folders or matching these globs, and returns what stopped.

        Raises NoMatch, and changes nothing, if one of them means nothing that is followed.
        """
        stopped: dict[str, list[str]] = {}

        async def remove() -> None:
            stopped.update(await self._reader.exclude(texts))
            await self._store.save_patterns(self._reader.patterns.values())

        if not await self._run_shielded(remove):
            raise SourceError(f"Can't reach {self.name}, so nothing was changed. {self._health_monitor.reason or ''}")
        if unknown := next((text for text, paths in stopped.items() if not paths), None):
            raise NoMatch(f"{self.name} follows no log at {unknown}. Nothing was changed.")
        return list(dict.fromkeys(valid_utf8(path) for paths in stopped.values() for path in paths))

    async def adopt(
        self, ads: list[Observation], factories: list[Factory], logs: list[str], owner: str, at: float
    ) -> None:
        """Stores jobs that were submitted just after `at`, by the host's clock, as a poll of them alone would."""

        async def take_in() -> None:
            snapshot = Snapshot(time=at, ads=ads, factories=factories)
            self.tracker.expect(snapshot)
            try:
                if await self._reader.include(logs):
                    await self._store.save_patterns(self._reader.patterns.values())
                await self._reader.follow_named({path: {owner} for path in logs})
                await self._reader.read_to_end(logs)
            except SourceError:
                # A submit event that is read after its ad, and dated later, would pass for another job's.
                snapshot.ads = [ad for ad in ads if "log" not in (ad.labels or {})]
            await self.tracker.adopt(snapshot)

        await self._run_shielded(take_in)

    async def link_tries(self, links: Sequence[Link], policy: str | None, submitted_at: float) -> None:
        """Records that one submit made these new tries, of jobs or else of tasks. Doing so twice does no harm."""
        if links and is_pack_id(split_id(links[0][0])[0]):
            await self.packs.link_tries(links, policy, submitted_at)
        else:
            await self._result_of(lambda: self.tracker.link_tries(links, policy, submitted_at))

    async def refresh(self) -> None:
        """Returns when a search, a poll and a read to the end, all begun after this call, have been tried.

        All who call it between two polls share the next one, which begins when the schedule allows.
        """
        self.schedule.request()
        await self._run_shielded(self._next_round_done.wait)

    async def read_logs(self) -> None:
        """Returns when a search and a read to the end, both begun after this call, have been tried."""
        await self._run_shielded(self._search_and_read)

    async def read_journals(self) -> None:
        """Returns when the journals that are followed have been read to their end, if the host can be reached."""
        if not self._health_monitor.is_host_down:
            with contextlib.suppress(SourceError):
                await self.packs.read_journals()
            await self._run_shielded(self.journals.read_all)

    async def read_journal(self, row: int) -> str | None:
        """Reads the journal of the job in this row of the store to its end. Returns why it can't, if so."""
        error = self._health_monitor.reason

        async def read() -> None:
            nonlocal error
            error = await self.journals.read_one(row)

        if not self._health_monitor.is_host_down:
            await self._run_shielded(read)
        return error

    async def next_poll(self) -> None:
        """Waits as `refresh` does, but for the next poll that is due anyway. With polls off, it returns at once."""
        if self.config.poll_seconds:
            with contextlib.suppress(NoDaemon):
                await self._run_shielded(self._next_round_done.wait)

    async def wait_until_read(self) -> None:
        """Returns when all that the logs held at this call is stored, which waits out any outage of the host."""
        while self._health_monitor.is_host_down or not await self._run_shielded(self._reader.read_to_end):
            await self._run_shielded(lambda: asyncio.sleep(ROUND_SECONDS))

    async def prune(self, stored_before: float) -> None:
        """Deletes the ended jobs that were stored before this time, but for those that are still in the queue."""
        # Until a poll has said which ended jobs are still queued, none can be spared.
        if self._reader.facts and (self._last_poll or self.config.poll_seconds is None):
            await self.tracker.prune(stored_before, self.skew)

    def follows(self, path: str) -> bool:
        """Returns whether the log at this path is followed."""
        return self._reader.follower.follows(path)

    def health(self) -> SourceHealth:
        """Returns the source's health as `jobtrail status` shows it. It goes through every log."""
        reader, follower = self._reader, self._reader.follower
        problems = {"(search)": f"unreadable: {reader.search_problem}"} if reader.search_problem else {}
        problems |= {"(polls)": printable(self._poll_warning)} if self._poll_warning else {}
        problems |= dict.fromkeys(reader.closed_folders, "unreadable: the folder is closed to this login")
        problems |= self.packs.journal_problems()
        if reader.facts:
            of_logs = self.tracker.log_problems() | follower.problems()
            problems |= {path: text for path, text in of_logs.items() if path not in problems}
        return SourceHealth(
            name=self.name,
            status=self._health_monitor.status,
            reason=self._health_monitor.reason,
            ssh=self.config.ssh,
            last_poll=self._last_poll,
            logs=follower.count(),
            unread_bytes=reader.unread_bytes(),
            damaged_events=follower.damaged_events(),
            problems=[
                LogProblem(valid_utf8(path), text) for path, text in itertools.islice(problems.items(), _PROBLEMS_SHOWN)
            ],
        )

    async def _run_shielded(self, work: Callable[[], Awaitable[object]]) -> bool:
        """Does what `_result_of` does, but only returns whether the host let the work finish."""
        with contextlib.suppress(SourceError):
            await self._result_of(work)
            return True
        return False

    async def _result_of(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs work as the source's own task, so that a caller that leaves does not cut a commit short.

        Raises the work's SourceError, or NoDaemon if the source stops first.
        """

        async def attempt() -> T | SourceError:
            try:
                return await work()
            except SourceError as error:
                return error

        await self._started.wait()
        stopped, attempting = NoDaemon(f"The source {self.name} is being reloaded. Try again."), attempt()
        try:
            task = self._tasks.create_task(attempting)
        except RuntimeError:
            attempting.close()
            raise stopped from None
        await asyncio.wait([task])
        if task.cancelled() or task.exception():
            raise stopped
        if isinstance(result := task.result(), SourceError):
            raise result
        return result

    async def _keep_polling(self) -> None:
        unanswered: list[asyncio.Event] = []
        await asyncio.sleep(self.schedule.seconds_until_allowed)
        while True:
            is_requested, began = self.schedule.take_request(), time.monotonic()
            unanswered.append(self._next_round_done)
            self._next_round_done = asyncio.Event()
            failure = None
            if self.config.poll_seconds:
                try:
                    failure = await self._poll()
                except SourceError as error:
                    failure = error
                self.counters.count_poll(time.monotonic() - began, has_failed=failure is not None)
                failure = await self.host.note_result(failure)
            has_timed_out = time.monotonic() - began >= _TIMED_OUT_SECONDS
            if is_requested:
                with contextlib.suppress(SourceError):
                    await self._search_and_read()
            if failure and not has_timed_out and self.is_up and len(unanswered) == 1:
                # A busy scheduler fails a command now and then. Only a second failure in a row is an outage, and
                # until then those who asked for this poll go on waiting.
                structlog.get_logger().info("a poll failed once", source=self.name, reason=printable(str(failure)))
                self.schedule.request()
            else:
                await self._health_monitor.report("poll", failure)
                while unanswered:
                    unanswered.pop().set()
            await self.schedule.wait()

    async def _poll_after_recoveries(self) -> None:
        """Asks for a poll after a suspend, a change of network or a new login."""
        while True:
            await self.host.wait_for_recovery()
            self.schedule.note_host_is_back()

    async def _follow_journals(self) -> None:
        await self.journals.wait_until_needed()
        # Samples are dated by the jobs' starts and ends, which may have come while the daemon was down.
        await self.wait_until_read()
        await self.journals.run()

    async def _follow_allocations(self) -> None:
        await self.packs.wait_until_needed()
        await self.wait_until_read()
        if not self.config.read_only:
            self._tasks.create_task(self.packs.collect_results())
        await self.packs.follow_journals(self.tracker.has_tied_allocations)

    async def _search_and_read(self) -> None:
        await self._reader.search()
        await self._reader.read_to_end()

    async def _poll(self) -> SourceError | None:
        """Polls once and applies the snapshot after the logs. Returns the error if only the history is down."""
        began = time.monotonic()
        try:
            if self.family and not self.parent:
                await self.family.before_poll()
            request = self.tracker.poll_request()
            snapshot = await self.scheduler.poller.poll(request)
        except SourceError:
            self.schedule.record(time.monotonic() - began, has_failed=True)
            raise
        self.schedule.record(time.monotonic() - began, has_failed=False, is_partial=bool(snapshot.history_error))
        self._poll_warning = snapshot.warning
        self.tracker.expect(snapshot)
        backfill_before = await self._reader.follow_named(snapshot.logs)
        await self._reader.read_to_end()
        await self.tracker.reconcile(request, snapshot, backfill_before)
        # Files are dated by the host's clock, and not by the scheduler's.
        await self._reader.drop_quiet(snapshot.time - self.scheduler.server.clock_offset - _QUIET_LOG_SECONDS)
        self._last_poll = to_datetime(int(time.time()))
        if snapshot.history_error:
            return SourceError(snapshot.history_error)
        self.polled_at = snapshot.time
        return None
