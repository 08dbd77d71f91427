"""Finds an HTCondor job's stdout or stderr: in its folder, in the spool, or on the machine that runs it."""

import os
import re
from functools import partial

from monitor.model.control import OutputLocation, OutputStream
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import number, text
from monitor.schedulers.htcondor.control.submit_result import NODE_MARK
from monitor.schedulers.htcondor.schedd import Schedd

# Where `fetch` has had a spooled job's files sent: in this attribute's folder, to the one that the expression names.
FETCHED_TO = "JobtrailFetchedTo"
FETCHED_FOLDER = f'strcat({FETCHED_TO}, "/", ClusterId, ".", ProcId, "-", QDate)'
FOLDER_ATTRIBUTES = f"Iwd,TransferOutputRemaps,SUBMIT_Iwd,SUBMIT_TransferOutputRemaps,StageOutFinish,{FETCHED_TO}"
_ATTRIBUTES = (
    "JobStatus,Out,Err,StreamOut,StreamErr,ShouldTransferFiles,JobCurrentStartDate,TransferInFinished,"
    f"{FOLDER_ATTRIBUTES}"
)
# condor_tail gives the last so many bytes, and takes no offset. With -follow it keeps one itself from then on.
_EVERYTHING = str(2**62)
_RUNNING = 2


def known_path(job: Job, stream: OutputStream) -> str | None:
    """Returns the path that the job's last ad gave."""
    return _of_first_node(getattr(job, stream))


async def locate(schedd: Schedd, job: Job, stream: OutputStream) -> OutputLocation:
    """Returns where the output is now. The schedd is asked unless the job has ended and left it in its folder."""
    known, is_spooled = known_path(job, stream), is_spool(job.workdir)
    if job.status in FINAL and job.workdir and not is_spooled:
        return OutputLocation(known)
    try:
        return await _locate_by_ad(schedd, job, "Out" if stream == "stdout" else "Err") or OutputLocation(known)
    except SourceError:
        # Only a running job's output can be somewhere that we don't know of.
        if not known or job.status is JobStatus.RUNNING:
            raise
        return OutputLocation(known, how_to_fetch=_how_to_fetch(schedd, job, None) if is_spooled else None)


async def _locate_by_ad(schedd: Schedd, job: Job, name: str) -> OutputLocation | None:
    """Returns where the job's ad says that the file in the attribute `name` is, or None if it has no ad."""
    if ad := await schedd.ad_of(job, _ATTRIBUTES):
        path = _path(ad, name, "")
        # condor_tail waits for ever for a job that is not running.
        if path and number(ad, "JobStatus") == _RUNNING and _runs_in_a_sandbox(ad) and not ad.get("OutputStream"):
            stream_options = ["-no-stdout", "-stderr"] if name == "Err" else []
            tail = partial(schedd.command, "condor_tail", "-maxbytes", _EVERYTHING, *stream_options)
            return OutputLocation(path, peek=tail(job.job), follow=tail("-follow", job.job))
        if not is_spool(text(ad, "Iwd")):
            return OutputLocation(path)
        if not number(ad, "StageOutFinish"):
            return OutputLocation(path, how_to_fetch=_how_to_fetch(schedd, job, _path(ad, name, "SUBMIT_")))
    if ad := ad or await schedd.ad_of(job, _ATTRIBUTES, in_history=True):
        # The spool goes when the job leaves the queue. If its files were fetched, they are where it was submitted.
        return OutputLocation(_path(ad, name, "SUBMIT_" if "SUBMIT_Iwd" in ad else ""))
    return None


def is_spool(folder: str | None) -> bool:
    """Returns whether a job's folder is in the spool, where it has a name such as cluster1.proc0.subproc0."""
    return ".subproc" in (folder or "")


def _how_to_fetch(schedd: Schedd, job: Job, target: str | None) -> str:
    """Returns how the user can fetch a spooled job's output. `output` never does: the job may leave the queue."""
    when = "Run" if job.status in FINAL else "Once the job has ended, run"
    return (
        f"It is in the schedd's spool. {when} `{schedd.command('condor_transfer_data', job.job)}` where you submitted "
        f"it, to fetch it{f' to {target}' if target else ''}. That also lets the job leave the queue."
    )


def _runs_in_a_sandbox(ad: ads.Ad) -> bool:
    """Returns whether the job writes on its own machine. With IF_NEEDED, only the transfer itself shows that."""
    transferred, started = number(ad, "TransferInFinished") or 0, number(ad, "JobCurrentStartDate") or 1
    return text(ad, "ShouldTransferFiles") == "YES" or transferred >= started


def _path(ad: ads.Ad, attribute: str, prefix: str) -> str | None:
    name = text(ad, attribute)
    if name is None or name == "/dev/null":
        return None
    folder = fetched_folder(ad) if prefix else text(ad, "Iwd") or ""
    return _of_first_node(os.path.join(folder, remaps(ad, prefix).get(name, name)))


def remaps(ad: ads.Ad, prefix: str) -> dict[str, str]:
    """Returns where each renamed output goes. With the prefix "SUBMIT_", that is where it goes from the spool."""
    # A backslash makes a separator part of a name.
    rules = re.split(r"(?<!\\);", text(ad, f"{prefix}TransferOutputRemaps") or "")
    pairs = [
        [re.sub(r"\\([;=])", r"\1", side.strip()) for side in re.split(r"(?<!\\)=", rule, maxsplit=1)] for rule in rules
    ]
    return {pair[0]: pair[1] for pair in reversed(pairs) if len(pair) == 2}


def fetched_folder(ad: ads.Ad) -> str:
    """Returns the folder to which condor_transfer_data sends a spooled job's files."""
    if parent := text(ad, FETCHED_TO):
        return f"{parent}/{ad.get('ClusterId')}.{ad.get('ProcId')}-{ad.get('QDate')}"
    return text(ad, "SUBMIT_Iwd") or ""


def _of_first_node(path: str | None) -> str | None:
    """Returns the path of a parallel job's first node's file. Any other path is unchanged."""
    return path and path.replace(NODE_MARK, "0")
