"""Reads what is new in Slurm's accounting, at a cost that does not grow with its age."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import field

from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.schedulers.job_records import History, group_runs, submit_time
from monitor.schedulers.queue_poller import FIRST_POLL_SECONDS, HistoryCursor, HistoryQuery, NoHistory
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.tools import AccountingDown, SlurmTools

# Keeps the list under the system's limit on one argument. The rest wait for a later poll.
MAX_IDS_ASKED = 5000
_WIDEST_WINDOW_SECONDS = 7 * 86400
_NARROWEST_WINDOW_SECONDS = 600
_ENDED_STATES = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RV,TO"


class AccountingCursor(HistoryCursor, omit_defaults=True):
    """A history cursor that also remembers the ids of the waiting parts of heterogeneous jobs."""

    # Accounting knows a part that never started only by its plain number.
    # For each such number: the part's id, when it was submitted, and when it was last in the queue.
    parts: dict[str, tuple[str, int, int]] = field(default_factory=dict)

    def note_parts(self, queue: Iterable[SlurmRecord], now: int) -> None:
        """Remembers the parts that wait in the queue, and forgets those that have started or are long gone."""
        self.parts = {number: part for number, part in self.parts.items() if part[2] + FIRST_POLL_SECONDS > self.since}
        for record in queue:
            if "+" in record.job and record.number:
                if record.started:
                    self.parts.pop(record.number, None)
                else:
                    self.parts[record.number] = record.job, record.submitted, now


class Accounting:
    """One cluster's accounting. It is read in windows of time, which narrow after a query that fails."""

    def __init__(self, slurm: SlurmTools) -> None:
        self._slurm = slurm
        self._window_seconds = _WIDEST_WINDOW_SECONDS

    async def read(self, query: HistoryQuery[SlurmRecord]) -> list[SlurmRecord]:
        """Returns the records of the jobs that have ended since the cursor, and all those of the absent jobs."""
        cursor = query.cursor
        assert isinstance(cursor, AccountingCursor)
        cursor.note_parts(query.queue.values(), query.until)
        history = await self._read_window(query, cursor)

        unexplained = {job.job for job in query.absent if not _has_ended(job, history)}
        # The window has only a job's last run, or only an earlier one.
        partial = [job for job, jobs in history.items() if _may_have_more_runs(jobs[-1][-1], job in query.queue)]
        # All of an array is asked for, as a task can have left it without a record.
        ids = list(dict.fromkeys([str(split_id(job)[0]) for job in sorted(unexplained)] + partial))[:MAX_IDS_ASKED]
        if ids:
            ids += [number for number, part in cursor.parts.items() if part[0] in unexplained]
            history |= await self._query(cursor, "--allusers", f"--jobs={','.join(ids)}")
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

    async def _read_window(self, query: HistoryQuery[SlurmRecord], cursor: AccountingCursor) -> History[SlurmRecord]:
        """Returns the jobs that ended in the next window of time, and sets `query.until` to the window's end."""
        now = query.until
        query.until = min(now, cursor.since + self._window_seconds)
        users = f"--user={','.join(query.users)}" if query.users else "--allusers"
        start, end = sacct_time(cursor.since), "now" if query.until == now else sacct_time(query.until)
        try:
            history = await self._query(cursor, users, _ENDED_STATES, f"--starttime={start}", f"--endtime={end}")
        except SourceError as error:
            # After a long absence, all of it at once can be too much for us or for the site's MaxQueryTimeRange.
            if not isinstance(error, HostLost | AccountingDown):
                self._window_seconds = max(_NARROWEST_WINDOW_SECONDS, (query.until - cursor.since) // 4)
            raise
        if query.until == now:
            self._window_seconds = _WIDEST_WINDOW_SECONDS
        return history

    async def _query(self, cursor: AccountingCursor, *selection: str) -> History[SlurmRecord]:
        records = await self._slurm.accounting(*selection)
        for record in records:
            part = cursor.parts.get(record.job)
            if part and part[1] == record.submitted:
                record.job = part[0]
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
