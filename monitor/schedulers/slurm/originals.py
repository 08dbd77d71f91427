"""Finds the script, the recipe and the variables with which each of some ended jobs or arrays was submitted.

A script is taken from our own copy, or else from the controller, from accounting, or from its path if it is unchanged.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import DecodeError, json

from monitor.model.reruns import OldJob, Origin
from monitor.schedulers import scripts
from monitor.schedulers.slurm import job_script, past_jobs, recipes, sbatch_line
from monitor.schedulers.slurm.past_jobs import PastJob, number_of
from monitor.schedulers.slurm.recipes import Recipe
from monitor.schedulers.slurm.resubmission import RECIPE_NAME, SCRIPT_NAME
from monitor.schedulers.slurm.tools import SlurmTools
from monitor.schedulers.submitted_files import CannotReproduce, HostFile, read_files, unchanged_script
from monitor.schedulers.tools import SchedulerTools

# sacct prints a variable on each line, and a value's further lines as they are.
_VARIABLE_START = re.compile(r"^([A-Za-z_]\w*|BASH_FUNC_\S+?)=", re.MULTILINE)
# sbatch sets these from the options, and would leave the first try's in force.
_OF_FIRST_TRY = re.compile(r"(SLURM|SRUN)_(?!CONF|JWT|SACK_|MPI_TYPE|TIME_FORMAT|UMASK|RLIMIT_)")


class Original(NamedTuple):
    """All that is needed to submit a job or an array again."""

    recipe: Recipe
    # None for a command of ours.
    script: str | None
    environment: dict[str, str] | None


async def find(
    tools: SchedulerTools, slurm: SlurmTools, jobs: Sequence[OldJob], past: Mapping[str, PastJob]
) -> dict[str, Original | CannotReproduce]:
    """Returns the original of each job, or why there is none, by its id. No two of the jobs may be of one array."""
    files = await read_files(tools, (path for old in jobs for path in _own_paths(old)))
    unknown = [old for old in jobs if _needs_script_from_slurm(old, past[old.job.job], files)]
    texts = await past_jobs.controller_scripts(
        slurm, [number_of(old.job) for old in unknown if past[old.job.job].queued]
    )
    accounted = [old for old in jobs if past[old.job.job].accounted and not past[old.job.job].is_number_reused]
    lacking = {old.job.job for old in unknown if number_of(old.job) not in texts}
    ids = [old.job.job for old in accounted if old.job.job in lacking]
    texts |= await past_jobs.stored_texts(slurm, "--batch-script", ids)
    variables = await past_jobs.stored_texts(slurm, "--env-vars", [old.job.job for old in accounted if not old.origin])
    searches = {
        old.job.job: _Search(old, past[old.job.job], texts.get(number_of(old.job)), variables.get(number_of(old.job)))
        for old in jobs
    }
    paths = (search.path() for id, search in searches.items() if id in lacking or search.old.origin)
    files |= await read_files(tools, filter(None, paths))
    found: dict[str, Original | CannotReproduce] = {}
    for id, search in searches.items():
        try:
            found[id] = search.original(files)
        except CannotReproduce as error:
            found[id] = error
    return found


class _Search:
    """The search for one job's original."""

    def __init__(self, old: OldJob, past: PastJob, script: str | None, variables: str | None) -> None:
        self.old, self._past, self._script = old, past, script
        self._variables = _parse_variables(variables) if variables else None

    def path(self) -> str | None:
        """Returns where the job's script was, as far as that is known without its text."""
        if origin := self.old.origin:
            return origin.command[0] if _may_be_script(origin) else None
        try:
            call = recipes.call_of(self.old.job, self._past, self._script)
        except CannotReproduce:
            return None
        return recipes.script_path(call, self._past, self._submit_dir(call.options))

    def original(self, files: Mapping[str, HostFile]) -> Original:
        """Returns the original, given our own files and the one at `path`. Raises CannotReproduce."""
        old, variables = self.old, self._variables
        environment = variables and {name: value for name, value in variables.items() if not _OF_FIRST_TRY.match(name)}
        if "+" in old.job.job:
            raise CannotReproduce("it is part of a heterogeneous job")
        if old.rerun_context:
            folder = old.rerun_context.folder
            recipe, script = _recipe_in(folder, files), files.get(f"{folder}/{SCRIPT_NAME}")
            if recipe and (script or (old.origin and not recipe.path)):
                return Original(recipe, script.text if script else None, environment)
            if not old.origin:
                raise CannotReproduce(f"it is itself a rerun, whose files in {folder} are gone")
        if old.origin:
            text = self._our_script(old.origin, files)
            return Original(recipes.of_our_job(old.job, old.origin, self._past, text), text, None)
        call = recipes.call_of(old.job, self._past, self._script)
        text = self._script or self._script_of(call, files)
        submit_dir = self._submit_dir(recipes.own_options(text) + call.options)
        if not self._script and call.path and self.path() != recipes.script_path(call, self._past, submit_dir):
            raise _unknown_place(call.path)
        return Original(recipes.of_other_job(old.job, self._past, call, text, submit_dir), text, environment)

    def _submit_dir(self, options: list[str]) -> str | None:
        return recipes.submit_dir_of(self.old.job, options, self._variables)

    def _our_script(self, origin: Origin, files: Mapping[str, HostFile]) -> str | None:
        if copy := files.get(_copy_path(origin)):
            return copy.text
        if not _may_be_script(origin) or scripts.script_path(origin.context) in files:
            return None
        path = origin.command[0]
        text = self._script or unchanged_script(path, files.get(path), int(origin.context.time))
        return text if text.startswith("#!") else None

    def _script_of(self, call: sbatch_line.SbatchCall, files: Mapping[str, HostFile]) -> str:
        """Returns the script of a job that is not ours, and of which Slurm has no copy."""
        if call.wrap is not None:
            return f"{recipes.WRAP_HEAD}{call.wrap}\n"
        if not call.path:
            raise CannotReproduce("its script came on the stdin of sbatch, and Slurm has no copy of it")
        if not (path := self.path()):
            raise _unknown_place(call.path)
        text = unchanged_script(path, files.get(path), self._past.submitted)
        # Slurm's times are whole seconds, and a loop may write one file anew for each job.
        if self._past.repeated_at == files[path].changed_at:
            raise CannotReproduce(
                f"Slurm has no copy of its script, and {path} may have been rewritten for the next job"
            )
        if not text.startswith("#!"):
            raise CannotReproduce(f"Slurm has no copy of its script, and {path} is no batch script")
        return text


