"""Recognises the jobs that are new tries of others, so that both are marked in the commit that first stores one."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from monitor.model.ids import ClusterId, split_id
from monitor.model.status import RerunBy
from monitor.rules.jobs.dags import DAG_JOB_LOG
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.database import Database
from monitor.store.reruns import Link, LinkStore, OpenLink, completion_write
from monitor.store.submit_records import CLOCK_SLACK_SECONDS
from monitor.store.writes import Write

# The longest that a source's new jobs wait for the answer to one submit of reruns.
_ANSWER_SECONDS = 20
_RECHECK_SECONDS = 0.2

# Gives every submission of some ids, as the objects that their tracker would change.
JobLoader = Callable[[set[str]], Awaitable[Iterable[TrackedJob]]]


class RerunLinks:
    """The links between the tries that one tracker writes. Only the clusters of open links stay in memory."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self.store = db, LinkStore(db, source)
        self._clusters: set[ClusterId] = set()
        # The keys of the unanswered submits, each with when we stop waiting for it, by our monotonic clock.
        self._deadlines: dict[str, float] = {}
        self._has_added = asyncio.Event()

    async def reload(self) -> None:
        """Learns from the store where new tries are expected."""
        self._clusters = await self.store.open_clusters()

    async def add(self, links: Sequence[Link], policy: str | None, submitted_at: float) -> None:
        """Stores a link from each job to the id of its new try."""
        await self.store.add(links, policy, submitted_at)
        await self.reload()
        self._has_added.set()

    async def drop_hopeless(self) -> None:
        """Gives up the links whose new tries will never exist. Call it when all that is known is stored."""
        if self._clusters:
            await self.store.drop_hopeless()
            await self.reload()

    async def wait_for_answers(self, seconds: float = _ANSWER_SECONDS) -> None:
        """Waits a while for the submits of reruns that are under way, as only an answer says which jobs are theirs."""
        while True:
            self._has_added.clear()
            keys, now = await self.store.unanswered_submits(), time.monotonic()
            self._deadlines = {key: self._deadlines.get(key, now + seconds) for key in keys}
            if all(deadline <= now for deadline in self._deadlines.values()):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._has_added.wait()

    async def complete(self, changed: dict[TrackedJob, None], load: JobLoader) -> Write:
        """Marks the new tries among the changed jobs, and adds their old tries. Commit the result with them."""
        jobs = changed if self._clusters else ()
        candidates = [job for job in jobs if job.rerun_of is None and split_id(job.id)[0] in self._clusters]
        if not candidates:
            return completion_write([])
        links = {link.new_id: link for link in await self.store.open_links({job.id for job in candidates})}
        old_tries = {job.row: job for job in await load({link.old_id for link in links.values()})}
        rows = []
        for new in candidates:
            link = links.get(new.id)
            if link and _is_new_try(new, link) and (old := old_tries.get(link.old_row)) and not old.rerun_as:
                old.rerun_as = new.id
                # Each run of a DAG can have a batch name of its own, and is then counted as a DAG of its own.
                if old.batch == new.batch or not (old.log or "").endswith(DAG_JOB_LOG):
                    old.rerun_by = RerunBy.POLICY if link.policy else RerunBy.HAND
                new.rerun_of, new.try_number, new.row = old.id, old.try_number + 1, new.row or self._db.new_job_row()
                changed[old] = None
                rows.append((link.old_row, new.row))
        return completion_write(rows)


def _is_new_try(job: TrackedJob, link: OpenLink) -> bool:
    """Returns whether the job is the one that the link's submit made, and not an earlier one with its id."""
    if job.row == link.old_row:
        return False
    # A log's times can be in another zone than we take them to be.
    has_just_appeared = job.row is None and not job.backfill
    return has_just_appeared or job.first_seen_at >= link.submitted_at - CLOCK_SLACK_SECONDS
