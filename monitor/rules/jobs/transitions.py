"""What entering a status does to a job."""

from monitor.model.evidence import Hold
from monitor.model.observations import Observation
from monitor.model.status import FINAL, NEVER_SATISFIED, SPOOLING_HOLD_CODE, JobStatus
from monitor.rules.jobs.attempts import begin_attempt, end_attempt
from monitor.rules.jobs.details import add_status_details
from monitor.rules.jobs.table import HELD, ON_A_SLOT, REMOVED, UNMATERIALIZED
from monitor.rules.jobs.tracked import TrackedJob, Transition


def enter_status(
    job: TrackedJob, status: JobStatus, seen: Observation, backfill: bool, transitions: list[Transition]
) -> None:
    """Gives the job this status on this evidence. If that is a change, it is appended to `transitions`."""
    before, eviction, time = job.status, job.eviction, seen.time
    job.eviction = None
    if status is before:
        add_status_details(job, seen, overrule=True)
        return
    if status in ON_A_SLOT:
        if before not in ON_A_SLOT:
            begin_attempt(job, seen)
            job.running_since = time if seen.via == "log" else None
    elif before in ON_A_SLOT:
        left = eviction.evidence if eviction else seen
        end_attempt(job, left, seen.cause)
        # A poll can't say when a run ended, but its ad has the scheduler's own total.
        if job.running_since is not None and seen.via == "log":
            _add_run_time(job, left.time - job.running_since)
        job.running_since = None
    if status is REMOVED:
        job.hold_before_removal = _current_hold(job) or seen.hold_before_removal
    job.status, job.since, job.backfill = status, time, backfill
    job.activity = None
    job.reason, job.exit_code, job.signal = seen.reason, seen.exit_code, seen.signal
    job.hold_code, job.hold_subcode = seen.hold_code, seen.hold_subcode
    if status in FINAL:
        job.ended_at = time
    transitions.append(
        Transition(
            job,
            time,
            None if before is UNMATERIALIZED else before,
            status,
            seen.cause,
            seen.via,
            backfill,
            seen.reason,
            seen.exit_code,
            seen.signal,
            seen.hold_code,
            job.owner,
            job.batch,
        )
    )


def _current_hold(job: TrackedJob) -> Hold | None:
    is_stuck = (job.status is HELD and job.hold_code != SPOOLING_HOLD_CODE) or job.reason == NEVER_SATISFIED
    return Hold(job.reason, job.hold_code, job.hold_subcode) if is_stuck else None


def _add_run_time(job: TrackedJob, seconds: float) -> None:
    if seconds > 0:
        job.logged_run_seconds += seconds
    total = round(job.logged_run_seconds)
    if total >= (job.wall_seconds or 0):
        job.wall_seconds = total