def _own_paths(old: OldJob) -> list[str]:
    paths = [f"{old.rerun_context.folder}/{name}" for name in (RECIPE_NAME, SCRIPT_NAME) if old.rerun_context]
    if old.origin and _may_be_script(old.origin):
        paths += [_copy_path(old.origin), scripts.script_path(old.origin.context)]
    return paths


def _needs_script_from_slurm(old: OldJob, past: PastJob, files: Mapping[str, HostFile]) -> bool:
    if old.rerun_context or not old.origin:
        return not old.rerun_context
    # Slurm's copy of a script that ours started is ours.
    records = past.line + (past.queued["Command"] if past.queued else "")
    was_wrapped = scripts.script_path(old.origin.context) in records
    return _may_be_script(old.origin) and not was_wrapped and _copy_path(old.origin) not in files


def _may_be_script(origin: Origin) -> bool:
    """Returns False for a command. The plan of a batch script names it by its absolute path."""
    return bool(origin.description.file and origin.command and origin.command[0].startswith("/"))


def _copy_path(origin: Origin) -> str:
    return f"{origin.context.folder}/{job_script.COPY_NAME}"


def _recipe_in(folder: str, files: Mapping[str, HostFile]) -> Recipe | None:
    try:
        return json.decode(files[f"{folder}/{RECIPE_NAME}"].content, type=Recipe)
    except (KeyError, DecodeError):
        return None


def _parse_variables(text: str) -> dict[str, str]:
    _, *parts = _VARIABLE_START.split(text.rstrip("\n") + "\n")
    return {name: value.removesuffix("\n") for name, value in zip(parts[::2], parts[1::2], strict=True)}


def _unknown_place(path: str) -> CannotReproduce:
    return CannotReproduce(f"Slurm has no copy of its script {path}, and with --chdir it does not say where that was")
