"""What entering a status does to a job, and the event that tells of it."""

from msgspec.structs import replace

from monitor.model.evidence import Observation
from monitor.model.records import Event
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import moment
from monitor.rules import attempts
from monitor.rules.details import explain_further, explain_status
from monitor.rules.table import ON_A_SLOT, UNMATERIALIZED
from monitor.rules.tracked import Tracked

# A copy of this needs no calls for the defaults.
_BLANK = Event(time=moment(0), source="")


def enter(tracked: Tracked, status: JobStatus, seen: Observation, backfill: bool) -> list[Event]:
    job, memory = tracked.job, tracked.memory
    before = None if job.status is UNMATERIALIZED else job.status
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
            if (left := (eviction.evidence if eviction else seen).time) > memory.running_since:
                memory.run_seconds += left - memory.running_since
            if (seconds := round(memory.run_seconds)) >= (job.usage.wall_seconds or 0):
                job.usage = replace(job.usage, wall_seconds=seconds)
        memory.running_since = None
    job.status, job.since, job.activity = status, moment(seen.time), None
    explain_status(job, seen)
    if status in FINAL:
        job.ended_at = job.since
    memory.backfill = backfill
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
