"""Any number of events, tallied by batch and cause in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from monitor.model.ids import ClusterId, split_id
from monitor.model.records import ALERT, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP, Event
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import advice, cause_of, describe

# Beyond these, events are still counted, but under no batch or under no cause.
MAX_BATCHES, MAX_CAUSES = 1000, 30
# Up to this many jobs or clusters are named.
NAMED = 5
_WITH_CAUSE = (JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED)


@dataclass
class CauseCount:
    """Jobs with the same status or alert, and the same cause."""

    first: Event
    # As particular as all of them share.
    cause: str
    # What to do, if that is the same for all of them.
    remedy: str | None
    count: int = 0
    # How many were held, and are not now.
    released: int = 0
    jobs: list[str] = field(default_factory=list)
    clusters: set[ClusterId] = field(default_factory=set)


@dataclass
class FinishedGroups:
    """Groups of one kind that have finished."""

    first: str | None
    count: int = 0
    failures: int = 0
    jobs: Counter[str] = field(default_factory=Counter)


class BatchKey(NamedTuple):
    source: str
    name: str | None
    owner: str | None


@dataclass
class BatchDigest:
    # By status or alert, and cause. A cause of None is "any other".
    tallies: dict[tuple[str, str | None], CauseCount] = field(default_factory=dict)
    ends: dict[str, FinishedGroups] = field(default_factory=dict)


@dataclass
class Outage:
    reason: str | None = None
    count: int = 0
    is_over: bool = False


class Digest:
    def __init__(self) -> None:
        # A key of None is "any other".
        self.batches: dict[BatchKey | None, BatchDigest] = {}
        self.outages: dict[str, Outage] = {}
        self.last_id = ""

    @classmethod
    def of(cls, events: Iterable[Event]) -> Self:
        digest = cls()
        for event in events:
            digest.add(event, event.to)
        return digest

    def add(self, event: Event, status_now: str | None) -> None:
        self.last_id = event.id
        if event.type in (SOURCE_DOWN, SOURCE_UP):
            outage = self.outages.setdefault(event.source, Outage())
            outage.is_over = event.type == SOURCE_UP
            outage.count += not outage.is_over
            outage.reason = event.reason or outage.reason
        elif event.type != GROUP_FINISHED:
            self._add_job(event, status_now)
        else:
            ends = self._news(event).ends.setdefault(event.kind or "group", FinishedGroups(event.name))
            ends.count += 1
            ends.failures += not event.success
            ends.jobs.update(event.counts or {})

    def _news(self, event: Event) -> BatchDigest:
        batch = BatchKey(event.source, event.name if event.kind == "batch" else event.batch, event.owner)
        key = batch if batch in self.batches or len(self.batches) < MAX_BATCHES else None
        return self.batches.get(key) or self.batches.setdefault(key, BatchDigest())

    def _add_job(self, event: Event, status_now: str | None) -> None:
        tallies, what = self._news(event).tallies, str(event.alert if event.type == ALERT else event.to)
        cause, phrase = (cause_of(event), describe(event)) if event.to in _WITH_CAUSE else ("", "")
        remedy = advice(event, "them") if event.to in _WITH_CAUSE else None
        key = (what, cause if (what, cause) in tallies or len(tallies) < MAX_CAUSES else None)
        tally = tallies.get(key) or tallies.setdefault(key, CauseCount(event, phrase, remedy))
        if tally.cause != phrase:
            tally.cause = cause
        if tally.remedy != remedy:
            tally.remedy = None
        tally.count += 1
        tally.released += event.to is JobStatus.HELD and status_now != JobStatus.HELD
        if event.job and len(tally.jobs) < NAMED:
            tally.jobs.append(event.job)
        if event.job and len(tally.clusters) <= NAMED:
            tally.clusters.add(split_id(event.job)[0])
