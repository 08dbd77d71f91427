"""Sorts ended Slurm jobs into as few calls of sbatch as can reproduce them: one for each job, or for each array."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from shlex import join

from msgspec.structs import replace

from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.reruns import OldJob, RerunGroups
from monitor.schedulers.job_records import submit_time
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.slurm import (
    dependencies,
    filenames,
    job_script,
    originals,
    past_jobs,
    recipes,
    rerun_request,
    retries,
    sbatch_options,
    values,
)
from monitor.schedulers.slurm.originals import Original
from monitor.schedulers.slurm.past_jobs import PastJob, number_of
from monitor.schedulers.slurm.rerun_request import DefaultMemory
from monitor.schedulers.slurm.resubmission import EXTENT_VARIABLES, SlurmGroup, first_row, index_ranges
from monitor.schedulers.slurm.tools import SlurmTools
from monitor.schedulers.submitted_files import CannotReproduce, HostFile, read_files
from monitor.schedulers.tools import SchedulerTools

# Keeps --array under the system's limit on one argument, and accounting's on a submit line.
_LONGEST_ARRAY_OPTION = 50_000
_SCATTERED_TASKS_PER_ARRAY = _LONGEST_ARRAY_OPTION // len("4000000,")
_LOGIN_ENVIRONMENT = "Slurm has not stored the jobs' variables, so the environment is the login's."
_NO_ACCOUNTING = "Without accounting, only the options that squeue shows are kept, which leaves out --export."


async def group_jobs(tools: SchedulerTools, slurm: SlurmTools, jobs: Sequence[OldJob]) -> RerunGroups:
    """Looks up what these jobs were submitted with, and groups them."""
    refused = {old.job.job: retries.REFUSED for old in jobs if retries.was_refused(old.job)}
    if not (jobs := [old for old in jobs if old.job.job not in refused]):
        return RerunGroups(skipped=refused)
    plain = [old.job for old in jobs]
    past = await past_jobs.look_up(slurm, plain)
    arrays: dict[tuple[int, int], list[OldJob]] = defaultdict(list)
    for old in jobs:
        arrays[number_of(old.job), past[old.job.job].submitted].append(old)
    found = await originals.find(tools, slurm, [tasks[0] for tasks in arrays.values()], past)
    known = [(tasks[0].job, each) for tasks in arrays.values() if isinstance(each := found[tasks[0].job.job], Original)]
    paths = (path for job, each in known for path in (each.recipe.path, each.recipe.submit_dir, job.workdir) if path)
    awaited = {id for _, each in known for _, id in dependencies.conditions(_dependency(each)) if id[:1].isdigit()}
    grouping = _Grouping(
        past,
        files=await read_files(tools, paths),
        unended=await dependencies.unended(slurm, sorted(awaited)),
        requeued=await retries.requeued_ids(slurm, plain),
        default_memory=await DefaultMemory.ask(slurm),
        cluster=await slurm.cluster(),
    )
    groups = await asyncio.to_thread(grouping.sort, [(tasks, found[tasks[0].job.job]) for tasks in arrays.values()])
    return replace(groups, skipped=groups.skipped | refused)


class _Grouping:
    """Makes the groups from all that has been looked up."""

    def __init__(
        self,
        past: Mapping[str, PastJob],
        *,
        files: Mapping[str, HostFile],
        unended: Mapping[str, int],
        requeued: set[str],
        default_memory: DefaultMemory,
        cluster: str | None,
    ) -> None:
        self._past, self._files, self._unended, self._requeued = past, files, unended, requeued
        self._default_memory, self._cluster = default_memory, cluster
        self._result = RerunGroups()
        self._groups: dict[object, SlurmGroup] = {}

    def sort(self, arrays: list[tuple[list[OldJob], Original | CannotReproduce]]) -> RerunGroups:
        """Returns the groups for these jobs and arrays, each of which comes with its original."""
        for tasks, original in arrays:
            try:
                if isinstance(original, CannotReproduce):
                    raise original
                self._add(tasks, original)
            except CannotReproduce as error:
                self._result.missing |= dict.fromkeys((old.job.job for old in tasks), str(error))
        groups = [part for group in self._groups.values() for part in _within_size(group)]
        _share_limits(groups)
        return replace(self._result, groups=list(groups), warnings=list(dict.fromkeys(self._result.warnings)))

    def _add(self, tasks: list[OldJob], original: Original) -> None:
        recipe, first = original.recipe, tasks[0]
        script = original.script and recipes.lasting_script(original.script)
        workdir = recipe.submit_dir or first.job.workdir or ""
        if workdir not in self._files:
            raise CannotReproduce(f"its folder {workdir} is gone")
        if script:
            self._check_script(first.job, original, script)
        self._warn_of_differences(first, original)
        own, dependency = recipes.own_options(script), _dependency(original)
        lasting = sbatch_options.not_set_by(["--array"], recipes.lasting_options(list(recipe.options)))
        patterns = [sbatch_options.last_setting(own + lasting, name) for name in ("--output", "--error")]
        # An array's tasks mostly have the same figures.
        options_by_figures: dict[object, tuple[str, ...]] = {}
        for old in tasks:
            job, past = old.job, self._past[old.job.job]
            if job.job in self._requeued:
                self._result.skipped[job.job] = "it has been requeued since"
                continue
            if not job.stdout:
                # An older sacct does not name the files.
                self._result.other_outputs[job.job] = filenames.of_patterns(job, patterns)
            row = past.queued if past.is_own_row else None
            waits = self._waits(job, dependency)
            figures = old.request, job.request, job.layout, job.queue, job.batch, waits, row and _row_figures(row)
            if figures not in options_by_figures:
                words = rerun_request.options_for(job, old.request, own, lasting, row, self._default_memory)
                options_by_figures[figures] = (*words, *waits)
            new = replace(recipe, options=options_by_figures[figures])
            key = new.first_try, frozenset(new.options), first_row(old)
            if key not in self._groups:
                self._groups[key] = SlurmGroup(
                    jobs=[],
                    workdir=workdir,
                    recipe=new,
                    script=script,
                    environment=original.environment,
                    cluster=self._cluster,
                )
            self._groups[key].jobs.append(old)

    def _check_script(self, job: Job, original: Original, script: str) -> None:
        """Raises CannotReproduce for a script that would behave otherwise when it is submitted from a copy."""
        path, file = original.recipe.path, self._files.get(original.recipe.path or "")
        reads_extent = "_" in job.job and EXTENT_VARIABLES.search(script)
        if reads_extent and not original.recipe.array.partition("%")[0]:
            raise CannotReproduce(f"its script reads {reads_extent[0]}, and Slurm has not kept its array's size")
        if path and job_script.why_not_wrapped(BatchScript(path, script)):
            if not (file and file.text == original.script):
                raise CannotReproduce(f"its script asks Slurm for its own path, and {path} has changed or is gone")
            if reads_extent or script != original.script:
                raise CannotReproduce("its script asks Slurm for its own path, so it can't be run from a changed copy")

    def _warn_of_differences(self, old: OldJob, original: Original) -> None:
        recipe, warnings = original.recipe, self._result.warnings
        file = self._files.get(recipe.path or "")
        if file and recipes.lasting_script(file.text) != recipes.lasting_script(original.script or ""):
            warnings.append(f"{recipe.path} has changed. The new jobs run it as it was when it was first submitted.")
        if old.origin:
            return
        if original.environment is None:
            warnings.append(_LOGIN_ENVIRONMENT)
        if not (self._past[old.job.job].line or old.rerun_context):
            warnings.append(_NO_ACCOUNTING)
        if (
            len(recipe.arguments) > 1
            and not old.rerun_context
            and not any("its arguments" in each for each in warnings)
        ):
            warnings.append(
                f"Slurm keeps a job's arguments without quotes, so each word is taken for one. For {old.job.job} "
                f"its arguments are: {join(recipe.arguments):.200}"
            )

    def _waits(self, job: Job, dependency: str) -> tuple[str, ...]:
        """Returns the option for what is left of a job's dependency. A job that has started has met all of it."""
        kept = []
        for kind, id in dependencies.conditions(dependency):
            if not id or (not job.starts and self._unended.get(id, float("inf")) <= submit_time(job)):
                kept.append(f"{kind}:{id}" if id else kind)
            elif not job.starts:
                self._result.awaited.setdefault(job.job, {})[id] = kind == "afterok"
                self._result.warnings.append(f"The new jobs don't wait for {id}, which has ended.")
        return (f"--dependency={('?' if '?' in dependency else ',').join(kept)}",) if kept else ()


