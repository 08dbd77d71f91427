"""Tells from the names of logs which DAG a node belongs to, so that no poll is needed for that.

A DAG is run by a job of its own. That job's log and the log that all the nodes share differ only in their endings.
"""

from collections.abc import Iterable

from monitor.rules.jobs.tracked import TrackedJob

NODES_LOG = ".nodes.log"
DAG_JOB_LOG = ".dagman.log"
# These bound the memory that DAGs take after they have ended.
_LOGS_KEPT = 1000
_RUNS_KEPT = 100


def dag_job_log(nodes_log: str) -> str:
    """Returns the path of the log of a DAG's own job, given that of its nodes."""
    return nodes_log.removesuffix(NODES_LOG) + DAG_JOB_LOG


def nodes_log(dag_job_log: str) -> str:
    """Returns the path of the log of a DAG's nodes, given that of its own job."""
    return dag_job_log.removesuffix(DAG_JOB_LOG) + NODES_LOG


class DagRuns:
    """Knows the DAGs' own jobs by their logs. A log has several if its DAG has been submitted again."""

    def __init__(self) -> None:
        self._by_log: dict[str, dict[tuple[str, str], TrackedJob]] = {}

    def add(self, log: str, dag_jobs: Iterable[TrackedJob]) -> None:
        """Remembers that these jobs run the DAG that has this log."""
        runs = self._by_log.pop(log, {}) | {(job.id, job.submission): job for job in dag_jobs}
        self._by_log[log] = dict(sorted(runs.items(), key=lambda run: run[1].first_seen_at)[-_RUNS_KEPT:])
        if len(self._by_log) > _LOGS_KEPT:
            del self._by_log[next(iter(self._by_log))]

    def place(self, node: TrackedJob, log: str) -> bool:
        """Gives a job in this nodes log to the DAG that was running when it was submitted. Returns whether one was."""
        for run in reversed(self._by_log.get(dag_job_log(log), {}).values()):
            was_running = run.first_seen_at <= node.first_seen_at <= (run.ended_at or node.first_seen_at)
            # Anybody can name a log after somebody else's DAG.
            is_same_owner = not (run.owner and node.owner) or run.owner == node.owner
            if was_running and is_same_owner and run.id != node.id:
                node.dag, node.batch = run.id, node.batch or run.batch
                return True
        return False
