"""The form that a job has inside the state machine and the store. Its times are seconds since the epoch.

These records are stored as arrays, so the order of their fields is part of the store's format.
Add a new field at the end, with a default.
"""

from msgspec import Struct, field

from monitor.model.evidence import FailedStart, Hold, ScriptEnd
from monitor.model.ids import ClusterId
from monitor.model.observations import AccountedRun, Observation
from monitor.model.problems import Diagnosis
from monitor.model.status import Cause, JobStatus, RerunBy

# A time, and the bytes of memory and of disk that a running job was using then.
UsageSample = tuple[float, int | None, int | None]


class SeenEvents(Struct, array_like=True, gc=False):
    """How far a job's log events go: the latest second that has one, and the event codes in that second, in order."""

    second: int = 0
    codes: tuple[int, ...] = ()
    # How many events have said that the job began to execute.
    starts: int = 0
    # Events before this second were already in the file when a poll gave the job its status, so they are outdated.
    outdated_before: int = 0


class PendingEviction(Struct, array_like=True, gc=False):
    """An eviction that has not been reported yet, because a hold or a removal may still turn out to be its cause."""

    evidence: Observation
    file: int
    backfill: bool


class TrackedAttempt(Struct, array_like=True, gc=False):
    """One stay of a job on a slot. The fields mean what those of the public `Attempt` do."""

    started_at: float
    host: str | None = None
    ended_at: float | None = None
    cause: Cause | None = None
    cpu_seconds: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    # The cores, GPUs and bytes of memory that it had asked for, if the job's request has changed since.
    request: tuple[int | None, int | None, int | None] | None = None


class SampledUse(Struct, array_like=True, frozen=True, gc=False):
    """What a job's own samples add up to. The figures mean what those of the public `Usage` do."""

    # How many samples there have been, and the time of the latest.
    count: int
    until: float
    memory_bytes: int | None
    cpu_seconds: int | None
    average_gpus: float | None
    # The names of the figures that may be too low, as the samples are partial or few.
    lower_bounds: tuple[str, ...]


class IdleSpan(Struct, array_like=True, frozen=True, gc=False):
    """A time throughout which a job was measured not to use its CPU, or its GPUs. It ends at the latest measurement."""

    since: float
    until: float
    # When it was last seen to use them, or 0.
    busy_at: float


