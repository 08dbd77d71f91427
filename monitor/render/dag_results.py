"""Says in words what became of a DAG's nodes, for `show` and for reports."""

from collections.abc import Sequence

from monitor.model.dags import DagResult, FailedNode
from monitor.model.status import FINAL, JobStatus
from monitor.render.formatting import pluralize

# `--json` has more.
_NODES_NAMED = 20


def dag_lines(result: DagResult) -> list[str]:
    """Returns the nodes that failed, those that never ran or that recovered, and the rescue file, a line for each."""
    lines = []
    if result.failed_count:
        so_far = "" if result.status in FINAL else " so far, and may be retried"
        lines.append(f"{pluralize(result.failed_count, 'node')} failed{so_far}:")
        lines += [f"  {_failed_node(node)}" for node in result.failed[:_NODES_NAMED]]
        if result.failed_count > _NODES_NAMED:
            lines.append(f"  and {result.failed_count - _NODES_NAMED:,} more")
    elif result.status == JobStatus.FAILED:
        lines.append("No node is known to have failed. The DAG's .dagman.out file says why it stopped.")
    if result.never_ran:
        never_ran = _names(result.never_ran, result.never_ran_count)
        lines.append(f"{pluralize(result.never_ran_count, 'node')} never ran because of that: {never_ran}")
    elif result.never_ran is None and result.failed_count and result.status in (JobStatus.FAILED, JobStatus.REMOVED):
        lines.append("Which nodes never ran is not known, as that takes the DAG's own files.")
    if result.recovered:
        recovered = _names(result.recovered, result.recovered_count)
        lines.append(f"{pluralize(result.recovered_count, 'node')} succeeded after a job had failed: {recovered}")
    if result.rescue_file:
        lines.append(f"Rescue file: {result.rescue_file}")
        lines.append("Submit the DAG again, and it runs only the nodes that have not succeeded.")
    return lines


def _failed_node(node: FailedNode) -> str:
    if node.job is None:
        return f"{node.name}: no job of it is known to have failed. Its PRE script or its submission may have."
    return f"{node.name} (job {node.job})" + (f": {node.problem.summary}" if node.problem else "")


def _names(names: Sequence[str], count: int) -> str:
    return ", ".join(names[:_NODES_NAMED]) + (f" and {count - _NODES_NAMED:,} more" if count > _NODES_NAMED else "")
