"""Finds what makes a Slurm job unsafe for a policy to retry, and raises the requests of an array's pending tasks."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job, Request
from monitor.model.status import JobStatus
from monitor.model.workflow_tools import workflow_tool
from monitor.schedulers.job_records import submit_time
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm import actions, dependencies
from monitor.schedulers.slurm.accounting import sacct_time
from monitor.schedulers.slurm.observations import NEVER_HAD_NODES
from monitor.schedulers.slurm.records import SlurmRecord, ToolRow
from monitor.schedulers.slurm.tools import RangeTooWide, SlurmTools, slurm_error

_QUEUE_FIELDS = ["JobArrayID", "SubmitTime", "Dependency", "Comment", "Command"]
_DEPENDENCY_OPTION = re.compile(r" (?:-d ?|--dep\w*[= ])(after\S+)")
# Snakemake's plug-in for Slurm names a job by its run's UUID.
_SNAKEMAKE_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_WAITING = (JobStatus.IDLE, JobStatus.BLOCKED)
REFUSED = "sbatch refused it, so it was never queued"


async def obstacles(slurm: SlurmTools, jobs: Sequence[Job]) -> dict[str, str]:
    """Returns, by id, why a policy must leave some of these jobs alone."""
    queue = await slurm.squeue(_QUEUE_FIELDS)
    rows = {row["JobArrayID"]: row for row in queue}
    requeued = await requeued_ids(slurm, jobs)
    waits = [*_waits_in_queue(queue), *await _waits_in_accounting(slurm, jobs)]
    # The latest to be submitted, as one from before a job was waiting for another with its id.
    dependents = {awaited: (submitted, id) for submitted, id, awaited in sorted(waits)}
    found = {}
    for job in jobs:
        names = job.job, str(split_id(job.job)[0])
        submitted, dependent = max(dependents.get(name, (0, "")) for name in names)
        if tool := _workflow_tool(job, rows.get(job.job)):
            found[job.job] = f"{tool} submitted it"
        elif was_refused(job):
            found[job.job] = REFUSED
        elif job.job in requeued:
            found[job.job] = "the scheduler retries it itself"
        elif submitted >= submit_time(job):
            found[job.job] = f"job {dependent} depends on it"
    return found


def was_refused(job: Job) -> bool:
    """Returns whether a job is only the record that Slurm keeps of a request that no node fits.

    It is a copy of whatever was then submitted in its place, so to rerun it would double that job.
    """
    return job.reason == NEVER_HAD_NODES and job.since.timestamp() <= submit_time(job) + 1


async def requeued_ids(slurm: SlurmTools, jobs: Sequence[Job]) -> set[str]:
    """Returns the ids of those of these jobs that had ended, and that have been put back in the queue since."""
    ended = {job.job: job for job in jobs if job.ended_at}
    if not ended:
        return set()
    fields = ["JobArrayID", "State", "RestartCnt", "SubmitTime"]
    rows = await slurm.squeue(fields, "--array", _users_option(jobs))
    return {
        job.job
        for row in rows
        if (job := ended.get(row["JobArrayID"])) and row["RestartCnt"] != "0"
        if row["State"] in ("PENDING", "RUNNING") or int(row["SubmitTime"]) > job.since.timestamp()
    }


async def raise_pending(slurm: SlurmTools, jobs: Sequence[Job], request: Request) -> list[str]:
    """Raises the waiting tasks of these jobs' arrays to the request, and returns the ids of those that it changed."""
    arrays = {split_id(job.job)[0]: job for job in jobs if "_" in job.job}
    if not arrays:
        return []
    before, lines, wanted = await slurm.queue(_users_option(jobs)), [], {}
    waiting = [
        record
        for record in before.values()
        if record.status in _WAITING and (job := arrays.get(split_id(record.job)[0])) and record.is_of(job)
    ]
    for field in ("memory_bytes", "wall_seconds"):
        target = getattr(request, field) or 0
        # A job with no figure has no limit.
        ids = wanted[field] = [record.job for record in waiting if 0 < _figure(record, field) < target]
        lines += actions.update_commands(Request(**{field: target}), ids, before)
    if not lines:
        return []
    result = await actions.run_twice_if_busy(slurm, "\n".join(lines))
    after = await slurm.queue(_users_option(jobs))
    changed = {
        id
        for field, ids in wanted.items()
        for id in ids
        if id in after and _figure(after[id], field) > _figure(before[id], field)
    }
    if not changed and "temporarily unavailable" in result.errors:
        raise SourceError(f"scontrol failed: {slurm_error(result)}")
    return sorted(changed, key=split_id)


def _figure(record: SlurmRecord, field: str) -> int:
    return (record.layout.memory_per_node_bytes if field == "memory_bytes" else record.request.wall_seconds) or 0


def _users_option(jobs: Iterable[Job]) -> str:
    return f"--user={','.join(sorted({job.owner or '' for job in jobs}))}"


def _workflow_tool(job: Job, row: ToolRow | None) -> str | None:
    if row and row["Comment"].startswith("rule_") and _SNAKEMAKE_NAME.search(job.batch or ""):
        return "Snakemake"
    return workflow_tool([*(job.command or ()), job.stdout, row["Command"] if row else None])


def _waits_in_queue(rows: Iterable[ToolRow]) -> Iterator[tuple[int, str, str]]:
    """Yields the submit time and the id of each job that waits for another's end, and that other's id."""
    for row in rows:
        for awaited in _awaited(row["Dependency"], row["Comment"]):
            yield int(row["SubmitTime"]), row["JobArrayID"].partition("_[")[0], awaited


async def _waits_in_accounting(slurm: SlurmTools, jobs: Sequence[Job]) -> list[tuple[int, str, str]]:
    """Lists the same for jobs that these jobs' ends have set off or cancelled, whose dependencies the queue forgets."""
    since = f"--starttime={sacct_time(int(min(job.since for job in jobs).timestamp()) - 60)}"
    rows = []
    with contextlib.suppress(NoHistory, RangeTooWide):
        rows = await slurm.submit_lines(["JobID", "Submit"], _users_option(jobs), since)
    return [
        (int(row["Submit"]), row["JobID"].partition("_[")[0], awaited)
        for row in rows
        for option in _DEPENDENCY_OPTION.findall(row["SubmitLine"])
        for awaited in _awaited(option, row["SubmitLine"])
    ]


def _awaited(dependency: str, comment: str) -> list[str]:
    # The arrays of one split request wait for each other only to keep its limit on running jobs.
    harmless = ("after", "afterany") if "jobtrail-array:" in comment else ("after",)
    return [id for kind, id in dependencies.conditions(dependency) if id and kind not in harmless]
