"""What the reasons that `states.py` and `records.py` give say about a job's problem."""

from monitor.model.problems import ProblemKind
from monitor.model.status import NEVER_SATISFIED
from monitor.rules.advice.problem_table import ProblemTable, Reading
from monitor.schedulers.pbs.end_files import STOPPED
from monitor.schedulers.pbs.records import DELETED, HELD_BY
from monitor.schedulers.pbs.states import NO_FILES

_ASK = "Ask an administrator for a release"
_LAUNCH = "Check that you can log in to the nodes and have a home folder there, or ask an administrator why it failed"

_READINGS = {
    "out of memory": Reading(ProblemKind.OUT_OF_MEMORY),
    "over its virtual memory": Reading(ProblemKind.OUT_OF_MEMORY, remedy="Raise vmem in its select statement"),
    "timeout": Reading(ProblemKind.OUT_OF_TIME),
    "over its CPU time": Reading(ProblemKind.OUT_OF_TIME, remedy="Raise its limit cput"),
    "over its CPUs": Reading(ProblemKind.OTHER, remedy="Ask for more CPUs, or have it start fewer threads"),
    "node failure": Reading(ProblemKind.NODE_FAILURE, remedy="Change nothing, as the fault was the node's"),
    "could not be requeued": Reading(ProblemKind.PREEMPTED, remedy="Allow a requeue with -r y"),
    "could not start": Reading(ProblemKind.CANNOT_START, remedy=_LAUNCH),
    "bad user or credentials": Reading(ProblemKind.CANNOT_START, remedy=_LAUNCH, can_release=False),
    "rejected by a hook": Reading(ProblemKind.CANNOT_START, remedy="Ask an administrator why the site rejects it"),
    NO_FILES: Reading(
        ProblemKind.CANNOT_START, remedy="Check that the nodes see the work folder, and can write the output files"
    ),
    DELETED: Reading(ProblemKind.BY_USER),
    STOPPED: Reading(ProblemKind.BY_USER),
    HELD_BY["u"]: Reading(ProblemKind.BY_USER, "by its owner"),
    HELD_BY["o"]: Reading(ProblemKind.BY_USER, "by an operator", remedy=_ASK, can_release=False),
    HELD_BY["s"]: Reading(ProblemKind.OTHER, "by PBS or an administrator", remedy=_ASK, can_release=False),
    NEVER_SATISFIED: Reading(
        ProblemKind.DEPENDENCY,
        "its dependency can never be met",
        remedy="Mend and rerun the job that is waited for, and point the dependency at the new run",
    ),
}


def _read(reason: str, code: int | None, subcode: int | None) -> Reading:
    # PBS's own words for such a hold, as in "job held, too many failed attempts to run".
    if "failed attempts to run" in reason or "failed to start" in reason:
        return Reading(ProblemKind.CANNOT_START, "PBS could not start it", remedy=_ASK, can_release=False)
    return _READINGS.get(reason, Reading(ProblemKind.OTHER))


PROBLEMS = ProblemTable(_read)
