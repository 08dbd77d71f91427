"""The record of one job of the local queue.

The journal tells a job's story, but a line of it can be lost. The record says where the job stands, and is on disk
before the job starts. Records are all of one size, so any job's is read or changed without touching the others.
"""

import struct
from typing import Any, Dict

UNMADE, IDLE, BLOCKED, RUNNING, SUSPENDED, HELD, COMPLETED, FAILED, REMOVED = range(9)
STATUS_NAMES = "unmaterialized idle blocked running suspended held completed failed removed".split()  # noqa: SIM905
STARTED = (RUNNING, SUSPENDED)
ENDED = (COMPLETED, FAILED, REMOVED)
REQUEST_FIELDS = ("cpus", "memory_bytes", "disk_bytes", "wall_seconds")

# How the reasons begin that the daemon turns into a job's problem.
CANNOT_START = "could not start"
NODE_FAILURE = "node failure"
NEVER_SATISFIED = "DependencyNeverSatisfied"
HELD_BY_USER = "held by its owner"
REMOVED_BY_USER = "removed by its owner"

# A record's size divides that of a disk's sector, so that a power cut can't tear one.
_LAYOUT = struct.Struct("<4B4I4Q3Q2Q2Q20x")
RECORD_BYTES = _LAYOUT.size


class JobRecord:
    """Where one job stands. A number that is not known is 0."""

    # In the order of `_LAYOUT`, but for the index, which is the record's place in its file.
    __slots__ = (
        *("status", "stopping_as", "exit_code", "signal"),
        *("starts", "submitted", "started", "since"),
        *REQUEST_FIELDS,
        *("used_wall_ms", "used_cpu_ms", "used_memory_bytes"),
        *("pid", "pid_started"),
        *("row_offset", "reason_offset"),
        "index",
    )
    status: int
    # While its processes are being ended for a hold or a removal: the status that it will then have.
    stopping_as: int
    exit_code: int
    signal: int
    starts: int
    submitted: int
    started: int
    since: int
    cpus: int
    memory_bytes: int
    disk_bytes: int
    wall_seconds: int
    used_wall_ms: int
    used_cpu_ms: int
    used_memory_bytes: int
    # Its first process, and when that began by the kernel's count.
    pid: int
    pid_started: int
    # Where its lines are in the cluster's files of rows and of reasons.
    row_offset: int
    reason_offset: int

    def __init__(self, index: int, data: bytes = bytes(RECORD_BYTES)) -> None:
        for name, value in zip(self.__slots__, _LAYOUT.unpack(data)):
            setattr(self, name, value)
        self.index = index

    def pack(self) -> bytes:
        return _LAYOUT.pack(*(getattr(self, name) for name in self.__slots__[:-1]))

    def request(self) -> Dict[str, int]:
        """Returns what the job asks for."""
        return {name: getattr(self, name) for name in REQUEST_FIELDS if getattr(self, name)}

    def outcome(self) -> Dict[str, Any]:
        """Returns what the job has used in the attempts that are over, and how it exited, as the journal has them."""
        fields: Dict[str, Any] = {}
        if self.used_wall_ms:
            fields["usage"] = {
                "wall_seconds": round(self.used_wall_ms / 1000),
                "cpu_seconds": round(self.used_cpu_ms / 1000),
                "memory_bytes": self.used_memory_bytes or None,
            }
        if self.signal:
            fields["signal"] = self.signal
        elif self.exit_code or self.status == COMPLETED:
            fields["exit_code"] = self.exit_code
        return fields
