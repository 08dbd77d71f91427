"""Keeps a job's attempts, which are its stays on slots, and what it used in each."""

from msgspec.structs import replace

from monitor.model.observations import Observation
from monitor.model.records import Request, Usage
from monitor.model.status import Cause
from monitor.rules.jobs.table import ON_A_SLOT, STARTED, VANISHED
from monitor.rules.jobs.tracked import TrackedAttempt, TrackedJob, UsageSample

MAX_ATTEMPTS = 100
MAX_SAMPLES = 64
_NO_SAMPLE: UsageSample = (0, None, None)


def begin_attempt(job: TrackedJob, seen: Observation) -> None:
    """Adds an attempt that starts at this evidence, and drops the oldest if the job has too many."""
    job.attempts += (TrackedAttempt(seen.time, seen.host),)
    if len(job.attempts) > MAX_ATTEMPTS:
        job.attempts = job.attempts[1:]
    job.is_executing = False


def update_attempt(job: TrackedJob, seen: Observation) -> None:
    """Adds the host from current evidence to the attempt under way. A second execute event begins a new attempt."""
    # A job that was stored before attempts were recorded has none.
    if not job.attempts or job.eviction:
        return
    attempt = job.attempts[-1]
    if seen.cause is STARTED and seen.in_every_log:
        if job.is_executing:
            # When the process that looks after a job is killed, nothing logs the end of the attempt.
            attempt.cause = Cause.INTERRUPTED
            begin_attempt(job, seen)
        elif seen.host:
            # An ad from before the start can still name the host of the attempt before.
            attempt.host = seen.host
        job.is_executing = True
    elif not attempt.host:
        attempt.host = seen.host


def add_unseen_attempt(job: TrackedJob, ad: Observation) -> None:
    """Adds the attempt that began between two polls. Call it before the job enters the ad's status."""
    # An ad that has a global id dates only the job's first start.
    if ad.started is None or (ad.global_id and ad.starts > 1):
        return
    is_on_a_slot = job.status in ON_A_SLOT
    if is_on_a_slot and job.attempts:
        job.attempts[-1].cause = Cause.INTERRUPTED
    begin_attempt(job, replace(ad, time=ad.started))
    if not is_on_a_slot:
        end_attempt(job, ad, ad.cause)


def add_sample(job: TrackedJob, usage: Usage, time: float) -> None:
    """Records the memory and disk that a job on a slot is using, if either has changed."""
    if not job.attempts:
        return
    _add_peaks(job.attempts[-1], usage)
    samples = job.samples
    last_time, last_memory, last_disk = samples[-1] if samples else _NO_SAMPLE
    memory, disk = usage.memory_bytes or last_memory, usage.disk_bytes or last_disk
    if time >= last_time and (memory != last_memory or disk != last_disk):
        if len(samples) == MAX_SAMPLES:
            dropped = _least_missed(samples)
            samples = samples[:dropped] + samples[dropped + 1 :]
        job.samples = samples + ((time, memory, disk),)  # noqa: RUF005 - unpacking goes through a list


def end_attempt(job: TrackedJob, left: Observation, cause: Cause | None) -> None:
    """Ends the attempt under way. `left` says that the job left its slot, and can come before a hold or a removal."""
    if not job.attempts:
        return
    attempt = job.attempts[-1]
    attempt.cause, attempt.cpu_seconds = cause, left.attempt_cpu_seconds
    if cause is not VANISHED:
        attempt.ended_at = left.time if left.time > attempt.started_at else attempt.started_at
    if left.usage is not None:
        _add_peaks(attempt, left.usage)


def keep_request(job: TrackedJob, new: Request) -> None:
    """Leaves the job's request with the attempts that have ended, if the new one is to change it."""
    old = job.requested_cpus, job.requested_gpus, job.requested_memory_bytes
    pairs = zip(old, (new.cpus, new.gpus, new.memory_bytes), strict=True)
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        for attempt in job.attempts:
            if attempt.ended_at is not None:
                attempt.request = attempt.request or old


def nearest_attempt(job: TrackedJob, time: float) -> TrackedAttempt | None:
    """Returns the attempt that was under way at this time, or else the one that comes nearest to it."""

    def distance(attempt: TrackedAttempt) -> float:
        return max(attempt.started_at - time, time - (attempt.ended_at or time), 0)

    return min(reversed(job.attempts), key=distance, default=None)


def _least_missed(samples: tuple[UsageSample, ...]) -> int:
    """Returns the index of the sample whose loss leaves the shortest gap, sparing both ends and the peak."""
    peak = max(samples, key=lambda sample: sample[1] or 0)
    inner = (index for index in range(1, len(samples) - 1) if samples[index] is not peak)
    return min(inner, key=lambda index: samples[index + 1][0] - samples[index - 1][0])


def _add_peaks(attempt: TrackedAttempt, usage: Usage) -> None:
    if usage.memory_bytes and usage.memory_bytes > (attempt.memory_bytes or 0):
        attempt.memory_bytes = usage.memory_bytes
    if usage.disk_bytes and usage.disk_bytes > (attempt.disk_bytes or 0):
        attempt.disk_bytes = usage.disk_bytes