class TrackedJob(Struct, array_like=True, eq=False, gc=False):
    """One submission of a job id: what the public `Job` says of it, and what the rules must remember besides."""

    # Many jobs share these first fields, so the store keeps them apart from the packed record.
    source: str
    # It is `UNMATERIALIZED` until the first transition.
    status: JobStatus
    owner: str | None
    batch: str | None
    dag: str | None
    log: str | None
    # The path of every log that has an event of this job.
    seen_in_logs: tuple[str, ...]
    # The store's key for the job, and where the store has counted it. Both are None until it is first stored.
    row: int | None
    counted_in: tuple[int, int, ClusterId] | None

    # The packed record starts here, with the rest of the public record.
    id: str
    submission: str
    since: float
    # The earliest time that the job is known to have existed. It orders the submissions of one id.
    first_seen_at: float
    activity: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    starts: int = 0
    hosts: tuple[str, ...] = ()
    account: str | None = None
    queue: str | None = None
    node: str | None = None
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    attempts: tuple[TrackedAttempt, ...] = ()
    samples: tuple[UsageSample, ...] = ()
    # What it used.
    wall_seconds: int | None = None
    cpu_seconds: int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    sent_bytes: int | None = None
    received_bytes: int | None = None
    average_gpus: float | None = None
    # What it asked for.
    requested_cpus: int | None = None
    requested_gpus: int | None = None
    requested_memory_bytes: int | None = None
    requested_disk_bytes: int | None = None
    requested_wall_seconds: int | None = None

    # Only the rules use the fields from here on. This one is the time of the latest evidence of any kind.
    last_evidence_at: float = 0
    # The time of the latest evidence for the status, its cause, and whether it is from before anybody watched.
    status_as_of: float = 0
    status_cause: Cause | None = None
    backfill: bool = False
    # The second of each of its submit events. A factory's job can have several.
    submit_seconds: tuple[int, ...] = ()
    # It is 0 if no poll has seen the job.
    first_polled_at: float = 0
    global_id: str | None = None
    scheduler_address: str | None = None
    # How far its events go over all logs together, and in each log file by the file's number.
    applied: SeenEvents = field(default_factory=SeenEvents)
    files: dict[int, SeenEvents] = field(default_factory=dict)
    eviction: PendingEviction | None = None
    status_before_missing: JobStatus | None = None
    # When the current attempt began by its log, and how long the earlier attempts ran by their log.
    running_since: float | None = None
    logged_run_seconds: float = 0
    # Whether the current attempt has had its execute event, so that another one begins a new attempt.
    is_executing: bool = False
    # Whether another submission has had the same id.
    shares_id: bool = False

    # More of the public record. A job that was stored by the first release has none of it.
    command: tuple[str, ...] | None = None
    success_exit_code: int | None = None
    hold_before_removal: Hold | None = None
    failed_starts: tuple[FailedStart, ...] = ()
    failed_start_count: int = 0
    post_script: ScriptEnd | None = None
    step_out_of_memory: bool = False
    requested_nodes: int | None = None
    requested_tasks: int | None = None
    requested_cpus_per_task: int | None = None
    requested_memory_per_node_bytes: int | None = None
    # What `diagnose` made of the job after its latest evidence.
    problem: Diagnosis | None = None
    # By its log: the CPU time of the attempts that were evicted, and how many execute events it had had when it last
    # lost a slot or was held.
    evicted_cpu_seconds: int = 0
    starts_at_last_stop: int = 0
    # Its row of the table that it was submitted from.
    params: dict[str, str] | None = None
    # The labels that its row gives, such as "stdout". A poll may name only a link to that file.
    labels_from_row: tuple[str, ...] = ()
    sampled: SampledUse | None = None
    idle_cpu: IdleSpan | None = None
    idle_gpus: IdleSpan | None = None
    # When the scheduler last measured the running job, and the CPU seconds that it had then.
    reported_cpu: tuple[float, int] | None = None
    # The pack that it is a task or an allocation of.
    pack: str | None = None
    # Only a task has the next three. These are its allocation's number, and that one's job id once it is known.
    allocation_number: int | None = None
    allocation: str | None = None
    # When each of its attempts began by its node's clock, which identifies the attempt in a journal.
    journal_starts: tuple[float, ...] = ()

    # Any job can have these. They are the ids of the tries before and after it, and what made the one after it.
    rerun_of: str | None = None
    rerun_as: str | None = None
    rerun_by: RerunBy | None = None
    try_number: int = 1
    # What the scheduler's history says of its runs, if it has had several. Polls can miss a run, or the end of one.
    accounted_runs: tuple[AccountedRun, ...] = ()

    @property
    def is_task(self) -> bool:
        """Whether it is a row of a pack, which no scheduler knows of."""
        return self.allocation_number is not None

    @property
    def partial_usage(self) -> list[str]:
        """The names of the figures of its use that only its samples give, and that may be too low."""
        names = self.sampled.lower_bounds if self.sampled else ()
        return [name for name in names if getattr(self, name) == getattr(self.sampled, name) is not None]

    @classmethod
    def new(cls, source: str, id: str, submission: str, first_seen_at: float) -> "TrackedJob":
        """Makes a job of which nothing is known yet but its id."""
        return cls(
            source, _NO_STATUS, None, None, None, None, (), None, None, id, submission, first_seen_at, first_seen_at
        )


class Transition(Struct, gc=False):
    """One change of a job's status. The fields mean what those of the public `Event` do."""

    job: TrackedJob
    time: float
    from_: JobStatus | None
    to: JobStatus
    cause: Cause | None
    via: str
    backfill: bool
    reason: str | None
    exit_code: int | None
    signal: int | None
    hold_code: int | None
    owner: str | None
    batch: str | None
    problem: Diagnosis | None = None


_NO_STATUS = JobStatus.UNMATERIALIZED
