"""Lists a Slurm cluster's nodes as a job with given options of sbatch would find them."""

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.errors import SourceError, UsageError
from monitor.model.nodes import USABLE, Node, NodeState
from monitor.model.text import suggest
from monitor.schedulers.slurm import hostlists, node_needs, sbatch_options, values
from monitor.schedulers.slurm.node_needs import Entry, NodeNeeds, figure
from monitor.schedulers.slurm.tools import SlurmTools, slurm_error

# The login's variables that sbatch obeys, and that bear on which nodes a job gets.
_VARIABLES = {
    "SBATCH_PARTITION": "--partition",
    "SBATCH_RESERVATION": "--reservation",
    "SBATCH_CONSTRAINT": "--constraint",
    "SBATCH_TIMELIMIT": "--time",
    "SBATCH_GRES": "--gres",
    "SBATCH_GPUS_PER_NODE": "--gpus-per-node",
    "SBATCH_MEM_PER_NODE": "--mem",
}
_SCRIPT = f"""printf '%s\\0' "$(date +%s)" {" ".join(f'"${name}"' for name in _VARIABLES)}
for kind in partitions reservations nodes; do scontrol --all --oneliner show $kind || exit; done"""
# A node is in the first state for which Slurm's own state has one of these words.
_STATES = {
    NodeState.DOWN: "DOWN NOT_RESPONDING * FAIL INVALID_REG ERROR FUTURE UNKNOWN EXTERNAL",
    NodeState.DRAINED: "DRAIN",
    NodeState.RESERVED: "RESERVED MAINTENANCE MAINT",
    NodeState.BUSY: "ALLOCATED COMPLETING BLOCKED",
    NodeState.MIXED: "MIXED",
    NodeState.OFF: "POWERED_DOWN POWERING_DOWN POWER_DOWN POWERING_UP POWER REBOOT_REQUESTED REBOOT_ISSUED REBOOT",
    NodeState.PLANNED: "PLANNED",
    NodeState.IDLE: "IDLE",
}
_NODE_LISTS = {"--nodelist": "-w", "--exclude": "-x"}


class ClusterState(NamedTuple):
    """What the controller says of its partitions, reservations and nodes, each by its name."""

    time: int
    # The options that the login's variables give to sbatch.
    login_options: list[str]
    partitions: dict[str, Entry]
    reservations: dict[str, Entry]
    nodes: dict[str, Entry]


async def read_cluster(slurm: SlurmTools) -> ClusterState:
    """Asks the controller, with three commands."""
    result = await slurm.run(_SCRIPT, "the Slurm controller (scontrol)")
    if result.code:
        raise SourceError(f"scontrol failed: {slurm_error(result)}")
    return await asyncio.to_thread(parse_cluster, result.output.decode(errors="replace"))


def parse_cluster(output: str) -> ClusterState:
    time, *variables, listing = output.split("\0", len(_VARIABLES) + 1)
    options = [f"{option}={value}" for option, value in zip(_VARIABLES.values(), variables, strict=True) if value]
    cluster = ClusterState(values.whole(time) or 0, options, {}, {}, {})
    kinds = {"PartitionName": cluster.partitions, "ReservationName": cluster.reservations, "NodeName": cluster.nodes}
    for line in listing.split("\n"):
        if (kind := line.partition("=")[0]) in kinds:
            # The reason and the comment are free text, which comes after all that is read here.
            pairs = reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", re.split(" (?:Reason|Comment|Extra)=", line)[0]))
            entry = {key: value for key, value in pairs if values.text(value)}
            if reason := re.search(r" Reason=(.*?)(?: \[\S+@\S+\]|$)", line):
                entry["Reason"] = reason[1]
            kinds[kind][entry.get(kind, "")] = entry
    return cluster


def named(entries: dict[str, Entry], name: str, kind: str) -> Entry:
    """Returns the partition or the reservation of this name. Raises UsageError if there is none."""
    if name not in entries:
        raise UsageError(
            f'The cluster has no {kind} "{name[:80]}". {suggest(name, entries) if entries else ""}'.strip()
        )
    return entries[name]


def listed(cluster: ClusterState, options: Sequence[str], option: str) -> set[str]:
    """Returns the nodes that `--nodelist` or `--exclude` names."""
    text = sbatch_options.last_value(options, option, _NODE_LISTS[option])
    if "/" in text or sbatch_options.last_name(options, "--nodefile", "-F"):
        raise UsageError(
            "Nodes can't be counted from a file that lists them. Give --nodelist or --exclude their names."
        )
    names = hostlists.expand(text)
    if unknown := names - cluster.nodes.keys():
        raise UsageError(f'{option} names "{min(unknown)[:80]}", and the cluster has no such node.')
    return names


