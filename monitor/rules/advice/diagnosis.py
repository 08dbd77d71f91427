"""Gives a job's problem from its whole story. Every view, event and selector takes the problem from here."""

from functools import lru_cache

from monitor.model.evidence import Hold, ScriptEnd
from monitor.model.problems import Diagnosis, ProblemKind
from monitor.model.status import FINAL, NEVER_SATISFIED, Cause, JobStatus
from monitor.rules.advice.limits import RESOURCES, limit_passed, over_limit, was_well_within
from monitor.rules.advice.phrases import generalize, one_line, remedy_sentence, shorten
from monitor.rules.advice.problem_table import ProblemTable, Reading
from monitor.rules.jobs.tracked import TrackedJob
from monitor.runner.end_signals import NO_APPTAINER_SIGNAL, NO_PYTHON_SIGNAL, PRE_RUN_SIGNAL

_SIGKILL = 9
# A shell exits with this when the program that it ran was killed by SIGKILL.
_KILLED_EXIT = 128 + _SIGKILL
_READ_STDERR = "Look for the cause in stderr, which `jobtrail output --stderr` prints."
_EXIT_ADVICE = {
    126: "A shell exits with 126 when it can't run a program. Check that the program may be executed.",
    127: "A shell exits with 127 when it can't find a program. Check the program's name, and the PATH on the node.",
}
# The signals by which a job that we submitted says that its command was not run.
_NOT_RUN = {
    PRE_RUN_SIGNAL: (ProblemKind.SCRIPT_FAILED, "--pre-run failed, so the command was not run", _READ_STDERR),
    NO_APPTAINER_SIGNAL: (
        ProblemKind.CANNOT_START,
        "no Apptainer on the node, which --image needs",
        "Put apptainer on the job's PATH, with --env PATH=... or, on Slurm, with --extra 'module load apptainer'.",
    ),
    NO_PYTHON_SIGNAL: (
        ProblemKind.CANNOT_START,
        "no Python 3.6 or later, which a pack, --pre-run, --post-run and --image need",
        "Put python3 on the job's PATH, with --env PATH=... On HTCondor a job's image must have it.",
    ),
}


def diagnose(job: TrackedJob, table: ProblemTable) -> Diagnosis | None:
    """Returns the job's problem as it stands now, or None if the job is well. `table` is its scheduler's."""
    match job.status:
        case JobStatus.HELD:
            return _of_hold(job, Hold(job.reason, job.hold_code, job.hold_subcode), table)
        case JobStatus.REMOVED:
            return _of_removal(job, table)
        case JobStatus.FAILED:
            return _of_failure(job, table)
        case JobStatus.COMPLETED:
            return _of_post_script(job.post_script) or _of_steps(job)
        case JobStatus.BLOCKED if job.reason == NEVER_SATISFIED:
            return _of_hold(job, Hold(job.reason), table)
        case JobStatus.IDLE:
            return _of_failed_starts(job)
    return None


def _of_hold(job: TrackedJob, hold: Hold, table: ProblemTable) -> Diagnosis | None:
    if hold.code in table.passing_holds:
        return None
    reason = one_line(hold.reason or "")
    return _of_reading(job, reason, table.read(reason, hold.code, hold.subcode))


def _of_removal(job: TrackedJob, table: ProblemTable) -> Diagnosis:
    """Returns the problem of the hold that the job was removed in, unless that was only somebody's wish."""
    held_for = job.hold_before_removal and _of_hold(job, job.hold_before_removal, table)
    if held_for and held_for.kind is not ProblemKind.BY_USER:
        return held_for
    reason = one_line(job.reason or "")
    return _of_steps(job) or _of_reading(job, reason, table.read(reason, None, None))


