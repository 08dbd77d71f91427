"""Finds the nodes and sub-DAGs of DAGs that a selector names only by their own jobs."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from monitor.engine.views.scope import Scope, read_jobs, read_transitions
from monitor.model.ids import is_pack_id
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import JobStatus
from monitor.rules.verdicts.holds import counts_as_held
from monitor.store import queries

_HOLDS_CHECKED = 100


def pattern_of(name: str) -> IdPattern:
    """Returns the id that selects the job or DAG which the store calls "source/id"."""
    source, _, job = name.partition("/")
    return IdPattern.of(source, job)


class DagTree:
    """Knows which DAG is a node of which, on a scope's sources. A DAG's name is "source/id" of its own job."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._parents: dict[str, str | None] = {}

    def on_sources(self, selector: Selector) -> Selector:
        """Limits a selector to the scope's sources."""
        names = tuple(source.name for source in self._scope.sources())
        return replace(selector, sources=names or self._scope.selector.sources)

    async def names(self, selector: Selector) -> list[str]:
        """Returns the DAGs that have a selected node."""
        summary = await queries.summary(self._scope.db, self.on_sources(selector), "dag")
        return [group.name for group in summary.groups or [] if group.name]

    async def ancestry(self, dag: str) -> list[str]:
        """Returns the DAG, the DAG that it is a node of, and so on outwards."""
        found: list[str] = []
        current: str | None = dag
        # Reused ids could make a ring.
        while current and current not in found:
            found.append(current)
            if current not in self._parents:
                async for job in read_jobs(self._scope.db, Selector(ids=(pattern_of(current),))):
                    # A job that no poll has seen yet has no owner, and may still turn out to be a node.
                    if job.owner:
                        self._parents[current] = job.dag and f"{job.source}/{job.dag}"
            current = self._parents.get(current)
        return found

    async def selector_with_nodes(self) -> Selector:
        """Returns the scope's selector, widened to the nodes and sub-DAGs of the DAGs that its ids name."""
        selector = self._scope.selector
        if not selector.ids or selector.dags or any(pattern.proc for pattern in selector.ids):
            return selector
        # A pack is no DAG, and the search would go through all of its tasks.
        ids = tuple(pattern for pattern in selector.ids if not is_pack_id(pattern.cluster))
        named = set(await self.names(Selector(dags=ids))) if ids else set()
        clusters = {pattern_of(name).cluster for name in named}
        # As a DAG, the id of a plain job would select its whole cluster.
        if not named or any(pattern.proc == 0 and pattern.cluster not in clusters for pattern in selector.ids):
            return selector
        inner = [name for name in await self.names(Selector()) if named.intersection(await self.ancestry(name))]
        return replace(selector, ids=(), dags=(*selector.ids, *map(pattern_of, inner)))


class NodeHolds:
    """Looks out for held nodes of DAGs, for a wait that fails on a hold."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._tree = DagTree(scope)
        self._checked_seq = scope.db.last_seq
        self._began = time.monotonic()
        self._next_search = self._began

    async def dags_with_holds(self) -> dict[str, list[str]]:
        """Returns each DAG that has a held node, with its ancestry."""
        names = await self._tree.names(Selector(statuses=(JobStatus.HELD,)))
        return {name: await self._tree.ancestry(name) for name in names}

    async def held_nodes(self, dags: Collection[str]) -> list[Job]:
        """Returns the held nodes of these DAGs."""
        selector = Selector(dags=tuple(map(pattern_of, dags)), statuses=(JobStatus.HELD,))
        return [job async for job in read_jobs(self._scope.db, selector) if counts_as_held(job)] if dags else []

    async def poll_for_first_nodes(self, running_dags: Collection[str]) -> None:
        """Asks for polls, ever more rarely, while a DAG has no known node. Its nodes' log is not read until then."""
        now = time.monotonic()
        if running_dags and now >= self._next_search:
            self._next_search = now + (now - self._began)
            if set(running_dags).difference(await self._tree.names(Selector())):
                await self._scope.refresh()

    async def check_new_holds(self) -> bool:
        """Returns whether any job has been held since the last call, having found out which DAG each belongs to."""
        db = self._scope.db
        last_seq = db.last_seq
        holds = read_transitions(
            db, self._tree.on_sources(Selector(statuses=(JobStatus.HELD,))), self._checked_seq, last_seq
        )
        held = [IdPattern.of(event.source, event.job) async for event in holds if event.job]
        self._checked_seq = last_seq
        if held:
            latest = [job async for job in read_jobs(db, Selector(ids=tuple(held[-_HOLDS_CHECKED:])))]
            # A log says that a job is a node, but only a poll says of which DAG.
            if any(job.node and not job.dag for job in latest):
                await self._scope.refresh()
        return bool(held)
