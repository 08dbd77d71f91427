"""Which clusters may still get more jobs."""

from monitor.model.observations import Factory
from monitor.model.polls import Snapshot
from monitor.rules.jobs.machine import QUEUE_LAG

_LABELS = ("total", "owner", "batch", "dag", "log", "scheduler_address")


def merge(known: Factory | None, heard: Factory) -> Factory:
    """The newer evidence says whether it is open; a close beats an opening in the same second."""
    # Only a poll knows the total, so an opening without one is a submission: the id is in use again.
    if known is None or (heard.open and heard.time > known.time and (not known.open or heard.total is None)):
        return heard
    if heard.time >= known.time and not heard.open:
        known.open, known.time, known.abandoned = False, heard.time, heard.abandoned
    known.made = max(known.made, heard.made)
    for name in _LABELS:
        if getattr(known, name) is None:
            setattr(known, name, getattr(heard, name))
    return known


def is_gone(factory: Factory, snapshot: Snapshot) -> bool:
    """Whether the snapshot, which does not list this factory, would have if it still existed."""
    ours = factory.total is not None or factory.scheduler_address == snapshot.scheduler_address
    return ours and snapshot.time > factory.time + QUEUE_LAG
