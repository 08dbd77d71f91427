"""Short ways through the state machine, for the events that make up most of a long log.

`machine.hear_log` says what an event means, and tests/rules/test_shortcuts.py holds this module to it.
"""

from msgspec.structs import replace

from monitor.model.evidence import Observation, Origin
from monitor.model.records import Attempt, Event, Job
from monitor.model.times import moment
from monitor.rules import attempts
from monitor.rules.details import MAX_HOSTS, add_details, add_usage, explain_status
from monitor.rules.table import IDLE, RUNNING, STARTED, SUBMITTED
from monitor.rules.tracked import Mark, Memory, Tracked

_SUBMITTED = Event(time=moment(0), source="", to=IDLE, cause=SUBMITTED, via="log")
_STARTED = replace(_SUBMITTED, from_=IDLE, to=RUNNING, cause=STARTED)


def submit(source: str, seen: Observation, origin: Origin) -> tuple[Tracked, Event]:
    """For an id that nothing else has told of."""
    time, second = seen.time, int(seen.time)
    now, submission, backfill = moment(time), str(second), time < origin.backfill_before
    job = Job(
        source=source, job=seen.job, submission=submission, status=IDLE, since=now, log=origin.path, submitted_at=now
    )
    memory = Memory(
        born=time, heard=time, as_of=second, cause=SUBMITTED, backfill=backfill, announced=(second,),
        scheduler_address=seen.scheduler_address,
        applied=Mark(second, [seen.code]), files={origin.file: Mark(second, [seen.code])},
    )  # fmt: skip
    event = replace(_SUBMITTED, time=now, backfill=backfill, source=source, job=seen.job, submission=submission)
    if seen.labels is not None:
        add_details(job, seen)
        event.batch = job.batch
    return Tracked(job, memory), event


def first_run(tracked: Tracked, seen: Observation, origin: Origin, events: list[tuple[Tracked | None, Event]]) -> bool:
    """For a start, from a file that has told of the job before. Returns False if this was no plain first one."""
    job, memory, time, second = tracked.job, tracked.memory, seen.time, int(seen.time)
    mark, applied = memory.files[origin.file], memory.applied
    if job.starts or memory.polled or memory.eviction or time < memory.heard or mark != applied:
        return False
    if job.status is IDLE and job.started_at is None and not job.attempts:
        now, backfill = moment(time), time < origin.backfill_before
        job.status, job.since, job.started_at = RUNNING, now, now
        job.attempts.append(Attempt(started_at=now))
        explain_status(job, seen)
        memory.cause, memory.backfill, memory.running_since = STARTED, backfill, time
        event = replace(
            _STARTED, time=now, backfill=backfill, source=job.source, job=job.job, submission=job.submission,
            owner=job.owner, batch=job.batch,
        )  # fmt: skip
        events.append((tracked, event))
    # Otherwise only the start event that follows the transfer of its input.
    elif not (job.status is RUNNING and memory.cause is STARTED and seen.in_every_log and job.attempts):
        return False
    memory.heard, memory.as_of = time, second
    if seen.activity is not None:
        job.activity = seen.activity or None
    if seen.in_every_log:
        codes = [*mark.codes, seen.code] if second == mark.second else [seen.code]
        memory.files[origin.file], memory.applied = Mark(second, codes, 1), Mark(second, codes.copy(), 1)
        job.starts, memory.executing = 1, True
    if host := seen.host:
        job.attempts[-1].host = host
        if host not in job.hosts and len(job.hosts) < MAX_HOSTS:
            job.hosts.append(host)
    return True


def progress(tracked: Tracked, seen: Observation) -> bool:
    """For an event without a cause, from a file that has told of the job before.

    Half of a log's events only say how a running job is getting on. Returns whether this one did.
    """
    job, memory, time = tracked.job, tracked.memory, seen.time
    if job.status is not RUNNING or memory.eviction is not None or seen.labels is not None:
        return False
    if time < memory.heard or time < memory.applied.second + 1 or time < memory.as_of + 1:
        return False
    memory.heard = time
    if seen.usage is not None:
        add_usage(job, seen.usage)
        attempts.sample(tracked, seen.usage, time)
    if seen.activity is not None:
        job.activity = seen.activity or None
    return True
