"""Gives the result of a DAG's node, which can differ from the status of its job."""

from monitor.model.evidence import ScriptEnd
from monitor.model.ids import ClusterId, cluster_order, split_id
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.dags import DAG_JOB_LOG, dag_job_log

# What `dag_of` gives, and the node's name.
NodeKey = tuple[str, str]
TryOrder = tuple[bool, ClusterId]


def is_dag_job(job: Job) -> bool:
    """Returns whether this is the job that runs a DAG."""
    return bool(job.log and job.log.endswith(DAG_JOB_LOG))


def dag_of(job: Job) -> str | None:
    """Returns "source/id" of the own job of the DAG that a node belongs to, or None for a job that is no node.

    Where that job is not known, this gives "source/path" of its log.
    """
    if job.dag:
        return f"{job.source}/{job.dag}"
    return f"{job.source}/{dag_job_log(job.log or '')}" if job.node else None


def node_key(job: Job) -> NodeKey | None:
    """Returns what all the jobs of one node have in common, or None for a job that is no node."""
    return (dag_of(job) or "", job.node) if job.node else None


def try_order(job: Job) -> TryOrder:
    """Returns a key that sorts a node's tries, oldest first. Each try is a cluster, and only the last one counts."""
    return cluster_order(split_id(job.job)[0])


def node_succeeded(job: Job, post_script: ScriptEnd | None = None) -> bool | None:
    """Returns whether a node's job counts as a success to its DAG, or None while the job has not ended.

    A try's POST script is recorded with only one of its jobs. For the others, give it as `post_script`.
    """
    if job.status not in FINAL:
        return None
    if script := job.post_script or post_script:
        return not (script.exit_code or script.signal)
    # A DAG takes no notice of a job's `success_exit_code`.
    return job.status is JobStatus.COMPLETED if job.exit_code is None else job.exit_code == 0


class NodeResults:
    """Remembers the latest try of each node among some jobs, and how its POST script ended."""

    def __init__(self) -> None:
        self._latest: dict[NodeKey, tuple[TryOrder, ScriptEnd | None]] = {}

    def add(self, job: Job) -> bool:
        """Takes a job. Returns whether that may have changed the result of a job that was added before."""
        if (key := node_key(job)) is None:
            return False
        known, order = self._latest.get(key), try_order(job)
        if known is None or order > known[0] or (order == known[0] and job.post_script and not known[1]):
            self._latest[key] = order, job.post_script
            return known is not None
        return False

    def was_retried(self, job: Job) -> bool:
        """Returns whether a job that was added is of a try that a later one has replaced."""
        key = node_key(job)
        return key is not None and try_order(job) < self._latest[key][0]

    def succeeded(self, job: Job) -> bool | None:
        """Returns what `node_succeeded` does for a job that was added, or None if it is no node."""
        key = node_key(job)
        return key and node_succeeded(job, None if self.was_retried(job) else self._latest[key][1])
