"""Hold, release, suspend, resume and remove.

Slurm's tools exit 0 after many a refusal, so what became of a job is read from the queue afterwards.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from shlex import join

from monitor.hosts.shell import ScriptResult
from monitor.model.control import APPLIES_TO, Action, ActionResult, BulkAction
from monitor.model.ids import ClusterId, split_id
from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.schedulers.slurm.observations import is_still
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.sbatch import MIB
from monitor.schedulers.slurm.tools import SlurmTools, complaint

FIELDS = frozenset({"memory_bytes", "disk_bytes", "cpus", "wall_seconds"})
# Keeps a list of them under the system's limit on one argument.
_IDS_AT_ONCE = 5000
# Without --ctld, which older versions lack, it signals a task over and over for 95 s if its array has a pending range.
_SIGNAL = "scancel $(scancel --help | grep -om1 -e --ctld) --full --signal="

Queue = Mapping[str, SlurmRecord]


async def act(tools: SlurmTools, order: BulkAction) -> dict[str, ActionResult]:
    users = f"--user={','.join(sorted({job.owner or '' for job in order.jobs}))}"
    before, effects, chosen = await tools.queue(users), {}, []
    in_part = _left_out({job.job for job in order.jobs}, before)
    for job in order.jobs:
        record = before.get(job.job)
        if not (record and is_still(job, record)):
            effects[job.job] = ActionResult("skipped", "it has left the queue")
        elif not _applies(order.action, record):
            effects[job.job] = ActionResult("skipped", f"it is {_status(record) or record.state.lower()}")
        elif "+" in job.job and record.nodes and order.action is not Action.REMOVE and split_id(job.job)[0] in in_part:
            # A signal for one part reaches them all.
            effects[job.job] = ActionResult("failed", f"Slurm can do that only to all of {split_id(job.job)[0]}")
        else:
            chosen.append(job.job)
    if not chosen:
        return effects
    if changes := _changes(order.request):
        updates = [join(["scontrol", "update", f"JobId={','.join(ids)}", *changes]) for ids in _spell(chosen, before)]
        if (result := await _run(tools, " && ".join(updates))).code:
            return effects | dict.fromkeys(
                chosen, ActionResult("failed", f"can't change its request: {complaint(result)}")
            )
    said = (await _run(tools, "\n".join(_commands(order.action, chosen, before)))).errors
    after = await tools.queue(users)
    if order.action is Action.SUSPEND and (denied := [job for job in chosen if _status(after.get(job)) == "running"]):
        # Only an operator can suspend a job, but its owner can stop its processes.
        said = (await tools.run("\n".join(_each(f"{_SIGNAL}STOP", denied, after)), "scancel")).errors
        after = await tools.queue(users)
    refusals = _refusals(said)
    return effects | {job: _effect(order.action, before[job], after.get(job), refusals) for job in chosen}


async def _run(tools: SlurmTools, script: str) -> ScriptResult:
    """A busy controller can turn a change away for the moment. Making one twice does no harm."""
    result = await tools.run(script, "scontrol")
    if "Resource temporarily unavailable" in result.errors:
        result = await tools.run(f"sleep 1\n{script}", "scontrol")
    return result


def _status(record: SlurmRecord | None) -> JobStatus | None:
    """None also for a job that is on its way out."""
    return record.meaning.status if record and record.meaning and not record.meaning.activity else None


def _applies(action: Action, record: SlurmRecord) -> bool:
    # A job that is completing may be on its way back to the queue.
    return not record.is_over if action is Action.REMOVE else _status(record) in APPLIES_TO[action]


def _commands(action: Action, jobs: list[str], queue: Queue) -> list[str]:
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
    return [line for words, group in groups.items() for line in _each(words, group, queue)]


def _each(command: str, jobs: list[str], queue: Queue) -> list[str]:
    return [f"{command} {join(ids)}" for ids in _spell(jobs, queue)]


def _left_out(jobs: set[str], queue: Queue) -> set[ClusterId]:
    """The first numbers of the unended jobs that are not among these."""
    return {split_id(job)[0] for job, record in queue.items() if job not in jobs and not record.is_over}


def _spell(jobs: list[str], queue: Queue) -> Iterator[list[str]]:
    """All that is left of an array or a heterogeneous job goes by one number, as Slurm takes each id in turn."""
    in_part = _left_out(set(jobs), queue)
    # An array's plain number would also requeue its tasks that have ended.
    in_part |= {split_id(job)[0] for job, record in queue.items() if record.is_over and "_" in job}
    for start in range(0, len(jobs), _IDS_AT_ONCE):
        words, tasks = {}, defaultdict(list)
        for job in jobs[start : start + _IDS_AT_ONCE]:
            group, place = split_id(job)
            if group not in in_part:
                words[str(group)] = True
            elif "_" in job:
                tasks[group].append(str(place))
            else:
                words[job] = True
        yield [*words, *(f"{array}_[{','.join(places)}]" for array, places in tasks.items())]


def _changes(request: Request) -> list[str]:
    settings = {
        "MinMemoryNode": request.memory_bytes and math.ceil(request.memory_bytes / MIB),
        "MinTmpDiskNode": request.disk_bytes and math.ceil(request.disk_bytes / MIB),
        "CPUsPerTask": request.cpus,
        "TimeLimit": request.wall_seconds and math.ceil(request.wall_seconds / 60),
    }
    return [f"{name}={value}" for name, value in settings.items() if value]


def _refusals(errors: str) -> dict[str, str]:
    """By the id that each names, and by that id's first number."""
    refusals = {}
    for line in errors.splitlines():
        match = re.search(r"(?:^|job id )(?P<job>\d\S*): (?P<why>.+)", line)
        if match := match or re.fullmatch(r"(?P<why>.+) for job (?P<job>\d\S*)", line):
            refusals[match["job"]] = refusals[re.split("[_+]", match["job"])[0]] = match["why"]
    return refusals


def _effect(
    action: Action, before: SlurmRecord, after: SlurmRecord | None, refusals: Mapping[str, str]
) -> ActionResult:
    status = _status(after)
    why = refusals.get(before.job) or refusals.get(str(split_id(before.job)[0]))
    match action:
        case Action.REMOVE:
            is_done = status is JobStatus.REMOVED or (status is None and not why)
        case Action.HOLD:
            is_done = status is JobStatus.HELD or bool(after and after.restarts != before.restarts)
        case Action.SUSPEND:
            is_done = status is JobStatus.SUSPENDED
        case _:
            is_done = status not in APPLIES_TO[action]
    if is_done:
        return ActionResult("done")
    if after is None or after.is_over or after.state == "COMPLETING":
        return ActionResult("skipped", "it has ended")
    return ActionResult("failed", why or f"it is still {status or after.state.lower()}")
