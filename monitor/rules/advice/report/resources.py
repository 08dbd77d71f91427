"""Adds up jobs' times and their use against their request, and works out the request to make next time."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from monitor.model.problems import ProblemKind
from monitor.model.records import Job, Problem
from monitor.model.report import Distribution, Resources, ResourceUse
from monitor.model.run_times import run_seconds
from monitor.model.status import JobStatus
from monitor.rules.advice import sizing
from monitor.rules.advice.limits import RESOURCES

# CPU time is counted in whole seconds, and starting a job takes some.
_SHORTEST_FOR_CPUS = 10
# A job that keeps 1.05 cores busy needs no second one.
_CORE_SLACK = 0.15

# How many jobs had each value of a figure. Jobs repeat their values, so this is far smaller than a list of them.
ValueCounts = dict[float, int]


def count_value(counts: ValueCounts, value: float | None) -> None:
    """Counts one job's figure, if it has one."""
    if value is not None:
        counts[value] = counts.get(value, 0) + 1


def distribution(counts: ValueCounts) -> Distribution | None:
    """Returns the percentiles of a figure by nearest rank, or None if no job had it."""
    if not counts:
        return None
    values = sorted(counts)
    ranks = list(accumulate(counts[value] for value in values))
    p50, p90, p99 = (values[bisect_left(ranks, math.ceil(ranks[-1] * percent / 100))] for percent in (50, 90, 99))
    total = sum(value * count for value, count in counts.items())
    return Distribution(jobs=ranks[-1], min=values[0], p50=p50, p90=p90, p99=p99, max=values[-1], total=total)


def _busy_cores(job: Job, ran_seconds: float | None) -> float | None:
    cpu_seconds = job.attempts[-1].cpu_seconds if len(job.attempts) > 1 else job.usage.cpu_seconds
    return round(cpu_seconds / ran_seconds, 2) if ran_seconds and cpu_seconds is not None else None


class ResourceTotals:
    """Adds up the use and the requests of some jobs, for every resource."""

    def __init__(self) -> None:
        self._cpus = _DeviceTotals("task")
        self._gpus = _DeviceTotals(None)
        self._memory = _LimitTotals(ProblemKind.OUT_OF_MEMORY, "node")
        self._disk = _LimitTotals(ProblemKind.OUT_OF_DISK, None)
        self._time = _LimitTotals(ProblemKind.OUT_OF_TIME, None)
        # The fields of `Usage` of which some job may have used more than was seen.
        self._partial: set[str] = set()

    def add(self, job: Job, earlier_problems: Sequence[Problem]) -> None:
        """Takes in one job, with the problems of the holds that it has since left."""
        usage, request, layout, ran = job.usage, job.request, job.layout, run_seconds(job)
        self._partial.update(job.partial_usage)
        succeeded = job.status is JobStatus.COMPLETED
        # Cores are asked for by the task, and a job on several nodes has several tasks, known or not.
        has_known_tasks = bool(layout.tasks) or (layout.nodes or 1) == 1
        shows_cores = succeeded and has_known_tasks and (ran or 0) >= _SHORTEST_FOR_CPUS
        self._cpus.add(_busy_cores(job, ran), request.cpus, layout.tasks or 1, shows_cores)
        if request.gpus:
            self._gpus.add(usage.average_gpus, request.gpus, 1, succeeded)
        self._memory.add(job, earlier_problems, usage.memory_bytes or None, request.memory_bytes, layout.nodes or 1)
        self._disk.add(job, earlier_problems, usage.disk_bytes or None, request.disk_bytes, 1)
        self._time.add(job, earlier_problems, ran, request.wall_seconds, 1)

    def resources(self) -> Resources:
        """Returns the use of each resource, with the request to make next time."""
        # A job that was stopped at one limit has not shown what it needs of anything.
        may_lower = not (self._memory.has_run_out or self._disk.has_run_out or self._time.has_run_out)
        return Resources(
            cpus=self._cpus.use(may_lower and "cpu_seconds" not in self._partial),
            memory_bytes=self._memory.use(may_lower and "memory_bytes" not in self._partial),
            disk_bytes=self._disk.use(may_lower),
            gpus=self._gpus.use(may_lower and "average_gpus" not in self._partial),
            wall_seconds=self._time.use(may_lower),
        )


