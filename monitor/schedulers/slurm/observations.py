"""What a job's records say: the queue's for its state, and accounting's for what each of its runs used."""

from collections import defaultdict
from collections.abc import Iterable

from monitor.model.observations import Observation
from monitor.model.records import Job, Usage
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.schedulers.slurm import filenames
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.states import LEAVING

# The records of one job, oldest first.
Runs = list[SlurmRecord]

# Accounting hears of a node failure or a preemption first, and of the requeue that follows only later.
SETTLE_SECONDS = 10
# ESLURMD_IO_ERROR, which is recorded as if it were the status of a process.
_IO_ERROR = 4021 & 0x7F
_ON_NODES = (JobStatus.RUNNING, JobStatus.SUSPENDED)


def by_job(records: Iterable[SlurmRecord]) -> dict[str, list[Runs]]:
    """For each id, the jobs that have had it, oldest first."""
    jobs: dict[str, list[Runs]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.submitted, record.number is not None, record.is_over)):
        earlier = jobs[record.job]
        if earlier and earlier[-1][-1].submitted == record.submitted and earlier[-1][-1].started is None:
            # A range's record can go on naming a task that has left it.
            earlier[-1][-1] = record
        elif earlier and _goes_on(earlier[-1][-1], record):
            earlier[-1].append(record)
        else:
            earlier.append([record])
    return dict(jobs)


def are_of(runs: Runs, queued: SlurmRecord) -> bool:
    """Whether these are the queued job's, and not those of an earlier job with its id."""
    return runs[-1].submitted >= queued.submitted or _goes_on(runs[-1], queued)


def is_still(job: Job, queued: SlurmRecord | None) -> bool:
    """Whether the queue's record for this id is of this job, and not of a later one."""
    return bool(queued and (queued.restarts or queued.submitted <= submitted_at(job)))


def adds_nothing(queued: SlurmRecord, job: Job | None) -> bool:
    """True for most of a large queue: a task that waits in a range, just as it is known."""
    return bool(
        job
        and queued.number is None
        and queued.meaning
        and (queued.meaning.status, queued.meaning.reason, queued.request) == (job.status, job.reason, job.request)
        and queued.submitted == submitted_at(job)
        and all(getattr(job, label) == value for label, value in queued.labels.items())
    )


def global_id(job: str, submitted: int) -> str:
    return f"{job}@{submitted}"


def submitted_at(job: Job) -> int:
    return int((job.submitted_at or job.since).timestamp())


def _goes_on(before: SlurmRecord, after: SlurmRecord) -> bool:
    if before.state in ("REQUEUED", "RESIZING"):
        return before.state == "RESIZING" or after.restarts != 0
    if before.restarts is None:
        return bool(before.meaning and before.meaning.may_requeue) and after.restarts != 0
    return (after.restarts or 0) > before.restarts


def observe(record: SlurmRecord, runs: Runs, via: str, known: Job | None, now: int) -> Observation | None:
    """None if the record's state says nothing. `known` is the unended job with this id."""
    meaning = record.meaning
    if meaning is None or meaning.status is None:
        return None
    if meaning.may_requeue and now < (record.ended or 0) + SETTLE_SECONDS:
        meaning = LEAVING
    status, restarts = meaning.status, len(runs[1:]) if record.restarts is None else record.restarts
    if meaning.hides_state and known and known.status is JobStatus.SUSPENDED:
        status = known.status
    seen = Observation(
        job=record.job,
        time=record.submitted,
        via=via,
        cause=Cause.OBSERVED,
        status=status,
        reason=meaning.reason,
        activity=meaning.activity,
        request=record.request,
        labels=record.labels | filenames.outputs(record),
        submitted=record.submitted,
        starts=restarts,
        # A requeue leaves nothing that tells a job from another with its id, so then only times can.
        global_id=global_id(record.job, record.submitted) if record.restarts == 0 and len(runs) < 2 else None,
    )
    if record.started and (status in FINAL or status in _ON_NODES):
        seen.time = seen.started = record.started
        seen.host = record.nodes[0]
        seen.hosts = [node for run in (*runs, record) for node in run.nodes]
        # While a requeued job is completing, its count of restarts has risen already.
        seen.starts = max(restarts, 1) if meaning is LEAVING else restarts + 1
    if status in FINAL:
        _add_end(seen, record, runs, now)
    elif known and known.status is not status and _is_undated(seen, known):
        seen.time = now
    return seen


def _is_undated(seen: Observation, known: Job) -> bool:
    """Slurm gives the times of a submission, a requeue and a start, but of no other change."""
    if seen.status is JobStatus.RUNNING:
        return known.status is JobStatus.SUSPENDED
    return seen.status is JobStatus.SUSPENDED or seen.time <= known.since.timestamp()


def _add_end(seen: Observation, record: SlurmRecord, runs: Runs, now: int) -> None:
    seen.time = record.ended or now
    # The codes of a job that Slurm itself ended are not the job's own: a timeout can have 0:0, and a memory kill 0:125.
    if seen.status is JobStatus.COMPLETED:
        seen.exit_code = 0
    elif record.state == "FAILED" and not record.nodes:
        # No process ran, though squeue gives it signal 1, and sacct exit code 1.
        seen.reason = seen.reason or "could not start"
    elif record.state == "FAILED":
        seen.exit_code, seen.signal = None if record.signal else record.exit_code or None, record.signal
        if record.signal == _IO_ERROR:
            seen.reason = "can't open its input or output file"
    if ran := [run for run in runs if run.started and run.ended]:
        seen.attempt_cpu_seconds = round(ran[-1].cpu_seconds or 0)
        seen.usage = Usage(
            wall_seconds=round(sum(run.wall_seconds or 0 for run in ran)),
            cpu_seconds=round(sum(run.cpu_seconds or 0 for run in ran)),
            memory_bytes=max(run.memory_bytes or 0 for run in ran) or None,
        )
    elif record.started and record.wall_seconds is not None:
        seen.usage = Usage(wall_seconds=round(record.wall_seconds))