def list_nodes(cluster: ClusterState, options: Sequence[str]) -> list[Node]:
    """Returns the nodes that fit the options in any of their partitions, or in the whole cluster if they name none."""
    names = sbatch_options.last_value(options, "--partition", "-p").split(",")
    found: dict[str, Node] = {}
    for partition in [named(cluster.partitions, name, "partition") for name in names if name] or [{}]:
        for constraint in node_needs.alternatives(sbatch_options.last_value(options, "--constraint", "-C")):
            for node in fitting_nodes(cluster, options, partition, constraint):
                if node.name not in found or found[node.name].state not in USABLE:
                    found[node.name] = node
    return [found[name] for name in cluster.nodes if name in found]


def fitting_nodes(cluster: ClusterState, options: Sequence[str], partition: Entry, constraint: str) -> list[Node]:
    """Returns a partition's nodes that fit the options and the constraint. An empty partition stands for any."""
    names = (listed(cluster, options, "--nodelist") or set(cluster.nodes)) - listed(cluster, options, "--exclude")
    reservations = [
        named(cluster.reservations, name, "reservation")
        for name in sbatch_options.last_value(options, "--reservation").split(",")
        if name
    ]
    if reservations:
        names &= {name for each in reservations for name in _nodes_of(each)}
    needs, delays, nodes = NodeNeeds(options), _delays(cluster, options, partition, reservations), []
    for name, entry in cluster.nodes.items():
        if name not in names or not needs.are_met_by(entry):
            continue
        node = _node(entry, is_ours=bool(reservations))
        if not node_needs.meets(node.features, constraint):
            continue
        if partition and partition["PartitionName"] not in node.partitions:
            continue
        if node.state in USABLE and (state := partition.get("State", "UP")) != "UP":
            node = replace(node, state=NodeState.DRAINED, reason=f"its partition is {state.lower()}")
        elif node.state == NodeState.IDLE and name in delays:
            node = replace(node, state=NodeState.PLANNED, reason=delays[name])
        nodes.append(node)
    return nodes


def _node(entry: Entry, *, is_ours: bool) -> Node:
    """Returns a node's record. `is_ours` says that it is in a reservation which the request names."""
    words = set(re.findall(r"\w+|\*", entry.get("State", "")))
    states = (state for state, marks in _STATES.items() if words.intersection(marks.split()))
    state = next((each for each in states if not (is_ours and each is NodeState.RESERVED)), NodeState.DOWN)
    reservation = entry.get("ReservationName") if state is NodeState.RESERVED else None
    return Node(
        name=entry["NodeName"],
        state=state,
        reason=entry.get("Reason") or (reservation and f"in the reservation {reservation}"),
        cpus=node_needs.cpus_of(entry),
        free_cpus=max(node_needs.cpus_of(entry) - figure(entry, "CPUAlloc"), 0),
        memory_bytes=node_needs.memory_of(entry),
        gpus=node_needs.resources_of(entry)["gpu"],
        partitions=list(filter(None, entry.get("Partitions", "").split(","))),
        features=list(filter(None, entry.get("AvailableFeatures", "").split(","))),
    )


def _delays(cluster: ClusterState, options: Sequence[str], partition: Entry, ours: list[Entry]) -> dict[str, str]:
    """Returns, for each node that a reservation still to come keeps the job from, the reason."""
    if ours:
        has_begun = any(figure(each, "StartTime") <= cluster.time for each in ours)
        return {} if has_begun else dict.fromkeys(cluster.nodes, "the reservation has not begun")
    limits = [sbatch_options.last_value(options, "--time", "-t"), *map(partition.get, ("DefaultTime", "MaxTime"))]
    seconds = next(filter(None, (_time_limit(text or "") for text in limits)), values.YEAR_SECONDS if partition else 0)
    return {
        node: f"the reservation {name} begins within the job's time limit"
        for name, reservation in cluster.reservations.items()
        if cluster.time < figure(reservation, "StartTime") < cluster.time + seconds
        for node in _nodes_of(reservation)
    }


def _nodes_of(reservation: Entry) -> set[str]:
    return hostlists.expand(reservation.get("Nodes", ""))


def _time_limit(text: str) -> int | None:
    """Reads a time limit in any of sbatch's forms, from minutes alone to `days-hours:minutes:seconds`."""
    if not (match := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)):
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
