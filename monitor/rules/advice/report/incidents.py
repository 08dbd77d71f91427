"""Failures, holds and evictions, by cause and by host."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from monitor.model.ids import ClusterId, split_id
from monitor.model.records import Event, Job
from monitor.model.report import CauseSummary, HostSummary, LostTime
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules.advice.causes import advice, cause_of, label
from monitor.rules.jobs.table import ON_A_SLOT

UNKNOWN = "unknown"
EVICTIONS = (Cause.EVICTED, Cause.INTERRUPTED)


class Incident(NamedTuple):
    job: Job
    # The job itself while it is in that status, as its record may know more than the event did.
    record: Job | Event
    host: str | None


def namer(jobs: Iterable[Job]) -> Callable[[Job], str]:
    several = len({job.source for job in jobs}) > 1
    return lambda job: f"{job.source}/{job.job}" if several else job.job


def last_host(job: Job) -> str | None:
    if job.attempts:
        return job.attempts[-1].host
    return job.hosts[0] if len(job.hosts) == 1 else None


def ends(jobs: Iterable[Job], status: JobStatus) -> list[Incident]:
    return [
        Incident(job, job, last_host(job) if _ended_on_a_slot(job) else None) for job in jobs if job.status is status
    ]


def _ended_on_a_slot(job: Job) -> bool:
    return job.status is not JobStatus.REMOVED or bool(job.attempts and job.attempts[-1].cause == Cause.REMOVED)


def holds_of(job: Job, events: Sequence[Event]) -> list[Incident]:
    holds = []
    for event in events:
        begun = (each.host for each in reversed(job.attempts) if each.started_at <= event.time)
        holds.append(Incident(job, event, next(begun, None) if event.from_ in ON_A_SLOT else None))
    if job.status is JobStatus.HELD:
        holds[-1:] = [Incident(job, job, holds[-1].host if holds else None)]
    return holds


def by_cause(incidents: Sequence[Incident], name: Callable[[Job], str]) -> list[CauseSummary]:
    groups = defaultdict(list)
    for incident in incidents:
        groups[cause_of(incident.record)].append(incident)
    in_cluster = Counter(_cluster(each.job) for each in incidents if each.record is each.job)
    found = []
    for group in sorted(groups.values(), key=len, reverse=True):
        current = [each.job for each in group if each.record is each.job]
        example = max(current, key=lambda job: job.request.memory_bytes or 0) if current else group[0].job
        # A command for the whole cluster would also release its jobs that are held for something else.
        alike = sum(_cluster(job) == _cluster(example) for job in current)
        is_whole = 1 < alike == in_cluster[_cluster(example)]
        target = name(example).removesuffix(example.job) + str(split_id(example.job)[0]) if is_whole else name(example)
        trouble = CauseSummary(
            cause=label([each.record for each in group]) or UNKNOWN,
            count=len(group),
            jobs=len({id(each.job) for each in group}),
            current=len(current),
            hosts=dict(Counter(each.host for each in group if each.host).most_common()),
            example=name(example),
            advice=advice(example, target) if current else None,
        )
        found.append(trouble)
    return found


def failed_dags(dagmen: Iterable[Job], name: Callable[[Job], str]) -> list[CauseSummary]:
    """DAGMan's exit 1 is not a node's exit 1, and no host is to blame for it."""
    found = by_cause([Incident(job, job, None) for job in dagmen if job.status is JobStatus.FAILED], name)
    for trouble in found:
        trouble.cause = f"DAGMan: {trouble.cause}"
    return found


def _cluster(job: Job) -> tuple[str, ClusterId]:
    return job.source, split_id(job.job)[0]


def by_host(jobs: Iterable[Job], holds: Iterable[Incident]) -> list[HostSummary]:
    counts: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for job in jobs:
        for attempt in job.attempts:
            counts[attempt.host]["attempts"] += 1
            counts[attempt.host]["evicted"] += attempt.cause in EVICTIONS
        if job.status in (JobStatus.COMPLETED, JobStatus.FAILED):
            counts[last_host(job)][job.status.value] += 1
            counts[last_host(job)]["attempts"] += not job.attempts
    for hold in holds:
        counts[hold.host]["held"] += 1
    hosts = [HostSummary(host=host, **each) for host, each in counts.items() if host]
    return sorted(hosts, key=lambda each: (-each.failed - each.held - each.evicted, -each.attempts, each.host))


def losses(jobs: Iterable[Job]) -> list[LostTime]:
    found: dict[str, LostTime] = {}
    for job in jobs:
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
            loss = found.setdefault(str(cause), LostTime(cause=str(cause)))
            loss.attempts += 1
            if attempt.ended_at:
                loss.seconds += (attempt.ended_at - attempt.started_at).total_seconds()
            else:
                loss.unmeasured += 1
        # More starts than were seen: between two polls, or before the 100 that are kept.
        if (unseen := job.starts - max(len(job.attempts), 1)) > 0:
            loss = found.setdefault(UNKNOWN, LostTime(cause=UNKNOWN))
            loss.attempts += unseen
            loss.unmeasured += unseen
    return sorted(found.values(), key=lambda loss: -loss.seconds)
