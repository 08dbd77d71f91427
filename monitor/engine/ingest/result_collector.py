"""Has a scheduler bring its allocations' results to their packs' folders, where it keeps them elsewhere at first."""

import asyncio
from collections.abc import Callable, Collection, Mapping

from monitor.model.allocations import SubmittedAllocation
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.schedulers.controller import Controller
from monitor.store.allocations import AllocationKey, AllocationStore
from monitor.store.packs import Pack


class ResultCollector:
    """Collects the results of an allocation for as long as it is on a slot, and once after each time that it stops."""

    def __init__(self, store: AllocationStore, packs: Mapping[str, Pack], controller: Callable[[], Controller]) -> None:
        self._store, self._packs, self._controller = store, packs, controller
        # The status and the `since` that each stopped allocation had before its results were last collected.
        self._collected: dict[AllocationKey, tuple[str, float]] = {}
        self._lock = asyncio.Lock()

    async def collect(self, only: Collection[AllocationKey] | None = None) -> dict[AllocationKey, bool]:
        """Collects what is due, and gives for each such allocation whether it is on a slot. Raises SourceError."""
        async with self._lock:
            started = await self._store.started(self._packs)
            self._collected = {key: was for key, was in self._collected.items() if started.get(key) == was}
            due = (started.keys() if only is None else started.keys() & only) - self._collected.keys()
            allocations = []
            for key, job, _ in await self._store.load(due):
                context = self._packs[key.pack].context
                allocations.append(SubmittedAllocation(to_job(job), key.number, context.folder, context.workdir))
            if allocations:
                await self._controller().collect_results(allocations)
            self._collected |= {key: started[key] for key in due if started[key][0] not in ON_A_SLOT}
            return {key: key not in self._collected for key in due}
