"""Holds each source to the scheduler that the store has for it, as one scheduler's ids mean nothing to another."""

from monitor.model.errors import UsageError
from monitor.model.selector import Selector
from monitor.schedulers import registry
from monitor.store import queries
from monitor.store.database import Database
from monitor.store.source_store import SourceStore


async def refuse_other_scheduler(db: Database, name: str, scheduler: str) -> None:
    """Raises UsageError if the source has followed another scheduler. One that has never worked may change."""
    state = await SourceStore(db, name).state()
    if state is None or (stored := state.scheduler or registry.scheduler_of_cursor(state.history_cursor)) == scheduler:
        return
    if state.history_cursor is not None or state.children or await has_jobs(db, name):
        raise UsageError(
            f'The store has the source "{name}" as {stored}, so it can\'t become {scheduler}. '
            "Give the source another name in the config, or use another --state-dir."
        )


async def has_jobs(db: Database, name: str) -> bool:
    """Returns whether the store has any job of this source."""
    return bool((await queries.jobs(db, Selector(sources=(name,)), None, 1)).jobs)
