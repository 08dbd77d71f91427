"""Plans the one call of sbatch that runs a job, or some tasks of an array, again."""

import itertools
import re
from collections.abc import Iterable
from shlex import join, quote

from msgspec import json
from msgspec.structs import asdict, replace

from monitor.model.control import SubmitContext
from monitor.model.ids import split_id
from monitor.model.reruns import OldJob, RerunGroup, RerunPlan
from monitor.model.row_jobs import INDEX_VARIABLE
from monitor.model.tables import Table
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.slurm import job_script, recipes, values
from monitor.schedulers.slurm.recipes import Recipe
from monitor.schedulers.slurm.submission import Submission

# The files from which the next rerun starts.
RECIPE_NAME, SCRIPT_NAME = "rerun.json", "submitted_script"
EXTENT_VARIABLES = re.compile("SLURM_ARRAY_TASK_(COUNT|MIN|MAX|STEP)")


class SlurmGroup(RerunGroup, kw_only=True):
    """One job, or tasks of one array that are to get the same options."""

    recipe: Recipe
    # The text of the user's script. A command has none.
    script: str | None
    # The variables that the site has stored for a job that is not ours.
    environment: dict[str, str] | None
    cluster: str | None
    # How many of these tasks may run at once, if that is limited.
    max_running: int | None = None


def plan(group: SlurmGroup, context: SubmitContext) -> RerunPlan:
    """Returns the plan for a group."""
    first = _Resubmission(group, context).plan(1, [])
    files = {RECIPE_NAME: json.encode(group.recipe)}
    if group.script is not None:
        files[SCRIPT_NAME] = group.script.encode(errors="surrogateescape")
    # The user's own script, and its arguments, may not have been for others to read.
    hide = join(["chmod", "600", *(f"{context.folder}/{name}" for name in files)])
    first = replace(first, script=f"{hide}\n{first.script}", files=first.files | files)
    new_ids = ["{0}" + "".join(old.job.job.partition("_")[1:]) for old in group.jobs]
    return RerunPlan(**asdict(first), new_ids=new_ids)


def first_row(old: OldJob) -> int:
    """Returns the row of the task 0 of a job's first array. It is above 0 for the later arrays of a split request."""
    return old.row - split_id(old.job.job)[1] if old.origin else 0


def index_ranges(indexes: Iterable[int]) -> str:
    """Writes indexes as --array takes them, such as `1,4-6`."""
    words = []
    for _, pairs in itertools.groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0]):
        first, *rest = (index for _, index in pairs)
        words.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(words)


class _Resubmission(Submission):
    """Submits as the first try was submitted, but with the recipe's options and only the group's tasks."""

    def __init__(self, group: SlurmGroup, context: SubmitContext) -> None:
        self._group, recipe, old = group, group.recipe, group.jobs[0]
        indexes = {split_id(each.job.job)[1]: each for each in group.jobs}
        self._is_ours, self._first_row = old.origin is not None, first_row(old)
        description = recipes.description_of(old.origin, recipe.arguments, is_script=group.script is not None)
        if old.origin and old.origin.columns:
            # A task finds its row by its own index, so the rows of the other tasks are left blank.
            blank = [""] * len(old.origin.columns)
            rows = (indexes[index].values if index in indexes else blank for index in range(max(indexes) + 1))
            description.table = Table(old.origin.columns, b"".join(json.encode(row) + b"\n" for row in rows))
        options, self._extent = list(recipe.options), ""
        if "_" in old.job.job:
            options.append(f"--array={index_ranges(indexes)}" + f"%{group.max_running}" * bool(group.max_running))
            self._extent = _extent_line(recipe.array, len(indexes))
        if group.environment is not None:
            options.append("--export-file=/dev/stdin")
        work: BatchScript | list[str] = list(old.origin.command) if old.origin else []
        if group.script is not None:
            work = BatchScript(f"{context.folder}/{SCRIPT_NAME}", group.script)
            if recipe.path and job_script.why_not_wrapped(work):
                work, self._extent = BatchScript(recipe.path, group.script), ""
        super().__init__(work, description, context, group.cluster, options)

    def _job_count(self) -> int:
        return 0

    def _needs_wrapping(self, script: BatchScript, is_split: bool) -> bool:
        return bool(self._extent or self._first_row) or (self._is_ours and super()._needs_wrapping(script, is_split))

    def _index_line(self, is_wrapped: bool) -> str:
        if self._is_ours:
            return super()._index_line(is_wrapped)
        # As the arguments of a program, they would show in the list of processes.
        variables = [f"{name}={value}" for name, value in (self._group.environment or {}).items()]
        return f"jobtrail_variables() {{ printf '%s\\0' {join(variables)}; }}" if variables else ""

    def _single_call(self, dependencies: list[str], is_wrapped: bool) -> str:
        pipe = "jobtrail_variables | " if self._group.environment else ""
        return pipe + super()._single_call(dependencies, is_wrapped)

    def _first_lines(self, is_split: bool) -> list[str]:
        lines = super()._first_lines(is_split) if self._is_ours else []
        if self._first_row:
            lines.append(f"export {INDEX_VARIABLE}=$(({self._first_row} + {INDEX_VARIABLE}))")
        return [*lines, self._extent] if self._extent else lines


def _extent_line(array: str, count: int) -> str:
    """Returns the line that gives some tasks the variables of their first array, by which scripts divide their work."""
    tasks = array.partition("%")[0]
    indexes = {split_id(job)[1] for job in values.job_ids(f"0_[{tasks.strip('[]')}]")} if tasks else set()
    if len(indexes) in (0, count) and ":" not in tasks:
        return ""
    step = re.search(r":(\d+)", tasks)
    figures = {"COUNT": len(indexes), "MIN": min(indexes), "MAX": max(indexes), "STEP": step[1] if step else 1}
    return "export " + " ".join(f"SLURM_ARRAY_TASK_{name}={quote(str(value))}" for name, value in figures.items())
