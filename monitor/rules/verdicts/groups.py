"""Decides when a cluster, a DAG or a batch has really ended, and makes the event that announces it.

Ends are counted per cluster. A cluster that is over is announced and added to its batch, or else added to its DAG.
A policy's rerun is counted in the cluster of the job that it comes from.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from monitor.model.ids import ClusterId, is_pack_id, split_id
from monitor.model.records import GROUP_FINISHED, Event
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.verdicts.outcome import group_verdict

CLUSTER = "cluster"
DAG = "dag"
BATCH = "batch"
# A pack is counted as the cluster of its tasks, and differs only in the kind that it is announced as.
PACK = "pack"
KINDS = (CLUSTER, DAG, BATCH, PACK)
# This leaves time for a search to find the logs of the rest of a cluster.
_QUIET_SECONDS = 1
# With no poll to go by, a job must have been silent for this long when a batch of its name began, to be no part of it.
_LEFT_BEHIND_SECONDS = 86400

# One of `KINDS`, with the id of the cluster, with that of the DAG's own job's cluster, or with what `batch_key` makes.
GroupKey = tuple[str, ClusterId]


class GroupTotals(Struct, kw_only=True):
    """The ends in a group that has not been announced yet. This is stored, so give a new field a default."""

    counts: dict[str, int] = field(default_factory=dict)
    success: bool = True
    # The job that ended last: its time by the host's clock, its row in the store, and whether its end was backfill.
    ended_at: float = field(default=0, name="ended")
    row: int = 0
    backfill: bool = True
    # When the last end was counted, by our clock.
    counted_at: float = field(default=0, name="heard")
    # A batch also has its labels, and the kinds of the first two groups that were added to it.
    owner: str | None = None
    batch: str | None = None
    parts: list[str] = field(default_factory=list)
    # A job of its name that only a log knows, and that has been silent since before this time, is of an earlier batch.
    cutoff: float = 0
    # When the first of a batch's clusters was submitted. Jobs of its name that ended earlier are of an earlier batch.
    submitted_at: float | None = None

    def add(self, other: "GroupTotals") -> None:
        """Adds another group's ends to this one's."""
        self.counts = dict(Counter(self.counts) + Counter(other.counts))
        self.success &= other.success
        self.counted_at = max(self.counted_at, other.counted_at)
        if other.ended_at >= self.ended_at:
            self.ended_at, self.row, self.backfill = other.ended_at, other.row, other.backfill

    def take_back(self, status: str, jobs: int) -> None:
        """Takes out the ends of some jobs whose reruns are counted in their place."""
        self.counts = dict(Counter(self.counts) - Counter({status: jobs}))


class BusyCluster(NamedTuple):
    """A cluster with an unended job or an open factory, and the labels of those."""

    id: ClusterId
    # The cluster of its DAG's own job.
    dag: ClusterId | None
    owner: str | None
    batch: str | None
    # None of those has changed its status since then. It is None for a factory that a poll has seen.
    changed_at: float | None


class EndedCluster(NamedTuple):
    """A cluster with no known job left to wait for."""

    id: ClusterId
    totals: GroupTotals
    # The job that ended last, whose labels stand for the cluster's. It is None if that has been pruned.
    last_job: TrackedJob | None
    # Whether its factory closed with jobs still to make.
    is_abandoned: bool
    # The rows of its missing jobs. Nothing more is expected of those, though their status is not final.
    missing: list[int]


class Freshness(NamedTuple):
    """How recent the store's knowledge of a source is."""

    # All that the logs held at this time, by our clock, is stored.
    read_at: float
    # When the last good poll began, by the host's clock. It is None where there are no polls.
    polled_at: float | None
    # How far the host's clock is ahead of ours.
    skew: float


def batch_key(owner: str | None, batch: str | None) -> GroupKey:
    """Returns the key of one owner's batch of that name."""
    return BATCH, f"{owner or ''}/{batch}"


def batch_cutoff(submitted_at: float, *, is_polled: bool) -> float:
    """Returns the cutoff for `is_left_behind` that one job of a batch gives."""
    # The poll that saw this job would have seen any older one that was still in the queue.
    return submitted_at if is_polled else submitted_at - _LEFT_BEHIND_SECONDS


def is_left_behind(job: TrackedJob, cutoff: float) -> bool:
    """Returns whether only a log knows of the job, and has been silent about it since before a batch's `cutoff`."""
    return not (job.first_polled_at or job.pack) and job.last_evidence_at < cutoff


