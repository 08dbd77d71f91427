"""Makes the public `Job` and `Event` records from the forms that the state machine works on."""

from monitor.model.records import Attempt, Event, Job, Layout, Request, Usage
from monitor.model.reruns import ENDED_BADLY
from monitor.model.samples import Sample
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime
from monitor.rules.advice.commands import to_problem
from monitor.rules.jobs.tracked import TrackedAttempt, TrackedJob, Transition


def to_job(job: TrackedJob) -> Job:
    """Returns the job's public record as it stands now."""
    return Job(
        source=job.source,
        job=job.id,
        submission=job.submission,
        status=job.status,
        since=to_datetime(job.since),
        activity=job.activity,
        reason=job.reason,
        exit_code=job.exit_code,
        signal=job.signal,
        hold_code=job.hold_code,
        hold_subcode=job.hold_subcode,
        starts=job.starts,
        hosts=list(job.hosts),
        owner=job.owner,
        account=job.account,
        queue=job.queue,
        batch=job.batch,
        dag=job.dag,
        node=job.node,
        log=job.log,
        workdir=job.workdir,
        stdout=job.stdout,
        stderr=job.stderr,
        submitted_at=None if job.submitted_at is None else to_datetime(job.submitted_at),
        started_at=None if job.started_at is None else to_datetime(job.started_at),
        ended_at=None if job.ended_at is None else to_datetime(job.ended_at),
        usage=Usage(
            wall_seconds=job.wall_seconds,
            cpu_seconds=job.cpu_seconds,
            memory_bytes=job.memory_bytes,
            disk_bytes=job.disk_bytes,
            sent_bytes=job.sent_bytes,
            received_bytes=job.received_bytes,
            average_gpus=job.average_gpus,
        ),
        request=Request(
            cpus=job.requested_cpus,
            gpus=job.requested_gpus,
            memory_bytes=job.requested_memory_bytes,
            disk_bytes=job.requested_disk_bytes,
            wall_seconds=job.requested_wall_seconds,
        ),
        attempts=list(map(_to_attempt, job.attempts)),
        layout=Layout(
            nodes=job.requested_nodes,
            tasks=job.requested_tasks,
            cpus_per_task=job.requested_cpus_per_task,
            memory_per_node_bytes=job.requested_memory_per_node_bytes,
        ),
        command=None if job.command is None else list(job.command),
        params=job.params or None,
        pack=job.pack,
        allocation=job.allocation,
        rerun_of=job.rerun_of,
        rerun_as=job.rerun_as,
        try_number=job.try_number,
        success_exit_code=job.success_exit_code,
        hold_before_removal=job.hold_before_removal,
        failed_starts=list(job.failed_starts),
        failed_start_count=job.failed_start_count,
        post_script=job.post_script,
        step_out_of_memory=job.step_out_of_memory,
        sample_count=job.sampled.count if job.sampled else 0,
        partial_usage=job.partial_usage,
        problem=to_problem(job.problem, job.source, job.id, can_rerun=can_rerun(job, job.status))
        if job.problem
        else None,
    )


def can_rerun(job: TrackedJob, status: JobStatus) -> bool:
    """Returns whether `rerun` takes the job in this status. It leaves out a DAG's nodes and a pack's allocations."""
    return status in ENDED_BADLY and not (job.rerun_as or job.dag or job.node or (job.pack and not job.is_task))


def to_samples(job: TrackedJob) -> list[Sample]:
    """Returns the job's samples of memory and disk use, oldest first."""
    return [Sample(to_datetime(time), memory, disk) for time, memory, disk in job.samples]


def to_event(transition: Transition) -> Event:
    """Returns the event that reports a transition. It has no `seq` or `id` yet."""
    job, problem = transition.job, transition.problem
    return Event(
        time=to_datetime(transition.time),
        backfill=transition.backfill,
        source=job.source,
        job=job.id,
        submission=job.submission,
        from_=transition.from_,
        to=transition.to,
        cause=transition.cause,
        via=transition.via,
        reason=transition.reason,
        exit_code=transition.exit_code,
        signal=transition.signal,
        hold_code=transition.hold_code,
        owner=transition.owner,
        batch=transition.batch,
        problem=to_problem(problem, job.source, job.id, can_rerun=can_rerun(job, transition.to)) if problem else None,
        pack=job.pack,
    )


def _to_attempt(attempt: TrackedAttempt) -> Attempt:
    return Attempt(
        host=attempt.host,
        started_at=to_datetime(attempt.started_at),
        ended_at=None if attempt.ended_at is None else to_datetime(attempt.ended_at),
        cause=attempt.cause,
        cpu_seconds=attempt.cpu_seconds,
        memory_bytes=attempt.memory_bytes,
        disk_bytes=attempt.disk_bytes,
    )
