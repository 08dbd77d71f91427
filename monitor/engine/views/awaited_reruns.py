"""Tells a wait which of its jobs a policy may be about to retry, and which have given way to a new try."""

import asyncio
from collections.abc import AsyncIterator

from monitor.engine.views.scope import Scope, read_pages, without_status_and_time
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.store import reruns, undecided
from monitor.store.database import Database

_SETBACKS = JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED
_RECORDS_AT_ONCE = 50


async def read_with_undecided(db: Database, selector: Selector) -> AsyncIterator[tuple[Job, bool]]:
    """Yields every selected job, and whether its end or its hold is one that decides nothing yet."""
    async for page in read_pages(db, selector):
        setbacks = [(row, job) for row, job in page if job.status in _SETBACKS]
        rows = await undecided.among(db, setbacks) if setbacks else set()
        for count, (row, job) in enumerate(page, 1):
            yield job, row in rows
            if count % _RECORDS_AT_ONCE == 0:
                await asyncio.sleep(0)


class AwaitedReruns:
    """Watches the store for one wait. Neither a policy's decision nor a link between tries makes an event."""

    def __init__(self) -> None:
        self._link_count = 0
        self._marks: object = None

    async def replacements(self, scope: Scope) -> dict[str, str] | None:
        """Returns what `reruns.replacements` does, or None if no new try has been stored since the last call."""
        before, self._link_count = self._link_count, await reruns.count_links(scope.db)
        if before == self._link_count:
            return None
        return await reruns.replacements(scope.db, without_status_and_time(scope.selector))

    def begin_listing(self, scope: Scope) -> None:
        """Notes how things stand, for `may_have_decided`."""
        self._marks = _marks(scope)

    def may_have_decided(self, scope: Scope) -> bool:
        """Returns whether a job that was undecided in the last listing may have ceased to be."""
        return self._marks != _marks(scope)


def _marks(scope: Scope) -> object:
    return scope.db.policy_news.changed, scope.db.last_seq, scope.poll_states()
