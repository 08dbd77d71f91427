"""Refuses the flags of a pack that contradict each other, and picks the defaults that apply to a submission."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from monitor.model.control import PACK_FIELDS, FullDescription, JobDescription, flag_name
from monitor.model.errors import UsageError
from monitor.model.times import exact_duration
from monitor.rules.advice.sizing import spell

# Each field, with that of the allocation which it must fit in, and how to write their values.
_MUST_FIT: list[tuple[str, str, Callable[[int], str]]] = [
    ("task_cpus", "cpus", str),
    ("task_memory_bytes", "memory_bytes", partial(spell, "memory_bytes")),
    ("task_time_seconds", "wall_seconds", exact_duration),
    ("pack_time_seconds", "wall_seconds", exact_duration),
]
_RANK_FIELDS = ("min_nodes", "tasks", "tasks_per_core", "tasks_per_socket", "launcher")


def applicable_defaults(given: JobDescription, defaults: JobDescription) -> JobDescription:
    """Leaves out a pack's defaults for what is no pack, and for a pack those that one of its flags would not fit."""
    if not given.is_pack:
        return replace(defaults, **dict.fromkeys(PACK_FIELDS))
    unfit = ["nodes", *_RANK_FIELDS]
    for part, whole, _ in _MUST_FIT:
        if _exceeds(getattr(given, part), getattr(defaults, whole)):
            unfit.append(whole)
        if _exceeds(getattr(defaults, part), getattr(given, whole)):
            unfit.append(part)
    options = {name: value for name, value in defaults.options.items() if not _is_about_ranks(name)}
    return replace(defaults, options=options, **dict.fromkeys(unfit))


def check_pack_flags(description: FullDescription) -> None:
    """Raises UsageError for a flag that needs a pack and has none, or that can't go with the pack's other flags."""
    if not description.is_pack:
        if given := [name for name in PACK_FIELDS if getattr(description, name)]:
            raise UsageError(f"{flag_name(given[0])} is for the tasks of a pack, so it needs --pack or --pack-time.")
        return
    pack = "--pack" if description.pack else "--pack-time"
    if description.file:
        raise UsageError(f"The tasks of a pack run a command, and not a file to submit. Write: {pack} ... -- COMMAND")
    if not (description.table_id or description.count):
        raise UsageError(f"{pack} needs tasks to pack, from --each, --commands or --count.")
    if description.pack_time_seconds and not description.estimate:
        raise UsageError("--pack-time needs --estimate: how long one task takes, or the column that says so.")
    if description.depends_column and not description.each:
        raise UsageError("--depends-column names a column of a table, so it needs --each.")
    for_ranks = ["nodes"] * (description.nodes not in (None, 1)) + list(filter(_is_about_ranks, description.options))
    for_ranks += [name for name in _RANK_FIELDS if getattr(description, name)]
    if for_ranks:
        raise UsageError(
            f"{flag_name(for_ranks[0])} is for the ranks of one job, and can't go with {pack}. Each allocation has "
            "one node, and --concurrency says how many tasks run there at once."
        )
    for part, whole, written in _MUST_FIT:
        if _exceeds(needed := getattr(description, part), available := getattr(description, whole)):
            raise UsageError(
                f"{flag_name(part)} {written(needed)} does not fit in an allocation, "
                f"which has {flag_name(whole)} {written(available)}."
            )


def _exceeds(part: int | None, whole: int | None) -> bool:
    return bool(part and whole and part > whole)


def _is_about_ranks(option: str) -> bool:
    return option.startswith("tasks")
