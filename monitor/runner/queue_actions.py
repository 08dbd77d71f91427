"""Holds, releases, suspends, resumes or removes jobs of the local queue."""

from typing import Any, Callable, Dict, List, Optional, Tuple

from .queue_cluster import Cluster
from .queue_jobs import QueueJobs
from .queue_records import (
    BLOCKED,
    HELD,
    HELD_BY_USER,
    IDLE,
    REMOVED,
    REMOVED_BY_USER,
    RUNNING,
    STARTED,
    STATUS_NAMES,
    SUSPENDED,
    JobRecord,
)
from .slots import RESUME, STOP, SUSPEND

# "done", "skipped" or "failed", and why.
Result = Tuple[str, Optional[str]]
_DONE: Result = ("done", None)
_HAS_ENDED: Result = ("skipped", "it has ended")
_APPLIES_TO = {
    "hold": (IDLE, BLOCKED, *STARTED),
    "release": (HELD,),
    "suspend": (RUNNING,),
    "resume": (SUSPENDED,),
    "remove": (IDLE, BLOCKED, HELD, *STARTED),
}


class QueueAction:
    """One request to act. `tell_slot` passes an order to the slot that runs a job."""

    def __init__(self, jobs: QueueJobs, request: Dict[str, Any], tell_slot: Callable[[JobRecord, str], None]) -> None:
        self._action, self._changes, self._tell_slot = request["action"], request["request"], tell_slot
        self._status = {"hold": HELD, "remove": REMOVED}.get(self._action, 0)
        by_whom = HELD_BY_USER if self._action == "hold" else REMOVED_BY_USER
        self._reason = "{}: {}".format(by_whom, request["reason"]) if request["reason"] else by_whom
        self._results: Dict[str, Result] = {}
        self._stopping: List[Tuple[str, JobRecord]] = []
        # Each is a job, or a factory by its cluster's number, with a time by which it had been submitted.
        # The factories come last.
        for name, submitted_by in request["targets"].items():
            number, _, index = name.partition(".")
            cluster = jobs.clusters.get(int(number))
            if not cluster or (index and int(index) not in cluster.unended):
                self._results[name] = _HAS_ENDED
            elif cluster.spec["time"] > submitted_by:
                self._results[name] = "skipped", "its id is now another job's"
            elif self._changes.get("cpus", 0) > cluster.spec["source_cpus"]:
                self._results[name] = "failed", "its source has only {} CPUs".format(cluster.spec["source_cpus"])
            elif index:
                self._results[name] = self._on_job(cluster, cluster.unended[int(index)])
            else:
                self._results[name] = self._on_factory(cluster)

    @property
    def is_over(self) -> bool:
        """Whether the processes of the jobs that it stops are all gone."""
        return not any(job.stopping_as for _, job in self._stopping)

    def results(self) -> Dict[str, Result]:
        """Returns what was done to each target. A job can end by itself before the order to stop reaches it."""
        too_late = {name for name, job in self._stopping if self._status not in (job.status, job.stopping_as)}
        return {name: _HAS_ENDED if name in too_late else result for name, result in self._results.items()}

    def _on_job(self, cluster: Cluster, job: JobRecord) -> Result:
        status = job.stopping_as or job.status
        if status not in _APPLIES_TO[self._action]:
            return "skipped", "it is " + STATUS_NAMES[status]
        if job.stopping_as and self._action == "release":
            return "failed", "its processes have not ended yet"
        if self._action == "release":
            for name, value in self._changes.items():
                setattr(job, name, value)
            cluster.enqueue(job, "released", request=job.request())
        elif self._action == "suspend":
            self._tell_slot(job, SUSPEND)
            cluster.change(job, "suspended", SUSPENDED)
        elif self._action == "resume":
            self._tell_slot(job, RESUME)
            cluster.change(job, "resumed", RUNNING)
        elif job.status in STARTED:
            job.stopping_as = self._status
            cluster.set_reason(job, self._reason)
            self._tell_slot(job, STOP)
            self._stopping.append((cluster.files.job_id(job.index), job))
        else:
            cluster.change(job, STATUS_NAMES[self._status], self._status, self._reason)
        return _DONE

    def _on_factory(self, cluster: Cluster) -> Result:
        """Acts on the jobs that are yet to be made, and on those that were made since the daemon last heard."""
        for job in list(cluster.unended.values()):
            if cluster.files.job_id(job.index) not in self._results:
                self._on_job(cluster, job)
        if self._action == "remove":
            cluster.change_factory(removed=True)
        elif bool(cluster.factory.get("held")) == (self._action == "hold"):
            return "skipped", "it is held" if self._action == "hold" else "it is not held"
        else:
            request = {**cluster.factory.get("request", {}), **self._changes}
            cluster.change_factory(held=self._action == "hold", request=request)
        return _DONE
