"""Keeps the span of time for which a running job has been measured to use no CPU, and the same for its GPUs."""

from monitor.model.observations import Observation
from monitor.model.status import JobStatus
from monitor.rules.jobs.tracked import IdleSpan, TrackedJob

# Less than this share of one core or one GPU counts as no use.
IDLE_SHARE = 0.01


def restarted(span: IdleSpan | None, time: float, *, was_busy: bool) -> IdleSpan:
    """Returns an empty span at this time, before which the job was busy or may have been. Old news changes nothing."""
    if span and time <= span.until:
        return span
    return IdleSpan(time, time, time if was_busy else span.busy_at if span else 0)


def extended(span: IdleSpan, time: float) -> IdleSpan:
    """Returns the span of a job that has stayed idle up to this time."""
    return IdleSpan(span.since, max(span.until, time), span.busy_at)


def add_reported_use(job: TrackedJob, ad: Observation, polled_at: float) -> None:
    """Takes in the use in a running job's ad, if the scheduler has measured it anew since the last poll."""
    if not (ad.usage and ad.usage_period and ad.usage.cpu_seconds is not None):
        return
    (began_at, time), cpu_seconds, gpus = ad.usage_period, ad.usage.cpu_seconds, ad.usage.average_gpus
    earlier_time, earlier_cpu_seconds = job.reported_cpu or (0, 0)
    # A time in the future is left over from a longer attempt.
    if not earlier_time < time <= polled_at:
        return
    job.reported_cpu = time, cpu_seconds
    if earlier_time < began_at:
        earlier_time = began_at
        job.idle_cpu = restarted(job.idle_cpu, began_at, was_busy=False)
        job.idle_gpus = restarted(job.idle_gpus, began_at, was_busy=False)
    was_busy = cpu_seconds - earlier_cpu_seconds >= IDLE_SHARE * (time - earlier_time)
    job.idle_cpu = _with_report(ad, job.idle_cpu, time, was_busy)
    if gpus is not None and job.requested_gpus:
        # This is a mean over the whole attempt, so it shows only a job that has hardly used them at all.
        job.idle_gpus = _with_report(ad, job.idle_gpus, time, gpus >= IDLE_SHARE)


def _with_report(ad: Observation, span: IdleSpan | None, time: float, was_busy: bool) -> IdleSpan:
    if was_busy or not span or ad.activity or ad.status is not JobStatus.RUNNING:
        return restarted(span, time, was_busy=was_busy)
    return extended(span, time)
