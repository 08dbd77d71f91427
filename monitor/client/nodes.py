"""The nodes of DAGs that are selected only by their DAGMan jobs."""

import time
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING

from monitor.client.query import Filters, Id
from monitor.model.records import Job
from monitor.model.selector import IdPattern
from monitor.model.status import JobStatus
from monitor.rules.verdicts.outcome import DAGMAN_LOG

if TYPE_CHECKING:
    from monitor.client import Client

_HOLDS_CHECKED = 100


class Nodes:
    def __init__(self, client: "Client") -> None:
        self._client = client
        # For each DAG, the one that it is itself a node of.
        self._parents: dict[str, str | None] = {}
        self._seen = 0
        self._began = self._seek_at = time.monotonic()

    async def held(self, dagmen: Container[str]) -> list[Job]:
        """`dagmen` has names such as ap/12.0. The nodes of their sub-DAGs count, at any depth."""
        groups = (await self._client.summary(by="dag", status=JobStatus.HELD)).groups or []
        ours = [group.name for group in groups if group.name and await self._is_under(group.name, dagmen)]
        return [job async for job in self._client.jobs(dag=ours, status=JobStatus.HELD)] if ours else []

    async def included(self, ids: Sequence[Id], filters: Filters) -> tuple[Sequence[Id], Filters]:
        """The selector, widened to the nodes and sub-DAGs of the DAGs that its ids name."""
        patterns = [IdPattern.parse(str(each)) for each in ids]
        if not ids or filters.get("dag") or any(each.proc for each in patterns):
            return ids, filters
        dagmen = {each.name for each in (await self._client.summary(by="dag", dag=ids)).groups or [] if each.name}
        clusters = {IdPattern.parse(name).cluster for name in dagmen}
        # As a DAG, the id of a plain job would select its whole cluster.
        if not dagmen or any(each.proc == 0 and each.cluster not in clusters for each in patterns):
            return ids, filters
        groups = (await self._client.summary(by="dag")).groups or []
        below = [each.name for each in groups if each.name and await self._is_under(each.name, dagmen)]
        return (), filters | Filters(dag=[*ids, *below])

    async def begin(self) -> None:
        self._seen = (await self._client.health()).last_seq

    async def seek_first(self, jobs: Iterable[Job]) -> None:
        """Nobody reads a DAG's node log until a poll has met a node. So ask for polls, ever more rarely, until then."""
        if (now := time.monotonic()) < self._seek_at:
            return
        self._seek_at = now + (now - self._began)
        running = (job for job in jobs if job.status is JobStatus.RUNNING)
        if dagmen := {f"{job.source}/{job.job}" for job in running if (job.log or "").endswith(DAGMAN_LOG)}:
            groups = (await self._client.summary(by="dag")).groups or []
            if dagmen - {group.name for group in groups}:
                await self._client.refresh()

    async def place_new_holds(self) -> bool:
        """Whether any job has been held since the last call, or since `begin`."""
        last_seq = (await self._client.health()).last_seq
        events = self._client.events(after=self._seen, status=JobStatus.HELD)
        names = [f"{each.source}/{each.job}" async for each in events if each.to] if last_seq > self._seen else []
        # A log says that a job is a node, but only a poll says of which DAG.
        if names and any([job.node and not job.dag async for job in self._client.jobs(*names[-_HOLDS_CHECKED:])]):
            await self._client.refresh()
        self._seen = last_seq
        return bool(names)

    async def _is_under(self, dag: str | None, dagmen: Container[str]) -> bool:
        # Reused ids could make a ring.
        seen = set()
        while dag and dag not in dagmen and dag not in seen:
            seen.add(dag)
            if dag not in self._parents:
                async for job in self._client.jobs(dag):
                    # One that no poll has seen yet has no owner, and may still turn out to be a node.
                    if job.owner:
                        self._parents[dag] = job.dag and f"{job.source}/{job.dag}"
            dag = self._parents.get(dag)
        return dag in dagmen
