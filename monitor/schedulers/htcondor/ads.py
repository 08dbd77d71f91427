"""Turns the job ads that condor_q and condor_history print into observations and factories."""

import json
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from monitor.model.evidence import Hold
from monitor.model.observations import AccountedRun, Factory, Observation
from monitor.model.records import Request, Usage
from monitor.model.status import FINAL, SPOOLING_HOLD_CODE, Cause, JobStatus
from monitor.schedulers.htcondor.arguments import read_command
from monitor.schedulers.htcondor.classads import KIB, MIB, amount, fraction, host_name, number, text, timestamp

Ad = dict[str, Any]

ATTRIBUTES = (
    "ClusterId,ProcId,GlobalJobId,Owner,JobStatus,LastJobStatus,JobUniverse,WantParallelScheduling,"
    "QDate,EnteredCurrentStatus,CompletionDate,JobStartDate,JobMaterializeDate,LastSuspensionTime,"
    "ExitBySignal,ExitCode,ExitSignal,HoldReason,HoldReasonCode,HoldReasonSubCode,RemoveReason,"
    "JobSuccessExitCode,LastHoldReason,LastHoldReasonCode,LastHoldReasonSubCode,Cmd,Args,Arguments,"
    "NumJobStarts,RemoteHost,LastRemoteHost,AcctGroup,JobBatchName,DAGManJobId,DAGNodeName,"
    "Iwd,UserLog,SUBMIT_UserLog,DAGManNodesLog,Out,Err,"
    "RemoteWallClockTime,RemoteUserCpu,RemoteSysCpu,CumulativeRemoteUserCpu,CumulativeRemoteSysCpu,"
    "MemoryUsage,ResidentSetSize,DiskUsage,GPUsAverageUsage,BytesSent,BytesRecvd,"
    "JobCurrentStartDate,JobCurrentStartExecutingDate,StatsLifetimeStarter,"
    "RequestCpus,RequestGPUs,RequestMemory,RequestDisk,MemoryProvisioned,DiskProvisioned,"
    "AllowedExecuteDuration,AllowedJobDuration,MaxRuntime,JobFlavour,RequestRuntime,JOB_EXPECTED_MAX_LIFETIME,"
    "TotalSubmitProcs,JobMaterializeNextProcId"
)
_NAMES = frozenset(ATTRIBUTES.split(","))
_SPELLINGS = {name.lower(): name for name in _NAMES}
_PARALLEL_UNIVERSE = 11
# Vanilla, which containers also have, and Java.
_MEASURED_UNIVERSES = (5, 10)
# Holds that follow an exit: by the job's policy, by the system's, and for output that could not be sent.
_HELD_AFTER_EXIT = (3, 12, 26)
# The limits on a run, in seconds: HTCondor's own two, and those of CERN, DESY and Fermilab.
_TIME_LIMITS = (
    "AllowedExecuteDuration",
    "AllowedJobDuration",
    "MaxRuntime",
    "RequestRuntime",
    "JOB_EXPECTED_MAX_LIFETIME",
)
# The minutes that CERN allows a job of each JobFlavour, unless it has a MaxRuntime.
FLAVOUR_MINUTES = {
    "espresso": 20,
    "microcentury": 60,
    "longlunch": 2 * 60,
    "workday": 8 * 60,
    "tomorrow": 24 * 60,
    "testmatch": 3 * 24 * 60,
    "nextweek": 7 * 24 * 60,
}
# All but idle. In these, what was provisioned is of the run that matters.
_HAS_PROVISIONS = (2, 3, 4, 5, 6, 7)
_DEFAULT_DISK_REQUEST = "/Expr(DiskUsage)/"


def attributes(time_attribute: str | None = None) -> str:
    """Returns the names to ask condor_q and condor_history for, at a site that has this attribute for a time limit."""
    return f"{ATTRIBUTES},{time_attribute}" if time_attribute else ATTRIBUTES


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


