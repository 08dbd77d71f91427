"""Says why a Slurm job has not started, from the reason that squeue gives."""

from shlex import quote

from monitor.model.control import Analysis
from monitor.model.records import Job
from monitor.model.times import to_datetime
from monitor.schedulers.slurm import values
from monitor.schedulers.slurm.records import ToolRow
from monitor.schedulers.slurm.tools import SlurmTools

# By the start of the reason, first match first.
_EXPLANATIONS = {
    "None": "The scheduler has not looked at it yet",
    "Resources": "It is next, and waits for enough nodes, CPUs or memory to be free",
    "Priority": "Jobs of higher priority are ahead of it in partition {Partition}",
    "DependencyNeverSatisfied": "It will never start, as its dependency {Dependency} can't be met",
    "Dependency": "It waits for {Dependency}",
    "JobHeldUser": "It is held, and its owner can release it",
    "JobHeldAdmin": "It is held, and only an administrator can release it",
    "BeginTime": "The earliest time that it may start has not come",
    "JobArrayTaskLimit": "Its array already has as many tasks running as it allows",
    "PartitionDown": "Partition {Partition} is down",
    "PartitionInactive": "Partition {Partition} is inactive",
    "PartitionTimeLimit": "Its time limit is over that of partition {Partition}",
    "PartitionNodeLimit": "It asks for a number of nodes that partition {Partition} can't give",
    "PartitionConfig": "It asks for more than partition {Partition} allows",
    "ReqNodeNotAvail": "A node that it needs is down, drained or reserved",
    "Nodes required for job are": "The nodes that it needs are down, drained or reserved",
    "BadConstraints": "No nodes meet its constraints",
    "Reservation": "Its reservation is not available",
    "Licenses": "It waits for a license",
    "QOS": "It would go over a limit of its QOS",
    "Assoc": "It would go over a limit of its user or account",
    "Max": "It would go over a limit of its user or account",
}
_FIELDS = ("JobArrayID", "State", "Reason", "Dependency", "Partition", "StartTime")


async def explain(slurm: SlurmTools, job: Job) -> Analysis:
    """Returns the reason in plain words, with what scontrol and sinfo say of the job and its partition."""
    number = job.job.partition("+")[0]
    rows = await slurm.squeue(_FIELDS, f"--jobs={number}")
    # A task that is still in a range is shown under the range's id.
    row = next((row for row in rows if job.job in values.job_ids(row["JobArrayID"])), None)
    if row is None:
        return Analysis(summary="It is not in Slurm's queue.")
    partition = quote(row["Partition"])
    script = f"unset SLURM_TIME_FORMAT; scontrol show job {job.job}; sinfo --summarize --partition={partition}"
    text = (await slurm.run(script, "scontrol")).output.decode(errors="replace")
    return Analysis(summary=_summary(row, job), text=f"Times are in UTC.\n{text.rstrip()}")


def _summary(row: ToolRow, job: Job) -> str:
    if row["State"] != "PENDING":
        return f"Slurm has it as {row['State']}."
    reason = row["Reason"]
    words = next((words for start, words in _EXPLANATIONS.items() if reason.startswith(start)), "It is pending")
    start = values.whole(row["StartTime"]) if row["Reason"] in ("Resources", "Priority", "BeginTime") else None
    forecast = ""
    # Behind a job with no time limit, Slurm's guess is a year.
    if start and start < job.since.timestamp() + 300 * 86400:
        forecast = f"; Slurm expects it to start at {to_datetime(start):%Y-%m-%d %H:%M} UTC"
    return f"{words.format_map(row)}{'' if reason == 'None' else f' ({reason})'}{forecast}."
