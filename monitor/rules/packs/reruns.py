"""Works out the tasks and the request of the pack that runs some of another pack's tasks again."""

import math
from array import array
from collections.abc import Collection, Sequence

from monitor.model.control import JobDescription
from monitor.model.pack_plan import PackTasks
from monitor.model.records import Request
from monitor.rules.packs.allocation_size import RUNNER_BYTES, SPARE_SECONDS

# For a field of `Request`: the field of a description that has each task's own figure.
_TASK_FIELDS = {"cpus": "task_cpus", "memory_bytes": "task_memory_bytes", "wall_seconds": "task_time_seconds"}


def current_request(pack: JobDescription) -> Request:
    """Returns what limits a pack's tasks: each task's own figure where there is one, and else the allocation's."""
    return Request(**{name: getattr(pack, _limiting_field(pack, name)) for name in Request.__struct_fields__})


def changes_for(pack: JobDescription, concurrency: int, requests: Collection[Request]) -> dict[str, int]:
    """Returns the fields to change in a pack's description so that its tasks get the largest of these requests.

    An allocation grows only as far as one task needs, as a larger one may fit no node. Fewer tasks run at once instead.
    """
    changes = {}
    for name in Request.__struct_fields__:
        if figures := [figure for each in requests if (figure := getattr(each, name)) is not None]:
            # Tasks with no limit of their own get more by sharing a larger allocation.
            is_above_allocation = max(figures) > (getattr(pack, name) or math.inf)
            field = _limiting_field(pack, name) if is_above_allocation else _TASK_FIELDS.get(name, name)
            changes[field] = max(figures)
    for name, spare in (("cpus", 0), ("memory_bytes", RUNNER_BYTES), ("wall_seconds", SPARE_SECONDS)):
        if (each_task := changes.get(_TASK_FIELDS[name])) and (whole := getattr(pack, name)):
            changes[name] = max(whole, each_task + spare)
            if name != "wall_seconds":
                concurrency = changes["concurrency"] = min(concurrency, (changes[name] - spare) // each_task)
    return changes


def some_tasks(tasks: PackTasks, rows: Sequence[int]) -> PackTasks:
    """Returns these rows as the tasks of a pack of their own. They wait only for the blockers that are among them."""
    new_rows = {row: new for new, row in enumerate(rows)}
    blockers, starts = array("i"), array("i", [0])
    for row in rows:
        blockers.extend(new_rows[blocker] for blocker in tasks.blockers(row) if blocker in new_rows)
        starts.append(len(blockers))
    estimates = array("d", (tasks.estimates[row] for row in rows)) if tasks.estimates else ()
    return PackTasks(
        count=len(rows), estimates=estimates, blocker_rows=blockers, blocker_starts=starts if blockers else ()
    )


def _limiting_field(pack: JobDescription, name: str) -> str:
    return _TASK_FIELDS[name] if name in _TASK_FIELDS and getattr(pack, _TASK_FIELDS[name]) else name
