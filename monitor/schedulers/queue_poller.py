"""The poller for any scheduler that can list its queue, and perhaps a history of the jobs that have ended."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Generic, Self

from msgspec import DecodeError, Struct, json

from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.observations import Observation
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.records import Job
from monitor.schedulers.job_records import RecordT, group_runs, observe_record
from monitor.schedulers.merge import ListingMerger, Listings
from monitor.schedulers.tools import SchedulerTools

# How far back in the history the first poll looks.
FIRST_POLL_SECONDS = 86400
# Records reach a history a little late, and after an outage a scheduler takes a while to send what it has kept.
HISTORY_LAG_SECONDS = 120


class NoHistory(Exception):
    """The scheduler keeps no history that we may read, as opposed to its history being down.

    If it has a message, `jobtrail status` shows that.
    """


class HistoryCursor(Struct, omit_defaults=True):
    """How far the history has been read. It is stored between polls, so a new field needs a default."""

    # Jobs that ended before this have been read.
    since: int
    polled_at: int = 0
    # When the history last failed to answer.
    failed_at: int = 0

    @classmethod
    def parse(cls, text: str | None, now: int) -> Self:
        """Reads a stored cursor. Without one, it returns the cursor of a first poll."""
        try:
            cursor = json.decode(text or "", type=cls)
        except DecodeError:
            return cls(since=now - FIRST_POLL_SECONDS)
        # The host's clock may have been set back.
        cursor.since = min(cursor.since, now - HISTORY_LAG_SECONDS)
        cursor.failed_at = min(cursor.failed_at, now)
        return cursor

    def has_failed_lately(self, now: int) -> bool:
        """Returns whether the history may still lack records from its last outage."""
        return now <= self.failed_at + HISTORY_LAG_SECONDS


class HistoryQuery(Struct, Generic[RecordT], kw_only=True):
    """What one poll needs from the history."""

    # Whose jobs to list. None means everyone's.
    users: Sequence[str] | None
    # The jobs that ended from `cursor.since` to `until` are needed. Lower `until` if some are left for later polls.
    cursor: HistoryCursor
    until: int
    # The known jobs that have left the queue. Their records are needed too, however old they are.
    absent: Sequence[Job]
    queue: Mapping[str, RecordT]


class QueuePoller(ABC, Generic[RecordT]):
    """Lists the queue and then the history, and merges them into a snapshot. A subclass only has to list them."""

    cursor_type: ClassVar[type[HistoryCursor]] = HistoryCursor

    def __init__(self, tools: SchedulerTools, owners: Sequence[str]) -> None:
        self.tools, self._owners = tools, owners
        self._merger = ListingMerger(self.observe, self.infer_ends)

    @abstractmethod
    async def list_queue(self, users: Sequence[str] | None) -> Iterable[RecordT]:
        """Returns a record for each queued job of these users, or with None of everyone. Others' jobs are ignored."""

    async def list_history(self, query: HistoryQuery[RecordT]) -> Iterable[RecordT]:
        """Returns at least the records that the query needs. Raises NoHistory if the scheduler keeps none."""
        raise NoHistory

    def observe(self, record: RecordT, runs: Sequence[RecordT], via: str, now: int) -> Observation | None:
        """Turns a job's latest record into an observation. Override it to add more, such as what the runs used."""
        return observe_record(record, runs, via, now)

    def infer_ends(self, jobs: Sequence[Job], listings: Listings[RecordT]) -> list[Observation]:
        """Returns the ends that can be proved for waiting jobs that left no record. The others become `missing`."""
        return []

    async def poll(self, request: PollRequest) -> Snapshot:
        """Returns what the scheduler says now. If only the history is down, the snapshot has a `history_error`."""
        login = await fetch_login_info(self.tools.shell)
        now, owners = int(login.now), watched_owners(self._owners, login.user)
        known = {job.job: job for job in request.active}
        # A job is followed to its end even if its owner is no longer watched.
        users = sorted(owners | {job.owner for job in known.values() if job.owner}) if owners else None
        # The queue is listed first, in the order that jobs move, so that none slips between the two listings.
        try:
            queue = {record.job: record for record in await self.list_queue(users)}
        except SourceError:
            self.tools.programs.forget()
            raise
        absent = [job for job in known.values() if job.job not in queue or not queue[job.job].is_of(job)]
        cursor = self.cursor_type.parse(request.history_cursor, now)
        read_until, previous_poll = cursor.since, cursor.polled_at
        query = HistoryQuery(users=users, cursor=cursor, until=now, absent=absent, queue=queue)
        try:
            records, history_error = await self._read_history(query, now)
            warning = None
        except NoHistory as error:
            # If it is opened to us later, the last day of it is read, as by a first poll.
            cursor.since = max(cursor.since, now - FIRST_POLL_SECONDS)
            records, history_error, warning = [], None, str(error) or None
        listings = Listings(
            now=now,
            previous_poll=previous_poll,
            known=known,
            absent=absent,
            queue=queue,
            history=group_runs(records),
            read_until=read_until,
            is_history_behind=cursor.has_failed_lately(now),
        )
        # A large queue takes a while to merge, and the socket must not wait for that.
        ads, unchanged = await asyncio.to_thread(self._merger.merge, listings)
        return Snapshot(
            time=now,
            ads=[ad for ad in ads if ad.job in known or not owners or (ad.labels or {}).get("owner") in owners],
            unchanged=unchanged,
            owners=owners,
            history_cursor=json.encode(cursor).decode(),
            history_error=history_error,
            warning=warning,
        )

    async def _read_history(self, query: HistoryQuery[RecordT], now: int) -> tuple[list[RecordT], str | None]:
        """Returns the history's records, or why there are none, and moves the query's cursor past what was read."""
        cursor = query.cursor
        cursor.polled_at = now
        try:
            records = list(await self.list_history(query))
        except HostLost:
            raise
        except SourceError as error:
            cursor.failed_at = now
            return [], str(error)
        if not cursor.has_failed_lately(now):
            cursor.since = max(cursor.since, query.until - HISTORY_LAG_SECONDS)
        return records, None


def watched_owners(configured: Sequence[str], login_user: str) -> frozenset[str] | None:
    """Returns whose jobs a source follows, given its `owners` key. None means everyone's."""
    return None if "*" in configured else frozenset(configured or [login_user])
