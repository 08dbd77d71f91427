"""Hold, release, suspend, resume and remove: one look at the queue, and then one command for all of the jobs."""

import re
from collections.abc import Sequence
from shlex import join

from monitor.hosts.programs import first_line
from monitor.model.control import APPLIES_TO, Action, ActionResult, BulkAction
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.status import JobStatus
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import KIB, MIB, number
from monitor.schedulers.htcondor.control.description import whole
from monitor.schedulers.htcondor.control.quoting import literal
from monitor.schedulers.htcondor.control.tools import IDENTITY, SLACK, CondorTools, is_same

# Each field of a request, with its attributes and their unit.
REQUESTS = {
    "memory_bytes": (["RequestMemory"], MIB),
    "disk_bytes": (["RequestDisk"], KIB),
    "cpus": (["RequestCpus"], 1),
    "gpus": (["RequestGPUs"], 1),
    # Either could be what held it.
    "wall_seconds": (["AllowedJobDuration", "AllowedExecuteDuration"], 1),
}
_PROGRAMS = {
    Action.HOLD: "condor_hold",
    Action.RELEASE: "condor_release",
    Action.SUSPEND: "condor_suspend",
    Action.RESUME: "condor_continue",
    Action.REMOVE: "condor_rm",
}
# The schedd's action_result_t.
_EFFECTS = {
    1: ActionResult("done"),
    2: ActionResult("skipped", "it has left the queue"),
    3: ActionResult("skipped", "its status does not allow it"),
    4: ActionResult("skipped", "it is so already"),
    5: ActionResult("failed", "permission denied"),
    6: ActionResult("failed", "it has been released as often as the pool allows"),
}
# Linux takes 2 MiB of arguments, and 128 KiB in one.
_IDS_PER_COMMAND, _CLUSTERS_LISTED = 50_000, 2000
_SECONDS = 600


async def act(tools: CondorTools, order: BulkAction) -> dict[str, ActionResult]:
    command = [_PROGRAMS[order.action], "-long"]
    if order.reason and order.action in (Action.HOLD, Action.RELEASE, Action.REMOVE):
        # It becomes an attribute of the job, so it has the same limits.
        literal(order.reason, "a reason")
        # condor_hold alone puts it between quotes as it is.
        command += ["-reason", order.reason.replace('"', '\\"') if order.action is Action.HOLD else order.reason]
    try:
        effects, ready = await _look(tools, order)
    except SourceError as error:
        everything = [job.job for job in order.jobs] + [str(each.cluster) for each in order.factories]
        return dict.fromkeys(everything, ActionResult("failed", str(error)))
    if order.factories:
        # First, so that it makes no job in place of one that is removed. It may have made some that we don't know.
        unmade = " || ".join(
            f"(ClusterId == {each.cluster} && QDate <= {int(each.time) + SLACK} "
            f"&& (ProcId is undefined || ProcId >= {each.made}))"
            for each in order.factories
        )
        effects |= await _run(tools, [*command, "-constraint", unmade], [str(each.cluster) for each in order.factories])
    for start in range(0, len(ready), _IDS_PER_COMMAND):
        ids = ready[start : start + _IDS_PER_COMMAND]
        if problem := await _set_request(tools, order, ids):
            effects |= dict.fromkeys(ids, ActionResult("failed", f"its request can't be changed: {problem}"))
        else:
            effects |= await _run(tools, [*command, *ids], ids)
    return effects


async def _look(tools: CondorTools, order: BulkAction) -> tuple[dict[str, ActionResult], list[str]]:
    """The jobs to leave alone, each with the reason, and the ids of the others."""
    clusters = sorted({split_id(job.job)[0] for job in order.jobs})
    if not clusters:
        return {}, []
    among = f"ClusterId >= {clusters[0]} && ClusterId <= {clusters[-1]}"
    if len(clusters) <= _CLUSTERS_LISTED:
        among += f" && member(ClusterId, {{{','.join(map(str, clusters))}}})"
    queue = {
        f"{ad.get('ClusterId')}.{ad.get('ProcId')}": ad for ad in await tools.queue(among, f"{IDENTITY},JobStatus")
    }
    effects, ready = {}, []
    for job in order.jobs:
        ad = queue.get(job.job)
        if ad is None or not is_same(job, ad):
            effects[job.job] = ActionResult("skipped", "its id is now another job's") if ad else _EFFECTS[2]
        elif (status := _status(ad)) and status not in APPLIES_TO[order.action]:
            effects[job.job] = ActionResult("skipped", f"it is {status}")
        else:
            ready.append(job.job)
    return effects, ready


def _status(ad: ads.Ad) -> JobStatus | None:
    code = number(ad, "JobStatus")
    return JobStatus.RUNNING if code == 6 else JobStatus(str(code)) if code in range(1, 8) else None


async def _set_request(tools: CondorTools, order: BulkAction, ids: Sequence[str]) -> str | None:
    """Returns what went wrong. The edit is one transaction."""
    edits = [
        f"{attribute}={whole(value, unit)}"
        for field, (attributes, unit) in REQUESTS.items()
        if (value := getattr(order.request, field)) is not None
        for attribute in attributes
    ]
    if not edits:
        return None
    result = await tools.run(join(["condor_qedit", *ids, *edits]), "condor_qedit", _SECONDS)
    return (first_line(result.errors) or f"exit {result.code}") if result.code else None


async def _run(tools: CondorTools, command: list[str], ids: Sequence[str]) -> dict[str, ActionResult]:
    result = await tools.run(join(command), command[0], _SECONDS)
    codes = {
        name.decode().replace("_", "."): int(code)
        for name, code in re.findall(rb"^(?:job|cluster)_([\d_]+) = (\d+)$", result.output, re.MULTILINE)
    }
    refused = ActionResult("failed", first_line(result.errors) or f"{command[0]} did not say what became of it")
    return {each: _EFFECTS.get(codes.get(each, 0), refused) for each in ids}
