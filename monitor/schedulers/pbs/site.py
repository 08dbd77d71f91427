"""What a PBS server, its queues and its nodes allow one request."""

import re
from collections.abc import Mapping
from typing import Self

from msgspec.structs import replace

from monitor.model.control import FullDescription
from monitor.model.errors import UsageError
from monitor.model.nodes import USABLE, Node, NodeState
from monitor.schedulers import placement
from monitor.schedulers.pbs import resources, values
from monitor.schedulers.pbs.qsub_options import RequestSettings
from monitor.schedulers.pbs.records import Attributes
from monitor.schedulers.pbs.tools import PbsTools, Server

_USUAL_ARRAY_SIZE = 10_000
# A million rows where an array has a thousand.
_MAX_ARRAYS = 1000
_AVAILABLE = "resources_available."
# These say how a chunk is used, and ask nothing of its node.
_NOT_OF_NODES = ("mpiprocs", "ompthreads")
# A node can have several of PBS's states. The first of these that it has counts.
_NODE_STATES = {
    NodeState.DOWN: {"down", "state-unknown", "Stale", "stale", "unresolvable", "initializing"},
    NodeState.DRAINED: {"offline", "offline_by_mom", "maintenance"},
    NodeState.RESERVED: {"resv-exclusive"},
    NodeState.OFF: {"sleep"},
    NodeState.BUSY: {"job-busy", "job-exclusive", "busy", "provisioning", "wait-provisioning"},
    # The last is for a host whose parts are in different states.
    NodeState.MIXED: {"job-sharing", "in-use", "<various>"},
    NodeState.IDLE: {"free"},
}


class Site:
    """A server with its queues, as they bear on a request with these settings."""

    def __init__(self, pbs: PbsTools, server: Server, queues: Mapping[str, Attributes], queue: str) -> None:
        self._pbs, self.server, self._all_queues = pbs, server, queues
        name, _, elsewhere = queue.partition("@")
        if elsewhere and elsewhere.partition(".")[0] != server.name.partition(".")[0]:
            raise UsageError(
                f"It is for the server {elsewhere[:80]}, which is not this source's. Submit it to a source whose "
                "`setup` sets PBS_SERVER to that."
            )
        self.queue = name or server.attributes.get("default_queue", "")
        # The queue, and each that it can route a job to.
        self._queues, names = dict[str, Attributes](), [self.queue]
        for each in names:
            if each in queues and each not in self._queues:
                self._queues[each] = queues[each]
                names += queues[each].get("route_destinations", "").split(",")

    @classmethod
    async def ask(cls, pbs: PbsTools, settings: RequestSettings) -> Self:
        """Asks the server for its settings and its queues."""
        return cls(pbs, await pbs.server(), await pbs.queues(), settings.all.get("-q", ""))

    def array_size(self, count: int) -> int:
        """Returns how many of the jobs one array may have. Raises UsageError if that would make too many arrays."""
        limits = [values.whole(queue.get("max_array_size")) for queue in self._queues.values()]
        of_server = values.whole(self.server.attributes.get("max_array_size"))
        limits.append(_USUAL_ARRAY_SIZE if of_server is None else of_server)
        size = max(min(count, *(limit for limit in limits if limit is not None)), 1)
        if count > size * _MAX_ARRAYS:
            raise UsageError(
                f"An array on this server has up to {size:,} subjobs (max_array_size), and a request is split into at "
                f"most {_MAX_ARRAYS:,} arrays. Submit up to {size * _MAX_ARRAYS:,} jobs at a time."
            )
        return size

    async def nodes(
        self, description: FullDescription, settings: RequestSettings, *, any_queue: bool = False
    ) -> list[Node]:
        """Returns the nodes, in any state, that the request could be given in its queue, or in any."""
        if self.queue and self.queue not in self._all_queues:
            raise UsageError(f'PBS has no queue or reservation "{self.queue[:80]}".')
        listed, needed = await self._pbs.nodes(), resources.one_node(description, settings)
        named, excluded = (resources.node_names(description, option) for option in ("nodelist", "exclude"))
        _check_names(named + excluded, listed)
        tied = {node.get("queue") for node in listed.values()}
        executing = [name for name, queue in self._all_queues.items() if queue.get("queue_type") != "Route"]
        needs, found = {queue: self._default_chunk(queue) | needed for queue in executing}, []
        for name, node in listed.items():
            own = (queue for queue in executing if _belongs_to(node, queue, has_own_nodes=queue in tied))
            serves = [queue for queue in own if all(_has(node, *each) for each in needs[queue].items())]
            is_wanted = name not in excluded and (name in named or not named)
            ours = [queue for queue in serves if any_queue or queue in self._queues]
            if is_wanted and (ours or (any_queue and all(_has(node, *each) for each in needed.items()))):
                record = _node(name, node, serves, is_ours=self.queue in _reservations(node))
                if record.state in USABLE and ours and not any(map(self._is_started, ours)):
                    record = replace(record, state=NodeState.DRAINED, reason="its queue starts no jobs")
                found.append(record)
        return found

    async def node_request(
        self, description: FullDescription, settings: RequestSettings
    ) -> tuple[int | None, list[str]]:
        """Returns how many nodes to ask for, and their names if PBS has to be told those."""
        named, excluded = (resources.node_names(description, option) for option in ("nodelist", "exclude"))
        if not isinstance(description.nodes, str) or resources.has_own_layout(description, settings):
            if excluded and not named:
                raise UsageError("PBS can't be told to avoid a node, so --exclude needs --nodes idle or --nodes all.")
            hosts = [name for name in named if name not in excluded]
            if named:
                # PBS takes a job for a host that it does not have, and never starts it.
                _check_names(named, await self._pbs.nodes())
                if not hosts:
                    raise UsageError("--exclude leaves none of the nodes that --nodelist names.")
            return description.nodes if isinstance(description.nodes, int) else None, hosts
        if not self.queue:
            raise UsageError(f"The server has no default queue, so --nodes {description.nodes} needs --partition.")
        nodes = await self.nodes(description, settings)
        limits = {
            "resources_max.nodect": self._most_nodes(),
            "the number of tasks": description.tasks,
            "--gpus, which is for all the nodes together,": description.gpus,
        }
        limit = min(((most, what) for what, most in limits.items() if most), default=None)
        count = placement.node_range(description, nodes, f"in the queue {self.queue}", limit).most
        # A select statement can't ask for any few of a list.
        names = [node.name for node in placement.counted_nodes(description, nodes)][:count]
        return count, names if named or excluded else []

    def _is_started(self, queue: str) -> bool:
        return self._all_queues[queue].get("started") == "True"

    def _most_nodes(self) -> int | None:
        """Returns the highest limit of the queues that the job may run in, which overrides the server's."""
        of_server = self.server.attributes.get("resources_max.nodect")
        executing = [queue for queue in self._queues.values() if queue.get("queue_type") != "Route"]
        limits = [values.whole(queue.get("resources_max.nodect", of_server)) for queue in executing]
        return None if None in limits else max(filter(None, limits), default=None)

    def _default_chunk(self, queue: str) -> dict[str, str]:
        """Returns what the queue adds to each chunk, by which a site can keep a queue to some of the nodes."""
        settings = self.server.attributes | self._all_queues[queue]
        return {name.partition(".")[2]: value for name, value in settings.items() if name.startswith("default_chunk.")}


