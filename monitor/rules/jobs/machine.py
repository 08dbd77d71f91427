"""One job's state machine. Each function updates the job and returns the transitions that it made."""

from monitor.model.observations import LogOrigin, Observation
from monitor.model.records import Event
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules.jobs import attempts, dedupe
from monitor.rules.jobs.details import add_details, explain_further
from monitor.rules.jobs.table import (  # fmt: skip
    EVICTION_GRACE,
    IDLE,
    MISSING,
    OBSERVED,
    ON_A_SLOT,
    RELEASED,
    RULES,
    STARTED,
    SUBMITTED,
    UNMATERIALIZED,
    VANISHED,
    WAITING,
)
from monitor.rules.jobs.tracked import PendingEviction, SeenEvents, TrackedJob, TrackingState
from monitor.rules.jobs.transitions import enter

# The queue and the log are written one after the other, so a poll this soon after an event may not show it yet.
QUEUE_LAG = 2


def apply_log_event(tracked: TrackedJob, seen: Observation, origin: LogOrigin) -> list[Event]:
    """This runs for most events of every log, so it and what it calls use `if` where `max` would be shorter."""
    job, tracking, cause = tracked.job, tracked.tracking, seen.cause
    mark = tracking.files.get(origin.file)
    if mark is None:
        polled_over = int(tracking.as_of) + 1 if tracking.cause is OBSERVED else 0
        mark = tracking.files[origin.file] = SeenEvents(polled_over=polled_over)
    second = int(seen.time)
    if cause is SUBMITTED and second not in tracking.announced:
        tracking.announced += (second,)
    # Within a file position is order, even if the clock was set back.
    if second < mark.second:
        second = mark.second
    is_news = dedupe.record_if_new(tracking.applied, mark, seen, second)
    _remember(tracked, seen)
    if cause is STARTED and seen.in_every_log:
        mark.starts += 1
        starts = tracking.applied.starts + is_news
        tracking.applied.starts = starts = starts if starts > mark.starts else mark.starts
        if starts > job.starts:
            job.starts = starts

    target = seen.status or (RULES[cause].enters[0] if cause else None)
    if job.status in FINAL:
        if target is job.status:
            explain_further(job, seen, overrule=False)
        return []

    events: list[Event] = []
    if (is_news and second + 1 > tracking.as_of and second >= mark.polled_over) or target in FINAL:
        if tracking.eviction and _outlasts(tracking.eviction, seen):
            events += confirm_eviction(tracked)
        if cause and target and _applies(job.status, seen, cause, target):
            tracking.cause, backfill = cause, seen.time < origin.backfill_before
            if second > tracking.as_of:
                tracking.as_of = second
            if RULES[cause].waits_for_grace:
                tracking.eviction = tracking.eviction or PendingEviction(seen, origin.file, backfill)
            else:
                events += enter(tracked, target, seen, backfill)
        if job.status in ON_A_SLOT:
            if seen.host or cause is STARTED:
                attempts.go_on(tracked, seen)
            if seen.usage:
                attempts.sample(tracked, seen.usage, seen.time)
            if seen.activity is not None:
                job.activity = seen.activity or None
    if job.status is MISSING and is_news and tracking.before_missing and not tracking.eviction:
        sign_of_life = Observation(job=seen.job, time=max(seen.time, job.since.timestamp()), cause=OBSERVED)
        events += enter(tracked, tracking.before_missing, sign_of_life, seen.time < origin.backfill_before)
    return events


