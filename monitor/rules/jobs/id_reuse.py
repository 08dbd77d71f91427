"""The rules for an id that a scheduler has used more than once. Each use is a submission, and a job of its own.

The functions take an id's submissions, oldest first. Where they return None, the evidence is about a new one.
"""

from bisect import bisect_right, insort_right
from operator import attrgetter

from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.status import FINAL, Cause
from monitor.rules.jobs.tracked import TrackedJob

# Log times and ad times for one moment differ by up to this many seconds.
_SLACK_SECONDS = 2
# The submit events of a large cluster can be written this long after the time that its ads give.
_SUBMIT_SECONDS = 300
# A poll is dated at its start, and asks the queue a little later.
_POLL_SECONDS = 5
# Evidence is compared with this many submissions on either side of its time, and with this many of the latest.
_NEIGHBOURS = 10

by_age = attrgetter("first_seen_at")


def add_in_order(submissions: list[TrackedJob], job: TrackedJob) -> None:
    """Puts a new submission in its place. Later evidence can have made others older, so the latest are sorted anew."""
    latest = max(0, len(submissions) - _NEIGHBOURS)
    if latest and job.first_seen_at < submissions[latest].first_seen_at:
        insort_right(submissions, job, key=by_age)
    else:
        submissions[latest:] = sorted([*submissions[latest:], job], key=by_age)


def near(submissions: list[TrackedJob], time: float) -> list[TrackedJob]:
    """Returns the submissions that evidence of this time can be about, so that a long list costs no more."""
    if len(submissions) <= 3 * _NEIGHBOURS:
        return submissions
    latest = len(submissions) - _NEIGHBOURS
    place = bisect_right(submissions, time, key=by_age)
    return submissions[max(0, place - _NEIGHBOURS) : min(place + _NEIGHBOURS, latest)] + submissions[latest:]


def subject_of_log_event(submissions: list[TrackedJob], seen: Observation, origin: LogOrigin) -> TrackedJob | None:
    """Returns the submission that a log event is about."""
    if seen.cause is Cause.SUBMITTED:
        return next((job for job in submissions if _is_submitted_by(job, seen, origin)), None)
    for job in reversed(submissions):
        if origin.file in job.files or int(job.first_seen_at) <= seen.time:
            return job
    # The event is older than all of them. It is an earlier job's, unless we never saw the first one begin.
    oldest = submissions[0]
    return oldest if oldest.submitted_at is None or oldest.first_seen_at <= seen.time + _SLACK_SECONDS else None


def subject_of_ad(submissions: list[TrackedJob], ad: Observation, scheduler_address: str | None) -> TrackedJob | None:
    """Returns the submission that an ad from the scheduler at this address is about."""
    for job in submissions:
        if ad.global_id and job.global_id == ad.global_id:
            return job
    possible = [job for job in submissions if _may_be(job, ad, scheduler_address)]
    # An id is not used again while its job lives, so an ad from before one job's end is not a later job's.
    return next((job for job in possible if job.ended_at), possible[-1] if possible else None)


def made_again(submissions: list[TrackedJob], seen: Observation, factory: Factory | None) -> TrackedJob | None:
    """Returns the latest submission if this submit event only repeats its first.

    A scheduler that dies while a factory makes jobs logs their submission a second time when it is back.
    """
    job = submissions[-1]
    only_submitted = set(job.applied.codes) == {seen.code} and job.applied.second < seen.time
    if not (seen.cause is Cause.SUBMITTED and factory and only_submitted):
        return None
    if job.ended_at:
        # A poll gave its end before the log was read this far.
        return job if seen.time < job.ended_at else None
    # A factory that a poll showed before its log did has the time of that poll.
    return job if factory.open and factory.time <= max(job.last_evidence_at, job.first_polled_at) else None


