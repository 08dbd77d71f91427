"""The request that the engine gives a back end's poller, and the snapshot that the poller returns."""

from collections.abc import Collection, Sequence

from msgspec import Struct, field

from monitor.model.ids import ClusterId
from monitor.model.observations import Factory, Observation
from monitor.model.records import Job


class PollRequest(Struct, frozen=True, kw_only=True):
    """What a poll must cover, besides the watched owners' jobs."""

    # From the last snapshot that was applied; None for the first poll.
    history_cursor: str | None = None
    # Clusters to include whoever owns them.
    also: frozenset[ClusterId] = frozenset()
    # Those of them to look for further back in history: as far as this older cursor, or with None in all of it.
    search: frozenset[ClusterId] = frozenset()
    search_since: str | None = None
    # The jobs that have not ended, for a scheduler whose answer depends on what is known.
    active: Sequence[Job] = ()
    # From the last snapshot that was applied since the daemon started.
    memo: object = None


class Snapshot(Struct, kw_only=True):
    """The answer to one poll. All that is in it is true."""

    time: float
    # An observation of each job that the queue or the history lists.
    ads: list[Observation]
    factories: list[Factory] = field(default_factory=list)
    # The ids of jobs that count as present without an ad, as there is nothing new to say of them.
    unchanged: Collection[str] = ()
    # The logs that the watched owners' ads name, each with those owners.
    logs: dict[str, set[str]] = field(default_factory=dict)
    # The owners whose jobs are all in it. None means everyone.
    owners: frozenset[str] | None = None
    scheduler_address: str | None = None
    history_cursor: str | None = ""
    # Whatever the poller wants back in the next request.
    memo: object = None
    # Why the history could not be read, if only the queue answered. A job that has no ad may then have ended unseen,
    # so none becomes `missing`, and the source is down for this reason.
    history_error: str | None = None
    # What polls can't see at this site, for `jobtrail status`. The source stays up, and absences count.
    warning: str | None = None
