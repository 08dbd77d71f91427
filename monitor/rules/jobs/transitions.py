"""What entering a status does to a job, and the event that tells of it."""

from msgspec.structs import replace

from monitor.model.observations import Observation
from monitor.model.records import Event
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import to_datetime
from monitor.rules.jobs import attempts
from monitor.rules.jobs.details import explain_further, explain_status
from monitor.rules.jobs.table import ON_A_SLOT, UNMATERIALIZED
from monitor.rules.jobs.tracked import TrackedJob

# A copy of this needs no calls for the defaults.
_BLANK = Event(time=to_datetime(0), source="")


def enter(tracked: TrackedJob, status: JobStatus, seen: Observation, backfill: bool) -> list[Event]:
    job, tracking = tracked.job, tracked.tracking
    before = None if job.status is UNMATERIALIZED else job.status
    eviction, tracking.eviction = tracking.eviction, None
    if status is before:
        explain_further(job, seen, overrule=True)
        return []
    if before in ON_A_SLOT and status not in ON_A_SLOT:
        attempts.end(tracked, eviction.evidence if eviction else seen, seen.cause)
    if status in ON_A_SLOT:
        if before not in ON_A_SLOT:
            attempts.begin(tracked, seen)
            tracking.running_since = seen.time if seen.via == "log" else None
    elif tracking.running_since is not None:
        # A poll can't say when a run ended, but its ad has the scheduler's own total.
        if seen.via == "log":
            if (left := (eviction.evidence if eviction else seen).time) > tracking.running_since:
                tracking.run_seconds += left - tracking.running_since
            if (seconds := round(tracking.run_seconds)) >= (job.usage.wall_seconds or 0):
                job.usage = replace(job.usage, wall_seconds=seconds)
        tracking.running_since = None
    job.status, job.since, job.activity = status, to_datetime(seen.time), None
    explain_status(job, seen)
    if status in FINAL:
        job.ended_at = job.since
    tracking.backfill = backfill
    transition = replace(
        _BLANK,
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
    )
    # A call with more arguments would build a dict of them, which doubles the cost of a transition.
    transition.owner, transition.batch = job.owner, job.batch
    return [transition]
