"""Finds a job's holds and failed starts, and adds up attempts by host and lost time by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from monitor.model.problems import ProblemKind
from monitor.model.records import Job, Problem
from monitor.model.report import HostSummary, LostTime
from monitor.model.run_times import EVICTIONS, last_host
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules.advice.phrases import generalize, one_line, shorten
from monitor.rules.advice.report.causes import Incident
from monitor.rules.advice.report.transitions import Change

# The cause that lost time is listed under when nothing says why an attempt ended.
# The cause of the time that was lost in earlier tries.
_RERUN = "rerun"
UNKNOWN = "unknown"


def holds_of(job: Job, transitions: Iterable[tuple[float, Change]]) -> list[Incident]:
    """Returns every hold of a job, also those since released.

    It leaves out a hold that has no `Problem`: one that ends by itself, such as the hold while input is spooled.
    """
    holds: list[tuple[Problem | None, str | None]] = []
    for time, change in transitions:
        if change.status is JobStatus.HELD:
            begun = [attempt for attempt in job.attempts if attempt.started_at.timestamp() <= time]
            # A hold has a host only if it took the job off one: that of the last attempt begun by then.
            holds.append((change.problem, begun[-1].host if begun and change.was_on_a_slot else None))
    current = []
    if job.status is JobStatus.HELD:
        # The last hold is the present one. Keep its host, but take the problem from the job, which may know more.
        _, host = holds.pop() if holds else (None, None)
        current = [Incident(job.problem, host)] if job.problem else []
    return [Incident(problem, host, is_current=False) for problem, host in holds if problem] + current


def failed_starts_of(job: Job) -> list[Incident]:
    """Returns an incident for each of a job's failed starts. Only the latest few have a reason and a host."""
    reasons = [(one_line(start.reason or "no reason given"), start.host) for start in job.failed_starts]
    reasons += [("earlier starts, whose reasons were not kept", None)] * (job.failed_start_count - len(reasons))
    kind = ProblemKind.CANNOT_START
    return [
        Incident(Problem(kind=kind, summary=shorten(text), heading=shorten(generalize(text))), host, is_current=False)
        for text, host in reasons
    ]


class HostTotals:
    """Adds up attempts and their ends by host."""

    def __init__(self) -> None:
        self._counts: defaultdict[str | None, Counter[str]] = defaultdict(Counter)

    def add_attempts(self, job: Job) -> None:
        """Takes in a job's attempts, and how the last of them ended."""
        for attempt in job.attempts:
            self._counts[attempt.host]["attempts"] += 1
            if attempt.cause in EVICTIONS:
                self._counts[attempt.host]["evicted"] += 1
        if job.status in (JobStatus.COMPLETED, JobStatus.FAILED):
            counts = self._counts[last_host(job)]
            counts[job.status.value] += 1
            if not job.attempts:
                counts["attempts"] += 1

    def add_holds(self, holds: Iterable[Incident]) -> None:
        """Counts each hold against the host that the job was running on."""
        for hold in holds:
            self._counts[hold.host]["held"] += 1

    def summaries(self) -> list[HostSummary]:
        """Returns a summary of each host, those with the most trouble first."""
        hosts = [HostSummary(host=host, **counts) for host, counts in self._counts.items() if host]
        return sorted(hosts, key=lambda each: (-each.failed - each.held - each.evicted, -each.attempts, each.host))


class LostTimeTotals:
    """Adds up the attempts that were cut short, by cause."""

    def __init__(self) -> None:
        self._losses: dict[str, LostTime] = {}

    def add(self, job: Job) -> None:
        """Takes in a job's attempts."""
        for attempt in job.attempts:
            # A hold that is released at once is logged only as the release.
            cause = Cause.HELD if attempt.cause == Cause.RELEASED else attempt.cause
            # An attempt that is under way, or that lasted until the job ended or went missing, is not counted as lost.
            if cause in (None, Cause.TERMINATED, Cause.REMOVED, Cause.VANISHED):
                continue
            if cause == Cause.OBSERVED:
                # A poll saw that it had left its slot. Unless that was its end, nothing says why.
                if job.status in FINAL and attempt.ended_at == job.ended_at:
                    continue
                cause = UNKNOWN
            loss = self._loss(str(cause))
            loss.attempts += 1
            if attempt.ended_at:
                loss.seconds += (attempt.ended_at - attempt.started_at).total_seconds()
            else:
                loss.unmeasured += 1
        # A job can have more starts than were seen: between two polls, or before the 100 attempts that are kept.
        unseen = job.starts - max(len(job.attempts), 1)
        if unseen > 0:
            loss = self._loss(UNKNOWN)
            loss.attempts += unseen
            loss.unmeasured += unseen

    def add_earlier_try(self, job: Job, slot_seconds: float) -> None:
        """Takes in a job that has been rerun, all of whose time is lost."""
        if attempts := max(len(job.attempts), job.starts):
            loss = self._loss(_RERUN)
            loss.attempts += attempts
            loss.seconds += slot_seconds

    def summaries(self) -> list[LostTime]:
        """Returns the time lost to each cause, the longest first."""
        return sorted(self._losses.values(), key=lambda loss: -loss.seconds)

    def _loss(self, cause: str) -> LostTime:
        return self._losses.setdefault(cause, LostTime(cause=cause))
