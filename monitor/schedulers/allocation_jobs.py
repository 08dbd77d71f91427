"""Describes a pack's allocations as ordinary jobs: one for each row of a table of their numbers."""

from collections.abc import Sequence
from shlex import quote
from typing import Any

from msgspec.structs import replace

from monitor.model.allocations import NewAllocations
from monitor.model.control import PACK_FIELDS, FullDescription, SubmitContext, SubmitPlan
from monitor.model.tables import Table
from monitor.schedulers import pack_files
from monitor.schedulers.runner_file import RUNNER_NAME

SCRIPT_NAME = "allocation.sh"
# The fields of a description that the runner carries out, so that they ask nothing of the scheduler.
RUNNER_FIELDS = (
    *PACK_FIELDS,
    "count",
    "commands",
    "stdout",
    "stderr",
    "sample_seconds",
    "pre_run",
    "post_run",
    "image",
)


def describe(
    description: FullDescription, context: SubmitContext, new: NewAllocations, shell: Sequence[str] = ("/bin/sh",)
) -> FullDescription:
    """Returns the description of jobs that each run SCRIPT_NAME, from the context's folder, with their number."""
    script = f"{context.folder}/{SCRIPT_NAME}".replace("{", "{{").replace("}", "}}")
    return replace(
        for_scheduler(description),
        command=[*shell, script, "{number}"],
        each="allocations",
        table=Table.of(["number"], ([str(number)] for number in new.numbers)),
    )


def for_scheduler(description: FullDescription, *, keeps_image: bool = False) -> FullDescription:
    """Returns a pack's description without what the runner carries out."""
    # The runner sets the tasks' variables, but the search for a Python comes before it.
    env = {name: value for name, value in description.env.items() if name == "PATH" and not {"{", "}"} & set(value)}
    dropped = [name for name in (*RUNNER_FIELDS, "nodes") if not (keeps_image and name == "image")]
    return changed(description, **dict.fromkeys(dropped), env=env)


def changed(description: FullDescription, **fields: Any) -> FullDescription:
    """Returns the description with these values, whether a flag or a default gave the earlier ones."""
    given, defaults = replace(description.given, **fields), replace(description.defaults, **fields)
    return replace(description, given=given, defaults=defaults, **fields)


def with_script(plan: SubmitPlan, description: FullDescription, new: NewAllocations, time_left: str = "") -> SubmitPlan:
    """Adds SCRIPT_NAME to the plan for the jobs that `describe` gave. `description` is the pack's.

    `time_left` is a line of shell that prints how many seconds the allocation has left. If it prints nothing, the
    allocation is taken to have all of `--time`.
    """
    # Only --post-run needs the tasks to be stopped before the scheduler's own limit does that.
    lines = [f"jobtrail_left=$({time_left})"] if description.post_run and time_left else ["jobtrail_left="]
    left = f'"${{jobtrail_left:-{description.wall_seconds or 0}}}"' if description.post_run else ""
    runner = quote(f"{new.folder}/{RUNNER_NAME}")
    lines.append(pack_files.run_lines(runner, quote(new.folder), '"$1"', seconds_left=left))
    return replace(plan, files=plan.files | {SCRIPT_NAME: "\n".join(lines).encode(errors="surrogateescape")})
