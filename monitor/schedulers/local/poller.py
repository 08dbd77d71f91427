"""Polls the local queue: finds its journals, and lists jobs from their records to mend what a journal has lost."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from monitor.hosts.host import fetch_login_info
from monitor.model.ids import id_parts
from monitor.model.polls import PollRequest, Snapshot
from monitor.schedulers.local.queue_commands import ask_queue
from monitor.schedulers.local.records import ListedCluster
from monitor.schedulers.tools import SchedulerTools


class Listing(Struct):
    """The answer of the runner's `poll`."""

    # The highest number that a cluster has been given.
    latest: int = 0
    clusters: list[ListedCluster] = []
    problem: str | None = None


class LocalPoller:
    """Lists the login's own queue, which holds nobody else's jobs. Its cursor is the latest cluster's number."""

    def __init__(self, tools: SchedulerTools, owners: Sequence[str]) -> None:
        self._tools = tools

    async def poll(self, request: PollRequest) -> Snapshot:
        login = await fetch_login_info(self._tools.shell)
        known = defaultdict(list)
        for job in request.active:
            cluster, index = id_parts(job.job)
            if isinstance(cluster, int) and index is not None:
                known[cluster].append(index)
        given = {
            "known": known,
            "after": int(request.history_cursor or 0),
            "since": request.memo or 0,
            # The one poll of `config check` has no cursor, and must change nothing.
            "may_restart": request.history_cursor is not None and "read_only" not in self._tools.options,
        }
        listing = await ask_queue(self._tools, "poll", given, Listing) or Listing()
        # Whole seconds, as in the journals. A later fraction would pass for newer than an event of the same second.
        now = int(login.now)
        return Snapshot(
            time=now,
            ads=[ad for cluster in listing.clusters for ad in cluster.ads()],
            factories=[factory for cluster in listing.clusters for factory in cluster.factories(now)],
            logs={cluster.journal: {login.user} for cluster in listing.clusters},
            owners=frozenset([login.user]),
            scheduler_address="",
            history_cursor=str(listing.latest),
            memo=now,
            warning=listing.problem,
        )
