"""Keeps the picture current.

An event only says when to count. The daemon does the counting, so that a start is instant with any number of jobs,
and the counts are right after what makes no event: a label from a poll, a factory's total, pruning.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from monitor.cli.live.causes import Causes
from monitor.cli.live.picture import Picture, in_order, row_of, troubled
from monitor.cli.options import Selection
from monitor.cli.staleness import doubts
from monitor.client import Client
from monitor.client.nodes import Nodes
from monitor.client.query import Filters, Id, without_status_and_time
from monitor.model.errors import CursorGone, NoDaemon
from monitor.model.records import Job
from monitor.model.responses import Health, SummaryGroup
from monitor.model.status import FINAL, JobStatus

_HEALTH_SECONDS, _QUIET_SECONDS, _QUICKEST_SECONDS = 1, 10, 0.1
# Work that repeats pauses this many times as long as it took, so that watchers don't keep the daemon from its logs.
_COUNT_PAUSE, _LISTING_PAUSE = 4, 20
# The rate is over this long, if enough jobs ended in it.
_RECENT, _ENOUGH_ENDS = timedelta(minutes=15), 10
_DAGS_ASKED = 200


class Board:
    def __init__(self, client: Client, selection: Selection, by: str | None) -> None:
        self._client, self._selection, self._by = client, selection, by
        self._ids: Sequence[Id] = selection.ids
        self._filters = selection.filters
        self._causes = Causes(selection.selector.statuses)
        self._heard = asyncio.Event()
        self._relist_at = float("inf")
        self.picture = Picture()
        # Set whenever the picture has been made anew.
        self.changed = asyncio.Event()
        self.answered_at = time.monotonic()

    async def count(self) -> None:
        by = self._by or ("dag" if self._filters.get("dag") else "batch")
        grouping, now = "batch_or_cluster" if by == "batch" else by, datetime.now(UTC)
        summary = await self._client.summary(*self._ids, by=grouping, **self._filters)
        groups = summary.groups or []
        recent = await self._recent(groups, grouping, now)
        dagmen = await self._dagmen(groups) if by == "dag" else {}
        outermost = sum(job.dag is None for job in dagmen.values())
        if self._filters.get("dag") and all(each.total == outermost for each in groups if not each.name):
            # These are the DAGMan jobs, which their DAGs' rows stand for.
            groups = [group for group in groups if group.name]
        self.picture.by, self.picture.counts, self.picture.open_factories = by, summary.counts, summary.open_factories
        self.picture.rows = in_order(
            [row_of(each, recent.get(each.name), dagmen.get(each.name), now) for each in groups]
        )

    async def widen(self) -> bool:
        """A DAG's id stands for its nodes too, as soon as a poll has said whose they are. Returns if that was news."""
        before = self._ids, self._filters
        self._ids, self._filters = await Nodes(self._client).included(self._selection.ids, self._selection.filters)
        return before != (self._ids, self._filters)

    async def complete(self) -> None:
        """Add the causes and warnings now, without following."""
        await self._causes.load(self._client, self._ids, self._filters)
        self._publish(await self._client.health())

    async def follow(self) -> None:
        while True:
            try:
                await self._follow_daemon()
            except (NoDaemon, CursorGone) as error:
                if isinstance(error, NoDaemon):
                    self.picture.warnings = ["The daemon does not answer. This is what it last said."]
                    self.changed.set()
                await asyncio.sleep(_HEALTH_SECONDS)

    async def _follow_daemon(self) -> None:
        polls: object = None
        recount_at, listener = 0.0, asyncio.create_task(self._listen())
        try:
            while not listener.done():
                health, began = await self._client.health(), time.monotonic()
                is_polled = polls != (polls := [(source.last_poll, source.status) for source in health.sources])
                if is_polled and await self.widen():
                    listener.cancel()
                    listener = asyncio.create_task(self._listen())
                if is_polled or self._heard.is_set() or began > recount_at:
                    self._heard.clear()
                    await self.count()
                    recount_at = began + max(_QUIET_SECONDS, (time.monotonic() - began) * _LISTING_PAUSE)
                if len(self._causes) != troubled(self.picture.counts) and began > self._relist_at:
                    listener.cancel()
                    listener = asyncio.create_task(self._listen())
                self._publish(health)
                await asyncio.sleep(min(max(_QUICKEST_SECONDS, (time.monotonic() - began) * _COUNT_PAUSE), 5))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_HEALTH_SECONDS):
                        await self._heard.wait()
            listener.result()
        finally:
            listener.cancel()
            await asyncio.gather(listener, return_exceptions=True)

    async def _listen(self) -> None:
        self._relist_at, began = float("inf"), time.monotonic()
        last_seq = (await self._client.health()).last_seq
        await self._causes.load(self._client, self._ids, self._filters)
        self._relist_at = time.monotonic() + 2 * _HEALTH_SECONDS + (time.monotonic() - began) * _LISTING_PAUSE
        self._heard.set()
        async for event in self._client.subscribe(*self._ids, after=last_seq, **without_status_and_time(self._filters)):
            if event.to:
                self._causes.note(event, event.to)
            self._heard.set()

    def _publish(self, health: Health) -> None:
        self.picture.holds = self._causes.commonest(JobStatus.HELD)
        self.picture.failures = self._causes.commonest(JobStatus.FAILED)
        self.picture.warnings = doubts(health)
        self.answered_at = time.monotonic()
        self.changed.set()

    async def _recent(
        self, groups: Sequence[SummaryGroup], grouping: str, now: datetime
    ) -> dict[str | None, SummaryGroup]:
        since = now - _RECENT
        is_long = (
            each.first_ended_at and each.first_ended_at < since and each.counts.keys() - FINAL for each in groups
        )
        if not any(is_long):
            return {}
        lately = self._filters | Filters(
            status=sorted(FINAL), since=max(since, self._selection.selector.since or since)
        )
        summary = await self._client.summary(*self._ids, by=grouping, **lately)
        return {group.name: group for group in summary.groups or [] if group.total >= _ENOUGH_ENDS}

    async def _dagmen(self, groups: Sequence[SummaryGroup]) -> dict[str | None, Job]:
        latest = sorted(groups, key=lambda each: each.changed_at.timestamp() if each.changed_at else 0)[-_DAGS_ASKED:]
        if not (names := [group.name for group in latest if group.name]):
            return {}
        return {f"{job.source}/{job.job}": job async for job in self._client.jobs(*names)}
