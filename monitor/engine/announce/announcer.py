"""Adds one source's finished groups and alerts to the event stream. It works from the store, behind the tracker."""

import asyncio
import sys
import time

from monitor.engine.announce.alerts_config import AlertsConfig
from monitor.engine.ingest.source import Source
from monitor.model.records import ALERT, Event
from monitor.model.times import to_datetime
from monitor.rules.verdicts.alerts import Alert, due_alerts
from monitor.rules.verdicts.groups import CLUSTER, EndedCluster, Freshness, GroupPass
from monitor.store.announcements import PAGE, AnnouncementStore
from monitor.store.database import Database
from monitor.store.source_store import SourceStore

_LEAST_PAUSE, _LONGEST_PAUSE = 0.5, 30
# A pass goes through every unended job, and is followed by a pause this many times as long.
_GROUPS_PAUSE_FACTOR, _ALERTS_PAUSE_FACTOR = 30, 200


class Announcer:
    def __init__(self, source: Source, db: Database, config: AlertsConfig) -> None:
        self._source, self._db, self._kinds, self._limits = source, db, config.groups, config.thresholds()
        self._store = AnnouncementStore(db, source.name)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_closing_groups())
            tasks.create_task(self._keep_alerting())

    async def _keep_closing_groups(self) -> None:
        read_at = 0.0
        while True:
            seq, needs_read, took = self._db.last_seq, False, 0.0
            await self._store.count_ends(seq)
            if await self._store.has_tallies():
                began = time.monotonic()
                needs_read = await self._close_groups(read_at)
                took = time.monotonic() - began
            else:
                await self._db.wait_for_events(seq)
            await _pause(took * _GROUPS_PAUSE_FACTOR)
            if needs_read:
                read_at = time.time()
                await self._source.wait_until_read()

    async def _close_groups(self, read_at: float) -> bool:
        """Returns whether some group waits only for the logs to be read to their end."""
        source = self._source
        knowledge = Freshness(read_at, source.polled_at if await self._has_polls() else None, source.skew)
        seq, busy = await self._store.busy()
        await self._store.count_ends(seq)
        this = GroupPass(source.name, knowledge, busy, await self._store.parents())
        below = sys.maxsize
        while below:
            clusters = await self._store.idle_clusters(busy, below)
            for cluster in clusters:
                this.close(cluster)
            below = clusters[-1].number if len(clusters) == PAGE else 0
            if not below:
                # In the commit of their last cluster, so that a digest can make one line of both.
                this.close_parents()
            await self._save(this, clusters)
        return this.needs_read

    async def _save(self, this: GroupPass, clusters: list[EndedCluster]) -> None:
        missing = [row for each in clusters if (CLUSTER, each.number) in this.changed for row in each.missing]
        wanted = [(row, event) for row, event in this.events if event.kind in self._kinds]
        await self._store.save_groups(this.changed, missing, wanted)
        this.changed, this.events = {}, []

    async def _keep_alerting(self) -> None:
        while True:
            began = time.monotonic()
            rows = await self._store.suspect_rows(self._limits, self._now()) if await self._is_current() else []
            pages = [rows[start : start + PAGE] for start in range(0, len(rows), PAGE)]
            troubled = [page for page in pages if await self._new_alerts(page)]
            took = time.monotonic() - began
            if troubled:
                # Halfway through an old log, every job looks stuck.
                await self._source.wait_until_read()
                for page in troubled:
                    await self._store.save_alerts(await self._new_alerts(page))
            await _pause(took * _ALERTS_PAUSE_FACTOR)

    async def _new_alerts(self, rows: list[int]) -> list[tuple[int | None, Alert, Event]]:
        raised, now = [], self._now()
        for tracked, learnt_at, said in await self._store.suspects(rows):
            job = tracked.job
            for alert in due_alerts(tracked, self._limits, now):
                if said.get(alert.name) != alert.episode:
                    event = Event(
                        type=ALERT,
                        time=to_datetime(int(alert.time)),
                        backfill=tracked.tracking.backfill and alert.time <= learnt_at + self._source.skew,
                        source=job.source,
                        job=job.job,
                        submission=job.submission,
                        reason=alert.reason,
                        hold_code=job.hold_code,
                        owner=job.owner,
                        batch=job.batch,
                        alert=alert.name,
                    )
                    raised.append((tracked.row, alert, event))
        return raised

    async def _is_current(self) -> bool:
        """While a source is down, its jobs may have moved on."""
        return self._source.is_up or (self._source.is_down and not await self._has_polls())

    async def _has_polls(self) -> bool:
        """A source whose polls have never worked may have no scheduler, and its logs are then all there is."""
        if self._source.config.poll_seconds is None:
            return False
        if self._source.polled_at or not self._source.is_down:
            return True
        state = await SourceStore(self._db, self._source.name).state()
        return bool(state and state.history_cursor is not None)

    def _now(self) -> float:
        return time.time() + self._source.skew


async def _pause(seconds: float) -> None:
    await asyncio.sleep(min(max(_LEAST_PAUSE, seconds), _LONGEST_PAUSE))
