"""Describes the one machine of a local queue."""

import re

from monitor.model.control import FullDescription
from monitor.model.errors import SourceError
from monitor.model.nodes import Node, NodeState
from monitor.model.status import JobStatus
from monitor.schedulers.local.poller import Listing
from monitor.schedulers.local.queue_commands import ask_queue, run_checked, source_cpus
from monitor.schedulers.tools import SchedulerTools

FILTERS = frozenset({"cpus", "memory_bytes"})
# nproc would print the value of either variable.
_MACHINE = "uname -n && (unset OMP_NUM_THREADS OMP_THREAD_LIMIT; nproc) && grep ^MemTotal: /proc/meminfo"
_ACTIVE_ONLY: dict[str, object] = {"known": {}, "after": None, "since": 2**32, "may_restart": False}


async def list_nodes(tools: SchedulerTools, description: FullDescription) -> list[Node]:
    """Returns the machine, unless it is too small. Its state is of the queue's jobs, and not of its other work."""
    output = (await run_checked(tools, _MACHINE)).decode(errors="replace")
    if not (machine := re.fullmatch(r"(.*)\n(\d+)\nMemTotal: *(\d+) kB\n", output)):
        raise SourceError("The machine does not say how many CPUs and how much memory it has.")
    cpus, memory_bytes = source_cpus(tools) or int(machine[2]), int(machine[3]) * 1024
    if (description.cpus or 0) > cpus or (description.memory_bytes or 0) > memory_bytes:
        return []
    listing = await ask_queue(tools, "poll", _ACTIVE_ONLY, Listing) or Listing()
    jobs = (job for cluster in listing.clusters for job in cluster.jobs)
    started = (job for job in jobs if job.status in (JobStatus.RUNNING, JobStatus.SUSPENDED))
    free = max(cpus - sum((job.request or {}).get("cpus", 1) for job in started), 0)
    state = NodeState.IDLE if free == cpus else NodeState.MIXED if free else NodeState.BUSY
    return [Node(name=machine[1], state=state, cpus=cpus, free_cpus=free, memory_bytes=memory_bytes)]
