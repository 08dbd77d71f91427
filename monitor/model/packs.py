"""What clients are told of packs, and how to tell a task from an allocation."""

from datetime import datetime

from msgspec import Struct, field

from monitor.model.public_record import PublicRecord
from monitor.model.records import Event, Job, Request


def is_task(record: Job | Event) -> bool:
    """Returns whether this is a pack's task, or an event about one."""
    return bool(record.pack and record.job and record.job.startswith(f"{record.pack}."))


def is_allocation(record: Job | Event) -> bool:
    """Returns whether this is a pack's allocation, or an event about one."""
    return bool(record.pack and record.job) and not is_task(record)


class PackProgress(Struct, PublicRecord, kw_only=True):
    """The allocations of a pack that has tasks left."""

    source: str
    pack: str
    # Those that the scheduler has had, by status.
    allocations: dict[str, int]
    # Sentences on what keeps tasks waiting until something is mended: holds, and submits that fail.
    obstacles: list[str] = field(default_factory=list)
    # A sentence while no allocation runs and some wait in the queue.
    queue_note: str | None = None

    @property
    def notes(self) -> list[str]:
        """All that there is to say on why its tasks wait."""
        return [*self.obstacles, *filter(None, [self.queue_note])]


class AllocationDetails(Struct, PublicRecord, kw_only=True):
    """One of a pack's allocations."""

    number: int
    # How many tasks it was given.
    tasks: int
    # The numbers of the allocations that its tasks were in before.
    replaces: list[int]
    # These are None until the scheduler has it.
    job: str | None = None
    status: str | None = None
    host: str | None = None
    detail: str | None = None


class PackDetails(Struct, PublicRecord, kw_only=True):
    """A pack with its allocations."""

    source: str
    pack: str
    # Its tasks, by status.
    counts: dict[str, int]
    command: list[str] | None
    owner: str
    batch: str | None
    submitted_at: datetime
    workdir: str
    # Where the allocations' journals and the tasks' output are.
    folder: str
    # How many tasks run at once in an allocation.
    concurrency: int
    allocation_request: Request
    task_request: Request
    allocations: list[AllocationDetails]
    # Whether an allocation that has a `--post-run` command is still running.
    awaits_post_run: bool
    # Whether it has unended tasks, and all of them wait for allocations that are missing.
    is_stalled: bool
    # Sentences on why its tasks wait.
    notes: list[str]


class PackReport(Struct, PublicRecord, kw_only=True):
    """The allocations of a pack that a report has tasks of."""

    source: str
    pack: str
    allocations: dict[str, int]
    # How many of them took over the tasks of others.
    replacements: int
    # The cores of the allocations, times how long they were held.
    core_seconds: float
    # The share of their places for tasks, over that time, in which a task ran. None unless all tasks are selected.
    filled: float | None
    # Sentences on why its tasks wait.
    notes: list[str] = field(default_factory=list)
