"""Adds up jobs' times and their use against their request, and works out the request to make next time."""

import math
from bisect import bisect_left
from itertools import accumulate

from monitor.model.records import Job
from monitor.model.report import Distribution, Resources, ResourceUse
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import exceeded

# The next request is this many times the largest use.
SIZE_HEADROOM = 1.2
TIME_HEADROOM = 1.5
_EXITED = (JobStatus.COMPLETED, JobStatus.FAILED)
_SMALLEST_BYTES = 16 * 1024**2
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


def queue_seconds(job: Job) -> float | None:
    """Returns how long a job waited for its first start."""
    return max(0, (job.started_at - job.submitted_at).total_seconds()) if job.started_at and job.submitted_at else None


def run_seconds(job: Job) -> float | None:
    """Returns the length of the attempt in which a job exited."""
    if job.status not in _EXITED:
        return None
    if job.starts <= 1 and len(job.attempts) <= 1:
        return job.usage.wall_seconds
    # With a start that nobody saw, the last attempt on record may span several.
    last = job.attempts[-1] if len(job.attempts) > 1 else None
    return (last.ended_at - last.started_at).total_seconds() if last and last.ended_at else None


def slot_seconds(job: Job) -> float:
    """Returns how long a job held a slot, over all of its attempts that have ended."""
    seen = sum((each.ended_at - each.started_at).total_seconds() for each in job.attempts if each.ended_at)
    return max(seen, job.usage.wall_seconds or 0)


def _busy_cores(job: Job, ran_seconds: float | None) -> float | None:
    cpu_seconds = job.attempts[-1].cpu_seconds if len(job.attempts) > 1 else job.usage.cpu_seconds
    return round(cpu_seconds / ran_seconds, 2) if ran_seconds and cpu_seconds is not None else None


class ResourceTotals:
    """Adds up the use and the requests of some jobs, for every resource."""

    def __init__(self) -> None:
        self._cpus = _DeviceTotals()
        self._gpus = _DeviceTotals()
        self._memory = _LimitTotals()
        self._disk = _LimitTotals()
        self._time = _LimitTotals()

    def add(self, job: Job) -> None:
        """Takes in one job."""
        usage, request, ran = job.usage, job.request, run_seconds(job)
        succeeded = job.status is JobStatus.COMPLETED
        stopped_for = exceeded(job) if job.reason else None
        self._cpus.add(_busy_cores(job, ran), request.cpus, succeeded and (ran or 0) >= _SHORTEST_FOR_CPUS)
        if request.gpus:
            self._gpus.add(usage.average_gpus, request.gpus, succeeded)
        self._memory.add(usage.memory_bytes or None, request.memory_bytes, succeeded, stopped_for == "memory")
        self._disk.add(usage.disk_bytes or None, request.disk_bytes, succeeded, stopped_for == "disk")
        self._time.add(ran, request.wall_seconds, succeeded, stopped_for == "time")

    def resources(self) -> Resources:
        """Returns the use of each resource, with the request to make next time."""
        return Resources(
            cpus=self._cpus.use(),
            memory_bytes=self._memory.use(is_time=False),
            disk_bytes=self._disk.use(is_time=False),
            gpus=self._gpus.use(),
            wall_seconds=self._time.use(is_time=True),
        )


class _UseTotals:
    """Adds up the use of one resource against the request."""

    def __init__(self) -> None:
        self._used: ValueCounts = {}
        self._requested: ValueCounts = {}
        self._shares: ValueCounts = {}
        self._over = 0

    def _count(self, used: float | None, requested: float | None) -> float:
        """Counts one job's figures, and returns its use over its request, or 0 if either is unknown."""
        count_value(self._used, used)
        count_value(self._requested, requested)
        if used is None or not requested:
            return 0
        count_value(self._shares, round(used / requested, 4))
        return used / requested

    def _without_suggestion(self) -> ResourceUse:
        shares = distribution(self._shares)
        return ResourceUse(
            used=distribution(self._used),
            requested=distribution(self._requested),
            share=shares.p50 if shares else None,
            over=self._over,
            suggested=None,
        )


class _DeviceTotals(_UseTotals):
    """For cores and GPUs. Too few slow a job but don't stop it, so one job in ten may go short."""

    def __init__(self) -> None:
        super().__init__()
        self._needed: ValueCounts = {}

    def add(self, used: float | None, requested: float | None, shows_its_need: bool) -> None:
        if self._count(used, requested) > 1 + _CORE_SLACK:
            self._over += 1
        if shows_its_need:
            count_value(self._needed, used)

    def use(self) -> ResourceUse:
        use = self._without_suggestion()
        if needed := distribution(self._needed):
            use.suggested = max(1, math.ceil(needed.p90 - _CORE_SLACK))
        return use


class _LimitTotals(_UseTotals):
    """For memory, disk and time. Too little stops a job, so all must fit."""

    def __init__(self) -> None:
        super().__init__()
        self._has_success = False
        # The request and the use of the jobs that were stopped at this limit.
        self._stopped: set[tuple[float | None, float | None]] = set()

    def add(self, used: float | None, requested: float | None, succeeded: bool, was_stopped: bool) -> None:
        if self._count(used, requested) > 1 or was_stopped:
            self._over += 1
        if succeeded and used is not None:
            self._has_success = True
        if was_stopped:
            self._stopped.add((requested, used))

    def use(self, is_time: bool) -> ResourceUse:
        use = self._without_suggestion()
        # A job that was stopped at its limit has not shown how much it needs.
        asked = use.requested.max if use.requested else None
        needs = [2 * (requested or asked or used or 0) for requested, used in self._stopped]
        needs.append(use.used.max * (TIME_HEADROOM if is_time else SIZE_HEADROOM) if use.used else 0)
        need = max(needs)
        # Nor have jobs that crashed or are still running, so only a success can lower the request.
        if need and (self._has_success or use.over):
            rounded = _round_time(need) if is_time else _round_size(need)
            use.suggested = int(asked) if asked and need <= asked < rounded else rounded
        return use


def _round_size(need: float) -> int:
    """Rounds up to the next quarter of a power of two: 1, 1.25, 1.5, 1.75, 2, 2.5 GiB."""
    whole = max(math.ceil(need), _SMALLEST_BYTES)
    step = 1 << (whole.bit_length() - 3)
    return -(-whole // step) * step


def _round_time(need: float) -> int:
    step = 60 if need <= 600 else 600 if need <= 7200 else 3600
    return math.ceil(need / step) * step
