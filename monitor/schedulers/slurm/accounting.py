"""Reads what is new in Slurm's accounting, at a cost that does not grow with its age."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import field

from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.schedulers.job_records import History, group_runs, submit_time
from monitor.schedulers.queue_poller import (
    FIRST_POLL_SECONDS,
    HISTORY_LAG_SECONDS,
    HistoryCursor,
    HistoryQuery,
    NoHistory,
)
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.tools import AccountingDown, RangeTooWide, SlurmTools

# Keeps the list under the system's limit on one argument. The rest wait for a later poll.
MAX_IDS_ASKED = 5000
# The spans of time that one query may cover, in the order that they are tried. Sites set round limits.
_WINDOW_SECONDS = (7 * 86400, 86400, 6 * 3600, 3600, 900, 300, 60)
_WINDOWS_PER_POLL = 8
# A query of no more than this does not fail for its size.
_SMALL_WINDOW_SECONDS = 900
# Accounting that has never answered is taken to be closed to us when it has failed for this long.
_NEVER_ANSWERED_SECONDS = 20
_ENDED_STATES = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RV,TO"


class _WaitingPart(NamedTuple):
    """A part of a heterogeneous job that has not started."""

    job: str
    submitted: int
    last_queued_at: int


class AccountingCursor(HistoryCursor, omit_defaults=True):
    """A history cursor that also remembers what accounting has answered, and the parts of heterogeneous jobs."""

    has_answered: bool = False
    first_asked_at: int = 0
    # A span of time, later than `since`, whose jobs have been read already.
    read_span: tuple[int, int] | None = None
    # By their plain numbers, which is all that accounting knows of a part that never started.
    parts: dict[str, _WaitingPart] = field(default_factory=dict)

    def note_parts(self, queue: Iterable[SlurmRecord], now: int) -> None:
        """Remembers the parts that wait in the queue, and forgets those that have started or are long gone."""
        self.parts = {
            number: part for number, part in self.parts.items() if part.last_queued_at + FIRST_POLL_SECONDS > self.since
        }
        for record in queue:
            if "+" in record.job and record.number:
                if record.started:
                    self.parts.pop(record.number, None)
                else:
                    self.parts[record.number] = _WaitingPart(record.job, record.submitted, now)


class Accounting:
    """One cluster's accounting. It is read in windows of time, the newest first, which are as wide as it allows."""

    def __init__(self, slurm: SlurmTools) -> None:
        self._slurm = slurm
        # The first is the site's limit. The second is less after a query that failed, perhaps for its size.
        self._allowed_seconds = self._window_seconds = _WINDOW_SECONDS[0]

    async def read(self, query: HistoryQuery[SlurmRecord]) -> list[SlurmRecord]:
        """Returns the records of the jobs that have ended since the cursor, and all those of the absent jobs.

        Raises NoHistory if accounting is off or closed to us.
        """
        cursor, now = query.cursor, query.until
        assert isinstance(cursor, AccountingCursor)
        cursor.note_parts(query.queue.values(), now)
        cursor.first_asked_at = min(cursor.first_asked_at or now, now)
        try:
            return await self._read(query, cursor)
        except NoHistory as error:
            reason = str(error)
        except SourceError as error:
            # A site can close it in any words, or by a firewall, which looks just like an outage.
            is_outage = cursor.has_answered or now < cursor.first_asked_at + _NEVER_ANSWERED_SECONDS
            if is_outage or isinstance(error, HostLost):
                raise
            reason = str(error)
        raise NoHistory(
            f"sacct can't be used ({reason.rstrip('.')}), so jobs are followed by squeue alone. "
            "A job that leaves squeue before a poll has seen its end will be `missing`."
        )

    async def _read(self, query: HistoryQuery[SlurmRecord], cursor: AccountingCursor) -> list[SlurmRecord]:
        now = query.until
        records, unread_until = await self._read_windows(query, cursor)
        history = _group(records, cursor)

        unexplained = {job.job for job in query.absent if not _has_ended(job, history)}
        # The window has only a job's last run, or only an earlier one.
        partial = [job for job, jobs in history.items() if _may_have_more_runs(jobs[-1][-1], job in query.queue)]
        # All of an array is asked for, as a task can have left it without a record.
        ids = list(dict.fromkeys([str(split_id(job)[0]) for job in sorted(unexplained)] + partial))[:MAX_IDS_ASKED]
        if ids:
            ids += [number for number, part in cursor.parts.items() if part.job in unexplained]
            history |= _group(await self._slurm.accounting("--allusers", f"--jobs={','.join(ids)}"), cursor)

        if unread_until <= cursor.since:
            cursor.read_span, self._window_seconds = None, self._allowed_seconds
        else:
            query.until = cursor.since
            if not cursor.has_failed_lately(now):
                cursor.read_span = unread_until, now - HISTORY_LAG_SECONDS
        return [record for jobs in history.values() for runs in jobs for record in runs]

    async def problem(self) -> str | None:
        """Returns why accounting does not answer, or None if it does or if the cluster keeps none."""
        try:
            await self._slurm.sacct(["JobID"], "--starttime=now")
        except NoHistory:
            pass
        except SourceError as error:
            return str(error)
        return None

    async def _read_windows(
        self, query: HistoryQuery[SlurmRecord], cursor: AccountingCursor
    ) -> tuple[list[SlurmRecord], int]:
        """Reads from now back towards the cursor. Returns the records of ended jobs, and how far back it got."""
        # A run that ended just where two windows meet is in both.
        runs: dict[object, SlurmRecord] = {}
        end = query.until
        for _ in range(_WINDOWS_PER_POLL):
            records, end = await self._read_window(query, end)
            cursor.has_answered = True
            runs |= {(each.job, each.number, each.submitted, each.started, each.state): each for each in records}
            if cursor.read_span and cursor.read_span[0] < end <= cursor.read_span[1]:
                end = cursor.read_span[0]
            if end <= cursor.since:
                break
        return list(runs.values()), end

    async def _read_window(self, query: HistoryQuery[SlurmRecord], end: int) -> tuple[list[SlurmRecord], int]:
        """Returns the records of the jobs that ended in one window of time up to `end`, and that window's start."""
        users = f"--user={','.join(query.users)}" if query.users else "--allusers"
        is_newest = end == query.until
        while True:
            # The newest window reaches to the moment that sacct runs, which is later than `end`, so it is made shorter.
            width = self._window_seconds * 9 // 10 if is_newest else self._window_seconds
            start = max(query.cursor.since, end - width)
            span = f"--starttime={sacct_time(start)}", f"--endtime={'now' if is_newest else sacct_time(end)}"
            narrower = next((seconds for seconds in _WINDOW_SECONDS if seconds < end - start), None)
            try:
                return await self._slurm.accounting(users, _ENDED_STATES, *span), start
            except RangeTooWide:
                if narrower is None:
                    raise
                self._allowed_seconds = self._window_seconds = narrower
            except SourceError as error:
                # After a long absence, all of it at once can be too much for the database or for us.
                if narrower and narrower >= _SMALL_WINDOW_SECONDS and not isinstance(error, HostLost | AccountingDown):
                    self._window_seconds = narrower
                raise


def _group(records: list[SlurmRecord], cursor: AccountingCursor) -> History[SlurmRecord]:
    for record in records:
        part = cursor.parts.get(record.job)
        if part and part.submitted == record.submitted:
            record.job = part.job
    # Of records with one submit time, a task's own replaces its range's, and an end replaces what came before.
    return group_runs(sorted(records, key=lambda record: (record.number is not None, record.is_over)))


def _has_ended(job: Job, history: History[SlurmRecord]) -> bool:
    submitted = submit_time(job)
    return any(runs[-1].is_over and runs[0].submitted == submitted for runs in history.get(job.job, []))


def _may_have_more_runs(last: SlurmRecord, is_queued: bool) -> bool:
    return bool(last.restarts) or (last.may_requeue and not is_queued)


def sacct_time(seconds: int) -> str:
    """Writes a time as sacct takes it. It is in UTC, the zone that `SlurmTools` runs sacct in."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
