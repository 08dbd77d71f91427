"""What each user log event says about its job."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from monitor.model.observations import Factory, Observation
from monitor.model.records import Request, Usage
from monitor.model.status import Cause, JobStatus
from monitor.schedulers.htcondor.classads import KIB, MIB, fraction, host_name, number, schedd_identity, text

Attributes = Mapping[str, Any]

# 000 to 047 as of HTCondor 25; 100 to 111 are written by execution points, about slots.
KNOWN_CODES = frozenset(range(48)) | frozenset(range(100, 112))
# DAGMan's nodes.log repeats these, so a job's other logs have no event of these kinds that it lacks.
_IN_EVERY_LOG = frozenset({0, 1, 4, 5, 7, 9, 10, 11, 12, 13, 24})
_CAUSES = {
    0: Cause.SUBMITTED,
    1: Cause.STARTED,
    4: Cause.EVICTED,
    5: Cause.TERMINATED,
    7: Cause.INTERRUPTED,
    9: Cause.REMOVED,
    10: Cause.SUSPENDED,
    11: Cause.RESUMED,
    12: Cause.HELD,
    13: Cause.RELEASED,
    14: Cause.STARTED,
    24: Cause.INTERRUPTED,
}
_ACTIVITIES = {1: "", 22: "disconnected", 23: "", 29: "disconnected", 30: ""}
_FACTORY_OPENED, _FACTORY_CLOSED = 35, 36
_ALL_MADE = 1
_DAGMAN_PLACEHOLDER = 2147483647
_CPU_TIME = re.compile(r"(?:Usr|Sys) (\d{1,6}) (\d\d):(\d\d):(\d\d)")


def interpret(code: int, cluster: int, proc: int, time: float, event: Attributes) -> Observation | Factory | None:
    """None for an event that is about no job. Raises ValueError if it lacks what its kind must have."""
    if code in (_FACTORY_OPENED, _FACTORY_CLOSED) and cluster > 0:
        return Factory(
            cluster=cluster,
            time=time,
            open=code == _FACTORY_OPENED,
            abandoned=code == _FACTORY_CLOSED and event.get("Completion", _ALL_MADE) != _ALL_MADE,
            batch=_labels(event).get("batch"),
            scheduler_address=schedd_identity(text(event, "SubmitHost")),
        )
    if cluster <= 0 or not 0 <= proc < _DAGMAN_PLACEHOLDER or code >= 100:
        return None
    seen = Observation(
        job=f"{cluster}.{proc}",
        time=time,
        code=code,
        in_every_log=code in _IN_EVERY_LOG,
        cause=_CAUSES.get(code),
        activity=_ACTIVITIES.get(code),
    )
    if read := _READERS.get(code):
        read(seen, event)
    return seen


def _labels(event: Attributes) -> dict[str, str]:
    notes = event.get("StructuredNotes")
    notes = notes if isinstance(notes, dict) else event
    old_node = (text(event, "LogNotes") or "").partition("DAG Node:")[2].strip()
    labels = {"batch": text(notes, "JobBatchName"), "node": text(notes, "DAGNodeName") or old_node}
    return {name: value for name, value in labels.items() if value}


def _submit(seen: Observation, event: Attributes) -> None:
    seen.submitted = seen.time
    seen.labels = _labels(event) or None
    seen.scheduler_address = schedd_identity(text(event, "SubmitHost"))


def _execute(seen: Observation, event: Attributes) -> None:
    seen.started = seen.time
    seen.host = host_name(text(event, "SlotName"), text(event, "ExecuteHost"))


def _exit(seen: Observation, event: Attributes) -> None:
    if event.get("TerminatedNormally") is False:
        seen.signal = number(event, "TerminatedBySignal")
    else:
        seen.exit_code = number(event, "ReturnValue")


def _cpu_seconds(event: Attributes, name: str) -> int | None:
    times = _CPU_TIME.findall(text(event, name) or "")
    return sum(((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in times) if times else None


def _resources(seen: Observation, event: Attributes) -> None:
    seen.attempt_cpu_seconds = _cpu_seconds(event, "RunRemoteUsage")
    seen.usage = Usage(
        cpu_seconds=_cpu_seconds(event, "TotalRemoteUsage") or seen.attempt_cpu_seconds,
        average_gpus=fraction(event, "GPUsUsage"),
        memory_bytes=number(event, "MemoryUsage", MIB),
        disk_bytes=number(event, "DiskUsage", KIB),
        sent_bytes=number(event, "TotalSentBytes" if "TotalSentBytes" in event else "SentBytes"),
        received_bytes=number(event, "TotalReceivedBytes" if "TotalReceivedBytes" in event else "ReceivedBytes"),
    )
    seen.request = Request(
        cpus=number(event, "RequestCpus"),
        gpus=number(event, "RequestGPUs" if "RequestGPUs" in event else "RequestGpus"),
        memory_bytes=number(event, "RequestMemory", MIB),
        disk_bytes=number(event, "RequestDisk", KIB),
    )


def _evicted(seen: Observation, event: Attributes) -> None:
    _reason(seen, event)
    _resources(seen, event)
    if event.get("TerminatedAndRequeued") is True:
        seen.cause = Cause.RETRIED
        _exit(seen, event)


def _terminated(seen: Observation, event: Attributes) -> None:
    _exit(seen, event)
    if seen.exit_code is None and seen.signal is None:
        raise ValueError("it does not say how the job ended")
    seen.status = JobStatus.COMPLETED if seen.exit_code == 0 else JobStatus.FAILED
    _resources(seen, event)


def _sample(seen: Observation, event: Attributes) -> None:
    memory = number(event, "MemoryUsage", MIB) or number(event, "ResidentSetSize", KIB)
    if memory:
        seen.usage = Usage(memory_bytes=memory)


def _reason(seen: Observation, event: Attributes) -> None:
    seen.reason = text(event, "Reason") or text(event, "Message")


def _held(seen: Observation, event: Attributes) -> None:
    seen.reason = text(event, "HoldReason")
    seen.hold_code, seen.hold_subcode = number(event, "HoldReasonCode"), number(event, "HoldReasonSubCode")


def _ad_information(seen: Observation, event: Attributes) -> None:
    # Its JobStatus can be stale, so only the labels count.
    seen.labels = _labels(event) or None


def _transfer(seen: Observation, event: Attributes) -> None:
    # Queued, started and finished: 1 to 3 for input, 4 to 6 for output.
    match number(event, "Type"):
        case 1 | 2:
            seen.cause, seen.activity, seen.started = Cause.STARTED, "transferring_input", seen.time
        case 4 | 5:
            seen.activity = "transferring_output"
        case 3 | 6:
            seen.activity = ""


_READERS: dict[int, Callable[[Observation, Attributes], None]] = {
    0: _submit,
    1: _execute,
    4: _evicted,
    5: _terminated,
    6: _sample,
    7: _reason,
    9: _reason,
    12: _held,
    13: _reason,
    14: _execute,
    24: _reason,
    28: _ad_information,
    40: _transfer,
}
