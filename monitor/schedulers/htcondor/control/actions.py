"""Holds, releases, suspends, resumes and removes HTCondor jobs: one listing of the queue, then one command for all.

The commands report on each job, so the queue is not listed again afterwards.
"""

import re
from collections.abc import Mapping, Sequence

from monitor.hosts.programs import first_line
from monitor.hosts.shell import ScriptResult
from monitor.model.control import APPLIES_TO, Action, ActionResult, BulkAction
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.status import JobStatus
from monitor.schedulers.actions import DONE, ID_REUSED, LEFT_QUEUE, all_failed
from monitor.schedulers.htcondor import ads, constraints
from monitor.schedulers.htcondor.classads import number
from monitor.schedulers.htcondor.control.quoting import literal
from monitor.schedulers.htcondor.control.requests import attribute_values
from monitor.schedulers.htcondor.control.submit_file import SITE_TIME_LIMITS
from monitor.schedulers.htcondor.schedd import IDENTITY_ATTRIBUTES, Schedd, is_same_job
from monitor.schedulers.tools import error_text

_PROGRAMS = {
    Action.HOLD: "condor_hold",
    Action.RELEASE: "condor_release",
    Action.SUSPEND: "condor_suspend",
    Action.RESUME: "condor_continue",
    Action.REMOVE: "condor_rm",
}
# The schedd's action_result_t.
_RESULTS = {
    1: DONE,
    2: LEFT_QUEUE,
    3: ActionResult("skipped", "its status does not allow it"),
    4: ActionResult("skipped", "it is so already"),
    5: ActionResult("failed", "permission denied"),
    6: ActionResult("failed", "it has been released as often as the pool allows"),
}
# Linux takes 2 MiB of arguments.
_IDS_PER_COMMAND = 50_000
_TIMEOUT = 600


async def act_on_jobs(schedd: Schedd, bulk: BulkAction) -> dict[str, ActionResult]:
    """Carries out an action, and returns the result for each job's id and each factory's cluster."""
    program, options = _PROGRAMS[bulk.action], ["-long"]
    if bulk.reason and bulk.action in (Action.HOLD, Action.RELEASE, Action.REMOVE):
        # It becomes an attribute of the job, so it has the same limits.
        literal(bulk.reason, "a reason")
        # condor_hold alone puts it between quotes as it is.
        options += ["-reason", bulk.reason.replace('"', '\\"') if bulk.action is Action.HOLD else bulk.reason]
    try:
        results, ready = await _check_queue(schedd, bulk)
    except SourceError as error:
        return all_failed(bulk, str(error))
    if bulk.factories:
        # First, so that a factory makes no job in place of one that is removed.
        output = await schedd.run(
            program, *options, constraint=constraints.not_yet_made(bulk.factories), timeout=_TIMEOUT
        )
        results |= _read_results(program, output, [str(factory.cluster) for factory in bulk.factories])
    for start in range(0, len(ready), _IDS_PER_COMMAND):
        ids = list(ready)[start : start + _IDS_PER_COMMAND]
        if problem := await _change_request(schedd, bulk, {each: ready[each] for each in ids}):
            results |= dict.fromkeys(ids, ActionResult("failed", f"its request can't be changed: {problem}"))
        else:
            results |= _read_results(program, await schedd.run(program, *options, *ids, timeout=_TIMEOUT), ids)
    return results


async def _check_queue(schedd: Schedd, bulk: BulkAction) -> tuple[dict[str, ActionResult], dict[str, ads.Ad]]:
    """Returns the results for the jobs that must be left alone, and the ads of the others, by their ids."""
    if not bulk.jobs:
        return {}, {}
    clusters = constraints.covering_clusters({split_id(job.job)[0] for job in bulk.jobs})
    queued = await schedd.queue(clusters, ",".join([IDENTITY_ATTRIBUTES, "JobStatus", *SITE_TIME_LIMITS]))
    queue = {f"{ad.get('ClusterId')}.{ad.get('ProcId')}": ad for ad in queued}
    skipped, ready = {}, {}
    for job in bulk.jobs:
        ad = queue.get(job.job)
        if ad is None:
            skipped[job.job] = LEFT_QUEUE
        elif not is_same_job(job, ad):
            skipped[job.job] = ID_REUSED
        elif (status := _status(ad)) and status not in APPLIES_TO[bulk.action]:
            skipped[job.job] = ActionResult("skipped", f"it is {status}")
        else:
            ready[job.job] = ad
    return skipped, ready


def _status(ad: ads.Ad) -> JobStatus | None:
    code = number(ad, "JobStatus")
    if code not in range(1, 8):
        return None
    status = JobStatus(str(code))
    return JobStatus.RUNNING if status is JobStatus.TRANSFERRING_OUTPUT else status


async def _change_request(schedd: Schedd, bulk: BulkAction, jobs: Mapping[str, ads.Ad]) -> str | None:
    """Sets the fields of the request that are given, in one transaction, and returns what went wrong, if anything."""
    in_use = {name for ad in jobs.values() for name in ad}
    values = attribute_values(bulk.request, in_use, schedd.tools.options.get("time_attribute"))
    edits = [f"{name}={value}" for name, value in values.items()]
    if not edits:
        return None
    result = await schedd.run("condor_qedit", *jobs, *edits, timeout=_TIMEOUT)
    return error_text(result) if result.code else None


def _read_results(program: str, result: ScriptResult, ids: Sequence[str]) -> dict[str, ActionResult]:
    """Returns the result for each id, from what a program printed with -long."""
    codes = {
        name.decode().replace("_", "."): int(code)
        for name, code in re.findall(rb"^(?:job|cluster)_([\d_]+) = (\d+)$", result.output, re.MULTILINE)
    }
    refused = ActionResult("failed", first_line(result.errors) or f"{program} did not say what became of it")
    return {each: _RESULTS.get(codes.get(each, 0), refused) for each in ids}
