"""What the engine and a back end's controller tell each other about the allocations of a pack."""

from collections.abc import Sequence
from typing import NamedTuple

from monitor.model.records import Job


class PackSupport(NamedTuple):
    """What a scheduler does by itself for a pack. The daemon does the rest."""

    # Whether allocations can be submitted that wait for others.
    has_dependencies: bool
    # Whether `max_running` caps the allocations of one submit.
    has_throttle: bool
    # Whether the runner has to start each task in the pack's image, as the allocation does not run in it.
    runner_uses_image: bool = True


class NewAllocations(NamedTuple):
    """The allocations that one submit is to make. The job for row N of the submit is that of `numbers[N]`."""

    # The pack's folder. It has the runner, the file of removals and each list of tasks before the submit is run.
    folder: str
    numbers: Sequence[int]
    # The ids of the jobs and clusters that must end first. Some schedulers can wait only for them to succeed.
    after: Sequence[str] = ()


class SubmittedAllocation(NamedTuple):
    """An allocation that has been submitted."""

    job: Job
    number: int
    # The pack's folder, and the one that its tasks work in.
    folder: str
    workdir: str
