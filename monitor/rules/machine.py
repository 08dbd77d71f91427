"""One job's state machine. Each function updates the job and returns the transitions that it made."""

from monitor.model.evidence import Observation, Origin
from monitor.model.records import Event
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules import attempts, marks
from monitor.rules.details import add_details, explain_further
from monitor.rules.table import (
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
)  # fmt: skip
from monitor.rules.tracked import Eviction, Mark, Memory, Tracked
from monitor.rules.transitions import enter

# The queue and the log are written one after the other, so a poll this soon after an event may not show it yet.
QUEUE_LAG = 2


def hear_log(tracked: Tracked, seen: Observation, origin: Origin) -> list[Event]:
    """This runs for most events of every log, so it and what it calls use `if` where `max` would be shorter."""
    job, memory, cause = tracked.job, tracked.memory, seen.cause
    mark = memory.files.get(origin.file)
    if mark is None:
        polled_over = int(memory.as_of) + 1 if memory.cause is OBSERVED else 0
        mark = memory.files[origin.file] = Mark(polled_over=polled_over)
    second = int(seen.time)
    if cause is SUBMITTED and second not in memory.announced:
        memory.announced += (second,)
    # Within a file position is order, even if the clock was set back.
    if second < mark.second:
        second = mark.second
    is_news = marks.count(memory.applied, mark, seen, second)
    _remember(tracked, seen)
    if cause is STARTED and seen.in_every_log:
        mark.starts += 1
        starts = memory.applied.starts + is_news
        memory.applied.starts = starts = starts if starts > mark.starts else mark.starts
        if starts > job.starts:
            job.starts = starts

    target = seen.status or (RULES[cause].enters[0] if cause else None)
    if job.status in FINAL:
        if target is job.status:
            explain_further(job, seen, overrule=False)
        return []

    events: list[Event] = []
    if (is_news and second + 1 > memory.as_of and second >= mark.polled_over) or target in FINAL:
        if memory.eviction and _outlasts(memory.eviction, seen):
            events += settle(tracked)
        if cause and target and _applies(job.status, seen, cause, target):
            memory.cause, backfill = cause, seen.time < origin.backfill_before
            if second > memory.as_of:
                memory.as_of = second
            if RULES[cause].waits_for_grace:
                memory.eviction = memory.eviction or Eviction(seen, origin.file, backfill)
            else:
                events += enter(tracked, target, seen, backfill)
        if job.status in ON_A_SLOT:
            if seen.host or cause is STARTED:
                attempts.go_on(tracked, seen)
            if seen.usage:
                attempts.sample(tracked, seen.usage, seen.time)
            if seen.activity is not None:
                job.activity = seen.activity or None
    if job.status is MISSING and is_news and memory.before_missing and not memory.eviction:
        sign_of_life = Observation(job=seen.job, time=max(seen.time, job.since.timestamp()), cause=OBSERVED)
        events += enter(tracked, memory.before_missing, sign_of_life, seen.time < origin.backfill_before)
    return events


def hear_ad(tracked: Tracked, ad: Observation, polled_at: float, backfill_before: float) -> list[Event]:
    job, memory = tracked.job, tracked.memory
    # With no log, a raised count is all that tells of a run that began between two polls.
    ran_unseen = not memory.files and ad.starts > job.starts and (job.starts > 0 or job.status not in ON_A_SLOT)
    _remember(tracked, ad)
    memory.polled = memory.polled or polled_at
    memory.global_id = memory.global_id or ad.global_id
    if job.status in FINAL:
        if ad.status is job.status:
            explain_further(job, ad, overrule=False)
        return []
    if ad.status is None or not (ad.status in FINAL or job.status is MISSING or _is_past(memory, polled_at)):
        return []

    events = settle(tracked) if memory.eviction and _outlasts(memory.eviction, ad) else []
    if ad.status is not job.status:
        if tracked.status and ad.time < job.since.timestamp():
            # An ad's own time does not move with every change, so all we know may be that it is so now.
            just_before = ad.status in FINAL or ad.time >= job.since.timestamp() - QUEUE_LAG
            ad.time = job.since.timestamp() if just_before else polled_at
        memory.as_of, memory.cause = max(polled_at, ad.time), OBSERVED
    if ran_unseen and (ad.status in FINAL or {ad.status, job.status} <= ON_A_SLOT):
        attempts.add_unseen(tracked, ad)
    events += enter(tracked, ad.status, ad, ad.time < backfill_before)
    if job.status in ON_A_SLOT:
        attempts.go_on(tracked, ad)
        if ad.usage:
            attempts.sample(tracked, ad.usage, polled_at)
    if ad.activity or not memory.files:
        job.activity = ad.activity
    if job.status in WAITING and not memory.files:
        job.reason = ad.reason
    return events


def settle(tracked: Tracked) -> list[Event]:
    """No hold or removal followed the eviction, so the job did become idle."""
    eviction = tracked.memory.eviction
    return enter(tracked, IDLE, eviction.evidence, eviction.backfill) if eviction else []


def vanish(tracked: Tracked, polled_at: float) -> list[Event]:
    events = settle(tracked)
    memory = tracked.memory
    memory.before_missing = tracked.status
    absence = Observation(
        job=tracked.job.job,
        time=polled_at,
        via="history",
        cause=VANISHED,
        reason="in neither the queue nor the history",
    )
    # A job that only an old log knows of was gone before anyone watched.
    return events + enter(tracked, MISSING, absence, memory.backfill and not memory.polled)


def _remember(tracked: Tracked, seen: Observation) -> None:
    memory = tracked.memory
    if (seen.submitted or seen.time) < memory.born:
        memory.born = seen.submitted or seen.time
    if seen.time > memory.heard:
        memory.heard = seen.time
    if seen.scheduler_address and not memory.scheduler_address:
        memory.scheduler_address = seen.scheduler_address
    add_details(tracked.job, seen)


def _applies(status: JobStatus, seen: Observation, cause: Cause, target: JobStatus) -> bool:
    if status is UNMATERIALIZED or status is MISSING:
        return cause is not SUBMITTED or status is UNMATERIALIZED
    if not seen.in_every_log:
        # Transfer events can be written late, so they start only a job that is waiting to start.
        return status in WAITING
    return status in RULES[cause].leaves or (status is target and not RULES[cause].waits_for_grace)


def _outlasts(eviction: Eviction, seen: Observation) -> bool:
    """Whether this evidence shows that the evicted job went back to the queue."""
    if seen.time > eviction.evidence.time + EVICTION_GRACE:
        return True
    if seen.via != "log":
        return seen.status is IDLE or (seen.status in ON_A_SLOT and seen.time >= eviction.evidence.time)
    return seen.cause in (STARTED, RELEASED)


def _is_past(memory: Memory, polled_at: float) -> bool:
    """Whether a poll that began then must have seen the job's latest known change."""
    if memory.cause in (None, SUBMITTED):
        # A submit event is written after the job is in the queue, so any ad is newer.
        return True
    return polled_at > memory.as_of + (0 if memory.cause is OBSERVED else QUEUE_LAG)
