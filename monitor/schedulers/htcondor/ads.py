"""Turns the job ads that condor_q and condor_history print into observations and factories."""

import json
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from monitor.model.observations import Factory, Observation
from monitor.model.records import Request, Usage
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.schedulers.htcondor.classads import KIB, MIB, fraction, host_name, number, text, timestamp

Ad = dict[str, Any]

ATTRIBUTES = (
    "ClusterId,ProcId,GlobalJobId,Owner,JobStatus,LastJobStatus,JobUniverse,WantParallelScheduling,"
    "QDate,EnteredCurrentStatus,CompletionDate,JobStartDate,JobMaterializeDate,LastSuspensionTime,"
    "ExitBySignal,ExitCode,ExitSignal,HoldReason,HoldReasonCode,HoldReasonSubCode,RemoveReason,"
    "NumJobStarts,RemoteHost,LastRemoteHost,AcctGroup,JobBatchName,DAGManJobId,DAGNodeName,"
    "Iwd,UserLog,DAGManNodesLog,Out,Err,"
    "RemoteWallClockTime,RemoteUserCpu,RemoteSysCpu,CumulativeRemoteUserCpu,CumulativeRemoteSysCpu,"
    "MemoryUsage,ResidentSetSize,DiskUsage,GPUsAverageUsage,BytesSent,BytesRecvd,"
    "RequestCpus,RequestGPUs,RequestMemory,RequestDisk,AllowedExecuteDuration,AllowedJobDuration,"
    "TotalSubmitProcs,JobMaterializeNextProcId"
)
_NAMES = frozenset(ATTRIBUTES.split(","))
_SPELLINGS = {name.lower(): name for name in _NAMES}
_PARALLEL_UNIVERSE = 11
# Holds that follow an exit: by the job's policy, by the system's, and for output that could not be sent.
_HELD_AFTER_EXIT = (3, 12, 26)


def read_ads(output: bytes) -> list[Ad]:
    """Parses the JSON of condor_q or condor_history. Raises ValueError unless it is empty or a whole list of ads."""
    try:
        # A hook also lets other threads run during a long answer.
        ads = json.loads(output.decode(errors="replace").strip() or "[]", strict=False, object_hook=_respelled)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    if not isinstance(ads, list) or not all(isinstance(ad, dict) for ad in ads):
        raise ValueError("it is not a list of ads")
    return ads


def _respelled(ad: Ad) -> Ad:
    """Returns the ad with its names spelled as in ATTRIBUTES, since ClassAd names have no letter case."""
    return ad if _NAMES.issuperset(ad) else {_SPELLINGS.get(name.lower(), name): value for name, value in ad.items()}


def observe(ad: Ad, via: str, polled_at: float) -> Observation | None:
    """Returns what an ad from the queue or the history (`via`) says of its job, or None if it is about no job."""
    cluster, proc = number(ad, "ClusterId"), number(ad, "ProcId")
    if not cluster or proc is None:
        return None
    if proc and (number(ad, "JobUniverse") == _PARALLEL_UNIVERSE or ad.get("WantParallelScheduling") is True):
        # More nodes of the job at proc 0. They are in the queue, but never reach the history.
        return None
    observation = Observation(
        job=f"{cluster}.{proc}",
        time=timestamp(ad, "EnteredCurrentStatus") or polled_at,
        via=via,
        code=number(ad, "JobStatus") or 0,
        cause=Cause.OBSERVED,
        host=host_name(text(ad, "RemoteHost") or text(ad, "LastRemoteHost")),
        usage=_usage(ad),
        request=Request(
            cpus=number(ad, "RequestCpus"),
            gpus=number(ad, "RequestGPUs"),
            memory_bytes=number(ad, "RequestMemory", MIB),
            disk_bytes=number(ad, "RequestDisk", KIB),
            wall_seconds=number(ad, "AllowedExecuteDuration") or number(ad, "AllowedJobDuration"),
        ),
        labels=_labels(ad),
        submitted=timestamp(ad, "QDate"),
        started=timestamp(ad, "JobStartDate"),
        starts=number(ad, "NumJobStarts") or 0,
        global_id=text(ad, "GlobalJobId"),
    )
    _read_status(observation, ad)
    # A job in the history has left the queue, so a last ad that calls it active proves nothing.
    return observation if via == "queue" or observation.status in FINAL else None


def factory(ad: Ad, polled_at: float) -> Factory | None:
    """Returns the factory that an ad describes, or None if it describes none."""
    cluster, total, labels = number(ad, "ClusterId"), number(ad, "TotalSubmitProcs"), _labels(ad)
    if cluster is None or (number(ad, "ProcId") or 0) > 0 or "JobMaterializeNextProcId" not in ad:
        return None
    return Factory(
        cluster=cluster,
        time=polled_at,
        total=total,
        made=number(ad, "JobMaterializeNextProcId") or 0,
        owner=labels.get("owner"),
        batch=labels.get("batch"),
        dag=labels.get("dag"),
        log=labels.get("log"),
    )


