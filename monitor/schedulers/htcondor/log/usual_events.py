"""The quick way through text events that are whole and plainly written, as nearly all are.

What it can't vouch for is left to `framing` and `text_events`. They say what a log means, and
tests/logs/test_usual_events.py holds this module to them.
"""

import re
from collections.abc import Callable
from datetime import UTC
from functools import lru_cache

from monitor.model.observations import Observation
from monitor.model.records import Request, Usage
from monitor.model.status import Cause, JobStatus
from monitor.schedulers.htcondor.classads import KIB, MIB
from monitor.schedulers.htcondor.log import text_events, timestamps
from monitor.schedulers.htcondor.log.events import KNOWN_CODES, interpret
from monitor.schedulers.htcondor.log.framing import is_plain_text

# What a body says about whichever job and time come before it, and the time in UTC if it repeats that.
Meaning = tuple[Observation, float | None]

# Bounds the memory that remembered bodies take.
MAX_BYTES = 4096
_CODES = {b"%03d" % code: code for code in KNOWN_CODES}
# Eight digits leave out DAGMan's placeholder ids.
_IDS = re.compile(rb"\(0{0,2}([1-9]\d{0,7})\.0{0,2}(0|[1-9]\d{0,7})\.\d{1,10}\)")
_STARTED, _TERMINATED = Cause.STARTED, Cause.TERMINATED
_COMPLETED, _FAILED = JobStatus.COMPLETED, JobStatus.FAILED

# None of these patterns can match a NUL, or a bracket that might open another event.
_REST_OF_LINE = rb"[^\n({<\0]*"
_NUMBER = rb"(\d{1,12})"
_CPU = rb"Usr \d{1,6} \d\d:\d\d:\d\d, Sys \d{1,6} \d\d:\d\d:\d\d"
# A row's usage and request, or its request alone. A cell belongs to the heading that it starts under.
_CELLS = rb" +:(?: {1,8}(\d{1,12}(?:\.\d{1,6})?) +%b +\d+| {9,17}%b +\d+| {18,}\d+) *" % (_NUMBER, _NUMBER)
_EXECUTE = re.compile(
    rb"Job executing on host: <(?!c>)%b\n\tSlotName: [\w.-]+@([\w.-]+)(?:\n\t%b)*" % (_REST_OF_LINE, _REST_OF_LINE)
)
_INPUT = re.compile(rb"Started transferring input files\n\tTransferring to host: <(?!c>)%b" % _REST_OF_LINE)
_SAMPLE = re.compile(
    rb"Image size of job updated: \d+\n\t(?!0)%b  -  MemoryUsage of job \(MB\)"
    rb"(?:\n\t\d{1,12}  -  (?:Resident|Proportional)SetSize of job \(KB\))*" % _NUMBER
)
_TABLE = (
    rb"\tPartitionable Resources :    Usage  Request Allocated *\n"
    rb"\t   Cpus%(cells)b\n\t   Disk \(KB\)%(cells)b\n(?:\t   G[Pp][Uu]s%(cells)b\n)?\t   Memory \(MB\)%(cells)b"
    rb"(?:\n\t   Time\w+ \(s\) *:[ \d]*)*" % {b"cells": _CELLS}
)
_EVICTED = re.compile(
    rb"Job was evicted\.\n\t\(0\) CPU times\n"
    rb"\t\t(%(cpu)b)  -  Run Remote Usage\n\t\t%(cpu)b  -  Run Local Usage\n"
    rb"\t%(number)b  -  Run Bytes Sent By Job\n\t%(number)b  -  Run Bytes Received By Job\n%(table)b"
    % {b"number": _NUMBER, b"cpu": _CPU, b"table": _TABLE}
)
_END = re.compile(
    rb"Job terminated\.\n"
    rb"\t(?:\(1\) Normal termination \(return value %(number)b\)"
    rb"|\(0\) Abnormal termination \(signal %(number)b\)\n\t\(0\) No core file)\n"
    rb"\t\t(%(cpu)b)  -  Run Remote Usage\n\t\t%(cpu)b  -  Run Local Usage\n"
    rb"\t\t(%(cpu)b)  -  Total Remote Usage\n\t\t%(cpu)b  -  Total Local Usage\n"
    rb"\t\d{1,12}  -  Run Bytes Sent By Job\n\t\d{1,12}  -  Run Bytes Received By Job\n"
    rb"\t%(number)b  -  Total Bytes Sent By Job\n\t%(number)b  -  Total Bytes Received By Job\n%(table)b"
    rb"(?:\n\n\tJob terminated of its own accord at (\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\dZ) with [a-z-]+ \d+\.)?"
    % {b"number": _NUMBER, b"cpu": _CPU, b"table": _TABLE}
)
_IN_UTC = timestamps.Clock(UTC, 0)