def demote_unconfirmed(submissions: list[TrackedJob], polled: TrackedJob) -> list[TrackedJob]:
    """Moves before the polled job any later submission that only another owner's log claims, and returns those.

    Otherwise anybody could write a log that passes for the latest submission of somebody else's id.
    """
    later = submissions[submissions.index(polled) + 1 :]
    unconfirmed = [job for job in later if not job.first_polled_at and job.owner not in (None, polled.owner)]
    for job in unconfirmed:
        job.first_seen_at = polled.first_seen_at - 1
    submissions.sort(key=by_age)
    return unconfirmed


def was_alive(ad: Observation, time: float) -> bool:
    """Returns whether the ad's job had been submitted by then, and had not ended."""
    return (ad.submitted or 0) - _SLACK_SECONDS <= time and (ad.status not in FINAL or time <= ad.time + _SLACK_SECONDS)


def cluster_began_at(job: TrackedJob, index: int) -> float | None:
    """Returns when the job's cluster began, if this job, which has that index in it, is one that shows that.

    A cluster's id leaves out the jobs that last changed before then, as they are left from an older cluster.
    """
    if job.global_id and job.log is None:
        # An ad dates every job by its cluster. One with no global id was dated anew when it was run again.
        return job.first_seen_at
    # In a log, a factory's jobs appear one by one, so only a second job 0 shows a new cluster.
    if index == 0 and job.shares_id and (job.global_id or not job.first_polled_at):
        return job.first_seen_at
    return None


def _is_submitted_by(job: TrackedJob, seen: Observation, origin: LogOrigin) -> bool:
    if job.submit_seconds:
        second = int(seen.time)
        return second in job.submit_seconds[1:] or (second == job.submit_seconds[0] and origin.file not in job.files)
    if job.first_polled_at:
        # A job is not submitted after it has been seen in the queue, nor after its end.
        latest = job.ended_at + _SLACK_SECONDS if job.ended_at else _surely_submitted_by(job)
        return job.first_seen_at - _SLACK_SECONDS <= seen.time <= latest
    return seen.time <= job.first_seen_at + _SLACK_SECONDS


def _may_be(job: TrackedJob, ad: Observation, scheduler_address: str | None) -> bool:
    """Returns whether an ad that does not have the job's global id can still be about it."""
    labels = ad.labels or {}
    if job.global_id and ad.global_id:
        if ad.submitted == job.first_seen_at:
            # A factory's job that is made again after a crash gets a new global id, and keeps its submit time.
            return True
        # An id is not used again while its job lives. Accounting can date a job anew when it is resized.
        return bool(job.ended_at and job.first_seen_at < (ad.submitted or 0) < job.ended_at)
    if job.first_polled_at and job.log is None and _is_of_later_job(job, ad):
        return False
    if job.owner not in (None, labels.get("owner", job.owner)) and job.log != labels.get("log"):
        # Another owner's log spoke of this id first.
        return False
    is_elsewhere = scheduler_address and job.scheduler_address not in (None, scheduler_address)
    if is_elsewhere and abs(job.first_seen_at - (ad.submitted or ad.time)) > _SUBMIT_SECONDS:
        # It is another scheduler's job in the same log. If the times agree, ours has only changed its address.
        return False
    if job.ended_at and ad.submitted and ad.submitted > job.ended_at:
        return False
    return not (ad.status in FINAL and job.submitted_at and ad.time < job.first_seen_at - _SLACK_SECONDS)


def _is_of_later_job(job: TrackedJob, ad: Observation) -> bool:
    """Decides for a job that only polls know, where it or the ad lacks a global id because of a requeue."""
    if ad.global_id:
        # A job that was never requeued was not submitted after it had been seen.
        return (ad.submitted or 0) > _surely_submitted_by(job)
    # An ended job can be requeued within the second of its end.
    return (
        job.ended_at is not None
        and ad.submitted == job.ended_at > job.first_seen_at
        and (ad.status not in FINAL or ad.time > job.ended_at)
    )


def _surely_submitted_by(job: TrackedJob) -> float:
    return max(job.first_seen_at, job.first_polled_at) + _POLL_SECONDS
