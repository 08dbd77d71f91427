"""Read what is new in accounting, at a cost that does not grow with its age."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Self

from msgspec import DecodeError, Struct, field, json

from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.schedulers.slurm.observations import Runs, by_job, submitted_at
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.tools import AccountingDown, NoAccounting, SlurmTools

# How far back the first poll looks.
FIRST_SECONDS = 86400
# Records arrive a little late, and after an outage the controller takes a while to send what it has kept.
LAG_SECONDS = 120
# Keeps the list under the system's limit on one argument. The rest wait for a later poll.
MAX_IDS_ASKED = 5000
_WIDEST, _NARROWEST = 7 * 86400, 600
_ENDS = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RV,TO"


class Cursor(Struct, omit_defaults=True):
    """What one poll leaves for the next, which may be another daemon's. It is stored: give a new field a default."""

    # Jobs that ended before this have been read.
    since: int
    polled_at: int = 0
    # When accounting last failed to answer.
    failed_at: int = 0
    # Accounting knows the parts of a heterogeneous job that never started only by their plain numbers.
    # For each such number: its id, when it was submitted, and when it was last in the queue.
    parts: dict[str, tuple[str, int, int]] = field(default_factory=dict)

    @classmethod
    def read(cls, text: str | None, now: int) -> Self:
        try:
            cursor = json.decode(text or "", type=cls)
        except DecodeError:
            return cls(since=now - FIRST_SECONDS)
        # The host's clock may have been set back.
        cursor.since, cursor.failed_at = min(cursor.since, now - LAG_SECONDS), min(cursor.failed_at, now)
        return cursor

    def note_parts(self, queue: Collection[SlurmRecord], now: int) -> None:
        self.parts = {number: part for number, part in self.parts.items() if part[2] + FIRST_SECONDS > self.since}
        for record in queue:
            if "+" in record.job and record.number:
                if record.started:
                    self.parts.pop(record.number, None)
                else:
                    self.parts[record.number] = record.job, record.submitted, now


class Accounting:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._span = _WIDEST

    async def read(
        self, cursor: Cursor, users: str, queue: Mapping[str, SlurmRecord], absent: Sequence[Job], now: int
    ) -> dict[str, list[Runs]]:
        """The jobs that have ended since the cursor, which is moved, and all that there is on the absent ones."""
        until = min(now, cursor.since + self._span)
        window = [f"--starttime={utc(cursor.since)}", f"--endtime={'now' if until == now else utc(until)}"]
        try:
            jobs = await self._ask(cursor, users, _ENDS, *window)
        except SourceError as error:
            # After a long absence, all of it at once can be too much for us or for the site's MaxQueryTimeRange.
            if not isinstance(error, HostLost | AccountingDown):
                self._span = max(_NARROWEST, (until - cursor.since) // 4)
            raise
        if until == now:
            self._span = _WIDEST

        unexplained = {job.job for job in absent if not _has_ended(job, jobs.get(job.job, []))}
        # The window has only a job's last run, or only an earlier one.
        partial = [job for job, each in jobs.items() if _may_have_more(each[-1][-1], job in queue)]
        # All of an array is asked for, as a task can have left it without a record.
        asked = list(dict.fromkeys([str(split_id(job)[0]) for job in sorted(unexplained)] + partial))[:MAX_IDS_ASKED]
        if asked:
            asked += [number for number, part in cursor.parts.items() if part[0] in unexplained]
            jobs |= await self._ask(cursor, "--allusers", f"--jobs={','.join(asked)}")
        if now > cursor.failed_at + LAG_SECONDS:
            cursor.since = max(cursor.since, until - LAG_SECONDS)
        return jobs

    async def problem(self) -> str | None:
        try:
            await self._tools.sacct(["JobID"], "--starttime=now")
        except NoAccounting:
            pass
        except SourceError as error:
            return str(error)
        return None

    async def _ask(self, cursor: Cursor, *which: str) -> dict[str, list[Runs]]:
        records = await self._tools.accounting(*which)
        for record in records:
            if (part := cursor.parts.get(record.job)) and part[1] == record.submitted:
                record.job = part[0]
        return by_job(records)


def _has_ended(job: Job, candidates: list[Runs]) -> bool:
    submitted = submitted_at(job)
    return any(runs[-1].is_over and runs[0].submitted == submitted for runs in candidates)


def _may_have_more(last: SlurmRecord, is_queued: bool) -> bool:
    return bool(last.restarts or (not is_queued and last.meaning and last.meaning.may_requeue))


def utc(seconds: int) -> str:
    """The tools run with that zone."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
