"""Decides how many nodes `--nodes idle` and `--nodes all` ask for, and what starts a job's tasks on them."""

import posixpath
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from monitor.model.control import FullDescription, JobDescription
from monitor.model.errors import UsageError
from monitor.model.nodes import USABLE, Node, NodeState

# Tells a job that may have several tasks how many it has.
TASKS_VARIABLE = "JOBTRAIL_TASKS"
_LAUNCHERS = ("srun", "mpirun", "mpiexec")


class NodeRange(NamedTuple):
    """How many nodes to ask for. A scheduler that takes no range is asked for `most`."""

    least: int
    most: int


def counted_nodes(description: JobDescription, nodes: Sequence[Node]) -> list[Node]:
    """Returns those of the nodes that `--nodes idle` or `--nodes all` counts."""
    states = {NodeState.IDLE} if description.nodes == "idle" else USABLE
    return [node for node in nodes if node.state in states]


def node_range(
    description: JobDescription, nodes: Sequence[Node], where: str = "", limit: tuple[int, str] | None = None
) -> NodeRange:
    """Returns what `--nodes idle` or `--nodes all` asks for. Raises UsageError, with what it found, for too few.

    `nodes` are those that fit the request, and `where` says where they are, such as "in the partition main".
    `limit` is the most that one job can have, with what says so, such as "the partition's MaxNodes".
    """
    least, count = description.min_nodes or 1, len(counted_nodes(description, nodes))
    needs = f"--min-nodes {least} needs {least}" if description.min_nodes else f"--nodes {description.nodes} needs one"
    if count < least:
        raise UsageError(f"{needs}, and {_found(description, nodes, where)}. Nothing was submitted.")
    if limit and limit[0] < least:
        raise UsageError(f"{needs}, and {limit[1]} allows {limit[0]}. Nothing was submitted.")
    most = min(count, limit[0]) if limit else count
    # With a range down to 1, a job for all the nodes would start on those that happen to be free.
    return NodeRange(most if description.nodes == "all" and not description.min_nodes else least, most)


def _found(description: JobDescription, nodes: Sequence[Node], where: str) -> str:
    if not nodes:
        return " ".join(filter(None, ["no node", where, "fits the request"]))
    count, states = len(counted_nodes(description, nodes)), Counter(node.state for node in nodes)
    are = f"{'is' if count == 1 else 'are'} {'idle' if description.nodes == 'idle' else 'usable'}"
    fitting = f"{len(nodes):,} nodes that fit" if len(nodes) > 1 else "1 node that fits"
    tally = ", ".join(f"{states[state]:,} {state}" for state in NodeState if states[state])
    return " ".join(filter(None, [f"{count:,} of the {fitting} the request", where, f"{are} ({tally})"]))


def has_tasks(description: JobDescription) -> bool:
    """Returns whether the flags ask for a job that may have several tasks, such as the ranks of an MPI program."""
    per_part = description.options.get("tasks_per_node") or description.tasks_per_core or description.tasks_per_socket
    return bool(description.nodes not in (None, 1) or (description.tasks or 1) > 1 or per_part)


def launcher_words(description: FullDescription, command: Sequence[str] | None, usual: str) -> list[str]:
    """Returns the words that go before a command to start its tasks. A `command` of None stands for a batch script.

    Without `--launcher`, only a command with several tasks gets any: those of the source's default, or else `usual`.
    """
    launcher = description.given.launcher
    if launcher and launcher != "none" and command is None:
        raise UsageError("--launcher is for a command. A batch script starts its own tasks, so write it in the script.")
    # A script or a line of shell says for itself what it launches.
    is_plain = command and not description.commands and posixpath.basename(command[0]) not in _LAUNCHERS
    if not launcher and is_plain and has_tasks(description):
        launcher = description.launcher or usual
    try:
        return [] if launcher in (None, "none") else shlex.split(launcher or "")
    except ValueError as error:
        raise UsageError(f'Can\'t read --launcher "{launcher!s:.80}": {error}.') from None
