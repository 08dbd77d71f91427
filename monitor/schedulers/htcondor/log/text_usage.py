"""Reads what a job used and asked for from the body of a text event, which gives it like this:

    Usr 0 00:01:00, Sys 0 00:00:02  -  Run Remote Usage
    1024  -  Run Bytes Sent By Job
    Partitionable Resources :    Usage  Request Allocated
       Cpus                 :     0.98        1         1
       Memory (MB)          :       30       64       128

A line of the form `VALUE  -  LABEL` is called a figure here.

Finding the numbers takes far longer than reading them, and most bodies differ only in their digits. So the numbers are
looked for in a body's layout, which is the body with every digit made 0, and where they lie is remembered.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter

from monitor.model.observations import Observation
from monitor.model.records import Request, Usage
from monitor.schedulers.htcondor.classads import KIB, MIB
from monitor.schedulers.htcondor.log.events import CPU_TIMES, duration

# Beyond this a number is damage, and would not fit the store.
LARGEST = 2**62

_FIGURE_LABELS = frozenset(
    {
        "Run Remote Usage",
        "Total Remote Usage",
        "Run Bytes Sent By Job",
        "Run Bytes Received By Job",
        "Total Bytes Sent By Job",
        "Total Bytes Received By Job",
        "MemoryUsage of job (MB)",
        "ResidentSetSize of job (KB)",
    }
)
_MEMORY_USAGE = re.compile(r"\n[ \t]*+(\d++)[ \t]*+-[ \t]*+MemoryUsage of job \(MB\)")
_RESIDENT_SET_SIZE = re.compile(r"\n[ \t]*+(\d++)[ \t]*+-[ \t]*+ResidentSetSize of job \(KB\)")
_BYTE_COUNT = re.compile(r"^\s*+(\d++)\s*+$")
_CELL = re.compile(r"(?<!\S)\d+(?:\.\d+)?(?!\S)")
_RESOURCES = ("cpus", "gpus", "memory", "disk")

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
# This bounds the memory that remembered layouts take. Real ones have about 1,000 bytes.
_LONGEST_REMEMBERED = 4096
_ABSENT = slice(0, 0)


def read_resources(observation: Observation, body: str) -> None:
    """Sets the usage and the request that the body of an eviction or a termination gives."""
    layout = body.encode("ascii", "replace").translate(_DIGITS_TO_ZERO)
    pick_numbers = _remembered_picker(layout) if len(layout) <= _LONGEST_REMEMBERED else _number_picker(layout)
    run_user, run_system, total_user, total_system, sent, received, gpus, memory, disk, *requested = pick_numbers(body)
    run_cpu = duration(run_user) + duration(run_system) if run_user else None
    total_cpu = duration(total_user) + duration(total_system) if total_user else None
    gpu_thousandths = _scaled(gpus, 1000)
    observation.attempt_cpu_seconds = run_cpu
    observation.usage = Usage(
        cpu_seconds=total_cpu or run_cpu,
        memory_bytes=_scaled(memory, MIB),
        disk_bytes=_scaled(disk, KIB),
        sent_bytes=_whole(sent, 1),
        received_bytes=_whole(received, 1),
        average_gpus=None if gpu_thousandths is None else gpu_thousandths / 1000,
    )
    observation.request = _request(*requested)


def read_memory(observation: Observation, body: str) -> None:
    """Sets the memory in use that the body of an image size event gives."""
    figure = _MEMORY_USAGE.search(body)
    memory = _whole(figure[1], MIB) if figure else None
    if not memory and (figure := _RESIDENT_SET_SIZE.search(body)):
        memory = _whole(figure[1], KIB)
    if memory:
        observation.usage = Usage(memory_bytes=memory)


def is_table_header(line: str) -> bool:
    """Returns whether the table of resources begins at this line."""
    return line.lstrip().startswith("Partitionable Resources")


def is_figure(line: str) -> bool:
    """Returns whether a line gives a figure, and so is no reason."""
    return line.partition("-")[2].strip() in _FIGURE_LABELS


def _number_picker(layout: bytes) -> Callable[[str], tuple[str, ...]]:
    """Returns a function that cuts the numbers out of any body of this layout. One that is absent comes out empty."""
    lines = _lines_with_offsets(layout.decode())
    figures: dict[str, tuple[int, str]] = {}
    used: dict[str, slice] = {}
    requested: dict[str, slice] = {}
    for offset, line in lines:
        if is_table_header(line):
            used, requested = _find_cells(line, lines)
        else:
            value, _, label = line.partition("-")
            figures[label.strip()] = offset, value

    def find(pattern: re.Pattern[str], *labels: str) -> list[slice]:
        """Returns where the pattern's groups lie in the value of the first of these figures that is there."""
        offset, value = next((figures[label] for label in labels if label in figures), (0, ""))
        match = pattern.search(value)
        return [_place(match, group + 1, offset) if match else _ABSENT for group in range(pattern.groups)]

    return itemgetter(
        *find(CPU_TIMES, "Run Remote Usage"),
        *find(CPU_TIMES, "Total Remote Usage"),
        *find(_BYTE_COUNT, "Total Bytes Sent By Job", "Run Bytes Sent By Job"),
        *find(_BYTE_COUNT, "Total Bytes Received By Job", "Run Bytes Received By Job"),
        *(used.get(resource, _ABSENT) for resource in ("gpus", "memory", "disk")),
        *(requested.get(resource, _ABSENT) for resource in _RESOURCES),
    )


