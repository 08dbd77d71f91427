"""Chooses the few sampled jobs whose use over time a report plots, and reduces their samples to points."""

from collections.abc import Sequence
from itertools import zip_longest

from monitor.model.records import Job
from monitor.model.report import JobSeries, UsePoint
from monitor.model.samples import Sample
from monitor.rules.samples.journal import busy_gpus

MAX_SERIES = 6


class SampledJobs:
    """Counts the jobs that have samples, and keeps those that used the most memory, with a problem and without."""

    def __init__(self) -> None:
        self.count = 0
        self._troubled: list[Job] = []
        self._well: list[Job] = []

    def add(self, job: Job) -> None:
        """Takes in one job."""
        if job.sample_count:
            self.count += 1
            kept = self._troubled if job.problem else self._well
            kept[:] = sorted([*kept, job], key=lambda each: -(each.usage.memory_bytes or 0))[:MAX_SERIES]

    def chosen(self) -> list[Job]:
        """Returns the jobs to plot, as many of each sort as can be."""
        return [job for pair in zip_longest(self._troubled, self._well) for job in pair if job][:MAX_SERIES]


def job_series(name: str, job: Job, samples: Sequence[Sample]) -> JobSeries:
    """Returns the series of the job's last attempt that has samples. There must be some."""
    starts = [attempt.started_at for attempt in job.attempts if attempt.started_at <= samples[-1].time]
    if len(starts) > 1:
        samples = [sample for sample in samples if sample.time >= starts[-1]]
    # The node's clock may be behind the scheduler's.
    start = min(starts[-1:] + [sample.time for sample in samples])
    points = [
        UsePoint((each.time - start).total_seconds(), each.cpu_cores, each.memory_bytes, busy_gpus(each))
        for each in samples
    ]
    partial = any(sample.partial for sample in samples)
    return JobSeries(job=name, status=job.status, request=job.request, partial=partial, points=points)
