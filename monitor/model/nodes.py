"""The machines on which a scheduler runs jobs."""

from enum import StrEnum

from msgspec import Struct, field

from monitor.model.public_record import PublicRecord


class NodeState(StrEnum):
    """Whether a node would take one of the user's jobs."""

    # No job runs there, and one could start now.
    IDLE = "idle"
    # Jobs have some of its CPUs.
    MIXED = "mixed"
    BUSY = "busy"
    # The scheduler keeps it free for a job that waits.
    PLANNED = "planned"
    # It is powered off or on its way up or down, and the scheduler starts it when a job needs it.
    OFF = "off"
    # It is in a reservation that the request does not name.
    RESERVED = "reserved"
    # It has been told to take no new jobs. Some may still run there.
    DRAINED = "drained"
    DOWN = "down"


# The states of a node that will take a job without an administrator's help.
USABLE = frozenset({NodeState.IDLE, NodeState.MIXED, NodeState.BUSY, NodeState.PLANNED, NodeState.OFF})


class Node(Struct, PublicRecord, frozen=True, kw_only=True):
    """One machine. A figure that is not known is None."""

    name: str
    # One of `NodeState`. It is plain text here, so that a client can read a newer daemon's states.
    state: str
    # Why it takes no jobs, in the words of the scheduler or of an administrator.
    reason: str | None = None
    cpus: int | None = None
    # How many of them no job has.
    free_cpus: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    # The partitions or queues that it serves.
    partitions: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)


class NodeList(Struct, kw_only=True):
    """The socket's answer to a request for nodes."""

    source: str
    nodes: list[Node]
