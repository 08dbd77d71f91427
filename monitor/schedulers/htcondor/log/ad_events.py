"""Reads the fields of a user log event that was written as a ClassAd, in XML or JSON, into its observation."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from monitor.model.observations import Observation
from monitor.model.records import Request, Usage
from monitor.model.status import Cause
from monitor.schedulers.htcondor.classads import KIB, MIB, fraction, host_name, number, text, timestamp
from monitor.schedulers.htcondor.log import events

EventAd = Mapping[str, Any]


def read_ad(code: int, job: str, time: float, ad: EventAd) -> Observation:
    """Returns what an event says about its job. Raises ValueError if it lacks what its kind must have."""
    observation = replace(events.TEMPLATES[code], job=job, time=time)
    if read_fields := _READERS.get(code):
        read_fields(observation, ad)
    return observation


def end_time(ad: EventAd) -> int | None:
    """Returns the time, in seconds since the epoch, at which some versions repeat a job's end in its termination."""
    end = ad.get("ToE")
    return timestamp(end, "When") if isinstance(end, dict) and end.get("How") == "OF_ITS_OWN_ACCORD" else None


def _submit(observation: Observation, ad: EventAd) -> None:
    observation.submitted = observation.time
    observation.labels = events.labels(ad)
    observation.scheduler_address = events.schedd_address(text(ad, "SubmitHost"))


def _execute(observation: Observation, ad: EventAd) -> None:
    observation.started = observation.time
    observation.host = host_name(text(ad, "SlotName"), text(ad, "ExecuteHost"))


def _evicted(observation: Observation, ad: EventAd) -> None:
    _interrupted(observation, ad)
    _resources(observation, ad)
    events.drop_default_disk_request(observation)
    if ad.get("TerminatedAndRequeued") is True:
        observation.cause = Cause.RETRIED
        _exit(observation, ad)


def _terminated(observation: Observation, ad: EventAd) -> None:
    _exit(observation, ad)
    events.set_final_status(observation)
    _resources(observation, ad)


def _exit(observation: Observation, ad: EventAd) -> None:
    if ad.get("TerminatedNormally") is False:
        observation.signal = number(ad, "TerminatedBySignal")
    else:
        observation.exit_code = number(ad, "ReturnValue")


def _resources(observation: Observation, ad: EventAd) -> None:
    observation.attempt_cpu_seconds = _cpu_seconds(ad, "RunRemoteUsage")
    observation.usage = Usage(
        cpu_seconds=_cpu_seconds(ad, "TotalRemoteUsage") or observation.attempt_cpu_seconds,
        average_gpus=fraction(ad, "GPUsUsage"),
        memory_bytes=number(ad, "MemoryUsage", MIB),
        disk_bytes=number(ad, "DiskUsage", KIB),
        sent_bytes=number(ad, "TotalSentBytes" if "TotalSentBytes" in ad else "SentBytes"),
        received_bytes=number(ad, "TotalReceivedBytes" if "TotalReceivedBytes" in ad else "ReceivedBytes"),
    )
    observation.request = Request(
        cpus=number(ad, "RequestCpus"),
        gpus=number(ad, "RequestGPUs" if "RequestGPUs" in ad else "RequestGpus"),
        memory_bytes=number(ad, "RequestMemory", MIB),
        disk_bytes=number(ad, "RequestDisk", KIB),
    )


def _cpu_seconds(ad: EventAd, name: str) -> int | None:
    times = events.CPU_TIMES.search(text(ad, name) or "")
    return events.duration(times[1]) + events.duration(times[2]) if times else None


def _image_size(observation: Observation, ad: EventAd) -> None:
    if memory := number(ad, "MemoryUsage", MIB) or number(ad, "ResidentSetSize", KIB):
        observation.usage = Usage(memory_bytes=memory)


def _reason(observation: Observation, ad: EventAd) -> None:
    observation.reason = text(ad, "Reason") or text(ad, "Message")


def _interrupted(observation: Observation, ad: EventAd) -> None:
    _reason(observation, ad)
    events.set_lost_host(observation, text(ad, "StartdName"))


def _post_script(observation: Observation, ad: EventAd) -> None:
    _exit(observation, ad)
    events.set_post_script(observation)


def _held(observation: Observation, ad: EventAd) -> None:
    observation.reason = text(ad, "HoldReason")
    observation.hold_code = number(ad, "HoldReasonCode")
    observation.hold_subcode = number(ad, "HoldReasonSubCode")


def _ad_information(observation: Observation, ad: EventAd) -> None:
    # Its JobStatus can be stale, so only the labels count.
    observation.labels = events.labels(ad)


def _file_transfer(observation: Observation, ad: EventAd) -> None:
    # Queued, started and finished are 1 to 3 for input, and 4 to 6 for output.
    stage = number(ad, "Type")
    if stage is not None and 1 <= stage <= 6:
        events.set_transfer(observation, is_input=stage <= 3, is_finished=stage in (3, 6))


_READERS: dict[int, Callable[[Observation, EventAd], None]] = {
    events.SUBMIT: _submit,
    events.EXECUTE: _execute,
    events.EVICTED: _evicted,
    events.TERMINATED: _terminated,
    events.IMAGE_SIZE: _image_size,
    events.SHADOW_EXCEPTION: _interrupted,
    events.ABORTED: _reason,
    events.HELD: _held,
    events.RELEASED: _reason,
    events.NODE_EXECUTE: _execute,
    events.POST_SCRIPT: _post_script,
    events.RECONNECT_FAILED: _interrupted,
    events.AD_INFORMATION: _ad_information,
    events.FILE_TRANSFER: _file_transfer,
}