class GroupPass:
    """One pass over a source's ended clusters, which collects the events to announce and the totals to store.

    Give it the clusters from the highest down, as a DAG's nodes have higher ids than its own job.
    """

    def __init__(
        self, source: str, freshness: Freshness, busy: Iterable[BusyCluster], parents: dict[GroupKey, GroupTotals]
    ) -> None:
        """`parents` has the stored totals of the DAGs and batches."""
        self._source, self._freshness, self._parents = source, freshness, parents
        # The groups that must go on waiting, and besides those the batches that have a busy cluster.
        self._busy: set[GroupKey] = set()
        self._busy_batches: defaultdict[GroupKey, list[BusyCluster]] = defaultdict(list)
        for cluster in busy:
            self._busy |= {(CLUSTER, cluster.id), (DAG, cluster.dag or 0)}
            self._busy_batches[batch_key(cluster.owner, cluster.batch)].append(cluster)
        self._freed_batches: set[GroupKey] = set()
        # Whether a group is waiting only for the logs to be read to their end.
        self.needs_read = False
        # The totals to store. None deletes a group's.
        self.changed: dict[GroupKey, GroupTotals | None] = {}
        # Each with the row of the group's last job.
        self.events: list[tuple[int, Event]] = []

    def close(self, cluster: EndedCluster) -> None:
        """Announces the cluster, or adds it to its DAG, unless more of its jobs or nodes may still come."""
        last = cluster.last_job or TrackedJob.new(self._source, str(cluster.id), "", 0)
        dag = split_id(last.dag)[0] if last.dag else None
        if (DAG, cluster.id) in self._busy or not self._is_certain(cluster.totals, last):
            self._busy |= {(CLUSTER, cluster.id), (DAG, dag or 0), batch_key(last.owner, last.batch)}
            return
        totals, self.changed[CLUSTER, cluster.id] = cluster.totals, None
        if last.pack and not last.is_task:
            # Allocations only run the tasks, which decide the outcome.
            return
        totals.add(GroupTotals(counts={JobStatus.MISSING.value: len(cluster.missing)}))
        totals.success = bool(totals.counts and group_verdict(totals.counts, abandoned=cluster.is_abandoned))
        kind, name = PACK if is_pack_id(cluster.id) else CLUSTER, str(cluster.id)
        if nodes := self._take_parent((DAG, cluster.id)):
            # The verdict stays that of the DAG's own job, whatever its nodes' attempts did.
            totals.add(GroupTotals(counts=nodes.counts))
            kind, name = DAG, last.id
        if not totals.counts:
            return
        if dag:
            self._parent((DAG, dag)).add(totals)
        elif not last.node:
            totals.owner, totals.batch = last.owner, last.batch
            self._announce(kind, name, totals)
            if last.batch:
                batch = self._parent(batch_key(last.owner, last.batch))
                batch.add(totals)
                batch.owner, batch.batch, batch.parts = last.owner, last.batch, [*batch.parts, kind][:2]
                batch.cutoff = max(batch.cutoff, batch_cutoff(last.first_seen_at, is_polled=bool(last.first_polled_at)))
                batch.submitted_at = min(last.first_seen_at, batch.submitted_at or last.first_seen_at)

    def batches_after_busy_clusters(self) -> Iterator[tuple[GroupKey, float, list[ClusterId]]]:
        """Yields each batch whose busy clusters may all be of an earlier batch, with its cutoff and those clusters."""
        for key, totals in self._parents.items():
            clusters = self._busy_clusters_of(key, totals)
            if clusters and all(each.changed_at is not None and each.changed_at < totals.cutoff for each in clusters):
                yield key, totals.cutoff, [each.id for each in clusters]

    def stop_waiting(self, batch: GroupKey) -> None:
        """Lets this batch finish without its busy clusters."""
        self._freed_batches.add(batch)

    def finished_batches(self) -> list[GroupTotals]:
        """Returns the totals of the batches that `close_parents` would announce."""
        return [totals for _, totals in self._idle_parents() if totals.batch]

    def close_parents(self) -> None:
        """Announces the batches that have nothing left to wait for. Call it after the last cluster."""
        for key, totals in self._idle_parents():
            self._take_parent(key)
            # Every DAG has a batch name. What is left of a DAG here is nodes whose DAG's own job was never seen.
            if totals.batch and totals.parts != [DAG]:
                self._announce(BATCH, totals.batch, totals)

    def _idle_parents(self) -> Iterator[tuple[GroupKey, GroupTotals]]:
        for key, totals in list(self._parents.items()):
            # A job that only its log has told of has no owner yet.
            also = (CLUSTER, key[1]) if key[0] == DAG else batch_key(None, totals.batch)
            is_free = key in self._freed_batches or not self._busy_clusters_of(key, totals)
            if is_free and key not in self._busy and also not in self._busy:
                yield key, totals

    def _busy_clusters_of(self, key: GroupKey, totals: GroupTotals) -> list[BusyCluster]:
        keys = {key, batch_key(None, totals.batch)} if key[0] == BATCH else set()
        return [cluster for each in keys for cluster in self._busy_batches.get(each, ())]

    def _is_certain(self, totals: GroupTotals, last: TrackedJob) -> bool:
        """Returns whether more jobs of a cluster, or of its batch or DAG, would be known by now if there were any."""
        read_at, polled_at, skew = self._freshness
        # Only a poll gives every job its batch and DAG, and shows a DAG's own job to be one.
        needs_poll = last.batch or not (last.first_polled_at or last.pack)
        if needs_poll and polled_at is not None and polled_at <= min(totals.ended_at, totals.counted_at + skew):
            return False
        if read_at < totals.counted_at + _QUIET_SECONDS:
            self.needs_read = True
            return False
        return True

    def _parent(self, key: GroupKey) -> GroupTotals:
        totals = self.changed[key] = self._parents.setdefault(key, GroupTotals())
        return totals

    def _take_parent(self, key: GroupKey) -> GroupTotals | None:
        if key in self._parents:
            self.changed[key] = None
        return self._parents.pop(key, None)

    def _announce(self, kind: str, name: str, totals: GroupTotals) -> None:
        event = Event(
            type=GROUP_FINISHED,
            time=to_datetime(totals.ended_at),
            backfill=totals.backfill,
            source=self._source,
            owner=totals.owner,
            batch=totals.batch,
            kind=kind,
            name=name,
            counts=totals.counts,
            success=totals.success,
        )
        self.events.append((totals.row, event))
