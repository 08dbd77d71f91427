"""One job's state machine. Each function updates the job and returns the transitions that it made."""

from monitor.model.evidence import Observation, Origin
from monitor.model.records import Event, Usage
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.model.times import moment
from monitor.rules import attempts
from monitor.rules.details import add_details, add_usage, explain_further, explain_status
from monitor.rules.table import EVICTION_GRACE, ON_A_SLOT, RULES, WAITING
from monitor.rules.tracked import Eviction, Mark, Memory, Tracked

# The queue and the log are written one after the other, so a poll this soon after an event may not show it yet.
QUEUE_LAG = 2


def hear_log(tracked: Tracked, seen: Observation, origin: Origin) -> list[Event]:
    job, memory = tracked.job, tracked.memory
    mark = memory.files.get(origin.file)
    if mark is None:
        polled_over = int(memory.as_of) + 1 if memory.cause is Cause.OBSERVED else 0
        mark = memory.files[origin.file] = Mark(polled_over=polled_over)
    # Within a file position is order, even if the clock was set back.
    second = max(int(seen.time), mark.second)
    is_news = _count(memory, mark, seen, second)
    _remember(tracked, seen)
    if seen.cause is Cause.SUBMITTED and int(seen.time) not in memory.announced:
        memory.announced += (int(seen.time),)
    elif seen.cause is Cause.STARTED and seen.in_every_log:
        mark.starts += 1
        memory.applied.starts = max(memory.applied.starts + is_news, mark.starts)
        job.starts = max(job.starts, memory.applied.starts)

    target = seen.status or (RULES[seen.cause].enters[0] if seen.cause else None)
    if job.status in FINAL:
        if target is job.status:
            explain_further(job, seen, overrule=False)
        return []

    backfill = seen.time < origin.backfill_before
    events: list[Event] = []
    if target in FINAL or (is_news and second >= max(int(memory.as_of), mark.polled_over)):
        if memory.eviction and _outlasts(memory.eviction, seen):
            events += settle(tracked)
        if seen.cause and target and _applies(tracked, seen, target):
            memory.as_of, memory.cause = max(memory.as_of, second), seen.cause
            if RULES[seen.cause].waits_for_grace:
                memory.eviction = memory.eviction or Eviction(seen, origin.file, backfill)
            else:
                events += _enter(tracked, target, seen, backfill)
        if job.status in ON_A_SLOT:
            attempts.go_on(tracked, seen)
            attempts.sample(tracked, seen, seen.time)
            if seen.activity is not None:
                job.activity = seen.activity or None
    if is_news and job.status is JobStatus.MISSING and memory.before_missing and not memory.eviction:
        sign_of_life = Observation(job=seen.job, time=max(seen.time, job.since.timestamp()), cause=Cause.OBSERVED)
        events += _enter(tracked, memory.before_missing, sign_of_life, backfill)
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
    if ad.status is None or not (ad.status in FINAL or job.status is JobStatus.MISSING or _is_past(memory, polled_at)):
        return []

    events = settle(tracked) if memory.eviction and _outlasts(memory.eviction, ad) else []
    if ad.status is not job.status:
        if tracked.status and ad.time < job.since.timestamp():
            # An ad's own time does not move with every change, so all we know may be that it is so now.
            just_before = ad.status in FINAL or ad.time >= job.since.timestamp() - QUEUE_LAG
            ad.time = job.since.timestamp() if just_before else polled_at
        memory.as_of, memory.cause = max(polled_at, ad.time), Cause.OBSERVED
    if ran_unseen and (ad.status in FINAL or {ad.status, job.status} <= ON_A_SLOT):
        attempts.add_unseen(tracked, ad)
    events += _enter(tracked, ad.status, ad, ad.time < backfill_before)
    if job.status in ON_A_SLOT:
        attempts.go_on(tracked, ad)
        attempts.sample(tracked, ad, polled_at)
    if ad.activity or not memory.files:
        job.activity = ad.activity
    if job.status in WAITING and not memory.files:
        job.reason = ad.reason
    return events


def settle(tracked: Tracked) -> list[Event]:
    """No hold or removal followed the eviction, so the job did become idle."""
    eviction = tracked.memory.eviction
    return _enter(tracked, JobStatus.IDLE, eviction.evidence, eviction.backfill) if eviction else []


