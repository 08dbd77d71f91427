"""What the runner's reasons say about a job's problem."""

from monitor.model.problems import ProblemKind
from monitor.rules.advice.problem_table import ProblemTable, Reading
from monitor.runner.command import OUT_OF_MEMORY, OUT_OF_TIME
from monitor.runner.queue_records import CANNOT_START, HELD_BY_USER, NEVER_SATISFIED, NODE_FAILURE, REMOVED_BY_USER

# By the part of the reason before any colon.
_READINGS = {
    OUT_OF_MEMORY: Reading(ProblemKind.OUT_OF_MEMORY),
    OUT_OF_TIME: Reading(ProblemKind.OUT_OF_TIME),
    NODE_FAILURE: Reading(
        ProblemKind.NODE_FAILURE,
        "the machine restarted, or the runner was killed",
        remedy="Clear away what the job had half done",
    ),
    CANNOT_START: Reading(
        ProblemKind.CANNOT_START,
        heading=CANNOT_START,
        remedy="Check that the program is there and may be executed, and that its output can be written",
    ),
    NEVER_SATISFIED: Reading(
        ProblemKind.DEPENDENCY,
        "its dependency can never be met",
        remedy="Mend and rerun the job that is waited for, and give --after-ok the new run's id",
    ),
    HELD_BY_USER: Reading(ProblemKind.BY_USER),
    REMOVED_BY_USER: Reading(ProblemKind.BY_USER),
}
_UNKNOWN = Reading(ProblemKind.OTHER)


def _read(reason: str, code: int | None, subcode: int | None) -> Reading:
    return _READINGS.get(reason.partition(":")[0], _UNKNOWN)


PROBLEMS = ProblemTable(_read)
