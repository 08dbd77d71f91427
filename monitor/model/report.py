"""The records that make up the answer of `jobtrail report`. A figure that no job gives is None."""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType, field

from monitor.model.dags import DagResult
from monitor.model.packs import PackReport
from monitor.model.public_record import PublicRecord
from monitor.model.records import Request

# A whole number stays one in JSON, as a count of bytes should.
Number = int | float


class Distribution(Struct, PublicRecord, kw_only=True):
    """The spread of one figure over some jobs. Each percentile is some job's own figure."""

    # How many jobs gave one.
    jobs: int
    min: Number
    p50: Number
    p90: Number
    p99: Number
    max: Number
    total: Number


class ResourceUse(Struct, PublicRecord, kw_only=True):
    """How much of one resource some jobs used, how much they requested, and what to request next time."""

    used: Distribution | None
    requested: Distribution | None
    # The median of use over request.
    share: float | None
    # Jobs that used more than they asked for, or were stopped for it.
    over: int
    # As the flag of `submit` takes it, so it is for each "node" or "task" if `suggested_for` says so.
    suggested: int | None
    suggested_for: str | None = None


class Resources(Struct, PublicRecord, kw_only=True):
    """The use of each resource that a job can request."""

    cpus: ResourceUse
    memory_bytes: ResourceUse
    disk_bytes: ResourceUse
    gpus: ResourceUse
    wall_seconds: ResourceUse


class CauseSummary(Struct, PublicRecord, kw_only=True):
    """Failures, holds, removals or failed starts with one cause."""

    cause: str
    count: int
    # Fewer than `count` if a job was held again.
    jobs: int
    # How many are in that status now.
    current: int
    # The commonest first. What happened in the queue has no host.
    hosts: dict[str, int]
    example: str
    # The next four are as in `Problem`, for the jobs that have it now. The command reaches those jobs and no others.
    advice: str | None
    kind: str | None = None
    advice_command: str | None = None
    next_request: Request | None = None
    # Only for the daemon's own user: the line of stderr that the jobs share, and the command of the example.
    stderr_line: str | None = None
    command: list[str] | None = None
    # The example's name in its DAG.
    node: str | None = None


class ParamCondition(Struct, PublicRecord, frozen=True):
    """What a job's value in one column of its table must be, such as mass, = and 900."""

    column: str
    # "=" compares text. ">=" and "<=" compare numbers.
    operator: str
    value: str


class ParamFailures(Struct, PublicRecord, kw_only=True):
    """The jobs whose parameters meet some conditions, among which far more have failed than among the others."""

    conditions: list[ParamCondition]
    # Those that have a result: they succeeded, or they failed, are held or were removed for a problem.
    jobs: int = 0
    # Those with a problem, and how many of these are held.
    failed: int = 0
    held: int = 0
    causes: dict[str, int] = field(default_factory=dict)
    # If only one cause goes with the conditions, `failed` and `other_failed` count only that one.
    only_cause: str | None = None
    # Those that have yet to end, or that a person held or removed.
    without_result: int = 0
    # The jobs with these columns and a result that meet the conditions of none of the report's entries.
    other_jobs: int = 0
    other_failed: int = 0


class CommandSummary(Struct, PublicRecord, kw_only=True):
    """The jobs that ran one program."""

    # That of the first of them, with its arguments.
    command: list[str] | None
    jobs: int


class HostSummary(Struct, PublicRecord, kw_only=True):
    """How many attempts ran on one host, and how they ended."""

    host: str
    attempts: int = 0
    completed: int = 0
    failed: int = 0
    held: int = 0
    evicted: int = 0


class LostTime(Struct, PublicRecord, kw_only=True):
    """Attempts that were cut short for one cause."""

    cause: str
    attempts: int = 0
    seconds: Number = 0
    # Attempts whose end nothing recorded, so that `seconds` lacks them.
    unmeasured: int = 0


class BatchReport(Struct, PublicRecord, kw_only=True):
    """The outcomes and the use of the jobs with one batch name."""

    name: str | None
    total: int
    counts: dict[str, int]
    resources: Resources
    # The tasks of each pack are apart from the rest of their batch. Their request is that of the flags --task-*.
    pack: str | None = None


class Timeline(Struct, PublicRecord, kw_only=True):
    """How many jobs were in each status at each of `times`."""

    times: list[datetime]
    counts: dict[str, list[int]]


class MemoryBar(Struct, PublicRecord, kw_only=True):
    """Some jobs that are neighbours by memory request and use, given as the one among them that used the most."""

    jobs: int
    requested_bytes: int | None
    used_bytes: int


class UsePoint(Struct, array_like=True):
    """What a job was using so many seconds after its last attempt began."""

    seconds: float
    cpu_cores: float | None
    memory_bytes: int | None
    busy_gpus: float | None


class JobSeries(Struct, PublicRecord, kw_only=True):
    """One sampled job's use over its last attempt that has samples."""

    job: str
    status: str
    request: Request
    # Whether one of its samples may have missed a part of the job.
    partial: bool
    points: list[UsePoint]


class PlotData(Struct, PublicRecord, kw_only=True):
    """What the plots of a report's page need besides its timeline. Its size does not grow with the number of jobs."""

    # For "completed" and "failed": pairs of a run time, to three significant digits, and how many jobs had it.
    run_seconds: dict[str, list[tuple[float, int]]]
    memory: list[MemoryBar]
    # How many jobs have samples, and the series of a few of them.
    sampled_jobs: int = 0
    series: list[JobSeries] = field(default_factory=list)


class Report(Struct, PublicRecord, kw_only=True):
    """The outcomes, causes, times and use of some jobs."""

    total: int
    counts: dict[str, int]
    # The first and the last that is known of any job. A running job counts up to the present.
    began_at: datetime | None
    changed_at: datetime | None
    # The status of each selected DAG's DAGMan job, which is its result.
    dags: dict[str, str]
    failures: list[CauseSummary]
    holds: list[CauseSummary]
    removals: list[CauseSummary]
    # Those with the most trouble first.
    hosts: list[HostSummary]
    queue_seconds: Distribution | None
    run_seconds: Distribution | None
    # Over all attempts, with those that are under way.
    slot_seconds: Number
    lost: list[LostTime]
    resources: Resources
    # The largest first.
    batches: list[BatchReport]
    timeline: Timeline
    # The problems of jobs that have yet to start, and the starts that failed, also of jobs that ran later.
    waiting: list[CauseSummary] = field(default_factory=list)
    failed_starts: list[CauseSummary] = field(default_factory=list)
    # How long the attempts that are under way have lasted so far.
    running_seconds: Distribution | None = None
    # Empty for all but the daemon's own user.
    commands: list[CommandSummary] = field(default_factory=list)
    # For up to 20 DAGs. Those that succeeded come last.
    dag_results: list[DagResult] = field(default_factory=list)
    # Empty for all but the daemon's own user.
    param_failures: list[ParamFailures] = field(default_factory=list)
    # The allocations of the selected tasks, which are in none of the figures above.
    packs: list[PackReport] = field(default_factory=list)
    # Only when it is asked for.
    plots: PlotData | UnsetType = UNSET
