"""Reads the end of the stderr of each job that fails, once, and stores it before a later run can overwrite it."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence

import structlog
from msgspec.structs import replace

from monitor.engine.control import task_output
from monitor.engine.control.job_output import CLOCK_SLACK_SECONDS, by_scheduler_clock, is_written_later
from monitor.engine.ingest.source import Source
from monitor.hosts.files import ByteRange, FileStat, ShellFiles
from monitor.hosts.host import fetch_login_info
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from monitor.model.pacing import Pace, let_other_tasks_run
from monitor.model.packs import is_task
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.rules.advice.stderr_lines import telling_line
from monitor.store import kept_outputs, stderr_tails
from monitor.store.database import Database
from monitor.store.stderr_tails import Failure, KeptTail, StderrStore

TAIL_BYTES = 4096
# This many files take two commands.
_FILES_AT_ONCE = 2000
_EVENTS_AT_ONCE = 20_000
# The longer a round took, the more failures the next one reads together.
_PACE = Pace(4, shortest=0.1, longest=10)
_RECHECK_SECONDS = 0.25
# The longest that an answer is held back for stderr that is about to be kept.
_HOLD_BACK_SECONDS = 2
# A failure is given up on if no poll has worked for this long, or if its host works but reading has not.
_POLL_PATIENCE_SECONDS = 86400
_READ_PATIENCE_SECONDS = 600


async def wait_until_kept(db: Database, sources: Iterable[Source], selector: Selector) -> None:
    """Waits a moment for the stderr of the selected jobs that have just failed, unless their source is down."""
    if working := tuple(source.name for source in sources if not source.is_down):
        await stderr_tails.wait_until_read(db, replace(selector, sources=working), _HOLD_BACK_SECONDS)


class StderrKeeper:
    """Keeps the stderr of one source's failed jobs that belong to its login. It works from the store, after ingest."""

    def __init__(self, source: Source, db: Database) -> None:
        self._source, self._db, self._store = source, db, StderrStore(db, source.name)
        # Where a source with no cursor starts. It is taken now, before the source can store a failure.
        self._first_seq = db.last_seq
        self._user: str | None = None
        # Failures whose path or owner a poll has yet to give, and those that could not be read.
        self._unlocated: list[Failure] = []
        self._unread: list[Failure] = []
        self._polls_seen, self._may_ask_at = 0, 0.0
        self._backoff, self._retry_at = Backoff(), 0.0
        self._failing_since: float | None = None

    async def run(self) -> None:
        """Keeps stderr until it is cancelled."""
        scanned = saved = await self._store.cursor(self._first_seq)
        while True:
            began, until = time.monotonic(), min(self._db.last_seq, scanned + _EVENTS_AT_ONCE)
            new = await self._store.failures(scanned, until) if until > scanned else []
            old, scanned = self._take_due(), until
            # Apart, so that a file that hangs holds up only those that it was first tried with.
            for failures in (new, old):
                for start in range(0, len(failures), _FILES_AT_ONCE):
                    await self._keep(failures[start : start + _FILES_AT_ONCE])
            cursor = min((each.seq - 1 for each in self._unlocated + self._unread), default=scanned)
            # With no failure, the cursor moves only now and then, to spare the disk.
            if cursor > saved and (new or old or cursor - saved >= _EVENTS_AT_ONCE):
                await self._store.save_cursor(saved := cursor)
            if self._db.last_seq - scanned < _EVENTS_AT_ONCE:
                await asyncio.sleep(_PACE.pause_after(time.monotonic() - began))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS if self._unlocated or self._unread else None):
                        await self._db.wait_for_events(scanned)

    def _take_due(self) -> list[Failure]:
        """Removes and returns the waiting failures that are worth another try."""
        source, due = self._source, []
        if self._unlocated and source.counters.polls != self._polls_seen:
            self._polls_seen = source.counters.polls
            if not source.is_down or self._has_waited_too_long(self._unlocated[0]):
                due, self._unlocated = self._unlocated, []
        if time.monotonic() >= self._retry_at:
            due, self._unread = due + self._unread, []
        return sorted(due)

    async def _keep(self, failures: Sequence[Failure]) -> None:
        # Before the jobs are read, so that they have all that this poll said.
        polled_at = self._source.polled_at
        jobs, located = await self._store.jobs(failures), {}
        for failure in failures:
            if not (job := jobs.get(failure.job_row)):
                continue
            if job.owner and (job.stderr or is_task(job)):
                located[failure] = job
            elif not (job.owner and job.workdir) and self._awaits_poll(failure, polled_at):
                self._unlocated.append(failure)
                self._ask_for_poll()
        if not located:
            return
        try:
            tails = await self._read(located) + await self._read_shared(located)
        except SourceError as error:
            self._retry_later(list(located), error)
        else:
            self._backoff.reset()
            self._failing_since = None
            await self._store.save(tails)

    def _ask_for_poll(self) -> None:
        """Brings the next poll forward, but only once in a poll interval, however many jobs fail."""
        if time.monotonic() >= self._may_ask_at:
            self._may_ask_at = time.monotonic() + (self._source.config.poll_seconds or 0)
            self._source.schedule.request()

    def _awaits_poll(self, failure: Failure, polled_at: float) -> bool:
        """Returns whether a poll may yet describe a job that only its log has told of."""
        is_polled_since = polled_at > failure.stored_at + self._source.skew
        return bool(self._source.config.poll_seconds) and not (is_polled_since or self._has_waited_too_long(failure))

    def _has_waited_too_long(self, failure: Failure) -> bool:
        return time.time() > failure.stored_at + _POLL_PATIENCE_SECONDS

    async def _read(self, jobs: Mapping[Failure, Job]) -> list[KeptTail]:
        """Reads the login's own jobs' files, but none that is a FIFO or a device, or that a later run has written."""
        # Through a shell on this machine too: a script can be killed when a file server hangs, and a thread can't.
        shell = self._source.host.for_output
        files, controller = ShellFiles(shell), self._source.scheduler.controller(shell)
        self._user = self._user or (await fetch_login_info(shell)).user
        paths = {
            failure: path
            for failure, job in jobs.items()
            if job.owner == self._user
            and (path := job.stderr if is_task(job) else controller.known_output(job, "stderr"))
        }
        moved = await kept_outputs.places(self._db, self._source.name, ((jobs[each], paths[each]) for each in paths))
        paths = {each: moved.get((jobs[each].job, jobs[each].submission, path), path) for each, path in paths.items()}
        stats = await files.stat(set(paths.values()))
        ranges = {
            failure: ByteRange(path, max(stat.size - TAIL_BYTES, 0), TAIL_BYTES)
            for failure, path in paths.items()
            if (stat := stats.get(path)) and stat.is_file and not self._is_overwritten(failure, jobs[failure], stat)
        }
        distinct = list(set(ranges.values()))
        contents, tails = dict(zip(distinct, await files.read(distinct), strict=True)), []
        for failure, byte_range in ranges.items():
            if isinstance(data := contents[byte_range], bytes):
                tails.append(await self._tail(failure, data))
        return tails

    async def _read_shared(self, jobs: Mapping[Failure, Job]) -> list[KeptTail]:
        """Reads the stderr of the tasks that have it in their allocation's file."""
        tasks = {
            failure: job for failure, job in jobs.items() if job.starts and task_output.is_in_shared_file(job, "stderr")
        }
        found = await task_output.read_tails(self._db, self._source, tasks.values(), TAIL_BYTES) if tasks else {}
        return [await self._tail(failure, found[task.job]) for failure, task in tasks.items() if task.job in found]

    async def _tail(self, failure: Failure, data: bytes) -> KeptTail:
        await let_other_tasks_run()
        return KeptTail(failure.job_row, data, telling_line(data, self._source.scheduler.backend.stderr_lines))

    def _is_overwritten(self, failure: Failure, job: Job, stat: FileStat) -> bool:
        """Returns whether the file was last written too late to hold what this job wrote."""
        modified, known_at = by_scheduler_clock(self._source, stat.modified), failure.stored_at + self._source.skew
        if job.exit_code is not None and modified > known_at + CLOCK_SLACK_SECONDS:
            return True
        return is_written_later(job, modified, stat.size)

    def _retry_later(self, failures: list[Failure], error: SourceError) -> None:
        now = time.monotonic()
        if self._failing_since is None or self._source.is_down:
            self._failing_since = now
        if now < self._failing_since + _READ_PATIENCE_SECONDS:
            self._unread += failures
            self._retry_at = now + self._backoff.delay()
        else:
            self._failing_since = None
            structlog.get_logger().warning(
                "stderr was not kept", source=self._source.name, jobs=len(failures), reason=str(error)
            )
