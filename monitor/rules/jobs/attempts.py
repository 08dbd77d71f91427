"""A job's stays on slots, and what it used in each."""

from msgspec.structs import replace

from monitor.model.observations import Observation
from monitor.model.records import Attempt, Sample, Usage
from monitor.model.status import Cause
from monitor.model.times import to_datetime
from monitor.rules.jobs.table import ON_A_SLOT, STARTED, VANISHED
from monitor.rules.jobs.tracked import TrackedJob

MAX_ATTEMPTS = 100
MAX_SAMPLES = 64
_NO_SAMPLE = Sample(to_datetime(0), None, None)


def begin(tracked: TrackedJob, seen: Observation) -> None:
    attempts = tracked.job.attempts
    attempts.append(Attempt(host=seen.host, started_at=to_datetime(seen.time)))
    if len(attempts) > MAX_ATTEMPTS:
        del attempts[0]
    tracked.tracking.executing = False


def go_on(tracked: TrackedJob, seen: Observation) -> None:
    """Take in current evidence about a job that is on a slot."""
    tracking = tracked.tracking
    # A job from before attempts were recorded has none.
    if not tracked.job.attempts or tracking.eviction:
        return
    if seen.cause is STARTED and seen.in_every_log:
        if tracking.executing:
            # A shadow that is killed logs nothing.
            tracked.job.attempts[-1].cause = Cause.INTERRUPTED
            begin(tracked, seen)
        tracking.executing = True
        # An ad from before the start can still name the host of the attempt before.
        tracked.job.attempts[-1].host = seen.host or tracked.job.attempts[-1].host
    attempt = tracked.job.attempts[-1]
    attempt.host = attempt.host or seen.host


def add_unseen(tracked: TrackedJob, ad: Observation) -> None:
    """The run that an ad tells of, before the job enters the ad's status."""
    attempts, on_a_slot = tracked.job.attempts, tracked.job.status in ON_A_SLOT
    # HTCondor's ads, which have a global id, date only a job's first start.
    if ad.started is None or (ad.global_id and ad.starts > 1):
        return
    if on_a_slot and attempts:
        attempts[-1].cause = Cause.INTERRUPTED
    begin(tracked, replace(ad, time=ad.started))
    if not on_a_slot:
        end(tracked, ad, ad.cause)


def sample(tracked: TrackedJob, usage: Usage, time: float) -> None:
    """Note what a job on a slot is using, if that has changed."""
    if not tracked.job.attempts:
        return
    _add_peaks(tracked.job.attempts[-1], usage)
    samples = tracked.tracking.samples
    last = samples[-1] if samples else _NO_SAMPLE
    new = Sample(to_datetime(time), usage.memory_bytes or last.memory_bytes, usage.disk_bytes or last.disk_bytes)
    if new.time >= last.time and (new.memory_bytes != last.memory_bytes or new.disk_bytes != last.disk_bytes):
        if len(samples) == MAX_SAMPLES:
            del samples[_least_missed(samples)]
        samples.append(new)


def _least_missed(samples: list[Sample]) -> int:
    """The one that leaves the shortest gap, other than the peak."""
    peak = max(samples, key=lambda each: each.memory_bytes or 0)
    inner = (index for index in range(1, len(samples) - 1) if samples[index] is not peak)
    return min(inner, key=lambda index: samples[index + 1].time - samples[index - 1].time)


def end(tracked: TrackedJob, left: Observation, cause: Cause | None) -> None:
    """`left` is the evidence that it left the slot, which comes before that of a hold or a removal."""
    if not tracked.job.attempts:
        return
    attempt = tracked.job.attempts[-1]
    attempt.cause, attempt.cpu_seconds = cause, left.attempt_cpu_seconds
    if cause is not VANISHED:
        ended = to_datetime(left.time)
        attempt.ended_at = ended if ended > attempt.started_at else attempt.started_at
    if left.usage:
        _add_peaks(attempt, left.usage)


def _add_peaks(attempt: Attempt, usage: Usage) -> None:
    if usage.memory_bytes and usage.memory_bytes > (attempt.memory_bytes or 0):
        attempt.memory_bytes = usage.memory_bytes
    if usage.disk_bytes and usage.disk_bytes > (attempt.disk_bytes or 0):
        attempt.disk_bytes = usage.disk_bytes
