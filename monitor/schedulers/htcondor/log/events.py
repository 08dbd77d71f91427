"""Says what each kind of user log event means for its job, whether it was written as text, XML or JSON.

`text_events` and `ad_events` find an event's fields in their formats, and fill in its observation with these functions.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from monitor.model.evidence import ScriptEnd
from monitor.model.observations import Factory, Observation
from monitor.model.status import Cause, JobStatus
from monitor.schedulers.htcondor import classads

SUBMIT = 0
EXECUTE = 1
EVICTED = 4
TERMINATED = 5
IMAGE_SIZE = 6
SHADOW_EXCEPTION = 7
ABORTED = 9
SUSPENDED = 10
UNSUSPENDED = 11
HELD = 12
RELEASED = 13
NODE_EXECUTE = 14
POST_SCRIPT = 16
DISCONNECTED = 22
RECONNECTED = 23
RECONNECT_FAILED = 24
AD_INFORMATION = 28
STATUS_UNKNOWN = 29
STATUS_KNOWN = 30
CLUSTER_SUBMIT = 35
CLUSTER_REMOVE = 36
FILE_TRANSFER = 40

# 000 to 047 as of HTCondor 25; 100 to 111 are written by execution points, about slots.
KNOWN_CODES = frozenset(range(48)) | frozenset(range(100, 112))
FACTORY_CODES = frozenset({CLUSTER_SUBMIT, CLUSTER_REMOVE})
JOB_CODES = frozenset(range(48)) - FACTORY_CODES

_CAUSES = {
    SUBMIT: Cause.SUBMITTED,
    EXECUTE: Cause.STARTED,
    EVICTED: Cause.EVICTED,
    TERMINATED: Cause.TERMINATED,
    SHADOW_EXCEPTION: Cause.INTERRUPTED,
    ABORTED: Cause.REMOVED,
    SUSPENDED: Cause.SUSPENDED,
    UNSUSPENDED: Cause.RESUMED,
    HELD: Cause.HELD,
    RELEASED: Cause.RELEASED,
    NODE_EXECUTE: Cause.STARTED,
    RECONNECT_FAILED: Cause.INTERRUPTED,
}
# DAGMan's nodes.log repeats these, so a job's other logs have no event of these kinds that it lacks.
_IN_EVERY_LOG = frozenset(_CAUSES) - {NODE_EXECUTE}
_ACTIVITIES = {
    EXECUTE: "",
    DISCONNECTED: "disconnected",
    RECONNECTED: "",
    STATUS_UNKNOWN: "disconnected",
    STATUS_KNOWN: "",
}
# What an event says about its job by its code alone. Each observation starts as a copy of one of these.
TEMPLATES = {
    code: Observation(
        job="",
        time=0,
        code=code,
        in_every_log=code in _IN_EVERY_LOG,
        cause=_CAUSES.get(code),
        activity=_ACTIVITIES.get(code),
    )
    for code in JOB_CODES
}
# The proc of the events that DAGMan writes for a node that has no job.
_DAGMAN_PLACEHOLDER = 2147483647
# Looking a member up in its enum takes as long as a function call.
_COMPLETED = JobStatus.COMPLETED
_FAILED = JobStatus.FAILED
_STARTED = Cause.STARTED

CPU_TIMES = re.compile(r"Usr (\d{1,6} \d\d:\d\d:\d\d), Sys (\d{1,6} \d\d:\d\d:\d\d)")

_SLOT_IN_REASON = re.compile(r"Error from (?:starter on )?([^\s:<]+):")

# The submit events of a log name the same schedd over and over.
schedd_address = lru_cache(maxsize=16)(classads.schedd_identity)


def job_id(cluster: int, proc: int) -> str | None:
    """Returns the id of the job that an event names, or None if it names a cluster, a placeholder or the log itself."""
    return f"{cluster}.{proc}" if cluster > 0 and 0 <= proc < _DAGMAN_PLACEHOLDER else None


def new_factory(code: int, cluster: int, time: float, ad: Mapping[str, Any]) -> Factory:
    """Returns what an event with one of the `FACTORY_CODES` says about a cluster whose jobs are made as it goes."""
    all_jobs_made = ad.get("Completion", 1) == 1
    return Factory(
        cluster=cluster,
        time=time,
        open=code == CLUSTER_SUBMIT,
        abandoned=code == CLUSTER_REMOVE and not all_jobs_made,
        batch=(labels(ad) or {}).get("batch"),
        scheduler_address=schedd_address(classads.text(ad, "SubmitHost")),
    )


def labels(ad: Mapping[str, Any]) -> dict[str, str] | None:
    """Returns the batch name and the DAG node that an event's notes give, or None if they give neither."""
    notes = ad.get("StructuredNotes")
    if not isinstance(notes, dict):
        notes = ad
    found = {}
    if batch := classads.text(notes, "JobBatchName"):
        found["batch"] = batch
    # Older versions name the node in a plain note.
    if node := classads.text(notes, "DAGNodeName") or _node_in_note(classads.text(ad, "LogNotes") or ""):
        found["node"] = node
    return found or None


def _node_in_note(note: str) -> str:
    return note.partition("DAG Node:")[2].strip()


def set_final_status(observation: Observation) -> None:
    """Sets a terminated job's status by its exit code or signal. Raises ValueError if it has neither."""
    if observation.exit_code is None and observation.signal is None:
        raise ValueError("it does not say how the job ended")
    observation.status = _COMPLETED if observation.exit_code == 0 else _FAILED


def set_post_script(observation: Observation) -> None:
    """Makes the exit that was read from an event the POST script's, since it is not the job's."""
    if observation.exit_code is not None or observation.signal is not None:
        observation.post_script = ScriptEnd(observation.exit_code, observation.signal)
        observation.exit_code = observation.signal = None


def set_lost_host(observation: Observation, slot: str | None = None) -> None:
    """Sets the host of the slot that a job lost, from the slot's name or else from the event's reason."""
    if not slot and (named := _SLOT_IN_REASON.match(observation.reason or "")):
        slot = named[1]
    observation.lost_host = classads.host_name(slot)


def drop_default_disk_request(observation: Observation) -> None:
    """Takes out of an eviction a disk request that only repeats the job's use, as HTCondor's default does.

    It would be the limit for the job's next run, and the job would seem to be at it.
    """
    request, usage = observation.request, observation.usage
    if request and usage and request.disk_bytes == usage.disk_bytes:
        observation.request = replace(request, disk_bytes=None)


def set_transfer(observation: Observation, *, is_input: bool, is_finished: bool) -> None:
    """Sets the activity of a job whose file transfer was queued, has started or has finished."""
    if is_finished:
        observation.activity = ""
    elif is_input:
        # The job has its slot from here on, though its execute event comes only after the transfer.
        observation.cause = _STARTED
        observation.started = observation.time
        observation.activity = "transferring_input"
    else:
        observation.activity = "transferring_output"


@lru_cache(maxsize=4096)
def duration(text: str) -> int:
    """Returns the seconds in a group of `CPU_TIMES`, which gives days and then `HH:MM:SS`."""
    digits = int(text.replace(" ", "").replace(":", ""))
    return digits // 1_000_000 * 86400 + digits // 10_000 % 100 * 3600 + digits // 100 % 100 * 60 + digits % 100