class _UseTotals:
    """Adds up the use of one resource against the request. Its flag is for each `part` of a job, or for the whole."""

    def __init__(self, part: str | None) -> None:
        self._part = part
        self._has_parts = False
        self._used: ValueCounts = {}
        self._requested: ValueCounts = {}
        self._shares: ValueCounts = {}
        self._over = 0
        # The largest request, as its flag takes it.
        self._had = 0

    def _count(self, used: float | None, requested: int | None, parts: int) -> float:
        """Counts one job's figures, and returns its use over its request, or 0 if either is unknown."""
        count_value(self._used, used)
        count_value(self._requested, requested)
        self._has_parts |= parts > 1
        self._had = max(self._had, sizing.per_part(requested, parts) or 0)
        if used is None or not requested:
            return 0
        count_value(self._shares, round(used / requested, 4))
        return used / requested

    def _use(self, figure: int | None, may_lower: bool) -> ResourceUse:
        """Returns the use, and suggests this figure. One that may not lower the request needs that to be known."""
        if figure and not may_lower:
            figure = max(figure, self._had) if self._had else None
        shares = distribution(self._shares)
        return ResourceUse(
            used=distribution(self._used),
            requested=distribution(self._requested),
            share=shares.p50 if shares else None,
            over=self._over,
            suggested=figure,
            suggested_for=self._part if self._has_parts else None,
        )


class _DeviceTotals(_UseTotals):
    """For cores and GPUs. Too few slow a job but don't stop it, so one job in ten may go short."""

    def __init__(self, part: str | None) -> None:
        super().__init__(part)
        self._needed: ValueCounts = {}

    def add(self, used: float | None, requested: int | None, parts: int, shows_its_need: bool) -> None:
        if self._count(used, requested, parts) > 1 + _CORE_SLACK:
            self._over += 1
        if shows_its_need and used is not None:
            count_value(self._needed, used / parts)

    def use(self, may_lower: bool) -> ResourceUse:
        needed = distribution(self._needed)
        return self._use(max(1, math.ceil(needed.p90 - _CORE_SLACK)) if needed else None, may_lower)


class _LimitTotals(_UseTotals):
    """For memory, disk and time. Too little stops a job with the problem `kind`, so all must fit."""

    def __init__(self, kind: ProblemKind, part: str | None) -> None:
        super().__init__(part)
        self._kind = kind
        self._field = RESOURCES[kind].field
        self._has_success = False
        self._most_used = 0
        self.has_run_out = False
        # The largest figure in the advice for the jobs that ran out, and whether one of them still has none.
        self._advised = 0
        self._lacks_advice = False

    def add(self, job: Job, earlier: Sequence[Problem], used: float | None, requested: int | None, parts: int) -> None:
        problems = [each for each in (*earlier, job.problem) if each and each.kind == self._kind]
        if self._count(used, requested, parts) > 1 or problems:
            self._over += 1
        if used is not None:
            self._has_success |= job.status is JobStatus.COMPLETED
            self._most_used = max(self._most_used, math.ceil(used / parts))
        for problem in problems:
            figure = problem.next_request and getattr(problem.next_request, self._field)
            self.has_run_out = True
            self._advised = max(self._advised, figure or 0)
            self._lacks_advice |= not figure and problem is job.problem

    def use(self, may_lower: bool) -> ResourceUse:
        fitted = sizing.fitted(self._field, self._had, self._most_used, ran_out=False)
        if self._lacks_advice:
            return self._use(None, may_lower)
        if self._advised:
            figure = fitted if self._most_used >= self._advised else self._advised
            return self._use(max(figure or 0, self._had), may_lower=True)
        # Jobs that crashed or are still running have not shown their need, so only a success can lower the request.
        return self._use(fitted if self._has_success or self._over else None, may_lower and self._has_success)
