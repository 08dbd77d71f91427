"""Takes the events of another server's jobs out of a log that the jobs of two servers write to.

Only a submit event says which server a job is on. Where both have a cluster with one id, its later events could be
either's, so neither source takes them, and polls tell what became of the jobs.
"""

from collections.abc import Container
from typing import TYPE_CHECKING

from monitor.model.ids import split_id
from monitor.model.observations import Factory, Observation
from monitor.model.status import Cause
from monitor.tail.follower import ReadBatch

if TYPE_CHECKING:
    from monitor.engine.ingest.source import Source

_ENDS = (Cause.TERMINATED, Cause.REMOVED)
# An end can be followed by further events, so a cluster is remembered for a while after its last.
_ENDED_CLUSTERS_KEPT = 500

Events = list[Observation | Factory]


async def drop_foreign_events(source: "Source", batch: ReadBatch) -> None:
    """Removes those events from the batch, and notes their clusters in the positions that are committed with it."""
    if (family := source.family) is None:
        return
    positions = {position.file: position for position in batch.positions.values()}
    for origin, events in batch.evidence:
        is_asked_for, clusters = not origin.owners, positions[origin.file].foreign_clusters
        addresses = [address for address in {seen.scheduler_address for seen in events} if address]
        foreign = await family.foreign_addresses(source, addresses, is_asked_for) if addresses else set()
        if foreign or clusters:
            events[:] = own_events(events, foreign, clusters)
        if len(family.members) > 1:
            # A log that was emptied or rotated has events of jobs whose submit events it lacks.
            ids = {seen.job for seen in events if isinstance(seen, Observation)}
            ids -= {seen.job for seen in events if isinstance(seen, Observation) and seen.cause is Cause.SUBMITTED}
            if ids and (strays := await family.foreign_jobs(source, ids, is_asked_for)):
                events[:] = [seen for seen in events if isinstance(seen, Factory) or seen.job not in strays]


def own_events(events: Events, foreign: Container[str | None], clusters: dict[str, int]) -> Events:
    """Returns the events that are not of jobs from the `foreign` addresses, and brings `clusters` up to date."""
    ours = [seen for seen in events if _is_ours(seen, foreign, clusters)]
    for cluster in [cluster for cluster, unended in clusters.items() if not unended][:-_ENDED_CLUSTERS_KEPT]:
        del clusters[cluster]
    return ours


def _is_ours(seen: Observation | Factory, foreign: Container[str | None], clusters: dict[str, int]) -> bool:
    """Returns whether an event is surely of our server's job, and counts the unended jobs of the other clusters."""
    if isinstance(seen, Factory):
        cluster, begins, ends = str(seen.cluster), seen.open, not seen.open
    else:
        cluster, begins, ends = str(split_id(seen.job)[0]), seen.cause is Cause.SUBMITTED, seen.cause in _ENDS
    if begins:
        is_ours = seen.scheduler_address not in foreign
        unended = clusters.pop(cluster, 0)
        if unended or not is_ours:
            clusters[cluster] = unended + 1
        return is_ours
    if ends and clusters.get(cluster):
        clusters[cluster] -= 1
    return cluster not in clusters
