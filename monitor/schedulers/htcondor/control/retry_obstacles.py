"""Finds in their ads what makes HTCondor jobs unsafe for a policy to retry."""

import re
from collections.abc import Sequence

from monitor.model.records import Job
from monitor.model.status import JobStatus
from monitor.model.workflow_tools import workflow_tool
from monitor.schedulers.htcondor import job_ads
from monitor.schedulers.htcondor.job_ads import JobAd
from monitor.schedulers.htcondor.schedd import Schedd

_NAMING_A_TOOL = ("Cmd", "SUBMIT_Cmd", "Args", "Arguments", "UserLog")
_ATTRIBUTES = (
    f"{job_ads.IDENTITY},{','.join(_NAMING_A_TOOL)},DAGManJobId,JobStatus,HoldReasonCode,RemoveReason,"
    "PeriodicRelease,OnExitRemove,JobMaxRetries,TransformOnEvict"
)
_HELD = 5
# By condor_hold, and by `hold = true`.
_HELD_BY_A_PERSON = (1, 15)


async def find(schedd: Schedd, jobs: Sequence[Job]) -> dict[str, str]:
    """Returns, by id, why a policy must leave some of these held or ended jobs alone."""
    ads = await job_ads.find(schedd, jobs, attributes=_ATTRIBUTES)
    unknown = "neither the queue nor the history has a record of it"
    found = {job.job: obstacle(job, ads[job.job]) if job.job in ads else unknown for job in jobs}
    return {job: why for job, why in found.items() if why}


def obstacle(job: Job, ad: JobAd) -> str | None:
    """Returns why a policy must leave a job alone, or None if its ad shows no reason."""
    if "DAGManJobId" in ad:
        return "DAGMan submitted it"
    if tool := workflow_tool(map(ad.text, _NAMING_A_TOOL)):
        return f"{tool} submitted it"
    if ad.number("JobStatus") == _HELD and ad.number("HoldReasonCode") in _HELD_BY_A_PERSON:
        return "a person held it"
    if "(by user " in ad.text("RemoveReason"):
        return "a person removed it"
    setting = _own_retries(job, ad)
    return setting and f"the scheduler retries it itself, by its {setting}"


def _own_retries(job: Job, ad: JobAd) -> str | None:
    """Names the setting by which the schedd answers what befell the job. None of them answers everything."""
    if raised := re.search(r"\bRequest(Memory|Disk)\b", ad.text("TransformOnEvict")):
        return f"retry_request_{raised[1].lower()}"
    if job.status is JobStatus.HELD:
        return None if ad.expression("PeriodicRelease") in ("false", "undefined") else "periodic_release"
    if job.status is JobStatus.FAILED and ad.expression("OnExitRemove") not in ("true", "undefined"):
        return "max_retries" if "JobMaxRetries" in ad else "on_exit_remove"
    return None
