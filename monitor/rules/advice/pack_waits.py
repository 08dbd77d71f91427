"""Says why a pack's tasks have not started, from what has become of its allocations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from monitor.model.problems import ProblemKind
from monitor.model.records import Event, Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.advice.commands import job_name, release_command
from monitor.rules.advice.groups import SHORT_IDS_LENGTH, ProblemGroup, heading_of
from monitor.rules.verdicts.holds import can_never_start, counts_as_held

WAITING = (JobStatus.IDLE, JobStatus.BLOCKED, JobStatus.PREPARING)
# An allocation that is held for one of these is removed and replaced.
DEAD_ENDS = (ProblemKind.OUT_OF_TIME, ProblemKind.OUT_OF_MEMORY)
_STOPS = {
    "deadline": "stopped just before its time limit",
    "blocked": "stopped, as the tasks that its own wait for had not ended",
    "signal": "stopped by a signal",
}


def needs_a_person(allocation: Job | Event) -> bool:
    """Returns whether an allocation is held until somebody acts."""
    is_replaced = allocation.problem and allocation.problem.kind in DEAD_ENDS
    return counts_as_held(allocation) and not (can_never_start(allocation) or is_replaced)


def hold_notes(held: Iterable[Job]) -> Iterator[str]:
    """Yields a note for each cause for which some of one pack's allocations are held. Its command comes last."""
    by_cause = defaultdict(list)
    for allocation in held:
        by_cause[heading_of(allocation)].append(allocation)
    for jobs in sorted(by_cause.values(), key=len, reverse=True):
        first, problem = jobs[0], ProblemGroup(jobs).problem()
        summary = (problem.summary if problem else first.reason or "no reason given").rstrip(".")
        advice, command = (problem.advice, problem.advice_command) if problem else (None, None)
        if command and len(command) > SHORT_IDS_LENGTH:
            command = None
        if not advice and len(jobs) == 1:
            command = release_command([job_name(first.source, first.job)], None)
        yield " ".join(filter(None, [f"{_subject(jobs)} held: {summary}.", advice, command and f"Run: {command}"]))


def missing_note(pack: str, missing: Sequence[Job]) -> str:
    """Returns the note for allocations that have gone missing with tasks left. Its command comes last."""
    return (
        f"{_subject(missing)} missing, with tasks left. Nothing is replaced that may still run or may have been "
        f"cancelled. To give up the pack's unfinished tasks, run: jobtrail remove {pack}"
    )


def _subject(jobs: Sequence[Job]) -> str:
    first = jobs[0].job
    return f"Allocation {first} is" if len(jobs) == 1 else f"{len(jobs):,} allocations, such as {first}, are"


def allocation_detail(stopped_for: str | None, *, is_dropped: bool) -> str | None:
    """Returns why an allocation's runner left tasks unfinished, or why the allocation will never be submitted."""
    return "none of its tasks was left to run" if is_dropped else _STOPS.get(stopped_for or "")


def delay_note(delay: str) -> str:
    """Returns the note for a pack whose allocations have not been submitted for this reason."""
    return f"Allocations can't be submitted: {delay}"


def queue_note(pack: str, allocations: Mapping[str, int]) -> str | None:
    """Returns a note if allocations wait in the queue while none runs."""
    if allocations.get(JobStatus.RUNNING) or not any(allocations.get(status) for status in WAITING):
        return None
    return f"No allocation is running. See why with: jobtrail show {pack} --why"


def task_note(task: Job, allocation: Job | None, concurrency: int, delay: str | None) -> str | None:
    """Returns what a task that waits to start has to expect of its allocation, unless only its blockers matter."""
    if allocation is None:
        return delay_note(delay) if delay else "Its allocation has not been submitted yet."
    name = allocation.job
    if allocation.status in FINAL:
        return f"Its allocation {name} has ended without it." + (f" {delay_note(delay)}" if delay else "")
    if allocation.status is JobStatus.HELD:
        return next(hold_notes([allocation]))
    if allocation.status is JobStatus.RUNNING:
        if task.status is JobStatus.BLOCKED:
            return None
        return f"It waits for its turn in allocation {name}, which runs its tasks {concurrency:,} at a time."
    reason = f": {allocation.reason.rstrip('.')}" if allocation.reason else ""
    return f"Its allocation {name} is {allocation.status}{reason}."
