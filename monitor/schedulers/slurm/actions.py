"""Holds, releases, suspends, resumes and removes Slurm jobs, with scontrol and scancel."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from shlex import join

from monitor.hosts.shell import ScriptResult
from monitor.model.control import Action, ActionResult, BulkAction
from monitor.model.ids import ClusterId, split_id
from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.schedulers.actions import act_and_verify
from monitor.schedulers.scripts import in_units
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.sbatch import MIB
from monitor.schedulers.slurm.tools import SlurmTools, slurm_error

# The fields of a request that a release can change.
REQUEST_FIELDS = frozenset({"memory_bytes", "disk_bytes", "cpus", "wall_seconds"})
# Keeps a list of ids under the system's limit on one argument.
_IDS_PER_COMMAND = 5000
# Without --ctld, which older versions lack, it signals a task over and over for 95 s if its array has a pending range.
_SIGNAL = "scancel $(scancel --help | grep -om1 -e --ctld) --full --signal="

Queue = Mapping[str, SlurmRecord]


async def act_on_jobs(slurm: SlurmTools, bulk: BulkAction) -> dict[str, ActionResult]:
    """Carries out an action, and returns the result for each job's id."""
    users = f"--user={','.join(sorted({job.owner or '' for job in bulk.jobs}))}"

    async def list_queue() -> Iterable[SlurmRecord]:
        return (await slurm.queue(users)).values()

    async def carry_out(jobs: list[str], queue: Queue) -> dict[str, str]:
        refusals = _refuse_lone_parts(bulk, jobs, queue)
        jobs = [job for job in jobs if job not in refusals]
        if not jobs:
            return refusals
        if problem := await _change_request(slurm, bulk.request, jobs, queue):
            return refusals | dict.fromkeys(jobs, f"can't change its request: {problem}")
        errors = (await _run(slurm, "\n".join(_commands(bulk.action, jobs, queue)))).errors
        if bulk.action is Action.SUSPEND:
            # Only an operator can suspend a job, but its owner can stop its processes.
            queue = await slurm.queue(users)
            if running := [job for job in jobs if job in queue and queue[job].settled_status is JobStatus.RUNNING]:
                errors = (await slurm.run("\n".join(_with_ids(f"{_SIGNAL}STOP", running, queue)), "scancel")).errors
        return refusals | _read_refusals(errors, jobs)

    return await act_and_verify(bulk, list_queue, carry_out)


def _refuse_lone_parts(bulk: BulkAction, jobs: list[str], queue: Queue) -> dict[str, str]:
    """Refuses a started part of a heterogeneous job that is selected alone, as a signal for one reaches them all."""
    if bulk.action is Action.REMOVE:
        return {}
    partly_selected = _partly_selected({job.job for job in bulk.jobs}, queue)
    return {
        job: f"Slurm can do that only to all of {split_id(job)[0]}"
        for job in jobs
        if "+" in job and queue[job].nodes and split_id(job)[0] in partly_selected
    }


async def _change_request(slurm: SlurmTools, request: Request, jobs: list[str], queue: Queue) -> str | None:
    """Sets the fields of the request that are given, and returns what went wrong, if anything did."""
    values = {
        "MinMemoryNode": request.memory_bytes and in_units(request.memory_bytes, MIB),
        "MinTmpDiskNode": request.disk_bytes and in_units(request.disk_bytes, MIB),
        "CPUsPerTask": request.cpus,
        "TimeLimit": request.wall_seconds and in_units(request.wall_seconds, 60),
    }
    changes = [f"{name}={value}" for name, value in values.items() if value]
    if not changes:
        return None
    updates = [join(["scontrol", "update", f"JobId={','.join(ids)}", *changes]) for ids in _id_lists(jobs, queue)]
    result = await _run(slurm, " && ".join(updates))
    return slurm_error(result) if result.code else None


async def _run(slurm: SlurmTools, script: str) -> ScriptResult:
    """Runs a script, and again if a busy controller turned it away. Making a change twice does no harm."""
    result = await slurm.run(script, "scontrol")
    if "Resource temporarily unavailable" in result.errors:
        result = await slurm.run(f"sleep 1\n{script}", "scontrol")
    return result


def _commands(action: Action, jobs: list[str], queue: Queue) -> list[str]:
    """Returns the shell lines that carry out the action on these jobs."""

    def command(record: SlurmRecord) -> str:
        match action:
            case Action.HOLD:
                # A plain hold would leave it running. One by `uhold` is the owner's to release, whoever made it.
                return "scontrol requeuehold" if record.nodes else "scontrol uhold"
            case Action.RESUME if record.state == "STOPPED":
                return f"{_SIGNAL}CONT"
            case Action.REMOVE:
                return "scancel --verbose"
        return f"scontrol {action}"

    groups = defaultdict(list)
    # Waiting jobs first, or they would start on the nodes that the others leave.
    for job in sorted(jobs, key=lambda job: bool(queue[job].nodes)):
        groups[command(queue[job])].append(job)
    return [line for words, group in groups.items() for line in _with_ids(words, group, queue)]


def _with_ids(command: str, jobs: list[str], queue: Queue) -> list[str]:
    """Returns the command once for each list of ids that the jobs take up."""
    return [f"{command} {join(ids)}" for ids in _id_lists(jobs, queue)]


def _partly_selected(jobs: set[str], queue: Queue) -> set[ClusterId]:
    """Returns the first number of each array or heterogeneous job that has an unended job besides these."""
    return {split_id(job)[0] for job, record in queue.items() if job not in jobs and not record.is_over}


def _id_lists(jobs: list[str], queue: Queue) -> Iterator[list[str]]:
    """Yields the jobs' ids in as few words as can be, since Slurm takes each word in turn.

    An array or a heterogeneous job of which all that is left is selected goes by its first number.
    """
    partly_selected = _partly_selected(set(jobs), queue)
    # An array's plain number would also requeue its tasks that have ended.
    partly_selected |= {split_id(job)[0] for job, record in queue.items() if record.is_over and "_" in job}
    for start in range(0, len(jobs), _IDS_PER_COMMAND):
        words, tasks = {}, defaultdict(list)
        for job in jobs[start : start + _IDS_PER_COMMAND]:
            group, index = split_id(job)
            if group not in partly_selected:
                words[str(group)] = True
            elif "_" in job:
                tasks[group].append(str(index))
            else:
                words[job] = True
        yield [*words, *(f"{array}_[{','.join(indexes)}]" for array, indexes in tasks.items())]


def _read_refusals(errors: str, jobs: list[str]) -> dict[str, str]:
    """Returns what stderr says against each job. A line about one task of an array stands for the others too."""
    reasons = {}
    for line in errors.splitlines():
        id_first = re.search(r"(?:^|job id )(?P<job>\d\S*): (?P<why>.+)", line)
        if match := id_first or re.fullmatch(r"(?P<why>.+) for job (?P<job>\d\S*)", line):
            reasons[match["job"]] = reasons[re.split("[_+]", match["job"])[0]] = match["why"]
    return {job: reason for job in jobs if (reason := reasons.get(job) or reasons.get(str(split_id(job)[0])))}
