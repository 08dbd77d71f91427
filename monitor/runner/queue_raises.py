"""Raises the requests of the local queue's jobs that wait to start, and of those that are yet to be made."""

from typing import Any, Dict, List

from .queue_cluster import Cluster
from .queue_jobs import QueueJobs
from .queue_records import BLOCKED, IDLE


def raise_waiting(jobs: QueueJobs, request: Dict[str, Any]) -> List[str]:
    """Returns the ids of the jobs and factories that it raised. Each target is a cluster, submitted by that time."""
    raised: List[str] = []
    for number, submitted_by in request["targets"].items():
        cluster = jobs.clusters.get(int(number))
        if cluster and cluster.spec["time"] <= submitted_by:
            raised += _raise_cluster(cluster, request["request"])
    return raised


def _raise_cluster(cluster: Cluster, wanted: Dict[str, int]) -> List[str]:
    raised = []
    for job in cluster.unended.values():
        higher = _higher(job.request(), wanted)
        if higher and job.status in (IDLE, BLOCKED):
            cluster.change_request(job, higher)
            raised.append(cluster.files.job_id(job.index))
    request = dict(cluster.spec["request"], **cluster.factory.get("request", {}))
    higher = _higher(request, wanted)
    if higher and cluster.has_more_to_make:
        cluster.change_factory(request=dict(request, **higher))
        raised.append(str(cluster.number))
    return raised


def _higher(request: Dict[str, int], wanted: Dict[str, int]) -> Dict[str, int]:
    """Returns the wanted figures that are above the request's. A figure that it lacks is no limit at all."""
    return {name: figure for name, figure in wanted.items() if 0 < request.get(name, 0) < figure}
