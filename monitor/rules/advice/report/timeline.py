"""Counts the jobs in each status over time, at a fixed number of moments."""

import math
from array import array
from collections import Counter, defaultdict
from itertools import accumulate

from monitor.model.records import Job
from monitor.model.report import Timeline
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime

# The time at which a job entered a status, and that status.
Step = tuple[float, JobStatus]

MOMENTS = 241


class TimelineBuilder:
    """Collects when jobs entered and left each status. The moments can be chosen only once all of them are in."""

    def __init__(self) -> None:
        # When a job went from the first status, or from none, to the second.
        self._times: defaultdict[tuple[JobStatus | None, JobStatus], array[float]] = defaultdict(lambda: array("d"))
        self._running_until = -math.inf

    def add(self, job: Job, steps: list[Step]) -> None:
        """Takes in one job, with the steps that its events tell of."""
        before, latest = None, -math.inf
        for time, status in _all_steps(job, steps):
            # A clock that was set back must not make a job leave a status before it has entered it.
            latest = max(latest, time)
            self._times[before, status].append(latest)
            before = status

    def extend_to(self, time: float) -> None:
        """Makes the timeline last at least until this time, at which some job was still running."""
        self._running_until = max(self._running_until, time)

    def timeline(self) -> Timeline:
        """Returns the counts at evenly spaced moments, from the first step of any job to the last."""
        if not self._times:
            return Timeline(times=[], counts={})
        first = min(map(min, self._times.values()))
        last = max(self._running_until, *map(max, self._times.values()))
        gaps = min(MOMENTS - 1, math.ceil(last - first))
        gap = (last - first) / gaps if gaps else 1
        changes: defaultdict[JobStatus | None, list[int]] = defaultdict(lambda: [0] * (gaps + 1))
        for (before, status), times in self._times.items():
            for moment, count in Counter(min(math.ceil((time - first) / gap), gaps) for time in times).items():
                changes[before][moment] -= count
                changes[status][moment] += count
        counts = {status.value: list(accumulate(each)) for status, each in changes.items() if status and any(each)}
        return Timeline(times=[to_datetime(first + gap * index) for index in range(gaps + 1)], counts=counts)


def _all_steps(job: Job, steps: list[Step]) -> list[Step]:
    """Adds what the job's record says of the time before its first event, as for a job that only the history knows."""
    if not steps or steps[-1][1] != job.status:
        steps = [*steps, (job.since.timestamp(), job.status)]
    earlier = (job.submitted_at, JobStatus.IDLE), (job.started_at, JobStatus.RUNNING)
    return [(at.timestamp(), status) for at, status in earlier if at and at.timestamp() < steps[0][0]] + steps
