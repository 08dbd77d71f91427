"""Turns the sums that the store gives into rows of totals, with an unknown kept apart from a zero."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from monitor.model.status import JobStatus
from monitor.model.totals import TotalsRow
from monitor.rules.jobs.runs import RunFlags

_HOUR = 3600
_GIB_HOUR = 1024**3 * _HOUR
# The flags with which a job that ran is lacking from each figure.
_LACKS = {
    "run": RunFlags.NO_TIME,
    "held": RunFlags.NO_TIME | RunFlags.NO_CORES,
    "cpu": RunFlags.NO_CPU_TIME,
    "requested": RunFlags.NO_TIME | RunFlags.NO_MEMORY_REQUEST,
    "used": RunFlags.NO_TIME | RunFlags.NO_MEMORY_USE,
}


class Counts(StrEnum):
    """What some jobs count for. A pack's tasks are its work and its allocations hold its slots, so nothing is twice."""

    ALL = "all"
    # Jobs, outcomes and losses.
    WORK = "work"
    # What was held and used, and the wait for it.
    SLOTS = "slots"
    # Jobs and outcomes alone, as for the job that runs a DAG.
    OUTCOMES = "outcomes"


class Sums(NamedTuple):
    """What some jobs that are alike add up to within a period. The amounts are those of the store's `usage_sums`."""

    name: str | None
    counts: str
    status: str
    flags: int
    # The jobs that ran, waited or ended in the period, and those that did each.
    jobs: int
    ran: int
    waited: int
    ended: int
    queue_seconds: float
    seconds: float
    core_seconds: float
    cpu_seconds: float
    gpu_seconds: float
    requested_byte_seconds: float
    used_byte_seconds: float
    failed_core_seconds: float
    evicted_core_seconds: float


def rows_by_name(sums: Iterable[Sums]) -> list[TotalsRow]:
    """Returns a row for each name that has a job in the period."""
    totals: defaultdict[str | None, _RowTotals] = defaultdict(_RowTotals)
    for each in sums:
        if each.jobs:
            totals[each.name].add(each)
    return [each.row(name) for name, each in totals.items()]


def total_row(sums: Iterable[Sums]) -> TotalsRow:
    """Returns one row for all of these sums, of which no two may have the same job."""
    total = _RowTotals()
    for each in sums:
        total.add(each)
    return total.row(None)


class _RowTotals:
    """Adds up the sums of one row."""

    def __init__(self) -> None:
        self._jobs: Counter[str] = Counter()
        self._lacking: Counter[str] = Counter()
        self._amounts: defaultdict[str, float] = defaultdict(float)

    def add(self, sums: Sums) -> None:
        if sums.counts != Counts.SLOTS:
            self._jobs["all"] += sums.jobs
            self._jobs[sums.status] += sums.ended
        if sums.counts in (Counts.ALL, Counts.WORK):
            # All that a failed job held was lost, also in the attempt that it ended with.
            is_failed = sums.status == JobStatus.FAILED
            lost = sums.core_seconds - sums.evicted_core_seconds if is_failed else sums.failed_core_seconds
            self._amounts["failed"] += lost
            self._amounts["evicted"] += sums.evicted_core_seconds
        if sums.counts in (Counts.ALL, Counts.SLOTS):
            self._add_slots(sums)

    def _add_slots(self, sums: Sums) -> None:
        amounts = self._amounts
        self._jobs["ran"] += sums.ran
        self._jobs["waited"] += sums.waited
        amounts["queue"] += sums.queue_seconds
        amounts["run"] += sums.seconds
        amounts["held"] += sums.core_seconds
        amounts["cpu"] += sums.cpu_seconds
        amounts["gpu"] += sums.gpu_seconds
        amounts["requested"] += sums.requested_byte_seconds
        amounts["used"] += sums.used_byte_seconds
        for figure, flags in _LACKS.items():
            if sums.flags & flags:
                self._lacking[figure] += sums.ran
        if sums.flags & RunFlags.NO_WAIT:
            self._lacking["queue"] += sums.jobs
        if not sums.flags & (_LACKS["held"] | _LACKS["cpu"]):
            amounts["comparable held"] += sums.core_seconds
            amounts["comparable cpu"] += sums.cpu_seconds
        if not sums.flags & (_LACKS["requested"] | _LACKS["used"]):
            amounts["comparable requested"] += sums.requested_byte_seconds
            amounts["comparable used"] += sums.used_byte_seconds

    def row(self, name: str | None) -> TotalsRow:
        jobs, lacking, amounts = self._jobs, self._lacking, self._amounts
        is_wait_known = jobs["waited"] or not lacking["queue"]
        return TotalsRow(
            name=name,
            jobs=jobs["all"],
            completed=jobs[JobStatus.COMPLETED],
            failed=jobs[JobStatus.FAILED],
            removed=jobs[JobStatus.REMOVED],
            run_hours=self._figure("run", "run"),
            core_hours_held=self._figure("held", "held"),
            core_hours_used=self._figure("cpu", "cpu"),
            cpu_efficiency=_ratio(amounts["comparable cpu"], amounts["comparable held"]),
            gpu_hours=self._figure("gpu", "held"),
            gib_hours_requested=self._figure("requested", "requested", _GIB_HOUR),
            gib_hours_used=self._figure("used", "used", _GIB_HOUR),
            memory_efficiency=_ratio(amounts["comparable used"], amounts["comparable requested"]),
            core_hours_failed=self._figure("failed", "held"),
            core_hours_evicted=self._figure("evicted", "held"),
            queue_hours=_rounded(amounts["queue"] / _HOUR) if is_wait_known else None,
            mean_queue_seconds=_ratio(amounts["queue"], jobs["waited"]),
            jobs_lacking_run_hours=lacking["run"],
            jobs_lacking_core_hours_held=lacking["held"],
            jobs_lacking_core_hours_used=lacking["cpu"],
            jobs_lacking_gib_hours_requested=lacking["requested"],
            jobs_lacking_gib_hours_used=lacking["used"],
            jobs_lacking_queue_hours=lacking["queue"],
        )

    def _figure(self, amount: str, needs: str, unit: int = _HOUR) -> float | None:
        """Returns an amount in this unit, or None if no job that ran has the figure that it `needs`."""
        value = _rounded(self._amounts[amount] / unit)
        return None if not value and 0 < self._jobs["ran"] == self._lacking[needs] else value


def _ratio(part: float, whole: float) -> float | None:
    return _rounded(part / whole) if whole > 0 else None


def _rounded(value: float) -> float:
    """Drops what is left of a sum from which as much was taken off as was added."""
    return max(0.0, round(value, 6))