def _of_failure(job: TrackedJob, table: ProblemTable) -> Diagnosis:
    reason = one_line(job.reason or "")
    reading = table.read(reason, None, None) if reason else Reading(ProblemKind.OTHER)
    if reading.kind is not ProblemKind.OTHER:
        return _of_reading(job, reason, reading)
    was_killed = job.signal == _SIGKILL or job.exit_code == _KILLED_EXIT
    if job.step_out_of_memory or (was_killed and limit_passed(job, [ProblemKind.OUT_OF_MEMORY])):
        return over_limit(job, Reading(ProblemKind.OUT_OF_MEMORY))
    return of_exit(job.exit_code, job.signal) or _of_reading(job, reason, reading)


def _of_steps(job: TrackedJob) -> Diagnosis | None:
    return over_limit(job, Reading(ProblemKind.OUT_OF_MEMORY)) if job.step_out_of_memory else None


@lru_cache(maxsize=256)
def of_exit(exit_code: int | None, signal: int | None) -> Diagnosis | None:
    """Returns the problem of a job that failed with this exit code or signal, or None if it has neither."""
    if signal in _NOT_RUN:
        kind, phrase, advice = _NOT_RUN[signal]
        return Diagnosis(kind, phrase, phrase, advice)
    if signal is not None:
        return Diagnosis(ProblemKind.SIGNAL, f"signal {signal}", f"signal {signal}", _READ_STDERR)
    if exit_code is None:
        return None
    phrase = f"exit {exit_code}"
    return Diagnosis(ProblemKind.EXIT_CODE, phrase, phrase, _EXIT_ADVICE.get(exit_code, _READ_STDERR))


def _of_post_script(end: ScriptEnd | None) -> Diagnosis | None:
    if end is None or not (end.exit_code or end.signal):
        return None
    how = f"signal {end.signal}" if end.signal else f"exit {end.exit_code}"
    advice = "Find out why the POST script failed, then submit the DAG again to go on from its rescue file."
    return Diagnosis(ProblemKind.SCRIPT_FAILED, "POST script failed", f"POST script failed with {how}", advice)


def _of_failed_starts(job: TrackedJob) -> Diagnosis | None:
    """Returns the problem of an idle job whose start has failed since it last ran or was released."""
    if not job.failed_starts:
        return None
    last = job.failed_starts[-1]
    failed_at = last.time.timestamp()
    if failed_at < job.since or (failed_at == job.since and job.status_cause is Cause.RELEASED):
        return None
    summary = "failed to start" + (f" on {last.host}" if last.host else "")
    summary += f": {one_line(last.reason)}" if last.reason else ""
    advice = "The scheduler will try again. If the starts keep failing on one host, tell the site's administrators."
    return Diagnosis(ProblemKind.CANNOT_START, "failed to start", shorten(summary), advice)


def _of_reading(job: TrackedJob, reason: str, reading: Reading) -> Diagnosis:
    """Returns the diagnosis for what the scheduler's table says. Where that leaves it open, the job's use decides."""
    is_open = reading.kind is ProblemKind.OTHER or (reading.suspects and was_well_within(job, reading))
    if is_open and (passed := limit_passed(job, reading.suspects)):
        return over_limit(job, Reading(passed, can_release=reading.can_release))
    if reading.kind in RESOURCES and not reading.remedy:
        return over_limit(job, reading)
    # A job can be held for how it exited, in place of leaving the queue.
    if reading.kind is ProblemKind.EXIT_CODE:
        if by_exit := of_exit(job.exit_code, job.signal):
            return by_exit
        reading = reading._replace(kind=ProblemKind.OTHER)
    summary = reading.summary or reason or "no reason given"
    heading = reading.heading or generalize(summary)
    needs_release = job.status is JobStatus.HELD and reading.can_release
    if reading.remedy:
        advice: str | None = remedy_sentence(reading.remedy, needs_release, has_ended=job.status in FINAL)
    elif reading.kind is ProblemKind.BY_USER and needs_release:
        advice = "A release lets the work go on."
    else:
        advice, needs_release = None, False
    return Diagnosis(reading.kind, shorten(heading), shorten(summary), advice, needs_release)
