"""Keeps track of job factories, which are clusters whose jobs the scheduler makes a few at a time."""

from monitor.model.observations import Factory
from monitor.model.polls import Snapshot
from monitor.rules.jobs.machine import QUEUE_LAG
from monitor.rules.jobs.tracked import TrackedJob

_LABELS = ("total", "owner", "batch", "dag", "log", "scheduler_address")


def merge(known: Factory | None, seen: Factory) -> Factory:
    """Adds evidence to a factory and returns it. Newer evidence says whether it is open, and a close wins a tie."""
    # Only a poll knows the total, so an opening without one is a submit: the id is in use again.
    if known is None or (seen.open and seen.time > known.time and (not known.open or seen.total is None)):
        return seen
    if seen.time >= known.time and not seen.open:
        known.open, known.time, known.abandoned = False, seen.time, seen.abandoned
    known.made = max(known.made, seen.made)
    for name in _LABELS:
        if getattr(known, name) is None:
            setattr(known, name, getattr(seen, name))
    return known


def label_job(factory: Factory, job: TrackedJob) -> None:
    """Gives a job that its factory has just logged that one's owner and batch, which the log does not name."""
    if job.log == factory.log and (factory.open or job.first_seen_at <= factory.time):
        job.owner, job.batch = job.owner or factory.owner, factory.batch


def is_gone(factory: Factory, snapshot: Snapshot) -> bool:
    """Returns whether the snapshot, which does not list this factory, would have listed it if it still existed."""
    is_ours = factory.total is not None or factory.scheduler_address == snapshot.scheduler_address
    return is_ours and snapshot.time > factory.time + QUEUE_LAG