@lru_cache(maxsize=8192)
def job(ids: bytes) -> str | None:
    match = _IDS.fullmatch(ids)
    return b".".join(match.groups()).decode() if match else None


@lru_cache(maxsize=1024)
def meaning(code: bytes, body: bytes) -> Meaning | None:
    """`body` is all that follows the time in the header, without the terminator. The result is shared: copy it."""
    if (direct := _DIRECT.get(code)) and (match := direct[0].fullmatch(body)):
        return direct[1](match)
    if code not in _CODES or not is_plain_text(body):
        return None
    try:
        attributes = text_events.read(_CODES[code], body.decode(errors="replace"))
        seen = interpret(_CODES[code], 1, 0, 0, attributes)
        utc = timestamps.readings(attributes["OwnAccordAt"], UTC, 0)[0] if "OwnAccordAt" in attributes else None
    except ValueError:
        return None
    return (seen, utc) if isinstance(seen, Observation) and "/" not in attributes.get("OwnAccordAt", "") else None


# These kinds of body differ from job to job, so remembering them is not enough.


def _execute(match: re.Match[bytes]) -> Meaning:
    host = match[1].decode()
    return Observation(
        job="", time=0, code=1, in_every_log=True, cause=_STARTED, activity="", host=host, started=0
    ), None


def _sample(match: re.Match[bytes]) -> Meaning:
    return Observation(job="", time=0, code=6, usage=Usage(memory_bytes=int(match[1]) * MIB)), None


def _evicted(match: re.Match[bytes]) -> Meaning:
    run_cpu, *figures = match.groups()
    seen = Observation(job="", time=0, code=4, in_every_log=True, cause=Cause.EVICTED)
    seen.attempt_cpu_seconds = _cpu_seconds(run_cpu)
    _add_resources(seen, seen.attempt_cpu_seconds, figures)
    return seen, None


def _end(match: re.Match[bytes]) -> Meaning | None:
    returned, signal, run_cpu, total_cpu, *figures, day, clock = match.groups()
    utc = _IN_UTC.read(day, clock) if day else None
    if day and utc is None:
        return None
    seen = Observation(job="", time=0, code=5, in_every_log=True, cause=_TERMINATED)
    seen.exit_code, seen.signal = (int(returned), None) if returned else (None, int(signal))
    seen.status = _COMPLETED if seen.exit_code == 0 else _FAILED
    seen.attempt_cpu_seconds = _cpu_seconds(run_cpu)
    _add_resources(seen, _cpu_seconds(total_cpu) or seen.attempt_cpu_seconds, figures)
    return seen, utc


def _add_resources(seen: Observation, cpu_seconds: int, figures: list[bytes]) -> None:
    sent, received, _, cpus, cpus_alone, disk_used, disk, disk_alone, *rest = figures
    gpus_used, gpus, gpus_alone, memory_used, memory, memory_alone = rest
    seen.usage = Usage(
        cpu_seconds=cpu_seconds,
        memory_bytes=round(float(memory_used) * MIB) if memory_used else None,
        disk_bytes=round(float(disk_used) * KIB) if disk_used else None,
        sent_bytes=int(sent),
        received_bytes=int(received),
        average_gpus=round(float(gpus_used) * 1000) / 1000 if gpus_used else None,
    )
    seen.request = _request(cpus or cpus_alone, gpus or gpus_alone, memory or memory_alone, disk or disk_alone)


@lru_cache(maxsize=256)
def _request(cpus: bytes | None, gpus: bytes | None, memory: bytes | None, disk: bytes | None) -> Request:
    return Request(
        cpus=int(cpus) if cpus else None,
        gpus=int(gpus) if gpus else None,
        memory_bytes=int(memory) * MIB if memory else None,
        disk_bytes=int(disk) * KIB if disk else None,
    )


@lru_cache(maxsize=256)
def _cpu_seconds(line: bytes) -> int:
    _, user_days, user, _, system_days, system = line.split()
    hours = (int(user_days) + int(system_days)) * 24 + int(user[:2]) + int(system[:2])
    return (hours * 60 + int(user[3:5]) + int(system[3:5])) * 60 + int(user[6:8]) + int(system[6:])


_DIRECT: dict[bytes, tuple[re.Pattern[bytes], Callable[[re.Match[bytes]], Meaning | None]]] = {
    b"001": (_EXECUTE, _execute),
    b"004": (_EVICTED, _evicted),
    b"005": (_END, _end),
    b"006": (_SAMPLE, _sample),
    b"040": (_INPUT, lambda _: meaning(b"040", b"Started transferring input files")),
}
