"""Totals of use: what `jobtrail report --by` prints. A figure that is known for none of a row's jobs is None."""

from datetime import datetime

from msgspec import Struct, field

from monitor.model.public_record import PublicRecord

GROUPINGS = ("owner", "batch", "host", "source", "day")


class TotalsRow(Struct, PublicRecord, kw_only=True):
    """What the jobs of one owner, batch, host, source or day held and used in the period."""

    # None for the jobs that have no owner, batch or host, and in the row of all jobs. A day is written 2026-12-25.
    name: str | None = None
    # Those that ran, waited for their first start, or ended, and then those that ended in each way.
    jobs: int = 0
    completed: int = 0
    failed: int = 0
    removed: int = 0
    # The time on slots, whatever their size.
    run_hours: float | None = 0
    core_hours_held: float | None = 0
    core_hours_used: float | None = 0
    # Use over the request, of the jobs for which both are known. So is `memory_efficiency`.
    cpu_efficiency: float | None = None
    gpu_hours: float | None = 0
    # Each attempt's request, and its peak, times its length.
    gib_hours_requested: float | None = 0
    gib_hours_used: float | None = 0
    memory_efficiency: float | None = None
    core_hours_failed: float | None = 0
    core_hours_evicted: float | None = 0
    # The time from submission to the first start, in all and for each job that waited.
    queue_hours: float | None = 0
    mean_queue_seconds: float | None = None
    # How many jobs are lacking from each figure, wholly or in part. GPUs and losses lack those that cores held do.
    jobs_lacking_run_hours: int = 0
    jobs_lacking_core_hours_held: int = 0
    jobs_lacking_core_hours_used: int = 0
    jobs_lacking_gib_hours_requested: int = 0
    jobs_lacking_gib_hours_used: int = 0
    jobs_lacking_queue_hours: int = 0


class Totals(Struct, PublicRecord, kw_only=True):
    """What the selected jobs held and used in a period."""

    # One of `GROUPINGS`, or None if there is only the total.
    by: str | None
    # The period, which includes its start and not its end. None is no limit.
    from_: datetime | None = field(name="from")
    to: datetime | None
    # Days are in their order, and any other rows from the most core-hours held.
    rows: list[TotalsRow]
    # A job that is in several rows is one job here.
    total: TotalsRow
    # Why jobs of the period may be lacking altogether.
    warnings: list[str]
