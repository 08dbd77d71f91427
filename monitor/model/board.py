"""The board: the table of progress that `jobtrail watch` draws, and a line of its JSON."""

from datetime import datetime

from msgspec import Struct, field

from monitor.model.packs import PackProgress
from monitor.model.public_record import PublicRecord
from monitor.model.report import CauseSummary


class BoardRow(Struct, PublicRecord, kw_only=True):
    """The progress of one batch, cluster, DAG or owner."""

    name: str | None
    total: int
    counts: dict[str, int]
    # The latest change of status among its jobs.
    changed_at: datetime | None
    ends_per_hour: float | None = None
    seconds_left: int | None = None
    # The status of a DAG's DAGMan job.
    dagman: str | None = None
    # Whether any of its jobs, or its DAGMan job, has yet to end.
    is_active: bool = True
    # When the job that has been running the longest began to.
    running_since: datetime | None = None
    # How many of its jobs a policy may be about to retry.
    undecided: int = 0


class Board(Struct, PublicRecord, kw_only=True):
    """The progress of the selected jobs at one moment."""

    # What a row is: "batch", "cluster", "dag" or "owner".
    by: str = "batch"
    counts: dict[str, int] = field(default_factory=dict)
    # How many job factories may still make jobs.
    open_factories: int = 0
    # The active ones by name, and then the others from the latest to change.
    rows: list[BoardRow] = field(default_factory=list)
    # The jobs that are held now, and those that have failed, by cause. The commonest comes first.
    holds: dict[str, int] = field(default_factory=dict)
    failures: dict[str, int] = field(default_factory=dict)
    # The commonest problems, with their advice, of the jobs that are "held", "waiting", "failed" and "removed".
    problems: dict[str, list[CauseSummary]] = field(default_factory=dict)
    # Why this may be out of date or incomplete.
    warnings: list[str] = field(default_factory=list)
    # Whether every job has ended, with no more to come.
    is_over: bool = False
    # The moment that the selector's `since` was taken to mean.
    since: datetime | None = None
    # The packs that have tasks left.
    packs: list[PackProgress] = field(default_factory=list)
