"""One moment of `watch`, which is also a line of its JSON."""

import re
from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct, field

from monitor.model.records import Job
from monitor.model.responses import SummaryGroup
from monitor.model.status import FINAL, JobStatus

OVER = FINAL | {JobStatus.MISSING}
# These need someone to act, so no rate says when they will end.
STUCK = frozenset({JobStatus.HELD, JobStatus.SUSPENDED})
_FEWEST_SECONDS = 5


class Row(Struct, kw_only=True):
    name: str | None
    total: int
    counts: dict[str, int]
    changed_at: datetime | None
    ends_per_hour: float | None = None
    seconds_left: int | None = None
    # The status of a DAG's DAGMan job.
    dagman: str | None = None

    @property
    def ended(self) -> int:
        return sum(self.counts.get(status, 0) for status in OVER)

    @property
    def is_active(self) -> bool:
        return self.ended < self.total or (self.dagman is not None and self.dagman not in OVER)


class Picture(Struct, kw_only=True):
    by: str = "batch"
    counts: dict[str, int] = field(default_factory=dict)
    open_factories: int = 0
    # The active ones by name, and then the others from the latest.
    rows: list[Row] = field(default_factory=list)
    # The jobs that are held now, and those that have failed, by cause. The commonest comes first.
    holds: dict[str, int] = field(default_factory=dict)
    failures: dict[str, int] = field(default_factory=dict)
    # Why this may not be the truth.
    warnings: list[str] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return not (self.open_factories or self.counts.keys() - OVER or any(row.is_active for row in self.rows))


def row_of(group: SummaryGroup, recent: SummaryGroup | None, dagman: Job | None, now: datetime) -> Row:
    """`recent` has the jobs that ended lately, if those are a better guide than all that have."""
    row = Row(name=group.name, total=group.total, counts=group.counts, changed_at=group.changed_at)
    row.dagman = dagman.status if dagman else None
    basis = recent or group
    ends = sum(basis.counts.get(status, 0) for status in FINAL)
    if not (row.is_active and ends > 1 and basis.first_ended_at and group.changed_at):
        return row
    # The access point's clock may be ahead of ours.
    seconds = (max(now, group.changed_at) - basis.first_ended_at).total_seconds()
    if seconds >= _FEWEST_SECONDS:
        # The first end only starts the clock.
        rate = (ends - 1) / seconds
        to_go = sum(count for status, count in group.counts.items() if status not in OVER | STUCK)
        row.ends_per_hour = round(rate * 3600, 2)
        # Nothing says how many nodes a DAG has yet to submit.
        row.seconds_left = round(to_go / rate) if to_go and not dagman else None
    return row


def in_order(rows: list[Row]) -> list[Row]:
    def by_name(row: Row) -> list[str]:
        return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", row.name or "")]

    finished = (row for row in rows if not row.is_active)
    return [
        *sorted((row for row in rows if row.is_active), key=by_name),
        *sorted(finished, key=lambda row: row.changed_at.timestamp() if row.changed_at else 0, reverse=True),
    ]


def troubled(counts: Mapping[str, int]) -> int:
    return counts.get(JobStatus.HELD, 0) + counts.get(JobStatus.FAILED, 0)
