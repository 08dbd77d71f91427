"""The causes of the jobs that are held or have failed: listed once, and then kept by events."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from monitor.client import Client
from monitor.client.query import Filters, Id
from monitor.model.records import Event, Job
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import cause_of, describe


class Causes:
    def __init__(self, statuses: Sequence[JobStatus]) -> None:
        """`statuses` are the selector's."""
        self._wanted = [each for each in (JobStatus.HELD, JobStatus.FAILED) if each in statuses or not statuses]
        self._of_job: dict[tuple[str | None, ...], tuple[str, str, str]] = {}
        self._counts: Counter[tuple[str, str, str]] = Counter()

    def __len__(self) -> int:
        return len(self._of_job)

    async def load(self, client: Client, ids: Sequence[Id], filters: Filters) -> None:
        fresh = Causes(self._wanted)
        if self._wanted:
            async for job in client.jobs(*ids, **filters | Filters(status=self._wanted)):
                fresh.note(job, job.status)
        self._of_job, self._counts = fresh._of_job, fresh._counts

    def note(self, record: Job | Event, status: JobStatus) -> None:
        job = record.source, record.job, record.submission
        if before := self._of_job.pop(job, None):
            self._counts[before] -= 1
            if not self._counts[before]:
                del self._counts[before]
        if status in self._wanted:
            self._of_job[job] = cause = status, cause_of(record) or "unknown", describe(record) or "unknown"
            self._counts[cause] += 1

    def commonest(self, wanted: JobStatus) -> dict[str, int]:
        """A cause keeps its particulars if all of its jobs share them."""
        groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (status, general, particular), count in self._counts.items():
            if status == wanted:
                groups[general][particular] = count
        named = {general if len(each) > 1 else next(iter(each)): each.total() for general, each in groups.items()}
        return dict(Counter(named).most_common())
