"""Turns a Slurm job's records into an observation: the latest gives its state, and accounting's give what it used."""

from collections.abc import Sequence
from posixpath import basename

from msgspec.structs import replace

from monitor.model.evidence import Hold
from monitor.model.observations import AccountedRun, Observation
from monitor.model.records import Usage
from monitor.model.status import NEVER_SATISFIED, JobStatus
from monitor.schedulers.job_records import observe_record
from monitor.schedulers.slurm import filenames
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.states import COMPLETING, STATES

# Accounting learns of a node failure or a preemption first, and of the requeue that follows only later.
SETTLE_SECONDS = 10
NEVER_HAD_NODES = "could not start"
# ESLURMD_IO_ERROR, which is recorded as if it were the status of a process.
_IO_ERROR = 4021 & 0x7F
_SIGKILL = 9


def observe_job(
    record: SlurmRecord, runs: Sequence[SlurmRecord], via: str, now: int, *, awaits_accounting: bool = False
) -> Observation | None:
    """Returns what a job's latest record and its runs say, or None if the record's state gives no status."""
    # Only accounting's steps show that a job was killed for its memory, and a `wait` ends on the first word of an end.
    was_killed = record.state == "FAILED" and (record.signal == _SIGKILL or record.exit_code == 128 + _SIGKILL)
    lacks_steps = awaits_accounting and was_killed and not (runs and runs[-1].is_over)
    if (record.may_requeue or lacks_steps) and now < (record.ended or 0) + SETTLE_SECONDS:
        record = replace(record, status=COMPLETING.status, reason=None, activity=COMPLETING.activity)
    observation = observe_record(record, runs, via, now)
    if observation is None:
        return None
    observation.labels = record.labels | filenames.outputs(record)
    observation.layout, observation.command = record.layout, _command(record, runs)
    if observation.started and record.activity == COMPLETING.activity:
        # While a requeued job is completing, its count of restarts has risen already.
        observation.starts = max(observation.starts - 1, 1)
    if record.restarts or len(runs) > 1:
        observation.runs = _accounted_runs(record, runs)
    if record.is_over:
        _set_exit(observation, record)
        _set_usage(observation, record, runs)
        if runs and runs[-1].is_over and runs[-1].step_out_of_memory:
            observation.step_out_of_memory = True
            if record.state == "FAILED":
                observation.reason = STATES["OUT_OF_MEMORY"].reason
        if record.lacks_dependency and record.status is JobStatus.REMOVED:
            observation.hold_before_removal = Hold(NEVER_SATISFIED)
    return observation


def _accounted_runs(record: SlurmRecord, runs: Sequence[SlurmRecord]) -> list[AccountedRun]:
    return [
        AccountedRun(
            started_at=run.started,
            ended_at=run.ended,
            hosts=tuple(run.nodes),
            seconds=run.ended - run.started if run.wall_seconds is None else run.wall_seconds,
            submitted_at=run.submitted,
            request=(run.request.cpus, run.request.gpus, run.request.memory_bytes),
            cpu_seconds=run.cpu_seconds,
            memory_bytes=run.memory_bytes,
            # A job that changes its size has a record for each.
            is_requeued=run.state != "RESIZING" and not (record.is_over and run.started == record.started),
        )
        for run in runs
        if run.started and run.ended
    ]


def _command(record: SlurmRecord, runs: Sequence[SlurmRecord]) -> tuple[str, ...] | None:
    """Returns the command that accounting has, unless the queue shows that the script is another."""
    queued, accounted = record.command, runs[-1].command if runs else None
    return accounted if accounted and (not queued or basename(queued[0]) == basename(accounted[0])) else queued


def _set_exit(observation: Observation, record: SlurmRecord) -> None:
    """Keeps an exit code or a signal only where it is the job's own, which it is not if Slurm ended the job."""
    # A timeout can have 0:0, and a memory kill 0:125.
    observation.exit_code = observation.signal = None
    if record.status is JobStatus.COMPLETED:
        observation.exit_code = 0
    elif record.state == "FAILED" and not record.nodes:
        # No process ran, though squeue gives it signal 1, and sacct exit code 1.
        observation.reason = observation.reason or NEVER_HAD_NODES
    elif record.state == "FAILED" and record.signal:
        observation.signal = record.signal
        if record.signal == _IO_ERROR:
            observation.reason = "can't open its input or output file"
    elif record.state == "FAILED":
        observation.exit_code = record.exit_code or None


def _set_usage(observation: Observation, record: SlurmRecord, runs: Sequence[SlurmRecord]) -> None:
    if finished := [run for run in runs if run.started and run.ended]:
        observation.attempt_cpu_seconds = round(finished[-1].cpu_seconds or 0)
        observation.usage = Usage(
            wall_seconds=round(sum(run.wall_seconds or 0 for run in finished)),
            cpu_seconds=round(sum(run.cpu_seconds or 0 for run in finished)),
            memory_bytes=max(run.memory_bytes or 0 for run in finished) or None,
        )
    elif record.started and record.wall_seconds is not None:
        observation.usage = Usage(wall_seconds=round(record.wall_seconds))
