"""A job together with what the rules must remember about it. This is stored: give a new field a default."""

from msgspec import Struct, field

from monitor.model.observations import Observation
from monitor.model.records import Job, Sample
from monitor.model.status import Cause, JobStatus
from monitor.rules.jobs.table import UNMATERIALIZED


class SeenEvents(Struct, array_like=True, gc=False):
    """How far a job's log events go: the latest second, and the codes seen in it, in order."""

    second: int = 0
    codes: list[int] = field(default_factory=list)
    starts: int = 0
    # Events before this second were in the file when a poll gave the job its status, without the file being read.
    polled_over: int = 0


class PendingEviction(Struct, gc=False):
    """An eviction that a hold or a removal may still explain."""

    evidence: Observation
    file: int
    backfill: bool


_STORED_NAMES = {"first_seen_at": "born", "last_evidence_at": "heard", "first_polled_at": "polled"}


class TrackingState(Struct, omit_defaults=True, gc=False, rename=_STORED_NAMES):
    # The earliest time that the job is known to have existed. Orders the submissions of one id.
    first_seen_at: float
    # The time of the latest evidence of any kind.
    last_evidence_at: float = 0
    # The time of the latest evidence for the status, and what kind that was.
    as_of: float = 0
    cause: Cause | None = None
    backfill: bool = False
    # The second of its submit event. A factory's job can have several.
    announced: tuple[int, ...] = ()
    # When a poll first saw it.
    first_polled_at: float = 0
    global_id: str | None = None
    scheduler_address: str | None = None
    # Over all logs, and for each.
    applied: SeenEvents = field(default_factory=SeenEvents)
    files: dict[int, SeenEvents] = field(default_factory=dict)
    eviction: PendingEviction | None = None
    before_missing: JobStatus | None = None
    running_since: float | None = None
    run_seconds: float = 0
    # Whether the current attempt has had its start event, so that another one is a new attempt.
    executing: bool = False
    samples: list[Sample] = field(default_factory=list)


class TrackedJob(Struct, eq=False, gc=False):
    job: Job
    tracking: TrackingState
    # The store's key.
    row: int | None = None

    @property
    def status(self) -> JobStatus | None:
        """None until the first transition: a record exists before that, but nobody hears of it."""
        return None if self.job.status is UNMATERIALIZED else self.job.status
