"""One job's state machine. Each function updates the job, and appends the transitions that it made to a list."""

from monitor.model.observations import LogOrigin, Observation
from monitor.model.status import FINAL, NEVER_SATISFIED, Cause, JobStatus
from monitor.rules.jobs.attempts import add_sample, add_unseen_attempt, update_attempt
from monitor.rules.jobs.dedupe import record_if_new
from monitor.rules.jobs.details import add_details, add_poll_details, add_status_details
from monitor.rules.jobs.idleness import add_reported_use
from monitor.rules.jobs.setbacks import add_cpu_total, add_lost_slot
from monitor.rules.jobs.table import (
    EVICTION_GRACE,
    HELD,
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
from monitor.rules.jobs.tracked import PendingEviction, SeenEvents, TrackedJob, Transition
from monitor.rules.jobs.transitions import enter_status

# The queue and the log are written one after the other, so a poll this soon after an event may not show it yet.
QUEUE_LAG = 2
# An event that is dated further ahead of the host's clock than this has a wrong time.
_CLOCK_SLACK_SECONDS = 60


def apply_log_event(job: TrackedJob, seen: Observation, origin: LogOrigin, transitions: list[Transition]) -> None:
    """Applies one log event to its job. A duplicate or an outdated event only adds details."""
    in_file = job.files.get(origin.file) or _add_log_file(job, origin)
    second = int(seen.time)
    # Within a file, position is order, even if the clock was set back.
    if second < in_file.second:
        second = in_file.second
    is_new = record_if_new(job.applied, in_file, seen, second)
    add_details(job, seen)
    # A poll may have given a later status before this event was read.
    is_current = is_new and second + 1 > job.status_as_of and second >= in_file.outdated_before
    cause = seen.cause
    if cause is not None:
        if cause is SUBMITTED:
            if int(seen.time) not in job.submit_seconds:
                job.submit_seconds += (int(seen.time),)
        elif cause is STARTED and seen.in_every_log:
            _count_start(job, in_file, is_new)
        rule = RULES[cause]
        target = seen.status or rule.enters[0]
        if target in FINAL:
            is_current = True
            if job.success_exit_code is not None and seen.exit_code is not None:
                target = JobStatus.COMPLETED if seen.exit_code == job.success_exit_code else JobStatus.FAILED
            if job.evicted_cpu_seconds and seen.attempt_cpu_seconds:
                add_cpu_total(job, job.evicted_cpu_seconds + seen.attempt_cpu_seconds)
        elif rule.waits_for_grace and is_new:
            add_lost_slot(job, seen)
        elif target is HELD and is_new:
            job.starts_at_last_stop = job.applied.starts
        if job.status in FINAL:
            if target is job.status:
                add_status_details(job, seen, overrule=False)
            return
    elif seen.post_script is not None:
        job.post_script = seen.post_script
    if is_current:
        if job.eviction is not None and _confirms(job.eviction, seen):
            confirm_eviction(job, transitions)
        if cause is not None and _applies(job.status, seen, cause, target):
            job.status_cause = cause
            if second > job.status_as_of:
                job.status_as_of = second
            backfill = seen.time < origin.backfill_before
            if not rule.waits_for_grace:
                enter_status(job, target, seen, backfill, transitions)
            elif job.eviction is None:
                job.eviction = PendingEviction(seen, origin.file, backfill)
        if job.status in ON_A_SLOT:
            if cause is STARTED or seen.host:
                update_attempt(job, seen)
            if seen.usage is not None:
                add_sample(job, seen.usage, seen.time)
            if seen.activity is not None:
                job.activity = seen.activity or None
            return
    if job.status is MISSING and is_new and job.status_before_missing and not job.eviction:
        sign_of_life = Observation(job=seen.job, time=max(seen.time, job.since), cause=OBSERVED)
        enter_status(job, job.status_before_missing, sign_of_life, seen.time < origin.backfill_before, transitions)


def apply_ad(
    job: TrackedJob, ad: Observation, polled_at: float, backfill_before: float, transitions: list[Transition]
) -> None:
    """Applies what a poll that began at `polled_at` says of a job, unless the job's log has said something newer."""
    # With no log, a raised count is all that tells of a run that began between two polls.
    ran_unseen = not job.files and ad.starts > job.starts and (job.starts > 0 or job.status not in ON_A_SLOT)
    add_details(job, ad)
    add_poll_details(job, ad)
    job.first_polled_at = job.first_polled_at or polled_at
    job.global_id = job.global_id or ad.global_id
    if job.status in FINAL:
        if ad.status is job.status:
            add_status_details(job, ad, overrule=False)
        return
    if ad.status is None or not (ad.status in FINAL or job.status is MISSING or _poll_is_newer(job, polled_at)):
        return
    if job.eviction and _confirms(job.eviction, ad):
        confirm_eviction(job, transitions)
    if ad.status is not job.status:
        if job.status is not UNMATERIALIZED and ad.time < job.since:
            # An ad's own time does not move with every change, so all we know may be that it is so now.
            just_before = ad.status in FINAL or ad.time >= job.since - QUEUE_LAG
            ad.time = job.since if just_before else polled_at
        job.status_as_of, job.status_cause = max(polled_at, ad.time), OBSERVED
    elif ad.reason == NEVER_SATISFIED != job.reason:
        # This makes no transition, and nothing else dates it.
        job.last_evidence_at = polled_at
    if ran_unseen and (ad.status in FINAL or {ad.status, job.status} <= ON_A_SLOT):
        add_unseen_attempt(job, ad)
    enter_status(job, ad.status, ad, ad.time < backfill_before, transitions)
    if job.status in ON_A_SLOT:
        update_attempt(job, ad)
        if ad.usage is not None:
            add_sample(job, ad.usage, polled_at)
            add_reported_use(job, ad, polled_at)
    if ad.activity or not job.files:
        job.activity = ad.activity
    if job.status in WAITING and not job.files:
        job.reason = ad.reason


def take_back_future_time(job: TrackedJob, now: float) -> float | None:
    """Dates at `now` a status that a log has dated well after it, so that later polls can correct the job again.

    Returns the wrong time, or None if there was none.
    """
    wrong = job.status_as_of
    if wrong <= now + _CLOCK_SLACK_SECONDS:
        return None
    job.status_as_of, job.since = now, min(job.since, now)
    return wrong


def confirm_eviction(job: TrackedJob, transitions: list[Transition]) -> None:
    """Makes the job idle if it has a pending eviction, now that no hold or removal has followed that."""
    if job.eviction:
        enter_status(job, IDLE, job.eviction.evidence, job.eviction.backfill, transitions)


def mark_missing(job: TrackedJob, polled_at: float, transitions: list[Transition]) -> None:
    """Gives the status `missing` to a job that polls find in neither the queue nor the history."""
    confirm_eviction(job, transitions)
    job.status_before_missing = None if job.status is UNMATERIALIZED else job.status
    absence = Observation(
        job=job.id, time=polled_at, via="history", cause=VANISHED, reason="in neither the queue nor the history"
    )
    # A job that only an old log knows of was gone before anyone watched.
    enter_status(job, MISSING, absence, job.backfill and not job.first_polled_at, transitions)


def _add_log_file(job: TrackedJob, origin: LogOrigin) -> SeenEvents:
    """Notes that this file has an event of the job, and returns the new record of how far the file has got."""
    in_file = job.files[origin.file] = SeenEvents()
    if job.status_cause is OBSERVED:
        in_file.outdated_before = int(job.status_as_of) + 1
    if origin.path not in job.seen_in_logs:
        job.seen_in_logs += (origin.path,)
    return in_file


def _count_start(job: TrackedJob, in_file: SeenEvents, is_new: bool) -> None:
    """Counts an execute event. A log that is read late can hold starts that the others have lost by rotation."""
    applied = job.applied
    in_file.starts += 1
    if is_new:
        applied.starts += 1
    if in_file.starts > applied.starts:
        applied.starts = in_file.starts
    if applied.starts > job.starts:
        job.starts = applied.starts


def _applies(status: JobStatus, seen: Observation, cause: Cause, target: JobStatus) -> bool:
    """Returns whether the table lets a log event with this cause act on a job that is in `status`."""
    if status is UNMATERIALIZED:
        return True
    if status is MISSING:
        return cause is not SUBMITTED
    if not seen.in_every_log:
        # Transfer events can be written late, so they start only a job that is waiting to start.
        return status in WAITING
    rule = RULES[cause]
    return status in rule.leaves or (status is target and not rule.waits_for_grace)


def _confirms(eviction: PendingEviction, seen: Observation) -> bool:
    """Returns whether this evidence shows that the evicted job went back to the queue."""
    if seen.time > eviction.evidence.time + EVICTION_GRACE:
        return True
    if seen.via != "log":
        return seen.status is IDLE or (seen.status in ON_A_SLOT and seen.time >= eviction.evidence.time)
    return seen.cause in (STARTED, RELEASED)


def _poll_is_newer(job: TrackedJob, polled_at: float) -> bool:
    """Returns whether a poll that began then must have seen the job's latest known change."""
    if job.status_cause in (None, SUBMITTED):
        # A submit event is written after the job is in the queue, so any ad is newer.
        return True
    return polled_at > job.status_as_of + (0 if job.status_cause is OBSERVED else QUEUE_LAG)
