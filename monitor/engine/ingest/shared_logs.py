"""Takes the events of another server's jobs out of a log that the jobs of two servers write to.

Only a submit event says which server a job is on. Where both have a cluster with one id, its later events could be
either's, so neither source takes them, and polls tell what became of the jobs.
"""

import itertools
from collections.abc import Awaitable, Callable, Collection, Container

from monitor.model.ids import split_id
from monitor.model.observations import Factory, Observation
from monitor.model.status import Cause
from monitor.tail.follower import ReadBatch

# Takes addresses, and whether the user asked for the log that gives them. Returns those that are not the source's.
FindForeign = Callable[[Collection[str], bool], Awaitable[set[str]]]

_ENDS = (Cause.TERMINATED, Cause.REMOVED)
# An end can be followed by further events, so a cluster is remembered for a while after its last.
_ENDED_CLUSTERS_KEPT = 500


async def drop_foreign_events(batch: ReadBatch, find_foreign: FindForeign) -> None:
    """Removes those events from the batch, and notes their clusters in the positions that are committed with it."""
    positions = {position.file: position for position in batch.positions.values()}
    for origin, events in batch.evidence:
        addresses = {seen.scheduler_address for seen in events}
        named = [address for address in addresses if address]
        foreign = await find_foreign(named, not origin.owners) if named else set()
        clusters = positions[origin.file].foreign_clusters
        if foreign or clusters:
            events[:] = [seen for seen in events if _is_ours(seen, foreign, clusters)]
            ended = [cluster for cluster, unended in clusters.items() if not unended]
            for cluster in itertools.islice(ended, max(0, len(ended) - _ENDED_CLUSTERS_KEPT)):
                del clusters[cluster]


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