_remembered_picker = lru_cache(maxsize=1024)(_number_picker)


def _find_cells(header: str, rows: Iterator[tuple[int, str]]) -> tuple[dict[str, slice], dict[str, slice]]:
    """Returns where the cells of the table's Usage column and Request column lie, each by resource.

    Cells are aligned right under their heading, and any can be empty. So a number belongs to the first heading that
    ends after the number begins.
    """
    headings = header.partition(":")[2]
    usage_end = headings.find("Usage") + len("Usage")
    request_end = headings.find("Request") + len("Request")
    used, requested = {}, {}
    for offset, row in rows:
        label, _, cells = row.partition(":")
        resource = label.lstrip().partition(" ")[0].strip().lower()
        if resource not in _RESOURCES:
            continue
        cells_offset = offset + len(label) + 1
        numbers = list(_CELL.finditer(cells))
        has_usage = bool(numbers) and numbers[0].start() < usage_end
        # Older versions let a wide number push the rest of its row aside, so a full row goes by order.
        is_full = has_usage and len(numbers) > 2
        if has_usage:
            used[resource] = _place(numbers.pop(0), 0, cells_offset)
        if numbers and (is_full or numbers[0].start() < request_end):
            requested[resource] = _place(numbers[0], 0, cells_offset)
    return used, requested


def _lines_with_offsets(text: str) -> Iterator[tuple[int, str]]:
    offset = 0
    for line in text.split("\n"):
        yield offset, line
        offset += len(line) + 1


def _place(match: re.Match[str], group: int, offset: int) -> slice:
    return slice(offset + match.start(group), offset + match.end(group))


@lru_cache(maxsize=64)
def _request(cpus: str, gpus: str, memory: str, disk: str) -> Request:
    return Request(
        cpus=_scaled(cpus, 1), gpus=_scaled(gpus, 1), memory_bytes=_scaled(memory, MIB), disk_bytes=_scaled(disk, KIB)
    )


def _scaled(cell: str, unit: int) -> int | None:
    if not cell:
        return None
    value = float(cell) * unit
    return round(value) if value < LARGEST else None


def _whole(digits: str, unit: int) -> int | None:
    if not digits:
        return None
    value = int(digits) * unit
    return value if value < LARGEST else None
