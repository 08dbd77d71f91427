"""What PBS's job states and exit statuses mean. The tables in docs/pbs.md are checked against these."""

from typing import NamedTuple

from monitor.model.status import NEVER_SATISFIED, JobStatus

# The states of a job that has not ended. Holds, and the substates below, tell more.
STATES = {
    "Q": JobStatus.IDLE,
    "W": JobStatus.IDLE,
    "T": JobStatus.IDLE,
    "H": JobStatus.HELD,
    "R": JobStatus.RUNNING,
    "E": JobStatus.RUNNING,
    "S": JobStatus.SUSPENDED,
    "U": JobStatus.SUSPENDED,
}
# Of a job, and of a subjob whose array may go on.
ENDED_STATES = ("F", "X")
MOVED_STATE = "M"
# Files are being staged in, or the job is being sent to its nodes, or those are being set up.
PREPARING_SUBSTATES = frozenset({15, 41, 71, 72})
# The job is leaving its nodes, and may then end or be requeued.
LEAVING_SUBSTATES = frozenset({*range(50, 64), 153})
STAGE_OUT_SUBSTATE = 51
DELETED_SUBSTATE, FAILED_SUBSTATE = 91, 93

# The negative exit statuses, which are PBS's own, by the reason that each gives a failed job.
NEGATIVE_STATUSES = {
    "could not start": (-1, -2, -3, -7, -21, -30),
    "node failure": (-4, -5, -6, -14, -20),
    "bad user or credentials": (-10, -13, -23),
    "could not be requeued": (-11, -12, -15),
    "rejected by a hook": (-16, -17, -18, -19, -22),
    "over its CPUs": (-24, -25),
    "over its virtual memory": (-26,),
    "out of memory": (-27,),
    "over its CPU time": (-28,),
    "timeout": (-29,),
}
_REASONS = {status: reason for reason, statuses in NEGATIVE_STATUSES.items() for status in statuses}
# By this signal our script ends a job that can't work or write where it was told to.
NO_FILES_SIGNAL = 53
NO_FILES = "can't open its work folder or output file"
# By this one it ends a job that PBS has started though an array that it waits for has failed.
DEPENDENCY_SIGNAL = 52
# PBS adds 256 to a signal that ended the job's login shell, and that shell adds 128 to one that ended the script.
# Above 159 a program's own exit code, such as Intel Fortran's 174, is far more likely than a real-time signal.
_SIGNALS = {128 + signal: signal for signal in range(1, 32)} | {256 + signal: signal for signal in range(1, 65)}


class Ending(NamedTuple):
    """How a job ended."""

    status: JobStatus
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None


def ending_of(exit_status: int, *, opens_files: bool = False, checks_arrays: bool = False) -> Ending:
    """Returns what an exit status says of a job that was not deleted. The flags say what our script does in it."""
    if exit_status < 0:
        return Ending(JobStatus.FAILED, _REASONS.get(exit_status, f"PBS gave it the exit status {exit_status}"))
    if checks_arrays and exit_status in (128 + DEPENDENCY_SIGNAL, 256 + DEPENDENCY_SIGNAL):
        return Ending(JobStatus.REMOVED, NEVER_SATISFIED)
    if opens_files and exit_status in (128 + NO_FILES_SIGNAL, 256 + NO_FILES_SIGNAL):
        return Ending(JobStatus.FAILED, NO_FILES, signal=NO_FILES_SIGNAL)
    if exit_status in _SIGNALS:
        return Ending(JobStatus.FAILED, signal=_SIGNALS[exit_status])
    return Ending(JobStatus.FAILED if exit_status else JobStatus.COMPLETED, exit_code=exit_status)
