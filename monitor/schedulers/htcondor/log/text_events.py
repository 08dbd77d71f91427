"""Reads the body of a text event into its observation, with one function for each event code.

The body is all that follows the time in the event's first line, without the terminator. Its wording changes between
versions, so each function looks for as little as it can.
"""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from monitor.model.observations import Observation
from monitor.model.status import Cause
from monitor.schedulers.htcondor.classads import host_name, unescape
from monitor.schedulers.htcondor.log import events, text_usage

_SLOT = re.compile(r"\n[ \t]*+SlotName:(.*)")
_EXIT = re.compile(r"\n[ \t]*+\([01]\)\s++(?:Normal|(Abnormal)) termination \((?:return value|signal) (-?\d+)\)")
_HOLD_CODES = re.compile(r"Code (-?\d+) Subcode (-?\d+)")
_COMPLETION = re.compile(r"items\.\s+(Complete|Incomplete|Paused|Error)")
_OWN_ACCORD = re.compile(r"Job terminated of its own accord at ([-\dT:]+Z?)")
_LAST_LINE_LENGTH = 200
_NOTE = re.compile(r'\b(\w+) = "((?>(?:[^"\\]+|\\.)*))"')
_RECONNECTED_SLOT = re.compile(r"reconnect to ([^\s,]+), rescheduling")


def read_body(code: int, job: str, time: float, body: str) -> Observation:
    """Returns what an event says about its job. Raises ValueError if it lacks what its kind must have."""
    observation = replace(events.TEMPLATES[code], job=job, time=time)
    if read_fields := _READERS.get(code):
        read_fields(observation, body.strip())
    return observation


def factory_ad(code: int, body: str) -> dict[str, Any]:
    """Returns the attributes that an event about a late-materializing cluster would have in XML or JSON."""
    if code == events.CLUSTER_SUBMIT:
        return {"SubmitHost": _address(body.strip()), "StructuredNotes": _notes(body)}
    completion = _COMPLETION.search(_second_line(body))
    return {"Completion": int(completion[1] == "Complete")} if completion else {}


def end_in_utc(body: str) -> str | None:
    """Returns the time in UTC at which some versions repeat a job's end in the last line of its termination."""
    line = _OWN_ACCORD.search(body, len(body) - _LAST_LINE_LENGTH)
    return line[1] if line else None


def _submit(observation: Observation, body: str) -> None:
    observation.submitted = observation.time
    observation.scheduler_address = events.schedd_address(_address(body))
    if "\n" in body:
        observation.labels = events.labels(_notes(body))


def _execute(observation: Observation, body: str) -> None:
    observation.started = observation.time
    slot_line = _SLOT.search(body)
    slot = slot_line[1].strip() if slot_line else None
    observation.host = host_name(slot) if slot else host_name(None, _address(body))


def _evicted(observation: Observation, body: str) -> None:
    text_usage.read_resources(observation, body)
    events.drop_default_disk_request(observation)
    lines = _lines(body)[1:]
    for line in lines:
        if line.startswith(("(0) ", "(1) ", "Usr ")) or text_usage.is_figure(line):
            continue
        if text_usage.is_table_header(line):
            break
        observation.reason = line.removeprefix("Reason: ")
    events.set_lost_host(observation)
    if lines and "requeued" in lines[0]:
        observation.cause = Cause.RETRIED
        _exit(observation, body)


def _terminated(observation: Observation, body: str) -> None:
    _exit(observation, body)
    events.set_final_status(observation)
    text_usage.read_resources(observation, body)


def _exit(observation: Observation, body: str) -> None:
    if ending := _EXIT.search(body):
        is_abnormal, digits = ending.groups()
        if not is_abnormal:
            observation.exit_code = _integer(digits)
        elif int(digits) >= 0:
            observation.signal = _integer(digits)


def _reason(observation: Observation, body: str) -> None:
    line = _second_line(body)
    if line and not line.startswith("Job terminated by ") and not text_usage.is_figure(line):
        observation.reason = line


def _interrupted(observation: Observation, body: str) -> None:
    _reason(observation, body)
    slot = _RECONNECTED_SLOT.search(body)
    events.set_lost_host(observation, slot[1] if slot else None)


def _post_script(observation: Observation, body: str) -> None:
    _exit(observation, body)
    events.set_post_script(observation)


def _held(observation: Observation, body: str) -> None:
    lines = _lines(body)
    if lines and (codes := _HOLD_CODES.fullmatch(lines[-1])):
        observation.hold_code = _integer(codes[1])
        observation.hold_subcode = _integer(codes[2])
        lines.pop()
    reason = " ".join(lines[1:])
    if reason not in ("", "Reason unspecified"):
        observation.reason = reason


def _ad_information(observation: Observation, body: str) -> None:
    # Its JobStatus can be stale, so only the labels count.
    notes = filter(None, map(_NOTE.fullmatch, _lines(body)))
    observation.labels = events.labels({note[1]: note[2].replace('\\"', '"') for note in notes})


def _file_transfer(observation: Observation, body: str) -> None:
    line = body.partition("\n")[0]
    is_input = "input" in line
    if is_input or "output" in line:
        events.set_transfer(observation, is_input=is_input, is_finished="Finished" in line)


def _lines(body: str) -> list[str]:
    """Returns the lines that are not blank, stripped."""
    return list(filter(None, map(str.strip, body.split("\n"))))


def _second_line(body: str) -> str:
    lines = _lines(body)
    return lines[1] if len(lines) > 1 else ""


def _address(body: str) -> str:
    """Returns the daemon's address that ends the first line."""
    return body.partition("\n")[0].partition("host:")[2].strip()


def _integer(digits: str) -> int | None:
    value = int(digits)
    return value if abs(value) < text_usage.LARGEST else None


def _notes(body: str) -> dict[str, str]:
    """Returns the attributes in the notes under the first line of a submit event."""
    notes: dict[str, str] = {}
    for line in _lines(body)[1:]:
        if line.startswith("DAG Node:"):
            notes["DAGNodeName"] = line.removeprefix("DAG Node:").strip()
        elif line.startswith("[") and line.endswith("]"):
            notes.update((name, unescape(value)) for name, value in _NOTE.findall(line))
    return notes


_READERS: dict[int, Callable[[Observation, str], None]] = {
    events.SUBMIT: _submit,
    events.EXECUTE: _execute,
    events.EVICTED: _evicted,
    events.TERMINATED: _terminated,
    events.IMAGE_SIZE: text_usage.read_memory,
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
