"""Tells from the names of logs which DAG a node belongs to, so that no poll is needed for that.

A DAG is run by a job of its own, the DAGMan job. That job's log and the log that all the nodes share differ only in
their endings. A "run" is one such job: a DAG that is submitted again has several. To "place" a node is to set its
`dag` to the id of the run that submitted it.
"""

from collections.abc import Iterable

from msgspec import Struct, field

from monitor.rules.jobs.tracked import TrackedJob

NODES_LOG = ".nodes.log"
DAG_JOB_LOG = ".dagman.log"
# These bound the memory that DAGs take after they have ended.
_DAGS_KEPT = 1000
_RUNS_KEPT = 100


def dag_job_log(nodes_log: str) -> str:
    """Returns the path of the log of a DAG's own job, given that of its nodes."""
    return nodes_log.removesuffix(NODES_LOG) + DAG_JOB_LOG


def nodes_log(dag_job_log: str) -> str:
    """Returns the path of the log of a DAG's nodes, given that of its own job."""
    return dag_job_log.removesuffix(DAG_JOB_LOG) + NODES_LOG


class _Dag(Struct):
    # Its own jobs, oldest first. It has several if it has been submitted again.
    runs: list[TrackedJob] = field(default_factory=list)
    # Whether a node has been read that fits none of those runs. Its run may turn up later.
    has_unplaced_nodes: bool = False


class DagRuns:
    """Knows the own jobs of the most recent DAGs by their logs, and gives each node the DAG that it belongs to."""

    def __init__(self) -> None:
        self._by_log: dict[str, _Dag] = {}

    def logs_needed(self, paths: Iterable[str]) -> set[str]:
        """Returns the logs whose jobs must be loaded from the store before new events of `paths` are applied.

        A nodes log needs the runs of its DAG, unless that DAG is known. The log of a DAG's own job needs the nodes,
        if some are still unplaced.
        """
        needed = set()
        for path in paths:
            if path.endswith(NODES_LOG) and dag_job_log(path) not in self._by_log:
                needed.add(dag_job_log(path))
            elif path in self._by_log and self._by_log[path].has_unplaced_nodes:
                needed.add(nodes_log(path))
        return needed

    def add(self, log: str, dag_job: TrackedJob) -> None:
        """Remembers `dag_job` as a run of the DAG whose own job writes to `log`."""
        dag = self._dag(log)
        others = [run for run in dag.runs if (run.id, run.submission) != (dag_job.id, dag_job.submission)]
        dag.runs = sorted([*others, dag_job], key=lambda run: run.first_seen_at)[-_RUNS_KEPT:]

    def place(self, node: TrackedJob, log: str) -> None:
        """Gives a job of this nodes log to the DAG that was running when it was submitted, unless it has a DAG."""
        dag = self._dag(dag_job_log(log))
        if node.dag:
            return
        run = next((run for run in reversed(dag.runs) if run.first_seen_at <= node.first_seen_at), None)
        if run and _may_have_submitted(run, node):
            # A DAG passes its batch name on to its nodes.
            node.dag, node.batch = run.id, node.batch or run.batch
        else:
            dag.has_unplaced_nodes = True

    def place_earlier_nodes(self, log: str, jobs: Iterable[TrackedJob]) -> list[TrackedJob]:
        """Places the nodes among `jobs` that were read before their run was, in `log`. Returns those that it placed."""
        dag, shared_log = self._dag(log), nodes_log(log)
        if not dag.has_unplaced_nodes:
            return []
        dag.has_unplaced_nodes = False
        nodes = [job for job in jobs if not job.dag and shared_log in job.seen_in_logs]
        for node in nodes:
            self.place(node, shared_log)
        return [node for node in nodes if node.dag]

    def _dag(self, log: str) -> _Dag:
        """Returns the DAG whose own job has this log, adding it if it is new. Forgets the least recently used."""
        # Taking it out and putting it back moves it to the end, so the dict is in order of use.
        dag = self._by_log[log] = self._by_log.pop(log, _Dag())
        if len(self._by_log) > _DAGS_KEPT:
            del self._by_log[next(iter(self._by_log))]
        return dag


def _may_have_submitted(run: TrackedJob, node: TrackedJob) -> bool:
    had_ended = run.ended_at is not None and run.ended_at < node.first_seen_at
    # Anybody can name a log after somebody else's DAG.
    is_another_owners = bool(run.owner and node.owner) and run.owner != node.owner
    return not (had_ended or is_another_owners or run.id == node.id)
