"""What became of the nodes of a DAG, which is a set of jobs that start one another in a given order."""

from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType, field

from monitor.model.public_record import PublicRecord
from monitor.model.records import Problem

# How many failed nodes have their own dependents found. Each takes a walk through the DAG.
MAX_FAILURES_TRACED = 20


class DagFiles(NamedTuple):
    """What the files of a DAG say. What they don't say, as they are gone or can't be read, is None."""

    # The file that lets the DAG go on from where it stopped, and the failed nodes that it names.
    rescue_file: str | None = None
    failed: list[str] | None = None
    # The nodes that depend on a failed one, directly or not, and were not done already.
    dependents: list[str] | None = None
    # The same for each of the first failed nodes alone.
    dependents_of: dict[str, list[str]] | None = None


class FailedNode(Struct, PublicRecord, kw_only=True):
    """A node that failed. It has no job if it failed before it submitted one, or if that job is not known."""

    name: str
    job: str | None = None
    problem: Problem | None = None
    # Only in a report with plots, and if the DAG's files say: the first nodes that depend on it, and how many do.
    blocks: list[str] | UnsetType = UNSET
    blocks_count: int | UnsetType = UNSET


class DagResult(Struct, PublicRecord, kw_only=True):
    """How one DAG's nodes fared. Each list is cut at 1,000 nodes, and has its full length beside it."""

    dag: str
    # That of the DAG's own job.
    status: str
    # While the DAG runs, these are the nodes whose latest try has failed.
    failed: list[FailedNode] = field(default_factory=list)
    failed_count: int = 0
    # The nodes that never ran because they depend on a failed one. It is None if the DAG's files did not say.
    never_ran: list[str] | None = None
    never_ran_count: int = 0
    # The nodes that succeeded although one of their jobs did not.
    recovered: list[str] = field(default_factory=list)
    recovered_count: int = 0
    rescue_file: str | None = None
    # Only in a report with plots: how many nodes are in each state, and the first of them, each with its latest job.
    # A state is a job's status, and that of a node which depends on a failed one is "blocked".
    source: str | UnsetType = UNSET
    node_counts: dict[str, int] | UnsetType = UNSET
    nodes: dict[str, dict[str, str | None]] | UnsetType = UNSET
