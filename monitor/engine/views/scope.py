"""The part of the daemon that one request is about: the selected jobs in the store, and the sources they can be on."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.ingest.source import Source
from monitor.hosts.files import Files, LocalFiles
from monitor.model.errors import NoDaemon
from monitor.model.pacing import let_other_tasks_run
from monitor.model.records import Event, Job
from monitor.model.selector import Selector
from monitor.rules.advice.commands import with_bare_command
from monitor.schedulers.backend import Backend
from monitor.store import queries
from monitor.store.database import Database

# Views share the event loop with everything else, so they read a page at a time and give way within it.
_PAGE = 500
_RECORDS_AT_ONCE = 25
_EVENTS_AT_ONCE = 100
_RECHECK_SECONDS = 0.2


class LogFiles(NamedTuple):
    """Says what a scope without sources stands for: log files on this machine, which were read once."""

    backend: Backend
    # The time of each file's last event, by its path.
    ends: Mapping[str | None, float]


class Scope:
    """A selector, with the store and the daemon's sources to apply it to. It follows a reload of the sources."""

    def __init__(
        self,
        db: Database,
        sources: Mapping[str, Source],
        typed: Selector,
        *,
        is_own_user: bool = False,
        is_standalone: bool = False,
        log_files: LogFiles | None = None,
    ) -> None:
        self.db = db
        # Whether the client may see what jobs ran and wrote to stderr.
        self.is_own_user = is_own_user
        # Whether the store is a command's own. A daemon may then have other jobs too, and another name for the source.
        self.is_standalone = is_standalone
        self.all_sources = sources
        self._log_files = log_files
        # The selector as the user gave it.
        self.typed = typed
        self._resolved_for = list(sources.values())
        self._resolved = selectors.resolve(typed, sources)

    @property
    def selector(self) -> Selector:
        """The selector to query the store with. It has each job's latest try, and only the named allocations."""
        if self._resolved_for != list(self.all_sources.values()):
            self._resolved_for = list(self.all_sources.values())
            self._resolved = selectors.resolve(self.typed, self.all_sources)
        return self._resolved.for_counting().by_latest_try()

    def sources(self) -> list[Source]:
        """Returns the running sources that can have a selected job."""
        return selectors.sources_involved(self.selector, self.all_sources)

    def as_shown(self, job: Job) -> Job:
        """Returns a job's record as the client is to see it, which for another user has no command or params."""
        if self.is_standalone:
            return with_bare_command(job)
        return job if self.is_own_user else replace(job, command=None, params=None)

    @property
    def log_ends(self) -> Mapping[str | None, float] | None:
        """The time of each log's last event, if the scope is of log files that were read once."""
        return self._log_files and self._log_files.ends

    def present_for(self, job: Job) -> float:
        """Returns the time up to which a running job is counted: now by its host's clock, or the end of its log."""
        if self._log_files:
            return self._log_files.ends.get(job.log, 0)
        source = self.all_sources.get(job.source)
        # Nothing is known any more of the jobs of a source that has left the config.
        return time.time() + source.skew if source else 0

    def files_of(self, source_name: str) -> tuple[Backend, Files] | None:
        """Returns a source's back end and the files of its host, unless the source is down or gone."""
        if self._log_files:
            return self._log_files.backend, LocalFiles()
        source = self.all_sources.get(source_name)
        return (source.scheduler.backend, source.host.files) if source and not source.is_down else None

    def poll_states(self) -> list[tuple[int, bool]]:
        """Returns a value that changes whenever one of the sources has tried a poll, gone down or come back."""
        return [(source.counters.polls, source.is_down) for source in self.sources()]

    async def refresh(self, *, may_force_poll: bool = True) -> None:
        """Returns when the sources have polled and read their logs, or as soon as the store can't be written."""

        async def poll(source: Source) -> None:
            await (source.refresh() if may_force_poll or not source.config.poll_seconds else source.next_poll())

        await self._on_each_source(poll)

    async def read_logs(self) -> None:
        """As `refresh`, but asks nothing of the schedulers."""
        await self._on_each_source(Source.read_logs)

    async def _on_each_source(self, work: Callable[[Source], Awaitable[None]]) -> None:
        working = asyncio.gather(*(self._on_source(source.name, work) for source in self.sources()))
        try:
            while not (working.done() or self.db.error):
                await asyncio.wait([working], timeout=_RECHECK_SECONDS)
            if working.done():
                working.result()
        finally:
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)

    async def _on_source(self, name: str, work: Callable[[Source], Awaitable[None]]) -> None:
        while source := self.all_sources.get(name):
            try:
                return await work(source)
            except NoDaemon:
                # The source is being reloaded, and its successor will take its name.
                await asyncio.sleep(_RECHECK_SECONDS)


def without_status_and_time(selector: Selector) -> Selector:
    """Drops the status, the problem, the host and the time, all of which a job can cease to meet."""
    return replace(selector, statuses=(), problems=(), hosts=(), since=None)


async def read_jobs(db: Database, selector: Selector) -> AsyncIterator[Job]:
    """Yields every selected job, in the order of their ids."""
    async for page in read_pages(db, selector):
        for count, (_, job) in enumerate(page, 1):
            yield job
            if count % _RECORDS_AT_ONCE == 0:
                await let_other_tasks_run()


async def read_pages(db: Database, selector: Selector) -> AsyncIterator[list[tuple[int, Job]]]:
    """Yields every selected job with its row, a page at a time."""
    cursor = None
    while True:
        page = await queries.jobs(db, selector, cursor, _PAGE)
        yield page.jobs
        cursor = page.next
        if cursor is None:
            return


async def read_transitions(db: Database, selector: Selector, after: int, until: int) -> AsyncIterator[Event]:
    """Yields the selected transitions whose `seq` is above `after` and at most `until`, unless they were pruned."""
    while after < until:
        page = await queries.events(db, selector, max(after, db.pruned_seq), _PAGE, until)
        for count, event in enumerate(page.events, 1):
            if event.to:
                yield event
            if count % _EVENTS_AT_ONCE == 0:
                await let_other_tasks_run()
        after = page.next


def submission_key(record: Job | Event) -> str:
    """Returns "source/job/submission", which tells a job from an earlier one with the same id."""
    return f"{record.source}/{record.job}/{record.submission}"
