"""Jobs by status over time, at a fixed number of moments."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from monitor.model.records import Job
from monitor.model.report import Timeline
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime

Step = tuple[float, str]

MOMENTS = 241


def of(stories: Iterable[tuple[Job, list[Step]]]) -> Timeline:
    lives = [_life(job, steps) for job, steps in stories]
    if not lives:
        return Timeline(times=[], counts={})
    first, last = min(life[0][0] for life in lives), max(time for life in lives for time, _ in life)
    gaps = min(MOMENTS - 1, math.ceil(last - first))
    gap = (last - first) / gaps if gaps else 1
    changes: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (gaps + 1))
    for life in lives:
        before, index = None, 0
        for time, status in life:
            # A clock that was set back must not make a job leave a status before it has entered it.
            index = min(max(index, math.ceil((time - first) / gap)), gaps)
            changes[status][index] += 1
            if before:
                changes[before][index] -= 1
            before = status
    counts = {str(status): list(accumulate(each)) for status, each in changes.items()}
    return Timeline(
        times=[to_datetime(first + gap * index) for index in range(gaps + 1)],
        counts={status: each for status, each in counts.items() if any(each)},
    )


def _life(job: Job, steps: list[Step]) -> list[Step]:
    """The record tells of what came before the first event, as for a job that only the history knows."""
    if not steps or steps[-1][1] != job.status:
        steps = [*steps, (job.since.timestamp(), job.status)]
    earlier = (job.submitted_at, JobStatus.IDLE), (job.started_at, JobStatus.RUNNING)
    return [(at.timestamp(), status) for at, status in earlier if at and at.timestamp() < steps[0][0]] + steps
