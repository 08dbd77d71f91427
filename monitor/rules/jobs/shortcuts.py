"""Short ways through the state machine, for the events that make up most of a long log.

`machine.hear_log` says what an event means, and tests/rules/test_shortcuts.py holds this module to it.
"""

from msgspec.structs import replace

from monitor.model.observations import LogOrigin, Observation
from monitor.model.records import Attempt, Event, Job
from monitor.model.times import to_datetime
from monitor.rules.jobs import attempts
from monitor.rules.jobs.details import MAX_HOSTS, add_details, add_usage, explain_status
from monitor.rules.jobs.table import IDLE, RUNNING, STARTED, SUBMITTED
from monitor.rules.jobs.tracked import SeenEvents, TrackedJob, TrackingState

_SUBMITTED = Event(time=to_datetime(0), source="", to=IDLE, cause=SUBMITTED, via="log")
_STARTED = replace(_SUBMITTED, from_=IDLE, to=RUNNING, cause=STARTED)


def submit(source: str, seen: Observation, origin: LogOrigin) -> tuple[TrackedJob, Event]:
    """For an id that nothing else has told of."""
    time, second = seen.time, int(seen.time)
    now, submission, backfill = to_datetime(time), str(second), time < origin.backfill_before
    job = Job(
        source=source, job=seen.job, submission=submission, status=IDLE, since=now, log=origin.path, submitted_at=now
    )
    tracking = TrackingState(
        first_seen_at=time, last_evidence_at=time, as_of=second, cause=SUBMITTED, backfill=backfill, announced=(second,),
        scheduler_address=seen.scheduler_address,
        applied=SeenEvents(second, [seen.code]), files={origin.file: SeenEvents(second, [seen.code])},
    )  # fmt: skip
    event = replace(_SUBMITTED, time=now, backfill=backfill, source=source, job=seen.job, submission=submission)
    if seen.labels is not None:
        add_details(job, seen)
        event.batch = job.batch
    return TrackedJob(job, tracking), event


def first_run(
    tracked: TrackedJob, seen: Observation, origin: LogOrigin, events: list[tuple[TrackedJob | None, Event]]
) -> bool:
    """For a start, from a file that has told of the job before. Returns False if this was no plain first one."""
    job, tracking, time, second = tracked.job, tracked.tracking, seen.time, int(seen.time)
    mark, applied = tracking.files[origin.file], tracking.applied
    if (
        job.starts
        or tracking.first_polled_at
        or tracking.eviction
        or time < tracking.last_evidence_at
        or mark != applied
    ):
        return False
    if job.status is IDLE and job.started_at is None and not job.attempts:
        now, backfill = to_datetime(time), time < origin.backfill_before
        job.status, job.since, job.started_at = RUNNING, now, now
        job.attempts.append(Attempt(started_at=now))
        explain_status(job, seen)
        tracking.cause, tracking.backfill, tracking.running_since = STARTED, backfill, time
        event = replace(
            _STARTED, time=now, backfill=backfill, source=job.source, job=job.job, submission=job.submission,
            owner=job.owner, batch=job.batch,
        )  # fmt: skip
        events.append((tracked, event))
    # Otherwise only the start event that follows the transfer of its input.
    elif not (job.status is RUNNING and tracking.cause is STARTED and seen.in_every_log and job.attempts):
        return False
    tracking.last_evidence_at, tracking.as_of = time, second
    if seen.activity is not None:
        job.activity = seen.activity or None
    if seen.in_every_log:
        codes = [*mark.codes, seen.code] if second == mark.second else [seen.code]
        tracking.files[origin.file], tracking.applied = (
            SeenEvents(second, codes, 1),
            SeenEvents(second, codes.copy(), 1),
        )
        job.starts, tracking.executing = 1, True
    if host := seen.host:
        job.attempts[-1].host = host
        if host not in job.hosts and len(job.hosts) < MAX_HOSTS:
            job.hosts.append(host)
    return True


def progress(tracked: TrackedJob, seen: Observation) -> bool:
    """For an event without a cause, from a file that has told of the job before.

    Half of a log's events only say how a running job is getting on. Returns whether this one did.
    """
    job, tracking, time = tracked.job, tracked.tracking, seen.time
    if job.status is not RUNNING or tracking.eviction is not None or seen.labels is not None:
        return False
    if time < tracking.last_evidence_at or time < tracking.applied.second + 1 or time < tracking.as_of + 1:
        return False
    tracking.last_evidence_at = time
    if seen.usage is not None:
        add_usage(job, seen.usage)
        attempts.sample(tracked, seen.usage, time)
    if seen.activity is not None:
        job.activity = seen.activity or None
    return True
