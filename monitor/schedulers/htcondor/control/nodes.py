"""Lists a pool's machines, from the slots that their startds advertise to the collector."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Container

from monitor.model.control import FullDescription
from monitor.model.errors import SourceError, UsageError
from monitor.model.nodes import Node, NodeState
from monitor.schedulers.htcondor.ads import Ad
from monitor.schedulers.htcondor.classads import KIB, MIB, number, text
from monitor.schedulers.htcondor.schedd import Schedd

# Each field of a request, with the attribute that has all of it in a slot, and that attribute's unit.
_SLOT_SIZES = {
    "cpus": ("TotalSlotCpus", 1),
    "memory_bytes": ("TotalSlotMemory", MIB),
    "disk_bytes": ("TotalSlotDisk", KIB),
    "gpus": ("TotalSlotGPUs", 1),
}
FILTERS = frozenset({*_SLOT_SIZES, "requirements"})
_ATTRIBUTES = ",".join(["Machine,State,Cpus,Offline,DrainReason", *(name for name, _ in _SLOT_SIZES.values())])
# A dynamic slot is a part of a partitionable one, and a backfill slot has the same CPUs as another.
_WHOLE_SLOTS = "DynamicSlot =!= true && BackfillSlot =!= true"
_STRING_OR_TARGET = re.compile(r'("(?:[^"\\]|\\.)*")|\bTARGET\.', re.IGNORECASE)


async def list_nodes(schedd: Schedd, description: FullDescription) -> list[Node]:
    """Returns each machine with a slot that is large enough, and that meets `--requirements` now."""
    slots = await schedd.ask_collector(None, _ATTRIBUTES, _WHOLE_SLOTS)
    matching = None
    if requirements := description.options.get("requirements"):
        # To a job the machine is the target, and here it is the only ad.
        constraint = _STRING_OR_TARGET.sub(r"\1", str(requirements))
        try:
            ads = await schedd.ask_collector(None, "Machine", f"{_WHOLE_SLOTS} && ({constraint})")
        except SourceError as error:
            raise UsageError(f'Can\'t list the machines for --requirements "{requirements!s:.80}". {error}') from None
        matching = {text(ad, "Machine") for ad in ads}
    return await asyncio.to_thread(machines, slots, description, matching)


def machines(slots: list[Ad], description: FullDescription, matching: Container[str | None] | None) -> list[Node]:
    """Adds up the slots of each machine that fits the description, and that is among `matching` if that is given."""
    by_machine = defaultdict(list)
    for slot in slots:
        if (name := text(slot, "Machine")) and (matching is None or name in matching):
            by_machine[name].append(slot)
    return [_node(name, own) for name, own in sorted(by_machine.items()) if any(_fits(ad, description) for ad in own)]


def _size(slot: Ad, field: str) -> int:
    return number(slot, *_SLOT_SIZES[field]) or 0


def _fits(slot: Ad, description: FullDescription) -> bool:
    return all((getattr(description, field) or 0) <= _size(slot, field) for field in _SLOT_SIZES)


def _node(name: str, slots: list[Ad]) -> Node:
    cpus, memory, gpus = (sum(_size(slot, field) for slot in slots) for field in ("cpus", "memory_bytes", "gpus"))
    # A partitionable slot stays unclaimed, and its Cpus are those that no dynamic slot has.
    unclaimed = [slot for slot in slots if text(slot, "State") not in ("Claimed", "Matched", "Preempting")]
    free, states = sum(number(slot, "Cpus") or 0 for slot in unclaimed), {text(slot, "State") for slot in slots}
    state, reason = NodeState.IDLE if free >= cpus else NodeState.MIXED if free else NodeState.BUSY, None
    if all(slot.get("Offline") is True for slot in slots):
        state = NodeState.OFF
    elif "Drained" in states:
        state, reason = NodeState.DRAINED, next(filter(None, (text(slot, "DrainReason") for slot in slots)), None)
    elif states == {"Owner"}:
        state, reason = NodeState.RESERVED, "its owner's policy lets no job start now"
    return Node(name=name, state=state, reason=reason, cpus=cpus, free_cpus=free, memory_bytes=memory, gpus=gpus)
