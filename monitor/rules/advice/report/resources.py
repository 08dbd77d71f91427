"""Times and use against the request, and the request to make next time."""

import math
from collections.abc import Callable, Iterable, Sequence

from monitor.model.records import Job
from monitor.model.report import Distribution, Resources, ResourceUse
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import exceeded

HEADROOM, TIME_HEADROOM = 1.2, 1.5
_EXITED = (JobStatus.COMPLETED, JobStatus.FAILED)
_SMALLEST_BYTES = 16 * 1024**2
# CPU time is counted in whole seconds, and starting a job takes some.
_SHORTEST_FOR_CPUS = 10
# A job that keeps 1.05 cores busy needs no second one.
_CORE_SLACK = 0.15

Figure = Callable[[Job], float | None]


def spread(figures: Iterable[float | None]) -> Distribution | None:
    if not (known := sorted(figure for figure in figures if figure is not None)):
        return None
    p50, p90, p99 = (known[math.ceil(len(known) * percent / 100) - 1] for percent in (50, 90, 99))
    return Distribution(jobs=len(known), min=known[0], p50=p50, p90=p90, p99=p99, max=known[-1], total=sum(known))


def queue_seconds(job: Job) -> float | None:
    """Until its first start."""
    return max(0, (job.started_at - job.submitted_at).total_seconds()) if job.started_at and job.submitted_at else None


def run_seconds(job: Job) -> float | None:
    """Of the attempt in which it exited."""
    if job.status not in _EXITED:
        return None
    if job.starts <= 1 and len(job.attempts) <= 1:
        return job.usage.wall_seconds
    # With a start that nobody saw, the last attempt on record may span several.
    last = job.attempts[-1] if len(job.attempts) > 1 else None
    return (last.ended_at - last.started_at).total_seconds() if last and last.ended_at else None


def slot_seconds(job: Job) -> float:
    seen = sum((each.ended_at - each.started_at).total_seconds() for each in job.attempts if each.ended_at)
    return max(seen, job.usage.wall_seconds or 0)


def cores(job: Job) -> float | None:
    if not (ran := run_seconds(job)):
        return None
    busy = job.attempts[-1].cpu_seconds if len(job.attempts) > 1 else job.usage.cpu_seconds
    return None if busy is None else round(busy / ran, 2)


def of(jobs: Sequence[Job]) -> Resources:
    timed = [job for job in jobs if (run_seconds(job) or 0) >= _SHORTEST_FOR_CPUS]
    with_gpus = [job for job in jobs if job.request.gpus]
    return Resources(
        cpus=_devices(jobs, timed, cores, lambda job: job.request.cpus),
        memory_bytes=_limit(
            jobs, "memory", lambda job: job.usage.memory_bytes or None, lambda job: job.request.memory_bytes
        ),
        disk_bytes=_limit(jobs, "disk", lambda job: job.usage.disk_bytes or None, lambda job: job.request.disk_bytes),
        gpus=_devices(with_gpus, with_gpus, lambda job: job.usage.average_gpus, lambda job: job.request.gpus),
        wall_seconds=_limit(jobs, "time", run_seconds, lambda job: job.request.wall_seconds),
    )


def _use(jobs: Sequence[Job], used: Figure, requested: Figure, is_over: Callable[[Job, float], bool]) -> ResourceUse:
    figures = [(job, used(job), requested(job)) for job in jobs]
    shares = [(job, use / request if use is not None and request else None) for job, use, request in figures]
    typical = spread(share for _, share in shares)
    return ResourceUse(
        used=spread(use for _, use, _ in figures),
        requested=spread(request for _, _, request in figures),
        share=round(typical.p50, 4) if typical else None,
        over=sum(is_over(job, share or 0) for job, share in shares),
        suggested=None,
    )


def _devices(jobs: Sequence[Job], telling: Sequence[Job], used: Figure, requested: Figure) -> ResourceUse:
    """Cores and GPUs: too few slow a job but don't stop it, so one in ten may go short."""
    use = _use(jobs, used, requested, lambda _, share: share > 1 + _CORE_SLACK)
    if busy := spread(used(job) for job in telling if job.status is JobStatus.COMPLETED):
        use.suggested = max(1, math.ceil(busy.p90 - _CORE_SLACK))
    return use


def _limit(jobs: Sequence[Job], resource: str, used: Figure, requested: Figure) -> ResourceUse:
    """Memory, disk and time: too little stops a job, so all must fit."""
    stopped = {id(job): job for job in jobs if job.reason and exceeded(job) == resource}
    use = _use(jobs, used, requested, lambda job, share: share > 1 or id(job) in stopped)
    is_time = resource == "time"
    # A job that was stopped at its limit has not shown how much it needs.
    asked = use.requested.max if use.requested else None
    needs = [2 * (requested(job) or asked or used(job) or 0) for job in stopped.values()]
    needs.append(use.used.max * (TIME_HEADROOM if is_time else HEADROOM) if use.used else 0)
    need = max(needs)
    # Nor have jobs that crashed or are still running, so only a success can lower the request.
    has_succeeded = any(job.status is JobStatus.COMPLETED and used(job) is not None for job in jobs)
    if need and (has_succeeded or stopped or use.over):
        rounded = _round_time(need) if is_time else _round_size(need)
        use.suggested = int(asked) if asked and need <= asked < rounded else rounded
    return use


def _round_size(need: float) -> int:
    """Up to the next quarter of a power of two: 1, 1.25, 1.5, 1.75, 2, 2.5 GiB."""
    whole = max(math.ceil(need), _SMALLEST_BYTES)
    step = 1 << (whole.bit_length() - 3)
    return -(-whole // step) * step


def _round_time(need: float) -> int:
    step = 60 if need <= 600 else 600 if need <= 7200 else 3600
    return math.ceil(need / step) * step
