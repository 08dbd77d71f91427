"""When a cluster, a DAG or a batch has really ended, and how.

Ends are counted per cluster. A cluster that is over is announced and added to its batch, or else added to its DAG.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

from monitor.model.records import GROUP_FINISHED, Event
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime

CLUSTER, DAG, BATCH = KINDS = ("cluster", "dag", "batch")
# Time for a search to find the logs of the rest of a cluster.
_QUIET_SECONDS = 1

# A kind, with the number of a cluster or of a DAGMan job's cluster, or with what `batch_key` makes.
GroupKey = tuple[str, int | str]


class GroupTotals(Struct, kw_only=True):
    """The ends in a group that has not been announced yet. This is stored: give a new field a default."""

    counts: dict[str, int] = field(default_factory=dict)
    success: bool = True
    # Of the job that ended last. The time is by the host's clock.
    ended: float = 0
    row: int = 0
    backfill: bool = True
    # When the last end was counted, by our clock.
    heard: float = 0
    # Of a batch: its labels, and the kinds of its first two parts.
    owner: str | None = None
    batch: str | None = None
    parts: list[str] = field(default_factory=list)

    def add(self, other: "GroupTotals") -> None:
        self.counts = dict(Counter(self.counts) + Counter(other.counts))
        self.success &= other.success
        self.heard = max(self.heard, other.heard)
        if other.ended >= self.ended:
            self.ended, self.row, self.backfill = other.ended, other.row, other.backfill


class EndedCluster(NamedTuple):
    """One with no job left to wait for, and the labels of its last."""

    number: int
    tally: GroupTotals
    owner: str | None
    batch: str | None
    dag: int | None
    is_node: bool
    is_polled: bool
    # Its factory closed with jobs still to make.
    is_abandoned: bool
    # Nothing more is expected of these jobs, though their status is not final.
    missing: list[int]


class Freshness(NamedTuple):
    # All that the logs held then is stored. By our clock.
    read_at: float
    # When the last good poll began, by the host's clock. None where there are no polls.
    polled_at: float | None
    skew: float


def batch_key(owner: str | None, batch: str | None) -> GroupKey:
    return BATCH, f"{owner or ''}/{batch}"


class GroupPass:
    """One pass over a source's groups. Give it the clusters from the highest down, as nodes come after their DAG."""

    def __init__(
        self, source: str, knowledge: Freshness, busy: set[GroupKey], parents: dict[GroupKey, GroupTotals]
    ) -> None:
        """`busy` has the groups with an unended job or an open factory, and `parents` the stored DAGs and batches."""
        self._source, self._knowledge, self._busy, self._parents = source, knowledge, set(busy), parents
        # Whether a group is waiting only for the logs to be read to their end.
        self.needs_read = False
        # What to store. None deletes a tally.
        self.changed: dict[GroupKey, GroupTotals | None] = {}
        self.events: list[tuple[int, Event]] = []

    def close(self, cluster: EndedCluster) -> None:
        if (DAG, cluster.number) in self._busy or not self._is_certain(cluster):
            self._busy |= {(CLUSTER, cluster.number), (DAG, cluster.dag or 0), batch_key(cluster.owner, cluster.batch)}
            return
        tally, self.changed[CLUSTER, cluster.number] = cluster.tally, None
        tally.add(GroupTotals(counts={JobStatus.MISSING.value: len(cluster.missing)}))
        tally.success = set(tally.counts) == {JobStatus.COMPLETED} and not cluster.is_abandoned
        kind, name = CLUSTER, str(cluster.number)
        if nodes := self._take((DAG, cluster.number)):
            # The verdict stays the DAGMan job's, whatever its nodes' attempts did.
            tally.add(GroupTotals(counts=nodes.counts))
            kind, name = DAG, f"{cluster.number}.0"
        if not tally.counts:
            return
        if cluster.dag:
            self._parent((DAG, cluster.dag)).add(tally)
        elif not cluster.is_node:
            tally.owner, tally.batch = cluster.owner, cluster.batch
            self._announce(kind, name, tally)
            if cluster.batch:
                batch = self._parent(batch_key(cluster.owner, cluster.batch))
                batch.add(tally)
                batch.owner, batch.batch, batch.parts = cluster.owner, cluster.batch, [*batch.parts, kind][:2]

    def close_parents(self) -> None:
        for key, tally in self._idle_parents():
            self._take(key)
            # Every DAG has a batch name. What is left of a DAG here is nodes whose DAGMan job was never seen.
            if tally.batch and tally.parts != [DAG]:
                self._announce(BATCH, tally.batch, tally)

    def _idle_parents(self) -> Iterator[tuple[GroupKey, GroupTotals]]:
        for key, tally in list(self._parents.items()):
            # A job that only its log has told of has no owner yet.
            also = (CLUSTER, key[1]) if key[0] == DAG else batch_key(None, tally.batch)
            if key not in self._busy and also not in self._busy:
                yield key, tally

    def _is_certain(self, cluster: EndedCluster) -> bool:
        """Whether more of its jobs, or of its batch's or DAG's, would be known by now if there were any."""
        known, tally = self._knowledge, cluster.tally
        # Only a poll gives every job its batch and DAG, and shows a DAGMan job to be one.
        needs_poll = cluster.batch or not cluster.is_polled
        if needs_poll and known.polled_at is not None and known.polled_at <= min(tally.ended, tally.heard + known.skew):
            return False
        if known.read_at < tally.heard + _QUIET_SECONDS:
            self.needs_read = True
            return False
        return True

    def _parent(self, key: GroupKey) -> GroupTotals:
        tally = self.changed[key] = self._parents.setdefault(key, GroupTotals())
        return tally

    def _take(self, key: GroupKey) -> GroupTotals | None:
        if key in self._parents:
            self.changed[key] = None
        return self._parents.pop(key, None)

    def _announce(self, kind: str, name: str, tally: GroupTotals) -> None:
        event = Event(
            type=GROUP_FINISHED,
            time=to_datetime(tally.ended),
            backfill=tally.backfill,
            source=self._source,
            owner=tally.owner,
            batch=tally.batch,
            kind=kind,
            name=name,
            counts=tally.counts,
            success=tally.success,
        )
        self.events.append((tally.row, event))
