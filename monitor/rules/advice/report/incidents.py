"""Adds up failures, holds, removals and lost attempts, by cause and by host, one job at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.model.ids import ClusterId, split_id
from monitor.model.records import Job
from monitor.model.report import CauseSummary, HostSummary, LostTime
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules.advice.causes import advice, cause_of, describe
from monitor.rules.advice.report.transitions import Change

UNKNOWN = "unknown"
EVICTIONS = (Cause.EVICTED, Cause.INTERRUPTED)


class Incident(NamedTuple):
    """One failure, hold or removal of a job."""

    # Its cause without the particulars, and with them.
    cause: str
    description: str
    host: str | None
    # Whether the job is still in that status.
    is_current: bool


def last_host(job: Job) -> str | None:
    """Returns the host of a job's last attempt, if that is known."""
    if job.attempts:
        return job.attempts[-1].host
    return job.hosts[0] if len(job.hosts) == 1 else None


def current_incident(job: Job, host: str | None) -> Incident:
    """Returns the failure, hold or removal that a job is in now."""
    return Incident(cause_of(job), describe(job), host, is_current=True)


def removal_host(job: Job) -> str | None:
    """Returns the host that a removed job was running on, or None if it was removed from the queue."""
    return last_host(job) if job.attempts and job.attempts[-1].cause == Cause.REMOVED else None


def holds_of(job: Job, transitions: Iterable[tuple[float, Change]]) -> list[Incident]:
    """Returns every hold of a job, also those since released."""
    holds = []
    for time, change in transitions:
        if change.status is JobStatus.HELD:
            begun = [attempt for attempt in job.attempts if attempt.started_at.timestamp() <= time]
            host = begun[-1].host if begun and change.was_on_a_slot else None
            holds.append(Incident(change.cause, change.description, host, is_current=False))
    if job.status is JobStatus.HELD:
        # The job's record may know more of its present hold than the event did.
        host = holds.pop().host if holds else None
        holds.append(current_incident(job, host))
    return holds


@dataclass
class _CauseTotal:
    # A job that is still in that status if there is one, and of those the one that requested the most memory.
    example: Job
    # None once two incidents have differed in their particulars.
    description: str | None
    count: int = 0
    jobs: int = 0
    hosts: Counter[str] = field(default_factory=Counter)
    current_by_cluster: Counter[tuple[str, ClusterId]] = field(default_factory=Counter)


class CauseTotals:
    """Adds up incidents of one kind, such as holds, by their cause."""

    def __init__(self) -> None:
        self._totals: dict[str, _CauseTotal] = {}

    def add(self, job: Job, incidents: Sequence[Incident]) -> None:
        """Takes in all the incidents of one job."""
        for incident in incidents:
            if incident.cause not in self._totals:
                self._totals[incident.cause] = _CauseTotal(job, incident.description)
            total = self._totals[incident.cause]
            total.count += 1
            if incident.description != total.description:
                total.description = None
            if incident.host:
                total.hosts[incident.host] += 1
            if incident.is_current:
                if not total.current_by_cluster or _requested_memory(job) > _requested_memory(total.example):
                    total.example = job
                total.current_by_cluster[_cluster(job)] += 1
        for cause in {incident.cause for incident in incidents}:
            self._totals[cause].jobs += 1

    def summaries(self, with_source: bool, prefix: str = "") -> list[CauseSummary]:
        """Returns a summary of each cause, the commonest first. `with_source` writes ids as source/id."""
        in_cluster: Counter[tuple[str, ClusterId]] = Counter()
        for total in self._totals.values():
            in_cluster.update(total.current_by_cluster)
        summaries = []
        for cause, total in sorted(self._totals.items(), key=lambda pair: -pair[1].count):
            example, cluster = total.example, _cluster(total.example)
            source = f"{example.source}/" if with_source else ""
            # A command for the whole cluster would also release its jobs that are held for something else.
            is_whole_cluster = 1 < total.current_by_cluster[cluster] == in_cluster[cluster]
            target = f"{source}{cluster[1] if is_whole_cluster else example.job}"
            summary = CauseSummary(
                cause=prefix + (total.description or cause or UNKNOWN),
                count=total.count,
                jobs=total.jobs,
                current=total.current_by_cluster.total(),
                hosts=dict(total.hosts.most_common()),
                example=source + example.job,
                advice=advice(example, target) if total.current_by_cluster else None,
            )
            summaries.append(summary)
        return summaries


def _requested_memory(job: Job) -> int:
    return job.request.memory_bytes or 0


def _cluster(job: Job) -> tuple[str, ClusterId]:
    return job.source, split_id(job.job)[0]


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

    def summaries(self) -> list[LostTime]:
        """Returns the time lost to each cause, the longest first."""
        return sorted(self._losses.values(), key=lambda loss: -loss.seconds)

    def _loss(self, cause: str) -> LostTime:
        return self._losses.setdefault(cause, LostTime(cause=cause))
