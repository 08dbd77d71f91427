"""Sorts ended PBS jobs into as few calls of qsub as can reproduce them, and finds which are unsafe to retry.

qsub takes an array only as evenly spaced indexes, so scattered subjobs need several calls.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.reruns import OldJob, RerunGroups
from monitor.model.workflow_tools import workflow_tool
from monitor.schedulers import scripts
from monitor.schedulers.job_records import submit_time
from monitor.schedulers.pbs import job_script, other_jobs, values
from monitor.schedulers.pbs.records import SUBMIT_VARIABLE, Attributes
from monitor.schedulers.pbs.resubmission import SCRIPT_NAME, PbsGroup
from monitor.schedulers.pbs.tools import PbsTools, since_option
from monitor.schedulers.submitted_files import CannotReproduce, HostFile, read_files, unchanged_script
from monitor.schedulers.tools import SchedulerTools

_CONDITION = re.compile(r"(?:^|,)(after\w*):([^,]+)")


async def group_jobs(tools: SchedulerTools, pbs: PbsTools, jobs: Sequence[OldJob]) -> RerunGroups:
    """Looks up what these jobs were submitted with, and groups them."""
    records = await _whole_records(pbs, [old.job for old in jobs])
    arrays = defaultdict(list)
    for old in jobs:
        arrays[_whole_id(old.job), old.request, old.job.request].append(old)
    firsts = [(tasks[0], records.get(id)) for (id, *_), tasks in arrays.items()]
    files = await read_files(tools, (path for old, record in firsts for path in _paths(old, record) if path))
    awaited = {id for record in records.values() for _, id in _conditions(record)}
    unended = (await pbs.jobs(awaited, subjobs=False)).attributes if awaited else {}
    result = RerunGroups()
    for (old, record), tasks in zip(firsts, arrays.values(), strict=True):
        ids, workdir = [each.job.job for each in tasks], old.origin.context.workdir if old.origin else old.job.workdir
        # A job that has started has met its dependencies.
        waits = [] if any(each.job.starts for each in tasks) else _conditions(record or {})
        if ended := {id: kind == "afterok" for kind, id in waits if id not in unended}:
            result.awaited |= dict.fromkeys(ids, ended)
        try:
            script = _script(old, record, files)
            if workdir not in files:
                raise CannotReproduce(f"its folder {workdir} is gone")
            call = None if old.origin else other_jobs.call_of(record or {})
        except CannotReproduce as error:
            result.missing |= dict.fromkeys(ids, str(error))
            continue
        result.warnings += [f"The new jobs don't wait for {id}, which has ended." for id in ended]
        depend = ",".join(f"{kind}:{id}" for kind, id in waits if id in unended)
        limit = old.origin and old.origin.description.max_running
        limit = limit or values.whole((record or {}).get("max_run_subjobs"))
        parts = list(evenly_spaced(tasks))
        for number, part in enumerate(parts):
            share = limit and max((limit + number) // len(parts), 1)
            group = PbsGroup(jobs=part, workdir=workdir or "", script=script, call=call, depend=depend, limit=share)
            result.groups.append(group)
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


def evenly_spaced(jobs: Sequence[OldJob]) -> Iterator[list[OldJob]]:
    """Splits an array's subjobs into runs whose indexes have one step."""
    run: list[OldJob] = []
    indexes: list[int] = []
    for index, old in sorted(((split_id(old.job.job)[1], old) for old in jobs), key=lambda pair: pair[0]):
        if len(run) > 1 and index - indexes[-1] != indexes[1] - indexes[0]:
            yield run
            run, indexes = [], []
        run.append(old)
        indexes.append(index)
    yield run


async def obstacles(pbs: PbsTools, jobs: Sequence[Job]) -> dict[str, str]:
    """Returns, by id, why a policy must leave some of these jobs alone."""
    records, owners = await _whole_records(pbs, jobs), sorted({job.owner or "" for job in jobs})
    others = (await pbs.select(owners, subjobs=False)).attributes
    if (await pbs.server()).history_seconds:
        since = since_option("m", min(job.since for job in jobs).timestamp() - 60)
        others |= (await pbs.select(owners, "-x", since, subjobs=False)).attributes
    dependents = {awaited: id for id, each in others.items() for kind, awaited in _conditions(each) if kind != "after"}
    found = {}
    for job in jobs:
        record = records.get(_whole_id(job), {})
        if tool := workflow_tool([*(job.command or ()), record.get("Submit_arguments"), job.stdout]):
            found[job.job] = f"{tool} submitted it"
        elif (dependent := dependents.get(_whole_id(job))) and not _is_of_same_submit(others[dependent], record):
            found[job.job] = f"job {dependent} depends on it"
    return found


async def _whole_records(pbs: PbsTools, jobs: Sequence[Job]) -> dict[str, Attributes]:
    """Returns all the attributes of each of these jobs, or of its array, that the server still has."""
    submitted = {_whole_id(job): submit_time(job) for job in jobs}
    history = bool((await pbs.server()).history_seconds)
    listed = (await pbs.jobs(submitted, history=history, subjobs=False, whole=True)).attributes
    return {id: each for id, each in listed.items() if (values.moment(each.get("ctime")) or 0) <= submitted.get(id, 0)}


def _is_of_same_submit(one: Attributes, other: Attributes) -> bool:
    """Returns True for two arrays of one split request, which wait for each other only to keep its limit."""
    key = one.get(SUBMIT_VARIABLE, "").partition(":")[0]
    return bool(key) and f"{SUBMIT_VARIABLE}={key}:" in other.get("Variable_List", "")


def _whole_id(job: Job) -> str:
    return values.array_of(job.job) or job.job


def _conditions(record: Attributes) -> list[tuple[str, str]]:
    """Lists the kind and the id of each job that a job waits for."""
    found = _CONDITION.findall(record.get("depend", ""))
    return [(kind, values.short_id(id)) for kind, ids in found for id in ids.split(":") if id[:1].isdigit()]


def _paths(old: OldJob, record: Attributes | None) -> list[str | None]:
    """Returns the folder of a job, and each place where its script may be."""
    paths = [old.job.workdir, f"{old.rerun_context.folder}/{SCRIPT_NAME}" if old.rerun_context else None]
    if not (origin := old.origin):
        return [*paths, other_jobs.script_path(record or {})]
    if origin.description.file:
        paths += [f"{origin.context.folder}/{job_script.COPY_NAME}", scripts.script_path(origin.context)]
    return [*paths, origin.context.workdir, *origin.command[: bool(origin.description.file)]]


def _script(old: OldJob, record: Attributes | None, files: Mapping[str, HostFile]) -> str | None:
    """Returns the text of the user's script, or None for a job that runs a command."""
    if old.rerun_context and (copy := files.get(f"{old.rerun_context.folder}/{SCRIPT_NAME}")):
        return copy.text
    if origin := old.origin:
        if copy := files.get(f"{origin.context.folder}/{job_script.COPY_NAME}"):
            return copy.text
        path = origin.command[0] if origin.description.file else ""
        if not path.startswith("/") or scripts.script_path(origin.context) in files:
            return None
        text = unchanged_script(path, files.get(path), int(origin.context.time))
        return text if text.startswith("#!") or "#PBS" in text else None
    if record is None:
        raise CannotReproduce("PBS no longer has a record of it")
    if "executable" in record:
        return None
    if not (place := other_jobs.script_path(record)):
        raise CannotReproduce("PBS gives out no scripts, and its record names no file that qsub read one from")
    return unchanged_script(place, files.get(place), submit_time(old.job))