def logs(ad: Ad) -> list[str]:
    """Returns the paths of the user logs that the ad's job writes to."""
    return [path for name in ("UserLog", "DAGManNodesLog") if (path := _path(ad, name))]


def _read_status(observation: Observation, ad: Ad) -> None:
    """Sets the observation's status, with its time, reason and exit, from the ad."""
    try:
        status = JobStatus(str(observation.code))
    except ValueError:
        return
    # ExitCode and ExitSignal both survive from earlier attempts, and ExitBySignal says which one is current.
    by_signal = ad.get("ExitBySignal") is True
    exit_code = None if by_signal else number(ad, "ExitCode")
    left_after_exit = status is JobStatus.REMOVED and number(ad, "LastJobStatus") == 4
    if left_after_exit or status in (JobStatus.COMPLETED, JobStatus.FAILED):
        failed = by_signal or exit_code or status is JobStatus.FAILED
        status = JobStatus.FAILED if failed else JobStatus.COMPLETED
        observation.exit_code, observation.signal = exit_code, number(ad, "ExitSignal") if by_signal else None
        observation.time = timestamp(ad, "CompletionDate") or observation.time
    elif status is JobStatus.REMOVED:
        observation.reason = text(ad, "RemoveReason")
    elif status is JobStatus.HELD:
        observation.reason = text(ad, "HoldReason")
        observation.hold_code, observation.hold_subcode = number(ad, "HoldReasonCode"), number(ad, "HoldReasonSubCode")
        if observation.hold_code in _HELD_AFTER_EXIT and number(ad, "LastJobStatus") in (2, 6):
            observation.exit_code = exit_code
    elif status is JobStatus.TRANSFERRING_OUTPUT:
        status, observation.activity = JobStatus.RUNNING, "transferring_output"
    elif status is JobStatus.SUSPENDED:
        observation.time = timestamp(ad, "LastSuspensionTime") or observation.time
    elif status is JobStatus.UNMATERIALIZED:
        return
    # A factory's job inherits its cluster's older time.
    observation.status, observation.time = status, max(observation.time, timestamp(ad, "JobMaterializeDate") or 0)


def _usage(ad: Ad) -> Usage | None:
    """Returns what the job has used, or None before it has run, when these attributes hold zeros and estimates."""
    if not (timestamp(ad, "JobStartDate") or number(ad, "NumJobStarts")):
        return None
    last_run = (number(ad, "RemoteUserCpu") or 0) + (number(ad, "RemoteSysCpu") or 0)
    all_runs = (number(ad, "CumulativeRemoteUserCpu") or 0) + (number(ad, "CumulativeRemoteSysCpu") or 0)
    return Usage(
        # It is brought up to date only when a run ends.
        wall_seconds=number(ad, "RemoteWallClockTime") or (0 if number(ad, "JobStatus") in (3, 4) else None),
        cpu_seconds=max(last_run, all_runs),
        memory_bytes=number(ad, "MemoryUsage", MIB) or number(ad, "ResidentSetSize", KIB) or None,
        disk_bytes=number(ad, "DiskUsage", KIB),
        sent_bytes=number(ad, "BytesSent"),
        received_bytes=number(ad, "BytesRecvd"),
        average_gpus=fraction(ad, "GPUsAverageUsage"),
    )


def _labels(ad: Ad) -> dict[str, str]:
    dag = number(ad, "DAGManJobId")
    labels = {
        "owner": text(ad, "Owner"),
        "account": text(ad, "AcctGroup"),
        "batch": text(ad, "JobBatchName"),
        "dag": f"{dag}.0" if dag else None,
        "node": text(ad, "DAGNodeName"),
        "log": next(iter(logs(ad)), None),
        "workdir": text(ad, "Iwd"),
        "stdout": _path(ad, "Out"),
        "stderr": _path(ad, "Err"),
    }
    return {name: value for name, value in labels.items() if value}


def _path(ad: Ad, name: str) -> str | None:
    value = text(ad, name)
    if value is None or value == "/dev/null":
        return None
    # PurePosixPath is slow, and a plain name needs none of it.
    folder, is_plain = text(ad, "Iwd") or "", "/" not in value and value != "."
    path = _joined(folder, "_")[:-1] + value if is_plain else _joined(folder, value)
    return path if path.startswith("/") and "\0" not in path else None


@lru_cache(maxsize=1024)
def _joined(folder: str, name: str) -> str:
    return str(PurePosixPath(folder, name))
