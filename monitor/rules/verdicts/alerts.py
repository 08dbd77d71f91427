"""Finds the alerts that an unended job deserves, each with a sentence that says what to do."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from monitor.model.control import flag_name
from monitor.model.packs import is_task
from monitor.model.records import Attempt, Job, Usage
from monitor.model.status import JobStatus
from monitor.rules.advice import sizing
from monitor.rules.advice.commands import job_name, release_command
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.verdicts.holds import can_never_start, is_passing_hold

HELD_TOO_LONG = "held_too_long"
IDLE_TOO_LONG = "idle_too_long"
RESTART_LOOP = "restart_loop"
DEPENDENCY_NEVER_SATISFIED = "dependency_never_satisfied"
# HTCondor's figures can be 20 minutes old. Older ones no longer say what a job is doing.
_FRESH_SECONDS = 25 * 60


class AlertThresholds(NamedTuple):
    """The limits past which a job gets each alert. Infinity switches an alert off."""

    held_seconds: float
    idle_seconds: float
    restarts: float
    # Shares of the request.
    memory: float
    disk: float
    time: float
    # This one has no limit to pass, and is only on or off.
    dependency: bool
    # How long a running job may use no CPU, and none of its GPUs.
    no_cpu_seconds: float = math.inf
    no_gpu_seconds: float = math.inf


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
    name, since = job_name(job.source, job.job), job.since.timestamp()
    if job.status is JobStatus.HELD and not is_passing_hold(job) and now >= since + limits.held_seconds:
        reason = f"Held for over {_duration(limits.held_seconds)}: {_problem_in_words(job)}"
        yield Alert(HELD_TOO_LONG, int(since), since + limits.held_seconds, reason)
    if limits.dependency and can_never_start(job):
        reason = f"Will never start: {_problem_in_words(job)}"
        yield Alert(DEPENDENCY_NEVER_SATISFIED, int(since), max(since, tracked.last_evidence_at), reason)
    if job.status is JobStatus.IDLE and now >= since + limits.idle_seconds:
        reason = f"Idle for over {_duration(limits.idle_seconds)}. See why with: jobtrail show {name} --why"
        yield Alert(IDLE_TOO_LONG, int(since), since + limits.idle_seconds, reason)
    # A task is started again only with its allocation, or in one that replaces it.
    if job.starts > limits.restarts and not tracked.is_task:
        reason = f"Started {job.starts} times without ending. See how each attempt went with: jobtrail show {name}"
        yield Alert(RESTART_LOOP, 0, since, reason)
    # An evicted job counts as running until it is clear whether a hold or a removal follows.
    if job.status is JobStatus.RUNNING and not tracked.eviction:
        reported_at = tracked.samples[-1][0] if tracked.samples else since
        yield from _near_limits(job, max(reported_at, tracked.sampled.until if tracked.sampled else 0), limits, now)
        if not job.activity:
            yield from _doing_nothing(tracked, limits, now)


def _problem_in_words(job: Job) -> str:
    """Returns the summary of a stuck job's problem and its advice. Any command comes last, so that it can be copied."""
    problem, name = job.problem, job_name(job.source, job.job)
    summary = (problem.summary if problem else job.reason or "no reason given").rstrip(".")
    if not (problem and problem.advice):
        return f"{summary}. Once that is mended, let it go on with: {release_command([name], None)}"
    return f"{summary}. {problem.advice}" + (f" Run: {problem.advice_command}" if problem.advice_command else "")


def _near_limits(job: Job, sampled_at: float, limits: AlertThresholds, now: float) -> Iterator[Alert]:
    runs: Sequence[Attempt | Usage] = job.attempts or (job.usage,)
    for resource, share in [("memory", limits.memory), ("disk", limits.disk)]:
        field = f"{resource}_bytes"
        limit = getattr(job.request, field)
        *earlier, used = (getattr(each, field) or 0 for each in runs)
        # A request can be a formula of the job's own use. The log then gives what it came to when an attempt ended.
        if limit and used >= share * limit > max(earlier, default=0):
            reason = (
                f"Using {used / limit:.0%} of its {resource} request of {sizing.spell(field, limit)}. "
                f"Ask for {_raised(job, field, limit, used)} if it is stopped for that, and next time."
            )
            yield Alert(f"near_{resource}_limit", limit, sampled_at, reason)
    if (allowed := job.request.wall_seconds) and now >= (due := _attempt_began_at(job) + limits.time * allowed):
        reason = (
            f"Has run for over {limits.time:.0%} of its time limit of {_duration(allowed)}. "
            f"Ask for {_raised(job, 'wall_seconds', allowed, None)} if it is stopped for that, and next time."
        )
        yield Alert("near_time_limit", int(_attempt_began_at(job)), due, reason)


def _doing_nothing(job: TrackedJob, limits: AlertThresholds, now: float) -> Iterator[Alert]:
    name = job_name(job.source, job.id)
    # A suspension moves `since`. A run that began between two polls moves only the attempt.
    attempt_began_at = job.attempts[-1].started_at if job.attempts else job.since
    for device, span, seconds, cause in [
        ("CPU", job.idle_cpu, limits.no_cpu_seconds, "It may be stuck, or waiting for something"),
        ("GPU", job.idle_gpus, limits.no_gpu_seconds, "Its program may not have found the GPU, or may need none"),
    ]:
        if not span or now > span.until + _FRESH_SECONDS:
            continue
        if span.until >= (due := max(span.since, job.since, attempt_began_at) + seconds):
            reason = f"Has used almost no {device} for over {_duration(seconds)}. {cause}. See: jobtrail show {name}"
            yield Alert(f"no_{device.lower()}_use", int(max(span.busy_at, attempt_began_at)), due, reason)


def _attempt_began_at(job: Job) -> float:
    # A suspension moves `since`, but does not begin an attempt.
    return (job.attempts[-1].started_at if job.attempts else job.since).timestamp()


def _duration(seconds: float) -> str:
    unit, length = next(pair for pair in [("h", 3600), ("min", 60), ("s", 0)] if seconds >= pair[1])
    return f"{round(seconds / (length or 1), 1):g} {unit}"


def _raised(job: Job, field: str, had: int, used: int | None) -> str:
    figure = sizing.raised(field, had, used)
    if figure and is_task(job):
        return f"{flag_name(field).replace('--', '--task-')} {sizing.spell(field, figure)}"
    return sizing.spell(field, figure) if figure else "more"
