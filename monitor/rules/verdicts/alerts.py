"""Finds the alerts that an unended job deserves, each with a sentence that says what to do."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from monitor.model.records import Attempt, Job, Usage
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import advice, describe
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.tracked import TrackedJob

HELD_TOO_LONG = "held_too_long"
IDLE_TOO_LONG = "idle_too_long"
RESTART_LOOP = "restart_loop"


class AlertThresholds(NamedTuple):
    """The limits past which a job gets each alert. Infinity switches an alert off."""

    held_seconds: float
    idle_seconds: float
    restarts: float
    # Shares of the request.
    memory: float
    disk: float
    time: float


class Alert(NamedTuple):
    """One warning about one job."""

    name: str
    # The same for as long as it is the same trouble.
    episode: int
    # When the threshold was passed.
    time: float
    reason: str


def due_alerts(tracked: TrackedJob, limits: AlertThresholds, now: float) -> Iterator[Alert]:
    """Yields the alerts that the job deserves at this time by its host's clock, whether announced before or not."""
    job = to_job(tracked)
    name, since = f"{job.source}/{job.job}", job.since.timestamp()
    if job.status is JobStatus.HELD and now >= since + limits.held_seconds:
        remedy = advice(job, name) or f"Let it go on with: jobtrail release {name}"
        reason = f"Held for over {_duration(limits.held_seconds)}: {describe(job) or 'no reason given'}. {remedy}"
        yield Alert(HELD_TOO_LONG, int(since), since + limits.held_seconds, reason)
    if job.status is JobStatus.IDLE and now >= since + limits.idle_seconds:
        reason = f"Idle for over {_duration(limits.idle_seconds)}. See why with: jobtrail show {name} --why"
        yield Alert(IDLE_TOO_LONG, int(since), since + limits.idle_seconds, reason)
    if job.starts > limits.restarts:
        reason = f"Started {job.starts} times without ending. See how each attempt went with: jobtrail show {name}"
        yield Alert(RESTART_LOOP, 0, since, reason)
    if job.status is JobStatus.RUNNING:
        yield from _near_limits(job, tracked.samples[-1][0] if tracked.samples else since, limits, now)


def _near_limits(job: Job, sampled_at: float, limits: AlertThresholds, now: float) -> Iterator[Alert]:
    runs: Sequence[Attempt | Usage] = job.attempts or (job.usage,)
    for resource, share in [("memory", limits.memory), ("disk", limits.disk)]:
        limit = getattr(job.request, f"{resource}_bytes")
        *earlier, used = (getattr(each, f"{resource}_bytes") or 0 for each in runs)
        # A request can be a formula of the job's own use. The log then gives what it came to when an attempt ended.
        if limit and used >= share * limit > max(earlier, default=0):
            reason = (
                f"Using {used / limit:.0%} of its {resource} request of {_size(limit)}. "
                f"Ask for {_size(max(used, limit) * 3 // 2)} if it is stopped for that, and next time."
            )
            yield Alert(f"near_{resource}_limit", limit, sampled_at, reason)
    if (allowed := job.request.wall_seconds) and now >= (due := _attempt_began_at(job) + limits.time * allowed):
        reason = (
            f"Has run for over {limits.time:.0%} of its time limit of {_duration(allowed)}. "
            "If it is stopped for that, submit it again with a longer limit."
        )
        yield Alert("near_time_limit", int(_attempt_began_at(job)), due, reason)


def _attempt_began_at(job: Job) -> float:
    # A suspension moves `since`, but does not begin an attempt.
    return (job.attempts[-1].started_at if job.attempts else job.since).timestamp()


def _duration(seconds: float) -> str:
    unit, length = next(pair for pair in [("h", 3600), ("min", 60), ("s", 0)] if seconds >= pair[1])
    return f"{round(seconds / (length or 1), 1):g} {unit}"


def _size(count: int) -> str:
    """Returns a number of bytes in the form that --memory and --disk take."""
    megabytes = math.ceil(count / 1024**2)
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"
