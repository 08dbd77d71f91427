"""Where a job's stdout or stderr is: in its folder, in the spool, or on the machine that runs it."""

import os
from shlex import join

from monitor.model.control import OutputLocation, OutputStream
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import number, text
from monitor.schedulers.htcondor.control.submit_result import NODE_MARK
from monitor.schedulers.htcondor.control.tools import CondorTools

_ATTRIBUTES = (
    "JobStatus,Iwd,Out,Err,StreamOut,StreamErr,ShouldTransferFiles,JobCurrentStartDate,TransferInFinished,"
    "TransferOutputRemaps,SUBMIT_Iwd,SUBMIT_TransferOutputRemaps"
)
# condor_tail gives the last so many bytes, and takes no offset.
_EVERYTHING = str(2**31 - 1)
_RUNNING = 2


async def locate(tools: CondorTools, job: Job, stream: OutputStream) -> OutputLocation:
    known: str | None = getattr(job, stream)
    is_spooled = ".subproc" in (job.workdir or "")
    if job.status in FINAL and job.workdir and not is_spooled:
        return OutputLocation(_of_first_node(known))
    try:
        place = await _ask(tools, job, "Out" if stream == "stdout" else "Err")
    except SourceError:
        # Only a running job's output can be somewhere that we don't know of.
        if not known or job.status is JobStatus.RUNNING:
            raise
        place = None
    return place or OutputLocation(_of_first_node(known))


async def _ask(tools: CondorTools, job: Job, name: str) -> OutputLocation | None:
    if ad := await tools.ad_of(job, _ATTRIBUTES):
        # condor_tail waits for ever for a job that is not running.
        is_away = number(ad, "JobStatus") == _RUNNING and _runs_in_a_sandbox(ad) and not ad.get("OutputStream")
        path = _path(ad, name, "")
        peek = ["condor_tail", "-maxbytes", _EVERYTHING, *(["-no-stdout", "-stderr"] * (name == "Err")), job.job]
        return OutputLocation(path, join(peek) if path and is_away else None)
    if ad := await tools.ad_of(job, _ATTRIBUTES, in_history=True):
        # The spool goes when the job leaves the queue. If its files were fetched, they are where it was submitted.
        return OutputLocation(_path(ad, name, "SUBMIT_" if "SUBMIT_Iwd" in ad else ""))
    return None


def _runs_in_a_sandbox(ad: ads.Ad) -> bool:
    """With IF_NEEDED, only the transfer itself shows what was chosen for this attempt."""
    transferred, started = number(ad, "TransferInFinished") or 0, number(ad, "JobCurrentStartDate") or 1
    return text(ad, "ShouldTransferFiles") == "YES" or transferred >= started


def _path(ad: ads.Ad, attribute: str, prefix: str) -> str | None:
    name = text(ad, attribute)
    if name in (None, "/dev/null"):
        return None
    remaps = (pair.partition("=") for pair in (text(ad, f"{prefix}TransferOutputRemaps") or "").split(";"))
    name = next((target.strip() for source, _, target in remaps if source.strip() == name), name)
    return _of_first_node(os.path.join(text(ad, f"{prefix}Iwd") or "", name or ""))


def _of_first_node(path: str | None) -> str | None:
    return path and path.replace(NODE_MARK, "0")
