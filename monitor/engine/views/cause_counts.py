"""Counts the held and the failed jobs by cause, for the board."""

from collections import Counter, defaultdict
from typing import NamedTuple

from monitor.engine.views.scope import submission_key
from monitor.model.records import Event, Job
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import cause_of, describe

TROUBLED = (JobStatus.HELD, JobStatus.FAILED)


class _Cause(NamedTuple):
    status: JobStatus
    # Without hosts, paths and numbers, and with them.
    general: str
    particular: str


class CauseCounts:
    """Knows why each job that is in one of `statuses` is there. It is filled by a listing, and then kept by events."""

    def __init__(self, statuses: tuple[JobStatus, ...]) -> None:
        self.statuses = statuses
        self._cause_by_job: dict[str, _Cause] = {}
        self._counts: Counter[_Cause] = Counter()

    def __len__(self) -> int:
        return len(self._cause_by_job)

    def note(self, record: Job | Event, status: JobStatus | None) -> None:
        """Takes in that a job is now in this status, for the reason that its record or event gives."""
        key = submission_key(record)
        if before := self._cause_by_job.pop(key, None):
            self._counts[before] -= 1
            if not self._counts[before]:
                del self._counts[before]
        if status and status in self.statuses:
            cause = _Cause(status, cause_of(record) or "unknown", describe(record) or "unknown")
            self._cause_by_job[key] = cause
            self._counts[cause] += 1

    def commonest(self, status: JobStatus) -> dict[str, int]:
        """Returns the number of jobs for each cause of a status. A cause keeps its particulars if all share them."""
        groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for cause, count in self._counts.items():
            if cause.status is status:
                groups[cause.general][cause.particular] = count
        counts: Counter[str] = Counter()
        for general, particulars in groups.items():
            name = general if len(particulars) > 1 else next(iter(particulars))
            counts[name] += particulars.total()
        return dict(counts.most_common())
