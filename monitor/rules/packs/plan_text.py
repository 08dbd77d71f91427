"""Describes a pack's plan in a few lines, however large it is."""

from collections.abc import Iterator, Sequence

from monitor.model.pack_plan import PackPlan, PlannedAllocation
from monitor.model.times import exact_duration
from monitor.rules.advice.sizing import spell

_ALLOCATIONS_SHOWN = 12
_RANGES_SHOWN = 4


def plan_text(plan: PackPlan) -> str:
    """Returns what a dry run shows of a plan. Its first line sums it up."""
    allocations = [(allocation, group.after) for group in plan.groups for allocation in group.allocations]
    tasks = sum(len(allocation.rows) for allocation, _ in allocations)
    lines = [f"{_counted(tasks, 'task')} in {_counted(len(allocations), 'allocation')}.", *_settings(plan)]
    left_out = len(allocations) - _ALLOCATIONS_SHOWN
    if left_out > 1:
        del allocations[_ALLOCATIONS_SHOWN - 2 : -2]
    rows = [f"  {_allocation_line(allocation, after)}" for allocation, after in allocations]
    if left_out > 1:
        rows.insert(-2, f"  ... and {left_out:,} more ...")
    return "\n".join([*lines, *rows, ""])


def _settings(plan: PackPlan) -> Iterator[str]:
    asked = plan.description
    request = _resources(asked.cpus, asked.memory_bytes, asked.wall_seconds)
    asks = f"asks for {request}, and " if request else ""
    yield f"Each allocation {asks}runs {_counted(plan.concurrency, 'task')} at a time."
    if each_task := _resources(asked.task_cpus, asked.task_memory_bytes, asked.task_time_seconds):
        yield f"Each task has {each_task}."
    if asked.max_running:
        yield f"At most {_counted(asked.max_running, 'allocation')} will run at a time."


def _resources(cpus: int | None, memory_bytes: int | None, seconds: int | None) -> str:
    parts = [
        _counted(cpus, "core") if cpus else "",
        f"{spell('memory_bytes', memory_bytes)} of memory" if memory_bytes else "",
        f"a time limit of {exact_duration(seconds)}" if seconds else "",
    ]
    return " and ".join(", ".join(filter(None, parts)).rsplit(", ", 1))


def _allocation_line(allocation: PlannedAllocation, after: Sequence[int]) -> str:
    rows = allocation.rows
    parts = [f"Allocation {allocation.number}: {_counted(len(rows), 'task')} ({_ranges(sorted(rows))})"]
    if allocation.seconds is not None:
        parts.append(f"about {exact_duration(allocation.seconds)}")
    if after:
        parts.append(f"after allocation{'s' * (len(after) > 1)} {_ranges(after)}")
    return ", ".join(parts)


def _ranges(numbers: Sequence[int]) -> str:
    """Writes ascending numbers as in "0-499, 512", and only the first few such ranges."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and number == ranges[-1][1] + 1:
            ranges[-1][1] = number
        elif len(ranges) > _RANGES_SHOWN:
            break
        else:
            ranges.append([number, number])
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:_RANGES_SHOWN]]
    return ", ".join(texts + ["..."] * (len(ranges) > _RANGES_SHOWN))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
