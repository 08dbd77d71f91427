"""One line of a scheduler's queue or history, and the rules that tell apart jobs which have had the same id."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self, TypeVar

from msgspec import Struct, field

from monitor.model.observations import Observation
from monitor.model.records import Job, Request
from monitor.model.status import FINAL, Cause, JobStatus


class JobRecord(Struct, kw_only=True, gc=False):
    """One run of a job, or its wait for one, as the queue or the history lists it. Times are by the host's clock."""

    job: str
    # The scheduler's own word for the state, and the status that it means. With no status the job is left as it is.
    state: str
    status: JobStatus | None
    # A scheduler may set this anew when it requeues the job.
    submitted: int
    started: int | None = None
    ended: int | None = None
    reason: str | None = None
    # Set while the job is on its way off its nodes.
    activity: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    # How often the job had been requeued before this run. None if the scheduler does not say.
    restarts: int | None = 0
    nodes: list[str] = field(default_factory=list)
    request: Request = Request()
    # Text fields of `Job`, such as `owner`, `batch` and `stdout`. A job with no `owner` is nobody's to watch.
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        """Whether the record shows the job's end."""
        return self.status in FINAL

    @property
    def settled_status(self) -> JobStatus | None:
        """The status, or None while the job is leaving its nodes, when it may either end or be requeued."""
        return None if self.activity else self.status

    @property
    def hides_suspension(self) -> bool:
        """Whether the scheduler shows this state for a running job and for a suspended one alike."""
        return False

    def is_of(self, job: Job) -> bool:
        """Returns whether this record from the queue is of that job, and not of a later one with the same id."""
        return bool(self.restarts) or self.submitted <= submit_time(job)

    def continues(self, earlier: Self) -> bool:
        """Returns whether this is a later run of the job that the earlier record is of."""
        return (self.restarts or 0) > (earlier.restarts or 0)

    def adds_nothing_to(self, job: Job) -> bool:
        """Returns whether a poll may skip this record, as the job is already just so. It only saves time."""
        return False


RecordT = TypeVar("RecordT", bound=JobRecord)
# For each id, the jobs that have had it, and for each of those its runs. Both lists are oldest first.
History = dict[str, list[list[RecordT]]]


def group_runs(records: Iterable[RecordT]) -> History[RecordT]:
    """Sorts a history's records into jobs. Those with one submit time keep the order that they were given in."""
    history: History[RecordT] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.submitted):
        jobs = history[record.job]
        previous = jobs[-1][-1] if jobs else None
        if previous and previous.submitted == record.submitted and previous.started is None:
            # The record of a waiting array can go on naming a task that has left it.
            jobs[-1][-1] = record
        elif previous and record.continues(previous):
            jobs[-1].append(record)
        else:
            jobs.append([record])
    return dict(history)


def observe_record(record: JobRecord, runs: Sequence[JobRecord], via: str, now: int) -> Observation | None:
    """Turns a record into an observation, or returns None if it has no status. `runs` is the job's history."""
    if record.status is None:
        return None
    restarts = len(runs[1:]) if record.restarts is None else record.restarts
    observation = Observation(
        job=record.job,
        time=record.submitted,
        via=via,
        cause=Cause.OBSERVED,
        status=record.status,
        reason=record.reason,
        activity=record.activity,
        request=record.request,
        labels=record.labels,
        submitted=record.submitted,
        starts=restarts,
    )
    # After a requeue nothing but its times tells a job from another with its id.
    if record.restarts == 0 and len(runs) < 2:
        observation.global_id = global_id(record.job, record.submitted)
    if record.started and (record.is_over or record.status in (JobStatus.RUNNING, JobStatus.SUSPENDED)):
        observation.time = observation.started = record.started
        observation.host = record.nodes[0] if record.nodes else None
        observation.hosts = [node for run in (*runs, record) for node in run.nodes]
        observation.starts = restarts + 1
    if record.is_over:
        observation.time = record.ended or now
        observation.exit_code, observation.signal = record.exit_code, record.signal
    return observation


def global_id(job: str, submitted: int) -> str:
    """Returns a name for a job that no other job with its id has."""
    return f"{job}@{submitted}"


def submit_time(job: Job) -> int:
    """Returns when a known job was submitted, in seconds since the epoch."""
    return int((job.submitted_at or job.since).timestamp())
