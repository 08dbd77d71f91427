"""Turns `--nodes idle` and `--nodes all` into options of sbatch that ask for a number of nodes."""

from collections.abc import Sequence

from monitor.model.control import FullDescription
from monitor.model.errors import UsageError
from monitor.model.nodes import Node, NodeState
from monitor.schedulers import placement
from monitor.schedulers.slurm import hostlists, node_needs, nodes, sbatch_options, values
from monitor.schedulers.slurm.node_needs import Entry, figure
from monitor.schedulers.slurm.nodes import ClusterState
from monitor.schedulers.slurm.sbatch_options import last_value


def is_needed(description: FullDescription, options: Sequence[str]) -> bool:
    """Returns whether the nodes are still to be counted. A script's own number overrides a source's default."""
    return isinstance(description.nodes, str) and last_value(options, "--nodes", "-N") == description.nodes


def sized_options(
    cluster: ClusterState, description: FullDescription, own: Sequence[str], ours: Sequence[str]
) -> list[str]:
    """Returns our options for sbatch with the count in them. `own` are those in the user's script."""
    options = [*own, *cluster.login_options, *ours]
    partition, fitting = _best_choice(cluster, description, options)
    name = partition["PartitionName"]
    per_node = values.whole(last_value(options, "--ntasks-per-node", "--tasks-per-node"))
    # A total in a script was written for some number of nodes, and sbatch has no way to take it back.
    replaces_total = per_node and last_value(own, "--ntasks", "-n") and not last_value(ours, "--ntasks", "-n")
    limits = {
        f"MaxNodes of the partition {name}": figure(partition, "MaxNodes"),
        "the number of tasks": None if replaces_total else values.whole(last_value(options, "--ntasks", "-n")),
        "--gpus, which is for all the nodes together,": values.whole(last_value(options, "--gpus", "-G")),
    }
    limit = min(((count, what) for what, count in limits.items() if count), default=None)
    least, most = placement.node_range(description, fitting, f"in the partition {name}", limit)
    if most < (fewest := figure(partition, "MinNodes")):
        raise UsageError(
            f"--nodes {description.nodes} comes to {most}, and MinNodes of the partition {name} is {fewest}. "
            "Nothing was submitted."
        )
    least = most if replaces_total else max(least, fewest)
    sizes = [f"--nodes={least}-{most}" if least < most else f"--nodes={most}"]
    sizes += _exclusions(cluster, description, options, fitting)
    total = [f"--ntasks={most * (per_node or 1)}"] if replaces_total else []
    return [*sbatch_options.not_set_by(sizes, ours), *sizes, *total]


def _best_choice(
    cluster: ClusterState, description: FullDescription, options: Sequence[str]
) -> tuple[Entry, list[Node]]:
    """Returns the partition that would give the job the most nodes, and those in it that fit."""
    reservation = cluster.reservations.get(last_value(options, "--reservation"), {})
    default = next((name for name, each in cluster.partitions.items() if each.get("Default") == "YES"), "")
    if not (names := last_value(options, "--partition", "-p") or reservation.get("PartitionName") or default):
        raise UsageError(f"The cluster has no default partition, so --nodes {description.nodes} needs --partition.")
    choices = [
        (partition, nodes.fitting_nodes(cluster, options, partition, constraint))
        for partition in [nodes.named(cluster.partitions, name, "partition") for name in names.split(",")]
        for constraint in node_needs.alternatives(last_value(options, "--constraint", "-C"))
    ]

    def count(choice: tuple[Entry, list[Node]]) -> int:
        counted = len(placement.counted_nodes(description, choice[1]))
        return min(counted, figure(choice[0], "MaxNodes") or counted)

    return max(choices, key=count)


def _exclusions(
    cluster: ClusterState, description: FullDescription, options: Sequence[str], fitting: list[Node]
) -> list[str]:
    """Returns the options that keep the job off nodes which were not counted, and which Slurm might choose."""
    # Slurm would rather fill a node that is partly in use, or start one that is off, than give the job fewer.
    unwanted = {NodeState.MIXED, NodeState.OFF} if description.nodes == "idle" else set()
    excluded = {node.name for node in fitting if node.state in unwanted}
    # Slurm would wait for each node in a list, so the list becomes an exclusion of all the others.
    if allowed := nodes.listed(cluster, options, "--nodelist"):
        excluded |= cluster.nodes.keys() - allowed
    excluded |= nodes.listed(cluster, options, "--exclude")
    return ["--nodelist="] * bool(allowed) + [f"--exclude={hostlists.compress(excluded)}"] * bool(excluded)
