"""Asks the controller and accounting what they still have of ended jobs, in a fixed number of commands."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.schedulers import submitted_files
from monitor.schedulers.job_records import submit_time
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm.accounting import MAX_IDS_ASKED
from monitor.schedulers.slurm.records import ToolRow
from monitor.schedulers.slurm.tools import SlurmTools

_QUEUE_FORMAT = (
    "JobArrayID,SubmitTime,BatchFlag,Command,Comment,cpus-per-task,MinMemory,MinTmpDisk,NumNodes,NumTasks,NTPerNode,"
    "QOS,Reservation,Feature,Licenses,ReqNodes,ExcNodes,OverSubscribe,Requeue,tres-per-job,tres-per-node,"
    "StdIn,StdOut,StdErr"
)
_ACCOUNTING_FIELDS = ["JobID", "JobIDRaw", "Submit", "State", "Comment", "WorkDir"]
# The states in which accounting leaves a run that was followed by another of the same job.
_CONTINUED = ("REQUEUED", "RESIZING", "NODE_FAIL", "PREEMPTED")
# How long accounting is given to learn of a job that the controller has.
_LAG_SECONDS = 10
_HEADING = re.compile(r"(?:Batch Script|Environment used) for (\d+)\S*(?: \(must be batch to display\))?\n-{80}\n")


class PastJob(NamedTuple):
    """What Slurm has of one ended job. Each row may be that of another task of its array."""

    queued: ToolRow | None
    accounted: ToolRow | None
    # When sbatch was called, which is earlier than Slurm says of a requeued job.
    submitted: int
    # Whether the controller's row is of this very job.
    is_own_row: bool
    # Whether a later job has had its number, so that accounting would give that one's script.
    is_number_reused: bool
    # The submit time of the next job, if that was submitted by the very same command.
    repeated_at: int | None

    @property
    def line(self) -> str:
        """The command line that submitted it, or empty text."""
        return self.accounted["SubmitLine"] if self.accounted else ""


async def look_up(slurm: SlurmTools, jobs: Sequence[Job]) -> dict[str, PastJob]:
    """Returns what there is of each job, by its id. The jobs have one owner."""
    queue = _by_number(await slurm.squeue(_QUEUE_FORMAT.split(","), f"--user={jobs[0].owner}"), "JobArrayID")
    own_rows = {row["JobArrayID"]: row for rows in queue.values() for row in rows}
    numbers = sorted({number_of(job) + step for job in jobs for step in (0, 1)})
    deadline = time.monotonic() + _LAG_SECONDS
    while True:
        try:
            rows = [row for ids in _lists(numbers) for row in await slurm.submit_lines(_ACCOUNTING_FIELDS, ids)]
        except NoHistory:
            rows, deadline = [], 0
        past = await asyncio.to_thread(dict, _match(jobs, queue, own_rows, rows))
        late = next((id for id, each in past.items() if each.queued and not each.accounted), None)
        if late is None or time.monotonic() > deadline:
            return past
        await asyncio.sleep(1)


async def controller_scripts(slurm: SlurmTools, numbers: Sequence[int]) -> dict[int, str]:
    """Returns the script of each of these jobs and arrays that the controller still has."""
    if not numbers:
        return {}
    script, separator = submitted_files.show_function()
    script += f"""folder=$(mktemp -d) && cd "$folder" || exit
        numbers='{" ".join(map(str, numbers))}'
        for number in $numbers; do echo "write batch_script $number $number"; done | scontrol >/dev/null
        for number in $numbers; do show $number; done
        cd / && rm -r "$folder" """
    result = await slurm.run(script, "scontrol")
    if result.code or "Unable to contact" in result.errors or "timed out" in result.errors:
        raise SourceError(f"The jobs' scripts can't be had from the controller: {result.errors[:200].strip()}")
    files = submitted_files.shown_files(result.output, separator, len(numbers))
    return {number: file.text for number, file in zip(numbers, files, strict=True) if file and file.content}


async def stored_texts(slurm: SlurmTools, option: str, ids: Sequence[str]) -> dict[int, str]:
    """Returns by job number what sacct prints with `--batch-script` or `--env-vars`, where the site stores that."""
    texts: dict[int, str] = {}
    for jobs in _lists(ids):
        command = f'sacct --local {option} {jobs} ${{SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}}'
        _, *parts = _HEADING.split((await slurm.run(command, "sacct")).output.decode(errors="surrogateescape"))
        texts |= {int(number): text for number, text in zip(parts[::2], parts[1::2], strict=True) if text != "NONE\n"}
    return texts


def number_of(job: Job) -> int:
    """Returns the number of a job, or of its array."""
    return int(split_id(job.job)[0])


def _match(
    jobs: Sequence[Job], queue: dict[int, list[ToolRow]], own_rows: dict[str, ToolRow], rows: list[ToolRow]
) -> Iterator[tuple[str, PastJob]]:
    history, runs = _by_number(rows, "JobID"), defaultdict(list)
    for row in sorted(rows, key=lambda row: int(row["Submit"])):
        runs[row["JobID"]].append(row)
    # An array's tasks share their submit time, so few of these differ.
    submits = {number: {int(row["Submit"]): row for row in each} for number, each in history.items()}
    queued_at = {number: {int(row["SubmitTime"]): row for row in each} for number, each in queue.items()}
    for job in jobs:
        number, began, ended = number_of(job), submit_time(job), int(job.since.timestamp())
        for run in reversed([run for run in runs[job.job] if int(run["Submit"]) < began]):
            if not run["State"].startswith(_CONTINUED):
                break
            began = int(run["Submit"])
        accounted = next((row for at, row in submits.get(number, {}).items() if began <= at <= ended), None)
        # An id is not given out again while the controller has a job with it.
        queued = next((row for at, row in queued_at.get(number, {}).items() if at <= ended), None)
        own_row = own_rows.get(job.job) if queued else None
        is_reused = any(at > ended and _is_other_call(row, accounted) for at, row in submits.get(number, {}).items())
        following = submits.get(number + 1, {}).items()
        repeated_at = next((at for at, row in following if at >= began and not _is_other_call(row, accounted)), None)
        yield job.job, PastJob(own_row or queued, accounted, began, bool(own_row), is_reused, repeated_at)


def _is_other_call(row: ToolRow, other: ToolRow | None) -> bool:
    return not other or (row["SubmitLine"], row["WorkDir"]) != (other["SubmitLine"], other["WorkDir"])


def _by_number(rows: Iterable[ToolRow], field: str) -> dict[int, list[ToolRow]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[int(re.split("[_+]", row[field])[0])].append(row)
    return dict(grouped)


def _lists(ids: Sequence[int | str]) -> list[str]:
    starts = range(0, len(ids), MAX_IDS_ASKED)
    return [f"--jobs={','.join(map(str, ids[start : start + MAX_IDS_ASKED]))}" for start in starts]
