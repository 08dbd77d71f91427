"""Turns the ids of jobs to wait for into a dependency that sbatch takes."""

import re
from collections.abc import Iterable, Sequence

from monitor.model.errors import UsageError
from monitor.model.ids import split_id
from monitor.model.status import JobStatus
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.tools import SlurmTools


def conditions(dependency: str) -> list[tuple[str, str]]:
    """Lists the kind and the id of each condition in text such as `afterok:12:13_4,singleton`, or in squeue's form."""
    found = []
    for part in re.split("[,?]", re.sub(r"\(\w*\)|_\*|\+\d+", "", dependency)):
        kind, *ids = ("afterany", part) if part.isdigit() else part.split(":")
        found += [(kind, id) for id in ids or [""] if kind]
    return found


async def after_ok(slurm: SlurmTools, ids: Sequence[str]) -> list[str]:
    """Returns the dependency on those of the jobs and arrays that the controller still has, if there are any.

    For an id that it has forgotten, sbatch fails, or in older versions lets the job run whatever became of the other.
    So accounting has to show that such a one succeeded, or this raises UsageError.
    """
    if not ids:
        return []
    queue, words, forgotten = (await slurm.queue(_selection(ids))).values(), [], []
    for id in ids:
        records = _named_by(id, queue)
        # To sbatch, 20+1 means a minute after the job 20.
        parts = [record.number or id for record in records if "+" in record.job]
        words += parts or [id] * bool(records)
        forgotten += [id] * (not records)
    if forgotten:
        await _check_succeeded(slurm, forgotten)
    return [":".join(["afterok", *words])] if words else []


async def after_end(slurm: SlurmTools, ids: Sequence[str]) -> list[str]:
    """Returns the dependency on the end of these jobs and arrays. One that the controller has forgotten has ended."""
    if not ids:
        return []
    queue = await slurm.queue(_selection(ids))
    known = {name for job in queue for name in (job, job.partition("_")[0])}
    words = [id for id in ids if id in known]
    return [":".join(["afterany", *words])] if words else []


async def unended(slurm: SlurmTools, ids: Sequence[str]) -> dict[str, int]:
    """Returns the submit time of each of these jobs and arrays that has yet to end."""
    queue = await slurm.queue(_selection(ids)) if ids else {}
    return {
        name: record.submitted
        for job, record in queue.items()
        if not record.is_over
        for name in (job, job.partition("_")[0])
    }


async def _check_succeeded(slurm: SlurmTools, ids: Sequence[str]) -> None:
    try:
        runs = sorted(await slurm.accounting("--allocations", _selection(ids)), key=lambda run: run.submitted)
    except NoHistory:
        runs = []
    latest = {run.job: run for run in runs}.values()
    for id in ids:
        if not (records := _named_by(id, latest)):
            raise UsageError(f"--after-ok names {id}, but Slurm no longer knows whether that succeeded.")
        if bad := next((record for record in records if record.status is not JobStatus.COMPLETED), None):
            raise UsageError(f"--after-ok names {id}, but {bad.job} is {bad.state}, so these jobs could never start.")


def _selection(ids: Iterable[str]) -> str:
    return f"--jobs={','.join(sorted({str(split_id(id)[0]) for id in ids}))}"


def _named_by(id: str, records: Iterable[SlurmRecord]) -> list[SlurmRecord]:
    return [record for record in records if record.job == id or record.job.startswith((f"{id}_", f"{id}+"))]