def vanish(tracked: Tracked, polled_at: float) -> list[Event]:
    events = settle(tracked)
    memory = tracked.memory
    memory.before_missing = tracked.status
    absence = Observation(
        job=tracked.job.job,
        time=polled_at,
        via="history",
        cause=Cause.VANISHED,
        reason="in neither the queue nor the history",
    )
    # A job that only an old log knows of was gone before anyone watched.
    return events + _enter(tracked, JobStatus.MISSING, absence, memory.backfill and not memory.polled)


def _count(memory: Memory, mark: Mark, seen: Observation, second: int) -> bool:
    """Note how far this file has come, and say whether the event is news: not told by another file, nor outdated."""
    applied = memory.applied
    if not seen.in_every_log:
        if second != applied.second or not applied.codes:
            return second >= applied.second
        latest = applied.codes[-1]
        return mark.second == second and mark.codes.count(latest) >= applied.codes.count(latest)
    mark.reach(second)
    applied.reach(second)
    mark.codes.append(seen.code)
    if second < applied.second or mark.codes.count(seen.code) <= applied.codes.count(seen.code):
        return False
    applied.codes.append(seen.code)
    return True


def _remember(tracked: Tracked, seen: Observation) -> None:
    memory = tracked.memory
    memory.born = min(memory.born, seen.submitted or seen.time)
    memory.heard = max(memory.heard, seen.time)
    memory.scheduler_address = memory.scheduler_address or seen.scheduler_address
    add_details(tracked.job, seen)


def _applies(tracked: Tracked, seen: Observation, target: JobStatus) -> bool:
    assert seen.cause
    status = tracked.status
    if status is None or status is JobStatus.MISSING:
        return seen.cause is not Cause.SUBMITTED or status is None
    if not seen.in_every_log:
        # Transfer events can be written late, so they start only a job that is waiting to start.
        return status in WAITING
    return status in RULES[seen.cause].leaves or (status is target and not RULES[seen.cause].waits_for_grace)


def _outlasts(eviction: Eviction, seen: Observation) -> bool:
    """Whether this evidence shows that the evicted job went back to the queue."""
    if seen.time > eviction.evidence.time + EVICTION_GRACE:
        return True
    if seen.via != "log":
        return seen.status is JobStatus.IDLE or (seen.status in ON_A_SLOT and seen.time >= eviction.evidence.time)
    return seen.cause in (Cause.STARTED, Cause.RELEASED)


def _is_past(memory: Memory, polled_at: float) -> bool:
    """Whether a poll that began then must have seen the job's latest known change."""
    if memory.cause in (None, Cause.SUBMITTED):
        # A submit event is written after the job is in the queue, so any ad is newer.
        return True
    return polled_at > memory.as_of + (0 if memory.cause is Cause.OBSERVED else QUEUE_LAG)


def _enter(tracked: Tracked, status: JobStatus, seen: Observation, backfill: bool) -> list[Event]:
    job, memory, before = tracked.job, tracked.memory, tracked.status
    eviction, memory.eviction = memory.eviction, None
    if status is before:
        explain_further(job, seen, overrule=True)
        return []
    if before in ON_A_SLOT and status not in ON_A_SLOT:
        attempts.end(tracked, eviction.evidence if eviction else seen, seen.cause)
    if status in ON_A_SLOT:
        if before not in ON_A_SLOT:
            attempts.begin(tracked, seen)
            memory.running_since = seen.time if seen.via == "log" else None
    elif memory.running_since is not None:
        # A poll can't say when a run ended, but its ad has the scheduler's own total.
        if seen.via == "log":
            memory.run_seconds += max(0, (eviction.evidence if eviction else seen).time - memory.running_since)
            add_usage(job, Usage(wall_seconds=round(memory.run_seconds)))
        memory.running_since = None
    job.status, job.since, job.activity = status, moment(seen.time), None
    explain_status(job, seen)
    if status in FINAL:
        job.ended_at = job.since
    memory.backfill = backfill
    transition = Event(
        time=job.since,
        backfill=backfill,
        source=job.source,
        job=job.job,
        submission=job.submission,
        from_=before,
        to=status,
        cause=seen.cause,
        via=seen.via,
        reason=job.reason,
        exit_code=job.exit_code,
        signal=job.signal,
        hold_code=job.hold_code,
        owner=job.owner,
        batch=job.batch,
    )
    return [transition]
