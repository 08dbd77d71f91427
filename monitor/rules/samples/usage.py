"""Adds what a job's samples show to its use. They can raise a figure from the scheduler, but never lower one."""

from collections.abc import Sequence

from monitor.model.samples import Sample
from monitor.rules.jobs.attempts import nearest_attempt
from monitor.rules.jobs.idleness import IDLE_SHARE, extended, restarted
from monitor.rules.jobs.tracked import IdleSpan, SampledUse, TrackedJob
from monitor.rules.samples.journal import CLOCK_SLACK_SECONDS, JournalState, SampledAttempt, busy_gpus

# With fewer samples than this, or further apart, the peak or the mean of a job may well lie between them.
_ENOUGH_SAMPLES = 10
_LONGEST_INTERVAL = 60
_NEGLIGIBLE_SHARE = 0.05
# Samples that are more intervals apart than this say nothing of the time between them.
_INTERVALS_IN_A_GAP = 3


def add_samples(job: TrackedJob, journal: JournalState, new: Sequence[Sample]) -> None:
    """Brings a job up to date with its journal, which has just given these samples."""
    attempts = [each for each in journal.attempts if each.samples]
    if not attempts:
        return
    before, use = job.sampled, _total_use(job, journal, attempts)
    job.sampled = use
    job.memory_bytes = max(job.memory_bytes or 0, use.memory_bytes or 0) or job.memory_bytes
    if use.cpu_seconds is not None:
        job.cpu_seconds = max(job.cpu_seconds or 0, use.cpu_seconds)
    if job.average_gpus is None or (before and job.average_gpus == before.average_gpus):
        job.average_gpus = use.average_gpus
    for each in attempts:
        began_at = each.began_at + each.clock_shift
        attempt = nearest_attempt(job, began_at)
        # The scheduler may not have told of this attempt yet.
        if attempt and began_at <= (attempt.ended_at or began_at) + CLOCK_SLACK_SECONDS:
            attempt.memory_bytes = max(attempt.memory_bytes or 0, each.peak_memory_bytes) or None
    gap = _INTERVALS_IN_A_GAP * attempts[-1].every
    for sample in new:
        job.idle_cpu = _with_sample(job.idle_cpu, sample, sample.cpu_cores, gap)
        job.idle_gpus = _with_sample(job.idle_gpus, sample, busy_gpus(sample), gap)


def _total_use(job: TrackedJob, journal: JournalState, attempts: Sequence[SampledAttempt]) -> SampledUse:
    last, cpu_times = attempts[-1], [each.cpu_seconds for each in attempts if each.cpu_seconds is not None]
    gpu_seconds = last.gpu_measured_seconds
    return SampledUse(
        count=sum(each.samples for each in attempts),
        until=last.sampled_until,
        memory_bytes=max(each.peak_memory_bytes for each in attempts) or None,
        cpu_seconds=int(sum(cpu_times)) if cpu_times else None,
        average_gpus=round(last.gpu_busy_seconds / gpu_seconds, 3) if gpu_seconds else None,
        lower_bounds=_lower_bounds(job, journal, last),
    )


def _lower_bounds(job: TrackedJob, journal: JournalState, last: SampledAttempt) -> tuple[str, ...]:
    """Returns the names of the figures that the samples may understate."""
    unseen_seconds = (job.ended_at or last.sampled_until) - last.sampled_until
    is_cut_short = journal.unsampled_reason or journal.newer_format or unseen_seconds > last.every + CLOCK_SLACK_SECONDS
    if is_cut_short or any(each.has_partial for each in journal.attempts):
        return "memory_bytes", "average_gpus", "cpu_seconds"
    lacks_its_end = unseen_seconds > _NEGLIGIBLE_SHARE * (last.sampled_until - last.began_at - last.clock_shift)
    are_few, are_far_apart = last.samples < _ENOUGH_SAMPLES, last.every > _LONGEST_INTERVAL
    may_be_low = {
        "memory_bytes": are_far_apart or (are_few and (lacks_its_end or not last.has_kernel_peak)),
        "average_gpus": are_few,
        # It is a count, so only what was used after the last sample is missed.
        "cpu_seconds": lacks_its_end,
    }
    return tuple(name for name, is_so in may_be_low.items() if is_so)


def _with_sample(span: IdleSpan | None, sample: Sample, busy: float | None, gap: float) -> IdleSpan | None:
    """Returns a device's idle span after a sample, which shows that this many of them were busy."""
    time = sample.time.timestamp()
    if busy is None:
        return span
    if busy >= IDLE_SHARE or sample.partial or not span or time > span.until + gap:
        return restarted(span, time, was_busy=busy >= IDLE_SHARE)
    return extended(span, time)