def apply_ad(tracked: TrackedJob, ad: Observation, polled_at: float, backfill_before: float) -> list[Event]:
    job, tracking = tracked.job, tracked.tracking
    # With no log, a raised count is all that tells of a run that began between two polls.
    ran_unseen = not tracking.files and ad.starts > job.starts and (job.starts > 0 or job.status not in ON_A_SLOT)
    _remember(tracked, ad)
    tracking.first_polled_at = tracking.first_polled_at or polled_at
    tracking.global_id = tracking.global_id or ad.global_id
    if job.status in FINAL:
        if ad.status is job.status:
            explain_further(job, ad, overrule=False)
        return []
    if ad.status is None or not (ad.status in FINAL or job.status is MISSING or _is_past(tracking, polled_at)):
        return []

    events = confirm_eviction(tracked) if tracking.eviction and _outlasts(tracking.eviction, ad) else []
    if ad.status is not job.status:
        if tracked.status and ad.time < job.since.timestamp():
            # An ad's own time does not move with every change, so all we know may be that it is so now.
            just_before = ad.status in FINAL or ad.time >= job.since.timestamp() - QUEUE_LAG
            ad.time = job.since.timestamp() if just_before else polled_at
        tracking.as_of, tracking.cause = max(polled_at, ad.time), OBSERVED
    if ran_unseen and (ad.status in FINAL or {ad.status, job.status} <= ON_A_SLOT):
        attempts.add_unseen(tracked, ad)
    events += enter(tracked, ad.status, ad, ad.time < backfill_before)
    if job.status in ON_A_SLOT:
        attempts.go_on(tracked, ad)
        if ad.usage:
            attempts.sample(tracked, ad.usage, polled_at)
    if ad.activity or not tracking.files:
        job.activity = ad.activity
    if job.status in WAITING and not tracking.files:
        job.reason = ad.reason
    return events


def confirm_eviction(tracked: TrackedJob) -> list[Event]:
    """No hold or removal followed the eviction, so the job did become idle."""
    eviction = tracked.tracking.eviction
    return enter(tracked, IDLE, eviction.evidence, eviction.backfill) if eviction else []


def mark_missing(tracked: TrackedJob, polled_at: float) -> list[Event]:
    events = confirm_eviction(tracked)
    tracking = tracked.tracking
    tracking.before_missing = tracked.status
    absence = Observation(
        job=tracked.job.job,
        time=polled_at,
        via="history",
        cause=VANISHED,
        reason="in neither the queue nor the history",
    )
    # A job that only an old log knows of was gone before anyone watched.
    return events + enter(tracked, MISSING, absence, tracking.backfill and not tracking.first_polled_at)


def _remember(tracked: TrackedJob, seen: Observation) -> None:
    tracking = tracked.tracking
    if (seen.submitted or seen.time) < tracking.first_seen_at:
        tracking.first_seen_at = seen.submitted or seen.time
    if seen.time > tracking.last_evidence_at:
        tracking.last_evidence_at = seen.time
    if seen.scheduler_address and not tracking.scheduler_address:
        tracking.scheduler_address = seen.scheduler_address
    add_details(tracked.job, seen)


def _applies(status: JobStatus, seen: Observation, cause: Cause, target: JobStatus) -> bool:
    if status is UNMATERIALIZED or status is MISSING:
        return cause is not SUBMITTED or status is UNMATERIALIZED
    if not seen.in_every_log:
        # Transfer events can be written late, so they start only a job that is waiting to start.
        return status in WAITING
    return status in RULES[cause].leaves or (status is target and not RULES[cause].waits_for_grace)


def _outlasts(eviction: PendingEviction, seen: Observation) -> bool:
    """Whether this evidence shows that the evicted job went back to the queue."""
    if seen.time > eviction.evidence.time + EVICTION_GRACE:
        return True
    if seen.via != "log":
        return seen.status is IDLE or (seen.status in ON_A_SLOT and seen.time >= eviction.evidence.time)
    return seen.cause in (STARTED, RELEASED)


def _is_past(tracking: TrackingState, polled_at: float) -> bool:
    """Whether a poll that began then must have seen the job's latest known change."""
    if tracking.cause in (None, SUBMITTED):
        # A submit event is written after the job is in the queue, so any ad is newer.
        return True
    return polled_at > tracking.as_of + (0 if tracking.cause is OBSERVED else QUEUE_LAG)
