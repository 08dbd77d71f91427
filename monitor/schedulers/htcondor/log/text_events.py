"""A text event's body, as the attributes that the same event has in XML or JSON.

Wording changes between versions, so each reader looks for as little as it can.
"""

import re
from collections.abc import Callable
from typing import Any

Attributes = dict[str, Any]

_EXIT = re.compile(r"^\s*\([01]\)\s+(?:Normal|(Abnormal)) termination \((?:return value|signal) (-?\d+)\)", re.M)
_HOLD_CODES = re.compile(r"Code (-?\d+) Subcode (-?\d+)")
_NOTE = re.compile(r'\b(\w+) = "((?>(?:[^"\\]+|\\.)*))"')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"a": b"\a", b"b": b"\b", b"f": b"\f", b"v": b"\v"}
_NUMBER = re.compile(r"(?<!\S)\d+(?:\.\d+)?(?!\S)")
# Lines of the form "VALUE  -  LABEL".
_FIGURES = {
    "Run Remote Usage": "RunRemoteUsage",
    "Total Remote Usage": "TotalRemoteUsage",
    "Run Bytes Sent By Job": "SentBytes",
    "Run Bytes Received By Job": "ReceivedBytes",
    "Total Bytes Sent By Job": "TotalSentBytes",
    "Total Bytes Received By Job": "TotalReceivedBytes",
    "MemoryUsage of job (MB)": "MemoryUsage",
    "ResidentSetSize of job (KB)": "ResidentSetSize",
}
_RESOURCES = {"cpus": "Cpus", "disk": "Disk", "memory": "Memory", "gpus": "GPUs"}


def read(code: int, body: str) -> Attributes:
    """`body` is all that follows the time in the header, without the terminator."""
    reader = _READERS.get(code)
    return reader([text for line in body.split("\n") if (text := line.strip())] or [""]) if reader else {}


def _submit(lines: list[str]) -> Attributes:
    notes: dict[str, str] = {}
    for line in lines[1:]:
        if line.startswith("DAG Node:"):
            notes["DAGNodeName"] = line.removeprefix("DAG Node:").strip()
        elif line.startswith("[") and line.endswith("]"):
            notes.update((name, _unescape(value)) for name, value in _NOTE.findall(line))
    return {"SubmitHost": lines[0].partition("host:")[2].strip(), "StructuredNotes": notes}


def _unescape(value: str) -> str:
    def character(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else _ESCAPED.get(escape[1], escape[1])

    return _ESCAPE.sub(character, value.encode()).decode(errors="replace")


def _execute(lines: list[str]) -> Attributes:
    slot = next((line.removeprefix("SlotName:").strip() for line in lines if line.startswith("SlotName:")), None)
    return {"ExecuteHost": lines[0].partition("host:")[2].strip(), "SlotName": slot}


def _is_figure(line: str) -> bool:
    return line.partition("-")[2].strip() in _FIGURES


def _figures(lines: list[str]) -> Attributes:
    found: Attributes = {}
    for index, line in enumerate(lines):
        value, _, label = line.partition("-")
        if name := _FIGURES.get(label.strip()):
            found[name] = int(value) if value.strip().isdecimal() else value
        elif line.startswith("Partitionable Resources"):
            return found | _resource_table(line, lines[index + 1 :])
    return found


def _resource_table(header: str, rows: list[str]) -> Attributes:
    """Cells are aligned right under their heading, and any can be empty."""
    headings = header.partition(":")[2]
    usage_end, request_end = headings.find("Usage") + len("Usage"), headings.find("Request") + len("Request")
    found: Attributes = {}
    for row in rows:
        label, _, cells = row.partition(":")
        if name := _RESOURCES.get(label.partition(" ")[0].strip().lower()):
            numbers = list(_NUMBER.finditer(cells))
            # Older versions let a wide number push the rest of its row aside, so a full row goes by order.
            full = len(numbers) > 2 and numbers[0].start() < usage_end
            if numbers and numbers[0].start() < usage_end:
                found[f"{name}Usage"] = float(numbers.pop(0)[0])
            if numbers and (full or numbers[0].start() < request_end):
                found[f"Request{name}"] = float(numbers[0][0])
    return found


def _terminated(lines: list[str]) -> Attributes:
    found = _figures(lines)
    if ending := _EXIT.search("\n".join(lines[1:])):
        found["TerminatedNormally"] = not ending[1]
        found["TerminatedBySignal" if ending[1] else "ReturnValue"] = int(ending[2])
    if lines[-1].startswith("Job terminated of its own accord at "):
        found["OwnAccordAt"] = lines[-1].partition(" at ")[2].partition(" ")[0]
    return found


def _evicted(lines: list[str]) -> Attributes:
    requeued = "requeued" in "".join(lines[1:2])
    reason = None
    for line in lines[1:]:
        if line.startswith("Partitionable Resources"):
            break
        if not line.startswith(("(0) ", "(1) ", "Usr ")) and not _is_figure(line):
            reason = line.removeprefix("Reason: ")
    return (_terminated if requeued else _figures)(lines) | {"TerminatedAndRequeued": requeued, "Reason": reason}


def _reason(lines: list[str]) -> Attributes:
    has_reason = len(lines) > 1 and not lines[1].startswith("Job terminated by ") and not _is_figure(lines[1])
    return {"Reason": lines[1]} if has_reason else {}


def _held(lines: list[str]) -> Attributes:
    codes = _HOLD_CODES.fullmatch(lines[-1])
    reason = " ".join(lines[1 : -1 if codes else None])
    found: Attributes = {"HoldReason": None if reason == "Reason unspecified" else reason}
    if codes:
        found |= {"HoldReasonCode": int(codes[1]), "HoldReasonSubCode": int(codes[2])}
    return found


def _ad_information(lines: list[str]) -> Attributes:
    return {note[1]: note[2].replace('\\"', '"') for line in lines if (note := _NOTE.fullmatch(line))}


def _cluster_removed(lines: list[str]) -> Attributes:
    ending = re.search(r"items\.\s+(?:(Complete)|Incomplete|Paused|Error)", "".join(lines[1:2]))
    return {"Completion": 1 if ending[1] else 0} if ending else {}


def _transfer(lines: list[str]) -> Attributes:
    stage = 3 if "Finished" in lines[0] else 2 if "Started" in lines[0] else 1
    return {"Type": stage if "input" in lines[0] else stage + 3 if "output" in lines[0] else 0}


_READERS: dict[int, Callable[[list[str]], Attributes]] = {
    0: _submit,
    1: _execute,
    4: _evicted,
    5: _terminated,
    6: _figures,
    7: _reason,
    9: _reason,
    12: _held,
    13: _reason,
    14: _execute,
    24: _reason,
    28: _ad_information,
    35: _submit,
    36: _cluster_removed,
    40: _transfer,
}
