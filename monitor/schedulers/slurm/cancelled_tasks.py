"""Finds cancelled waiting tasks. Slurm takes such a task out of its array's record, and gives it none of its own."""

from collections.abc import Sequence

from monitor.model.ids import split_id
from monitor.model.observations import Observation
from monitor.model.records import Job
from monitor.model.status import Cause, JobStatus
from monitor.schedulers.job_records import History, global_id, submit_time
from monitor.schedulers.slurm.records import SlurmRecord


def cancelled_tasks(unrecorded: Sequence[Job], history: History[SlurmRecord], now: int) -> list[Observation]:
    """Returns a removal for each of these jobs whose array is in accounting, and so would name it if it had run."""
    arrays = {(split_id(job)[0], runs[0].submitted) for job, jobs in history.items() if "_" in job for runs in jobs}
    return [
        Observation(
            job=task.job,
            time=now,
            via="history",
            cause=Cause.OBSERVED,
            status=JobStatus.REMOVED,
            reason="cancelled",
            submitted=submit_time(task),
            global_id=global_id(task.job, submit_time(task)),
        )
        for task in unrecorded
        if (split_id(task.job)[0], submit_time(task)) in arrays
    ]
