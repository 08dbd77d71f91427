"""Gives the problem of a task that failed or was removed. It is the same on every scheduler."""

from monitor.model.pack_journal import TaskEnded
from monitor.model.problems import Diagnosis, ProblemKind
from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.rules.advice import sizing
from monitor.rules.advice.diagnosis import of_exit
from monitor.rules.advice.limits import RESOURCES, TIME
from monitor.rules.advice.phrases import generalize, one_line, shorten
from monitor.rules.jobs.tracked import TrackedJob

_LIMITS = {"out of memory": ProblemKind.OUT_OF_MEMORY, "timeout": ProblemKind.OUT_OF_TIME}
# For each other cause: the kind, the heading and the advice.
_CAUSES = {
    "unstarted": (
        ProblemKind.CANNOT_START,
        "failed to start",
        "Check the program's name, that it may be executed, and that it is there on the node.",
    ),
    "pre-run failed": (
        ProblemKind.SCRIPT_FAILED,
        "pre-run command failed",
        "Look for the cause in the allocation's own stderr, which `jobtrail output --stderr` prints for its id.",
    ),
    "output lost": (
        ProblemKind.MISSING_OUTPUT,
        "output could not be written",
        "Check the space and the quota of the work folder, and then submit again.",
    ),
    "lost": (ProblemKind.OTHER, "end not known", None),
}


def of_end(task: TrackedJob, end: TaskEnded) -> Diagnosis | None:
    """Returns the problem of a task that has ended like this, or None if it succeeded."""
    if end.cause is None:
        return None if end.succeeded else of_exit(end.exit_code, end.signal or None)
    if end.cause in _LIMITS:
        return _over_limit(task, _LIMITS[end.cause], end)
    kind, heading, advice = _CAUSES[end.cause]
    return Diagnosis(kind, heading, shorten(one_line(end.error or "")) or heading, advice)


def of_blocker(blocker: str, outcome: JobStatus | None) -> Diagnosis:
    """Returns the problem of a task whose blocker has this final status, or one that is not known but is no success."""
    what = {JobStatus.FAILED: "failed", JobStatus.REMOVED: "was removed", None: "did not succeed"}[outcome]
    advice = "Find out what went wrong with the task that it waited for, and then submit both again."
    return Diagnosis(
        ProblemKind.DEPENDENCY, "a task that it waited for did not succeed", f"its blocker {blocker} {what}", advice
    )


def of_removal(reason: str) -> Diagnosis:
    """Returns the problem of a task that somebody removed."""
    summary = shorten(one_line(reason)) or "removed"
    return Diagnosis(ProblemKind.BY_USER, generalize(summary), summary)


def _over_limit(task: TrackedJob, kind: ProblemKind, end: TaskEnded) -> Diagnosis:
    resource = RESOURCES[kind]
    name, field = resource
    limit, heading = getattr(task, f"requested_{field}"), f"over {name} limit"
    figure = sizing.raised(field, limit, None if resource is TIME else end.memory_bytes)
    if not figure:
        advice = (
            f"It has no limit of its own. Give each task one with --task-{name}, or the allocation more with --{name}."
        )
        return Diagnosis(kind, heading, heading, advice)
    amount = f"{sizing.in_words(field, figure)} of {'run time' if resource is TIME else name}"
    advice = f"Ask for {amount} for each task next time: --task-{name} {sizing.spell(field, figure)}"
    return Diagnosis(
        kind, heading, f"{heading} of {sizing.in_words(field, limit)}", advice, False, Request(**{field: figure})
    )
