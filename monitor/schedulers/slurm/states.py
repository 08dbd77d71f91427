"""What each of Slurm's job states means. The table in docs/slurm.md is checked against this one."""

from typing import NamedTuple

from monitor.model.status import JobStatus


class StateMeaning(NamedTuple):
    """What one of Slurm's states says about a job."""

    # None for a flag that says nothing about the status.
    status: JobStatus | None
    reason: str | None = None
    activity: str | None = None
    # The tools print this flag in place of the state. The job has its nodes, but may be suspended or on its way out.
    hides_state: bool = False
    # An end that accounting also records for a run after which the job was requeued.
    may_requeue: bool = False


# The job is leaving its nodes, and may then end or be requeued.
COMPLETING = StateMeaning(JobStatus.RUNNING, activity="completing", hides_state=True)

STATES = {
    "PENDING": StateMeaning(JobStatus.IDLE),
    "RUNNING": StateMeaning(JobStatus.RUNNING),
    "SUSPENDED": StateMeaning(JobStatus.SUSPENDED),
    "COMPLETED": StateMeaning(JobStatus.COMPLETED),
    "CANCELLED": StateMeaning(JobStatus.REMOVED, "cancelled"),
    "FAILED": StateMeaning(JobStatus.FAILED),
    "TIMEOUT": StateMeaning(JobStatus.FAILED, "timeout"),
    "OUT_OF_MEMORY": StateMeaning(JobStatus.FAILED, "out of memory"),
    "NODE_FAIL": StateMeaning(JobStatus.FAILED, "node failure", may_requeue=True),
    "PREEMPTED": StateMeaning(JobStatus.FAILED, "preempted", may_requeue=True),
    "BOOT_FAIL": StateMeaning(JobStatus.FAILED, "boot failure"),
    "DEADLINE": StateMeaning(JobStatus.FAILED, "deadline"),
    "COMPLETING": COMPLETING,
    "STAGE_OUT": StateMeaning(JobStatus.RUNNING, activity="transferring_output", hides_state=True),
    "SIGNALING": StateMeaning(JobStatus.RUNNING, hides_state=True),
    "RESIZING": StateMeaning(JobStatus.RUNNING, hides_state=True),
    "CONFIGURING": StateMeaning(JobStatus.PREPARING),
    "POWER_UP_NODE": StateMeaning(JobStatus.PREPARING),
    "STOPPED": StateMeaning(JobStatus.SUSPENDED),
    "REQUEUED": StateMeaning(JobStatus.IDLE),
    "REQUEUE_FED": StateMeaning(JobStatus.IDLE),
    "EXPEDITING": StateMeaning(JobStatus.IDLE),
    "REQUEUE_HOLD": StateMeaning(JobStatus.HELD, "requeued and held"),
    "SPECIAL_EXIT": StateMeaning(JobStatus.HELD, "special exit"),
    "RESV_DEL_HOLD": StateMeaning(JobStatus.HELD, "reservation deleted"),
    "REVOKED": StateMeaning(JobStatus.REMOVED, "revoked for another cluster"),
    "LAUNCH_FAILED": StateMeaning(None),
    "RECONFIG_FAIL": StateMeaning(None),
    "UPDATE_DB": StateMeaning(None),
}
