"""Works out how many tasks run at once in an allocation, and what it asks for where no flag says."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from monitor.model.control import FullDescription
from monitor.model.times import exact_duration
from monitor.rules.advice.sizing import spell

# What an allocation needs beyond its tasks' memory.
RUNNER_BYTES = 64 * 1024**2
# An allocation gets this much time beyond its estimate: a share of that, and at least some minutes.
_SPARE_SHARE = 0.25
SPARE_SECONDS = 300


def concurrency(description: FullDescription) -> int:
    """Returns how many tasks may run at once: those asked for, or else all that fit the cores or GPUs, and memory."""
    if description.concurrency:
        return description.concurrency
    if description.gpus and not description.task_cpus:
        most = description.gpus
    else:
        most = (description.cpus or 1) // (description.task_cpus or 1)
    memory, task_memory = description.memory_bytes, description.task_memory_bytes
    return max(1, min(most, memory // task_memory) if memory and task_memory else most)


def with_request(description: FullDescription, at_once: int, longest_seconds: float) -> FullDescription:
    """Fills in the cores, memory and time that were not given for an allocation, from those of its tasks."""
    needs = {}
    if description.task_cpus:
        needs["cpus"] = description.task_cpus * at_once
    if description.task_memory_bytes:
        needs["memory_bytes"] = description.task_memory_bytes * at_once + RUNNER_BYTES
    if planned := description.pack_time_seconds or longest_seconds:
        seconds = max(planned, description.task_time_seconds or 0)
        needs["wall_seconds"] = 60 * math.ceil((seconds + max(seconds * _SPARE_SHARE, SPARE_SECONDS)) / 60)
    needs = {name: value for name, value in needs.items() if getattr(description, name) is None}
    return replace(description, given=replace(description.given, **needs), **needs)


def warnings(description: FullDescription, at_once: int, longest_seconds: float) -> Iterator[str]:
    """Yields a sentence for each way in which the tasks together may outgrow an allocation."""
    if description.wall_seconds and longest_seconds > description.wall_seconds:
        yield (
            f"An allocation's tasks are estimated to take {exact_duration(longest_seconds)}, which is over --time "
            f"{exact_duration(description.wall_seconds)}. Those that are left will need another allocation."
        )
    memory, task_memory = description.memory_bytes, description.task_memory_bytes
    if memory and task_memory and task_memory * at_once > memory:
        yield (
            f"{at_once:,} tasks at once with --task-memory {spell('memory_bytes', task_memory)} can use more than "
            f"--memory {spell('memory_bytes', memory)}, which would end their whole allocation."
        )
