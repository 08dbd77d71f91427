"""What a wait tells its client: progress while it lasts, and a result at its end."""

from msgspec import Struct, field

from monitor.model.records import Job

# A wait that looks over when its time is up gets at most this much longer to make sure. That covers the shortest gap
# between two polls, and the poll itself.
CONFIRM_SECONDS = 15


class WaitResult(Struct, kw_only=True):
    """How a wait ended. This is the JSON answer of `/v1/wait`."""

    # None if the time ran out first.
    success: bool | None
    # The awaited jobs, by status.
    counts: dict[str, int]
    # The first few jobs that made it fail, or the one job that ended a wait for any, and how many more there are.
    jobs: list[Job] = field(default_factory=list)
    more_jobs: int = 0
    # The sources that the awaited jobs are on.
    sources: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class WaitCheckpoint(Struct, kw_only=True):
    """What a wait has settled so far. A client gives it back to go on with the same wait after the daemon restarts."""

    # The store, and the last of its events that `jobs` takes account of.
    store_id: str
    seq: int
    # The selector's ids and DAGs, each with its source once that is known, and whether all have matched a job.
    ids: list[str]
    dags: list[str]
    are_ids_matched: bool
    # For each "source/job/submission", its status and whether it has been in the awaited status.
    # The daemon sends only the entries that have changed, and takes all of them back.
    jobs: dict[str, tuple[str, bool]]


class WaitUpdate(Struct, kw_only=True, omit_defaults=True):
    """One message in a wait's stream. The last has the `result`."""

    counts: dict[str, int] | None = None
    # Those of the packs that have awaited tasks left, by status.
    allocations: dict[str, int] | None = None
    checkpoint: WaitCheckpoint | None = None
    warning: str | None = None
    # One page of the awaited jobs' records, just before the result, if they were asked for.
    jobs: list[Job] | None = None
    result: WaitResult | None = None