def _check_names(names: list[str], nodes: Mapping[str, Attributes]) -> None:
    if unknown := [name for name in names if name not in nodes]:
        raise UsageError(f'PBS has no node "{unknown[0][:80]}". Give whole names, with commas between them.')


def _belongs_to(node: Attributes, queue: str, *, has_own_nodes: bool) -> bool:
    """Returns whether a queue's jobs may use the node. A reservation is a queue with a name such as R12."""
    if re.fullmatch(r"[RSM]\d+", queue):
        return queue in _reservations(node)
    return node.get("queue") == (queue if has_own_nodes else None)


def _reservations(node: Attributes) -> list[str]:
    return [values.short_id(name.strip()) for name in node.get("resv", "").split(",")]


def _has(node: Attributes, resource: str, wanted: str) -> bool:
    offered = node.get(_AVAILABLE + resource)
    if resource in _NOT_OF_NODES or offered == "<various>":
        return True
    if wanted.lower() in ("true", "false"):
        return (offered or "false").lower() == wanted.lower()
    if (amount := values.size(wanted)) is not None:
        return amount <= (values.size(offered) or 0)
    return wanted.strip("\"'").lower() in (offered or "").lower().split(",")


def _node(name: str, node: Attributes, queues: list[str], *, is_ours: bool) -> Node:
    """Returns a node's record. `is_ours` says that it is in the reservation that the request names."""
    said = node.get("state", "").replace(" ", "")
    words = {"free" if is_ours and word == "resv-exclusive" else word for word in said.split(",")}
    cpus, taken = values.whole(node.get(f"{_AVAILABLE}ncpus")), values.whole(node.get("resources_assigned.ncpus")) or 0
    # A node in a state that we don't know must not be counted as free.
    state = next((state for state, of_pbs in _NODE_STATES.items() if words & of_pbs), NodeState.DOWN)
    if state is NodeState.IDLE and (node.get("jobs") or (taken and not is_ours)):
        state = NodeState.MIXED
    return Node(
        name=name,
        state=state,
        reason=node.get("comment", said) if state in (NodeState.DOWN, NodeState.DRAINED) else None,
        cpus=cpus,
        free_cpus=None if cpus is None else max(cpus - taken, 0),
        memory_bytes=values.size(node.get(f"{_AVAILABLE}mem")),
        gpus=values.whole(node.get(f"{_AVAILABLE}ngpus")) or None,
        partitions=queues,
        features=[key.removeprefix(_AVAILABLE) for key in node if key.startswith(_AVAILABLE) and node[key] == "True"],
    )
