"""An id can be reused: which of its submissions, oldest first, is some evidence about? None means a new one."""

from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.status import FINAL, Cause
from monitor.rules.jobs.tracked import TrackedJob

# Log times and ad times for one moment differ by up to this many seconds.
SLACK = 2
# The submit events of a large cluster can be written this long after its QDate.
_SUBMIT_SECONDS = 300
# A poll is dated at its start, and asks the queue a little later.
_POLL_SECONDS = 5


def of_log_event(submissions: list[TrackedJob], seen: Observation, origin: LogOrigin) -> TrackedJob | None:
    if seen.cause is Cause.SUBMITTED:
        return next((tracked for tracked in submissions if _is_announced_by(tracked, seen, origin)), None)
    for tracked in reversed(submissions):
        if origin.file in tracked.tracking.files or int(tracked.tracking.first_seen_at) <= seen.time:
            return tracked
    # Older than all that we know. It is an earlier job, unless we never saw the first one begin.
    if submissions and (
        submissions[0].job.submitted_at is None or submissions[0].tracking.first_seen_at <= seen.time + SLACK
    ):
        return submissions[0]
    return None


def of_ad(submissions: list[TrackedJob], ad: Observation, scheduler_address: str | None) -> TrackedJob | None:
    for tracked in submissions:
        if ad.global_id and tracked.tracking.global_id == ad.global_id:
            return tracked
    possible = [tracked for tracked in submissions if _may_be(tracked, ad, scheduler_address)]
    # An id is not used again while its job lives, so an ad from before one job's end is not a later job's.
    return next((tracked for tracked in possible if tracked.job.ended_at), possible[-1] if possible else None)


def made_again(submissions: list[TrackedJob], seen: Observation, factory: Factory | None) -> TrackedJob | None:
    """A schedd that dies while a factory makes jobs logs their submission a second time when it is back."""
    if not (seen.cause is Cause.SUBMITTED and factory and factory.open):
        return None
    tracking = submissions[-1].tracking
    only_submitted = set(tracking.applied.codes) == {seen.code} and submissions[-1].job.status not in FINAL
    return submissions[-1] if only_submitted and factory.time <= tracking.last_evidence_at < seen.time else None


def demote_unconfirmed(submissions: list[TrackedJob], real: TrackedJob) -> list[TrackedJob]:
    """What another owner's log says of this id, and no ad bears out, must not pass for its latest submission."""
    later = submissions[submissions.index(real) + 1 :]
    impostors = [
        each for each in later if not each.tracking.first_polled_at and each.job.owner not in (None, real.job.owner)
    ]
    for tracked in impostors:
        tracked.tracking.first_seen_at = real.tracking.first_seen_at - 1
    submissions.sort(key=lambda each: each.tracking.first_seen_at)
    return impostors


def was_alive(ad: Observation, time: float) -> bool:
    return (ad.submitted or 0) - SLACK <= time and (ad.status not in FINAL or time <= ad.time + SLACK)


def _is_announced_by(tracked: TrackedJob, seen: Observation, origin: LogOrigin) -> bool:
    tracking, ended = tracked.tracking, tracked.job.ended_at
    if tracking.announced:
        second = int(seen.time)
        return second in tracking.announced[1:] or (
            second == tracking.announced[0] and origin.file not in tracking.files
        )
    if tracking.first_polled_at:
        # A job is not submitted after it has been seen in the queue, nor after its end.
        latest = (
            ended.timestamp() + SLACK
            if ended
            else max(tracking.first_seen_at, tracking.first_polled_at) + _POLL_SECONDS
        )
        return tracking.first_seen_at - SLACK <= seen.time <= latest
    return seen.time <= tracking.first_seen_at + SLACK


def _may_be(tracked: TrackedJob, ad: Observation, scheduler_address: str | None) -> bool:
    job, tracking, labels = tracked.job, tracked.tracking, ad.labels or {}
    ended = job.ended_at.timestamp() if job.ended_at else None
    if tracking.global_id and ad.global_id:
        # An id is not used again while its job lives. Slurm's accounting dates a job anew when it is resized.
        return bool(ended and tracking.first_seen_at < (ad.submitted or 0) < ended)
    if tracking.first_polled_at and job.log is None and _is_later(tracked, ad, ended):
        return False
    if job.owner not in (None, labels.get("owner", job.owner)) and job.log != labels.get("log"):
        # Another owner's log spoke of this id first.
        return False
    elsewhere = scheduler_address and tracking.scheduler_address not in (None, scheduler_address)
    if elsewhere and abs(tracking.first_seen_at - (ad.submitted or ad.time)) > _SUBMIT_SECONDS:
        # Another scheduler's job in the same log. If the times agree, ours has only changed its address.
        return False
    if ended and ad.submitted and ad.submitted > ended:
        return False
    return not (ad.status in FINAL and job.submitted_at and ad.time < tracking.first_seen_at - SLACK)


def _is_later(tracked: TrackedJob, ad: Observation, ended: float | None) -> bool:
    """Of a job that only polls know, where it or the ad has no global id because a requeue has dated it anew."""
    if ad.global_id:
        # A job that was never requeued was not submitted after it had been seen.
        return (ad.submitted or 0) > max(
            tracked.tracking.first_seen_at, tracked.tracking.first_polled_at
        ) + _POLL_SECONDS
    # An ended job can be requeued within the second of its end.
    return (
        ended is not None
        and ad.submitted == ended > tracked.tracking.first_seen_at
        and (ad.status not in FINAL or ad.time > ended)
    )
