"""What Slurm's states and reasons say about a job's problem. `states.py` gives each state its reason."""

from monitor.model.problems import ProblemKind
from monitor.model.status import NEVER_SATISFIED
from monitor.rules.advice.problem_table import ProblemTable, Reading

_LAUNCH = "Check that the working folder exists on the nodes, and that the output files can be written there"
_NODE_FAILED = Reading(ProblemKind.NODE_FAILURE, remedy="Change nothing, as the fault was the node's")

_READINGS = {
    "out of memory": Reading(ProblemKind.OUT_OF_MEMORY),
    "timeout": Reading(ProblemKind.OUT_OF_TIME),
    # A longer time limit would make a deadline harder to meet.
    "deadline": Reading(ProblemKind.OUT_OF_TIME, "could not end by its deadline", remedy="Set a later deadline"),
    "node failure": _NODE_FAILED,
    "boot failure": _NODE_FAILED,
    "preempted": Reading(ProblemKind.PREEMPTED, remedy="Allow a requeue, or choose a partition that is not preempted"),
    "cancelled": Reading(ProblemKind.BY_USER),
    "could not start": Reading(ProblemKind.CANNOT_START, remedy=_LAUNCH),
    "launch failure": Reading(ProblemKind.CANNOT_START, remedy=_LAUNCH),
    "can't open its input or output file": Reading(
        ProblemKind.CANNOT_START, remedy="Make the folder of the output and error files, and put any stdin in place"
    ),
    "launch failed requeued held": Reading(ProblemKind.CANNOT_START, remedy=_LAUNCH),
    "user env retrieval failed requeued held": Reading(
        ProblemKind.CANNOT_START, remedy="Check that a login on the nodes works, and is quick"
    ),
    "jobholdmaxrequeue": Reading(ProblemKind.CANNOT_START, "requeued as often as the cluster allows", remedy=_LAUNCH),
    "jobhelduser": Reading(ProblemKind.BY_USER, "by its owner"),
    "jobheldadmin": Reading(
        ProblemKind.BY_USER, "by an administrator", remedy="Ask an administrator for a release", can_release=False
    ),
    NEVER_SATISFIED.lower(): Reading(
        ProblemKind.DEPENDENCY,
        "its dependency can never be met",
        remedy="Mend and rerun the job that is waited for, and point the dependency at the new run",
    ),
}
_UNKNOWN = Reading(ProblemKind.OTHER)


def _read(reason: str, code: int | None, subcode: int | None) -> Reading:
    # Some versions of squeue write a reason's spaces as underscores.
    return _READINGS.get(reason.lower().replace("_", " "), _UNKNOWN)


PROBLEMS = ProblemTable(_read)
