"""What each of Slurm's job states means. The table in docs/slurm.md is checked against this one."""

from typing import NamedTuple

from monitor.model.status import JobStatus


class Meaning(NamedTuple):
    # None for a flag that says nothing about the status.
    status: JobStatus | None
    reason: str | None = None
    activity: str | None = None
    # The tools print this flag in place of the state. The job has its nodes, but may be suspended or on its way out.
    hides_state: bool = False
    # An end that accounting also records for a run after which the job was requeued.
    may_requeue: bool = False


LEAVING = Meaning(JobStatus.RUNNING, activity="completing", hides_state=True)

STATES = {
    "PENDING": Meaning(JobStatus.IDLE),
    "RUNNING": Meaning(JobStatus.RUNNING),
    "SUSPENDED": Meaning(JobStatus.SUSPENDED),
    "COMPLETED": Meaning(JobStatus.COMPLETED),
    "CANCELLED": Meaning(JobStatus.REMOVED, "cancelled"),
    "FAILED": Meaning(JobStatus.FAILED),
    "TIMEOUT": Meaning(JobStatus.FAILED, "timeout"),
    "OUT_OF_MEMORY": Meaning(JobStatus.FAILED, "out of memory"),
    "NODE_FAIL": Meaning(JobStatus.FAILED, "node failure", may_requeue=True),
    "PREEMPTED": Meaning(JobStatus.FAILED, "preempted", may_requeue=True),
    "BOOT_FAIL": Meaning(JobStatus.FAILED, "boot failure"),
    "DEADLINE": Meaning(JobStatus.FAILED, "deadline"),
    "COMPLETING": LEAVING,
    "STAGE_OUT": Meaning(JobStatus.RUNNING, activity="transferring_output", hides_state=True),
    "SIGNALING": Meaning(JobStatus.RUNNING, hides_state=True),
    "RESIZING": Meaning(JobStatus.RUNNING, hides_state=True),
    "CONFIGURING": Meaning(JobStatus.PREPARING),
    "POWER_UP_NODE": Meaning(JobStatus.PREPARING),
    "STOPPED": Meaning(JobStatus.SUSPENDED),
    "REQUEUED": Meaning(JobStatus.IDLE),
    "REQUEUE_FED": Meaning(JobStatus.IDLE),
    "EXPEDITING": Meaning(JobStatus.IDLE),
    "REQUEUE_HOLD": Meaning(JobStatus.HELD, "requeued and held"),
    "SPECIAL_EXIT": Meaning(JobStatus.HELD, "special exit"),
    "RESV_DEL_HOLD": Meaning(JobStatus.HELD, "reservation deleted"),
    "REVOKED": Meaning(JobStatus.REMOVED, "revoked for another cluster"),
    "LAUNCH_FAILED": Meaning(None),
    "RECONFIG_FAIL": Meaning(None),
    "UPDATE_DB": Meaning(None),
}