def _row_figures(row: Mapping[str, str]) -> tuple[str, str]:
    return row["cpus-per-task"], row["MinTmpDisk"]


def _dependency(original: Original) -> str:
    options = [*recipes.own_options(original.script), *original.recipe.options]
    return sbatch_options.last_setting(options, "--dependency")


def _within_size(group: SlurmGroup) -> list[SlurmGroup]:
    if len(index_ranges(split_id(old.job.job)[1] for old in group.jobs)) <= _LONGEST_ARRAY_OPTION:
        return [group]
    starts = range(0, len(group.jobs), _SCATTERED_TASKS_PER_ARRAY)
    return [replace(group, jobs=group.jobs[start : start + _SCATTERED_TASKS_PER_ARRAY]) for start in starts]


def _share_limits(groups: list[SlurmGroup]) -> None:
    """Divides each submit's limit on running jobs among the arrays that now have its tasks."""
    by_submit = defaultdict(list)
    for group in groups:
        origin = group.jobs[0].origin
        by_submit[origin.context.key if origin else group.recipe.first_try].append(group)
    for parts in by_submit.values():
        if limit := values.whole(parts[0].recipe.array.partition("%")[2]):
            for number, part in enumerate(parts):
                part.max_running = max((limit + number) // len(parts), 1)
