"""Adds one source's finished groups and alerts to the event stream. It works from the store, after the tracker."""

import asyncio
import contextlib
import time

from monitor.engine.announce.alerts_config import AlertsConfig
from monitor.engine.ingest.rerun_links import RerunLinks
from monitor.engine.ingest.source import Source
from monitor.model.ids import ClusterId
from monitor.model.pacing import Pace
from monitor.model.records import ALERT, Event
from monitor.model.times import to_datetime
from monitor.rules.advice.commands import to_problem
from monitor.rules.verdicts.alerts import Alert, due_alerts
from monitor.rules.verdicts.groups import CLUSTER, EndedCluster, Freshness, GroupPass, is_left_behind
from monitor.rules.verdicts.outcome import group_verdict
from monitor.store.announcements import CLUSTERS_PER_PAGE, AnnouncementStore
from monitor.store.database import Database
from monitor.store.source_store import SourceStore

# A pass goes through every unended job or cluster, so on a large queue passes come less often.
_GROUPS_PACE = Pace(30, shortest=0.5, longest=30)
_ALERTS_PACE = Pace(200, shortest=0.5, longest=30)
# About two milliseconds' work.
_CANDIDATES_AT_ONCE = 200
# The longest that groups wait for the answer to one submit of reruns.
_ANSWER_SECONDS = 300


class Announcer:
    """Keeps looking through one source's stored jobs for groups that have ended and for jobs that deserve an alert."""

    def __init__(self, source: Source, db: Database, config: AlertsConfig) -> None:
        self._source, self._db, self._kinds, self._limits = source, db, config.groups, config.thresholds()
        self._store, self._links = AnnouncementStore(db, source.name), RerunLinks(db, source.name)

    async def run(self) -> None:
        """Announces until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_closing_groups())
            tasks.create_task(self._keep_alerting())

    async def _keep_closing_groups(self) -> None:
        read_at = 0.0
        while True:
            seq, needs_read, took = self._db.last_seq, False, 0.0
            await self._count_ends(seq)
            if await self._store.has_unannounced_ends():
                began = time.monotonic()
                needs_read = await self._close_groups(read_at)
                took = time.monotonic() - began
            else:
                await self._db.wait_for_events(seq)
            await asyncio.sleep(_GROUPS_PACE.pause_after(took))
            if needs_read:
                read_at = time.time()
                await self._source.wait_until_read()

    async def _count_ends(self, seq: int) -> None:
        # Only its link says in which cluster a rerun is counted.
        await self._links.wait_for_answers(_ANSWER_SECONDS)
        await self._store.count_ends(seq)

    async def _close_groups(self, read_at: float) -> bool:
        """Announces the groups that are over, and returns whether one waits only for the logs to be read."""
        source = self._source
        freshness = Freshness(read_at, source.polled_at if await self._has_polls() else None, source.skew)
        seq, busy = await self._store.busy_clusters()
        await self._count_ends(seq)
        group_pass = GroupPass(source.name, freshness, busy, await self._store.parent_totals())
        below = None
        while True:
            clusters = await self._store.ended_clusters([each.id for each in busy], below)
            for cluster in clusters:
                group_pass.close(cluster)
            if len(clusters) < CLUSTERS_PER_PAGE:
                # In the commit of their last cluster, so that a digest can make one line of both.
                await self._stop_waiting_for_leftovers(group_pass)
                await self._count_by_latest_tries(group_pass)
                group_pass.close_parents()
            await self._save(group_pass, clusters)
            if len(clusters) < CLUSTERS_PER_PAGE:
                return group_pass.needs_read
            below = clusters[-1].id

    async def _stop_waiting_for_leftovers(self, group_pass: GroupPass) -> None:
        """Frees each batch that waits only for jobs of an earlier batch of its name, whose log never gave their end."""
        for key, cutoff, clusters in group_pass.batches_after_busy_clusters():
            if await self._are_left_behind(clusters, cutoff):
                group_pass.stop_waiting(key)

    async def _count_by_latest_tries(self, group_pass: GroupPass) -> None:
        """Takes out of each finished batch the jobs that were rerun by hand before its end, as it has their reruns."""
        for batch in group_pass.finished_batches():
            for status, jobs in ({} if batch.success else await self._store.rerun_by_hand(batch)).items():
                batch.take_back(status, jobs)
                batch.success = bool(group_verdict(batch.counts))

    async def _are_left_behind(self, clusters: list[ClusterId], cutoff: float) -> bool:
        async with contextlib.aclosing(self._store.jobs_of(clusters)) as jobs:
            async for job in jobs:
                if not is_left_behind(job, cutoff):
                    return False
        return True

    async def _save(self, group_pass: GroupPass, clusters: list[EndedCluster]) -> None:
        missing = [row for each in clusters if (CLUSTER, each.id) in group_pass.changed for row in each.missing]
        wanted = [(row, event) for row, event in group_pass.events if event.kind in self._kinds]
        await self._store.save_groups(group_pass.changed, missing, wanted)
        group_pass.changed, group_pass.events = {}, []

    async def _keep_alerting(self) -> None:
        while True:
            began = time.monotonic()
            rows = await self._store.alert_candidate_rows(self._limits, self._now()) if await self._is_current() else []
            pages = [rows[start : start + _CANDIDATES_AT_ONCE] for start in range(0, len(rows), _CANDIDATES_AT_ONCE)]
            pages_with_alerts = [page for page in pages if await self._new_alerts(page)]
            took = time.monotonic() - began
            if pages_with_alerts:
                # Halfway through an old log, every job looks stuck.
                await self._source.wait_until_read()
                for page in pages_with_alerts:
                    await self._store.save_alerts(await self._new_alerts(page))
            await asyncio.sleep(_ALERTS_PACE.pause_after(took))

    async def _new_alerts(self, rows: list[int]) -> list[tuple[int | None, Alert, Event]]:
        raised, now = [], self._now()
        for job, status_stored_at, announced in await self._store.alert_candidates(rows):
            for alert in due_alerts(job, self._limits, now):
                if announced.get(alert.name) != alert.episode:
                    event = Event(
                        type=ALERT,
                        time=to_datetime(int(alert.time)),
                        backfill=job.backfill and alert.time <= status_stored_at + self._source.skew,
                        source=job.source,
                        job=job.id,
                        submission=job.submission,
                        reason=alert.reason,
                        hold_code=job.hold_code,
                        owner=job.owner,
                        batch=job.batch,
                        problem=to_problem(job.problem, job.source, job.id) if job.problem else None,
                        alert=alert.name,
                        pack=job.pack,
                    )
                    raised.append((job.row, alert, event))
        return raised

    async def _is_current(self) -> bool:
        """Returns whether the stored jobs are as they are now. While a source is down, they may have moved on."""
        return self._source.is_up or (self._source.is_down and not await self._has_polls())

    async def _has_polls(self) -> bool:
        """Returns whether polls can be waited for. A source whose polls have never worked may have only its logs."""
        if self._source.config.poll_seconds is None:
            return False
        if self._source.polled_at or not self._source.is_down:
            return True
        state = await SourceStore(self._db, self._source.name).state()
        return bool(state and state.history_cursor is not None)

    def _now(self) -> float:
        return time.time() + self._source.skew
