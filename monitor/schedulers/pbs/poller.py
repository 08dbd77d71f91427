"""Polls one PBS server with qselect and qstat, in a fixed number of commands."""

from collections.abc import Iterable, Iterator, Sequence

from monitor.model.observations import Observation
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.status import JobStatus
from monitor.schedulers.job_records import submit_time
from monitor.schedulers.pbs import end_files, values
from monitor.schedulers.pbs.records import DELETED, PbsRecord, observe_job
from monitor.schedulers.pbs.tools import PbsTools, Server, since_option
from monitor.schedulers.queue_poller import HISTORY_LAG_SECONDS, HistoryQuery, QueuePoller
from monitor.schedulers.tools import SchedulerTools

NO_HISTORY = (
    "The PBS server has job history off (job_history_enable), so only a job that jobtrail submitted can say how it "
    "ended. Any other becomes missing."
)


class PbsPoller(QueuePoller[PbsRecord]):
    """Lists the jobs that have not ended, and then the history's latest, or the files that stand in for a history."""

    def __init__(self, tools: SchedulerTools, owners: Sequence[str]) -> None:
        super().__init__(tools, owners)
        self._pbs = PbsTools(tools)
        # These two are of the poll that is under way.
        self._server = Server("", {})
        self._unrecorded: set[str] = set()

    async def poll(self, request: PollRequest) -> Snapshot:
        snapshot = await super().poll(request)
        snapshot.warning = None if self._server.history_seconds else NO_HISTORY
        return snapshot

    async def list_queue(self, users: Sequence[str] | None) -> Iterable[PbsRecord]:
        self._server = await self._pbs.server()
        listing = await self._pbs.select(users)
        self._unrecorded = listing.unrecorded
        return listing.records.values()

    async def list_history(self, query: HistoryQuery[PbsRecord]) -> Iterable[PbsRecord]:
        if not self._server.history_seconds:
            return await end_files.read(self._pbs, self._server, query.absent)
        listing = await self._pbs.select(query.users, "-x", "-H", since_option("m", query.cursor.since))
        records = listing.records
        self._unrecorded |= listing.unrecorded
        if older := [job.job for job in query.absent if job.job not in records and job.job not in self._unrecorded]:
            listing = await self._pbs.jobs({values.array_of(job) or job for job in older}, history=True)
            records |= {job: listing.records[job] for job in older if job in listing.records}
            self._unrecorded |= listing.unrecorded
        return [*records.values(), *self._deleted_subjobs(query)]

    def observe(self, record: PbsRecord, runs: Sequence[PbsRecord], via: str, now: int) -> Observation | None:
        return observe_job(record, runs, via, now)

    def _deleted_subjobs(self, query: HistoryQuery[PbsRecord]) -> Iterator[PbsRecord]:
        """Yields the removal of each subjob that has ended with no record, though one of a run would still be kept."""
        # Deleting a whole array purges the records of its ended subjobs, so one that had started may have ended well.
        for job in (job for job in query.absent if job.status not in (JobStatus.RUNNING, JobStatus.SUSPENDED)):
            last_seen = max(query.cursor.since + HISTORY_LAG_SECONDS, job.since.timestamp())
            is_recent = job.status is not JobStatus.MISSING and query.until - last_seen < self._server.history_seconds
            if is_recent and job.job in self._unrecorded:
                yield PbsRecord(
                    job=job.job,
                    state="X",
                    status=JobStatus.REMOVED,
                    reason=DELETED,
                    submitted=submit_time(job),
                    restarts=job.starts,
                )
