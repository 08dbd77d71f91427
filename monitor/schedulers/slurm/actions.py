"""Holds, releases, suspends, resumes and removes Slurm jobs, with scontrol and scancel.

The tasks of an array (12_0, 12_1) share their first number, and so do the components of a heterogeneous job (12+0,
12+1). Such a set is called a cluster here, as elsewhere in jobtrail. Its plain number stands for all of it.
"""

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
# The start of the command that sends a job a signal. It adds --ctld if this version of scancel has that flag. Without
# it, scancel signals a task over and over for 95 s if other tasks of its array are still pending.
_SIGNAL = "scancel $(scancel --help | grep -om1 -e --ctld) --full --signal="
# The two ways in which an error names its job: "scancel: error: Kill job error on job id 12: Invalid job id specified",
# and "Job has already finished for job 12_3".
_ID_THEN_REASON = re.compile(r"(?:^|job id )(?P<job>\d\S*): (?P<why>.+)")
_REASON_THEN_ID = re.compile(r"(?P<why>.+) for job (?P<job>\d\S*)")

# The jobs that squeue lists, by their ids.
Queue = Mapping[str, SlurmRecord]


async def act_on_jobs(slurm: SlurmTools, bulk: BulkAction) -> dict[str, ActionResult]:
    """Carries out an action, and returns the result for each job's id."""
    users = f"--user={','.join(sorted({job.owner or '' for job in bulk.jobs}))}"

    async def list_queue() -> Iterable[SlurmRecord]:
        return (await slurm.queue(users)).values()

    async def carry_out(jobs: list[str], queue: Queue) -> dict[str, str]:
        refusals = _refuse_lone_components(bulk, jobs, queue)
        jobs = [job for job in jobs if job not in refusals]
        if not jobs:
            return refusals
        if problem := await _change_request(slurm, bulk.request, jobs, queue):
            return refusals | dict.fromkeys(jobs, f"can't change its request: {problem}")
        errors = (await run_twice_if_busy(slurm, "\n".join(_commands(bulk.action, jobs, queue)))).errors
        if bulk.action is Action.SUSPEND:
            # Only an operator can suspend a job, but its owner can stop its processes.
            queue = await slurm.queue(users)
            if running := [job for job in jobs if job in queue and queue[job].settled_status is JobStatus.RUNNING]:
                errors = (await slurm.run("\n".join(_with_ids(f"{_SIGNAL}STOP", running, queue)), "scancel")).errors
        return refusals | _read_refusals(errors, jobs)

    return await act_and_verify(bulk, list_queue, carry_out)


def _refuse_lone_components(bulk: BulkAction, jobs: list[str], queue: Queue) -> dict[str, str]:
    """Returns a refusal for each running component of a heterogeneous job that is selected without the others.

    Slurm would carry out the action on all of them. Only a removal can be of one component.
    """
    if bulk.action is Action.REMOVE:
        return {}
    with_others = _clusters_with_other_jobs({job.job for job in bulk.jobs}, queue)
    return {
        job: f"Slurm can do that only to all of {_cluster_of(job)}"
        for job in jobs
        if _is_component(job) and _has_started(queue[job]) and _cluster_of(job) in with_others
    }


async def _change_request(slurm: SlurmTools, request: Request, jobs: list[str], queue: Queue) -> str | None:
    """Sets the fields of the request that are given, and returns what went wrong, if anything did."""
    if not (updates := update_commands(request, jobs, queue)):
        return None
    result = await run_twice_if_busy(slurm, " && ".join(updates))
    return slurm_error(result) if result.code else None