def observe(ad: Ad, via: str, polled_at: float, time_attribute: str | None = None) -> Observation | None:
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
        usage_period=_usage_period(ad),
        request=_request(ad, time_attribute),
        labels=_labels(ad),
        submitted=timestamp(ad, "QDate"),
        started=timestamp(ad, "JobStartDate"),
        starts=number(ad, "NumJobStarts") or 0,
        global_id=text(ad, "GlobalJobId"),
        command=read_command(ad),
        success_exit_code=number(ad, "JobSuccessExitCode") or None,
    )
    _read_status(observation, ad)
    if observation.starts > 1 and observation.status in (JobStatus.COMPLETED, JobStatus.FAILED):
        observation.runs = _last_run(observation, ad)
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
        is_good_exit = exit_code in (None, observation.success_exit_code or 0)
        failed = by_signal or not is_good_exit or status is JobStatus.FAILED
        status = JobStatus.FAILED if failed else JobStatus.COMPLETED
        observation.exit_code, observation.signal = exit_code, number(ad, "ExitSignal") if by_signal else None
        observation.time = timestamp(ad, "CompletionDate") or observation.time
    elif status is JobStatus.REMOVED:
        observation.reason = text(ad, "RemoveReason")
        observation.hold_before_removal = _hold_before_removal(ad)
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


def _last_run(observation: Observation, ad: Ad) -> list[AccountedRun]:
    """Returns the run in which a job exited. Of the earlier ones, an ad has only the totals."""
    began, ended = timestamp(ad, "JobCurrentStartDate"), observation.time
    if not began or began > ended:
        return []
    cpu_seconds = (number(ad, "RemoteUserCpu") or 0) + (number(ad, "RemoteSysCpu") or 0)
    hosts = (observation.host,) if observation.host else ()
    return [AccountedRun(began, ended, hosts, ended - began, cpu_seconds=cpu_seconds)]


def _hold_before_removal(ad: Ad) -> Hold | None:
    # A removal renames the hold's attributes, and so does a release.
    prefix = "" if text(ad, "HoldReason") else "Last"
    code = number(ad, f"{prefix}HoldReasonCode")
    if number(ad, "LastJobStatus") != 5 or code == SPOOLING_HOLD_CODE:
        return None
    return Hold(text(ad, f"{prefix}HoldReason"), code, number(ad, f"{prefix}HoldReasonSubCode"))


def _request(ad: Ad, time_attribute: str | None) -> Request:
    memory, disk = amount(ad, "RequestMemory", MIB), amount(ad, "RequestDisk", KIB)
    if ad.get("JobStatus") in _HAS_PROVISIONS:
        # An expression was worked out when the job got its slot, and may come to something else by now.
        memory = memory or number(ad, "MemoryProvisioned", MIB)
        # The default is what the job already uses, so it would always seem to be at its limit.
        if ad.get("RequestDisk") != _DEFAULT_DISK_REQUEST:
            disk = disk or number(ad, "DiskProvisioned", KIB)
    return Request(
        cpus=amount(ad, "RequestCpus"),
        gpus=amount(ad, "RequestGPUs"),
        memory_bytes=memory,
        disk_bytes=disk,
        wall_seconds=_time_limit(ad, time_attribute),
    )


def _time_limit(ad: Ad, time_attribute: str | None) -> int | None:
    """Returns the shortest of the limits on the job's run time."""
    limits = [amount(ad, name) for name in _TIME_LIMITS if name in ad]
    if time_attribute:
        limits += [amount(ad, name) for name in ad if name.lower() == time_attribute.lower()]
    if "JobFlavour" in ad and "MaxRuntime" not in ad:
        limits.append(FLAVOUR_MINUTES.get((text(ad, "JobFlavour") or "").lower(), 0) * 60)
    return min(filter(None, limits), default=None)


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


def _usage_period(ad: Ad) -> tuple[float, float] | None:
    """Returns when a job's program began and when its use was last measured, if the ad has all of that use.

    The queue gets the starter's figures only every few minutes, and only the age that comes with them dates them.
    """
    age = number(ad, "StatsLifetimeStarter")
    # DAGMan, a local job and a grid job are not measured on a node, and a parallel job only on one of its nodes.
    if not age or number(ad, "JobUniverse") not in _MEASURED_UNIVERSES or ad.get("WantParallelScheduling") is True:
        return None
    began_at = timestamp(ad, "JobCurrentStartExecutingDate")
    return (began_at, began_at + age) if began_at and number(ad, "RemoteUserCpu") is not None else None


def _labels(ad: Ad) -> dict[str, str]:
    dag = number(ad, "DAGManJobId")
    labels = {
        "owner": text(ad, "Owner"),
        "account": text(ad, "AcctGroup"),
        "batch": text(ad, "JobBatchName"),
        "dag": f"{dag}.0" if dag else None,
        "node": text(ad, "DAGNodeName"),
        # A spooled job writes its log in the schedd's folder, but its owner knows it by the path in the submit file.
        "log": _path(ad, "SUBMIT_UserLog") or next(iter(logs(ad)), None),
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
