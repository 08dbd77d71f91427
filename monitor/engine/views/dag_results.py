"""Finds what became of a DAG's nodes: from their jobs in the store, and from the DAG's files on its host."""

import asyncio
import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from monitor.engine.views.scope import Scope, read_jobs
from monitor.model.dags import DagFiles, DagResult, FailedNode
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.rules.verdicts.nodes import node_succeeded, try_order

MAX_NODES_NAMED = 1000
# Of the nodes in one state, and of those that one failure blocks.
_NODES_DRAWN = 60
# A report must not wait long for a host that hangs.
_FILES_SECONDS = 10


@dataclass
class _Nodes:
    """The nodes of one DAG that have had a job."""

    # Each one's state, and the job of its latest try that tells most.
    states: dict[str, tuple[JobStatus, str]] = field(default_factory=dict)
    # Those whose latest try has failed, and those whose latest has succeeded.
    failed: dict[str, FailedNode] = field(default_factory=dict)
    recovered: dict[str, None] = field(default_factory=dict)
    _troubled: set[str] = field(default_factory=set)

    def add_try(self, jobs: Collection[Job]) -> None:
        """Takes the jobs of one try of a node, which replaces any earlier try."""
        if not jobs:
            return
        script = next((job.post_script for job in jobs if job.post_script), None)
        results = {node_succeeded(job, script) for job in jobs}
        # When one job of a try fails, the DAG removes the others.
        blamed = max(jobs, key=lambda job: (job.status is JobStatus.FAILED, job.status in FINAL and bool(job.problem)))
        name = blamed.node or ""
        if False in results or None not in results:
            self.states[name] = JobStatus.FAILED if False in results else JobStatus.COMPLETED, blamed.job
        else:
            unended = (job for job in jobs if job.status not in FINAL)
            telling = max(unended, key=lambda job: (job.status is JobStatus.HELD, job.status is JobStatus.RUNNING))
            self.states[name] = telling.status, telling.job
        self.failed.pop(name, None)
        self.recovered.pop(name, None)
        if False in results or (blamed.problem and blamed.status in FINAL):
            self._troubled.add(name)
        if False in results:
            self.failed[name] = FailedNode(name=name, job=blamed.job, problem=blamed.problem)
        elif results == {True} and name in self._troubled:
            self.recovered[name] = None


class DagResults:
    """Knows how the nodes of DAGs ended. It goes through all the jobs of a DAG once, when it is first asked of it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._by_dag: dict[Selector, _Nodes] = {}

    async def is_recovered(self, job: Job) -> bool:
        """Returns whether this is an ended job with a problem, whose node a retry or its POST script has saved."""
        if not (job.node and job.problem and job.status in FINAL):
            return False
        if job.dag:
            selector = Selector(dags=(IdPattern.of(job.source, job.dag),))
        elif job.log:
            selector = Selector(sources=(job.source,), logs=(job.log,))
        else:
            return False
        return job.node in (await self._nodes(selector)).recovered

    async def of_dag(self, dag: Job, name: str, with_states: bool = False) -> DagResult:
        """Returns the result of the DAG whose own job this is, under that name, and if asked its nodes by state."""
        nodes = await self._nodes(Selector(dags=(IdPattern.of(dag.source, dag.job),)))
        has_stopped = dag.status in (JobStatus.FAILED, JobStatus.REMOVED)
        is_blocked = with_states and bool(nodes.failed) and dag.status not in FINAL
        files = await self._read_files(dag, nodes.failed) if has_stopped or is_blocked else DagFiles()
        names = list(nodes.failed) if files.failed is None else files.failed
        result = DagResult(
            dag=name,
            status=dag.status,
            failed=[nodes.failed.get(each) or FailedNode(name=each) for each in names[:MAX_NODES_NAMED]],
            failed_count=len(names),
            never_ran=files.dependents[:MAX_NODES_NAMED] if has_stopped and files.dependents is not None else None,
            never_ran_count=len(files.dependents or ()) if has_stopped else 0,
            recovered=list(islice(nodes.recovered, MAX_NODES_NAMED)),
            recovered_count=len(nodes.recovered),
            rescue_file=files.rescue_file,
        )
        if with_states:
            result.source = dag.source
            _add_states(result, nodes, names, files)
        return result

    async def _nodes(self, selector: Selector) -> _Nodes:
        if selector not in self._by_dag:
            self._by_dag[selector] = await self._read_nodes(selector)
        return self._by_dag[selector]

    async def _read_nodes(self, selector: Selector) -> _Nodes:
        """Goes through a DAG's jobs. They come by id, so a try's jobs are together, and a node's tries in order."""
        nodes, current_try = _Nodes(), None
        # One job of the current try for each way that its jobs ended, as a try can have thousands.
        samples: dict[tuple[JobStatus, bool], Job] = {}
        async for job in read_jobs(self._scope.db, selector):
            if job.node:
                if current_try != (job.node, try_order(job)):
                    nodes.add_try(samples.values())
                    current_try, samples = (job.node, try_order(job)), {}
                samples.setdefault((job.status, job.post_script is None), job)
        nodes.add_try(samples.values())
        return nodes

    async def _read_files(self, dag: Job, failed: Collection[str]) -> DagFiles:
        """Reads the files of a DAG. They are read as the daemon's login, so only for its user."""
        reader = self._scope.files_of(dag.source)
        if reader and self._scope.is_own_user:
            backend, files = reader
            with contextlib.suppress(SourceError, TimeoutError):
                async with asyncio.timeout(_FILES_SECONDS):
                    return await backend.read_dag(files, dag, failed) if backend.read_dag else DagFiles()
        return DagFiles()


def _add_states(result: DagResult, nodes: _Nodes, failed: Collection[str], files: DagFiles) -> None:
    """Fills in the nodes by state, and what each failure blocks."""
    states: dict[str, tuple[JobStatus, str | None]] = dict.fromkeys(files.dependents or (), (JobStatus.BLOCKED, None))
    states |= nodes.states
    # The rescue file also knows of those whose script failed.
    states |= {name: (JobStatus.FAILED, states.get(name, (None, None))[1]) for name in failed}
    result.node_counts, result.nodes = {}, {}
    for name, (state, job) in states.items():
        result.node_counts[state] = result.node_counts.get(state, 0) + 1
        if result.node_counts[state] <= _NODES_DRAWN:
            result.nodes.setdefault(state, {})[name] = job
    for node in result.failed:
        if (blocked := (files.dependents_of or {}).get(node.name)) is not None:
            node.blocks, node.blocks_count = blocked[:_NODES_DRAWN], len(blocked)
