"""Counts the jobs in each status over time, at a fixed number of moments."""

import math
from array import array
from collections import defaultdict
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
        self._entered: defaultdict[JobStatus, array[float]] = defaultdict(lambda: array("d"))
        self._left: defaultdict[JobStatus, array[float]] = defaultdict(lambda: array("d"))

    def add(self, job: Job, steps: list[Step]) -> None:
        """Takes in one job, with the steps that its events tell of."""
        before, latest = None, -math.inf
        for time, status in _all_steps(job, steps):
            # A clock that was set back must not make a job leave a status before it has entered it.
            latest = max(latest, time)
            self._entered[status].append(latest)
            if before:
                self._left[before].append(latest)
            before = status

    def timeline(self) -> Timeline:
        """Returns the counts at evenly spaced moments, from the first step of any job to the last."""
        if not self._entered:
            return Timeline(times=[], counts={})
        first = min(map(min, self._entered.values()))
        last = max(map(max, self._entered.values()))
        gaps = min(MOMENTS - 1, math.ceil(last - first))
        gap = (last - first) / gaps if gaps else 1
        counts = {}
        for status, entered in self._entered.items():
            changes = [0] * (gaps + 1)
            for times, change in (entered, 1), (self._left[status], -1):
                for time in times:
                    changes[min(math.ceil((time - first) / gap), gaps)] += change
            if any(changes):
                counts[status.value] = list(accumulate(changes))
        return Timeline(times=[to_datetime(first + gap * index) for index in range(gaps + 1)], counts=counts)


def _all_steps(job: Job, steps: list[Step]) -> list[Step]:
    """Adds what the job's record says of the time before its first event, as for a job that only the history knows."""
    if not steps or steps[-1][1] != job.status:
        steps = [*steps, (job.since.timestamp(), job.status)]
    earlier = (job.submitted_at, JobStatus.IDLE), (job.started_at, JobStatus.RUNNING)
    return [(at.timestamp(), status) for at, status in earlier if at and at.timestamp() < steps[0][0]] + steps