def update_commands(request: Request, jobs: list[str], queue: Queue) -> list[str]:
    """Returns the shell commands that set, on these waiting jobs, the fields of the request that are given."""
    values = {
        "MinMemoryNode": request.memory_bytes and in_units(request.memory_bytes, MIB),
        "MinTmpDiskNode": request.disk_bytes and in_units(request.disk_bytes, MIB),
        "CPUsPerTask": request.cpus,
        "TimeLimit": request.wall_seconds and in_units(request.wall_seconds, 60),
    }
    changes = [f"{name}={value}" for name, value in values.items() if value]
    if not changes:
        return []
    return [join(["scontrol", "update", f"JobId={','.join(ids)}", *changes]) for ids in _id_lists(jobs, queue)]


async def run_twice_if_busy(slurm: SlurmTools, script: str) -> ScriptResult:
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
                # `hold` would leave a started job running. Unlike `hold`, `uhold` lets the owner release the job even
                # if an operator held it.
                return "scontrol requeuehold" if _has_started(record) else "scontrol uhold"
            case Action.RESUME if record.state == "STOPPED":
                return f"{_SIGNAL}CONT"
            case Action.REMOVE:
                return "scancel --verbose"
        return f"scontrol {action}"

    groups = defaultdict(list)
    # Waiting jobs come first, or they would start on the nodes that the running ones give up.
    for job in sorted(jobs, key=lambda job: _has_started(queue[job])):
        groups[command(queue[job])].append(job)
    return [line for words, group in groups.items() for line in _with_ids(words, group, queue)]


def _with_ids(command: str, jobs: list[str], queue: Queue) -> list[str]:
    """Returns the shell lines that run the command on these jobs. It is one line unless there are very many."""
    return [f"{command} {join(ids)}" for ids in _id_lists(jobs, queue)]


def _clusters_with_other_jobs(jobs: set[str], queue: Queue) -> set[ClusterId]:
    """Returns the clusters that have a job which has not ended and is not one of these."""
    return {_cluster_of(job) for job, record in queue.items() if job not in jobs and not record.is_over}


def _id_lists(jobs: list[str], queue: Queue) -> Iterator[list[str]]:
    """Yields the jobs' ids, a list for each command, in as few words as can be, as each word costs Slurm a request.

    A cluster is written as its plain number where that means only these jobs. Other tasks are written as 12_[1,4].
    """
    must_list = _clusters_with_other_jobs(set(jobs), queue)
    # An array's plain number would also requeue its tasks that have ended.
    must_list |= {_cluster_of(job) for job, record in queue.items() if record.is_over and _is_task(job)}
    for start in range(0, len(jobs), _IDS_PER_COMMAND):
        words, tasks = [], defaultdict(list)
        for job in jobs[start : start + _IDS_PER_COMMAND]:
            cluster, index = split_id(job)
            if cluster not in must_list:
                words.append(str(cluster))
            elif _is_task(job):
                tasks[cluster].append(str(index))
            else:
                words.append(job)
        words += [f"{array}_[{','.join(indexes)}]" for array, indexes in tasks.items()]
        yield list(dict.fromkeys(words))


def _read_refusals(errors: str, jobs: list[str]) -> dict[str, str]:
    """Returns the reason that stderr gives for each job. A job with no line of its own gets one of its cluster's."""
    reasons = {}
    for line in errors.splitlines():
        match = _ID_THEN_REASON.search(line) or _REASON_THEN_ID.fullmatch(line)
        if match:
            # The id can be a range of tasks, such as 12_[1-4].
            cluster = re.split("[_+]", match["job"])[0]
            reasons[cluster] = match["why"]
            reasons[match["job"]] = match["why"]
    found = {job: reasons.get(job) or reasons.get(str(_cluster_of(job))) for job in jobs}
    return {job: reason for job, reason in found.items() if reason}


def _cluster_of(job: str) -> ClusterId:
    return split_id(job)[0]


def _is_task(job: str) -> bool:
    """Returns whether the id is of an array's task, such as 12_3."""
    return "_" in job


def _is_component(job: str) -> bool:
    """Returns whether the id is of a component of a heterogeneous job, such as 12+1."""
    return "+" in job


def _has_started(record: SlurmRecord) -> bool:
    return bool(record.nodes)
