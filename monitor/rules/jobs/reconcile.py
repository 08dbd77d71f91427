"""What a poll says about a ledger's jobs, by listing them and by leaving them out."""

from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterator
from copy import copy
from operator import itemgetter

from msgspec import json
from msgspec.structs import replace

from monitor.model.ids import ClusterId, id_order, split_id
from monitor.model.observations import Factory, Observation
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.status import FINAL
from monitor.rules.jobs import factories, id_reuse, machine
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.rules.jobs.tracked import TrackedJob, TrackingState

# Keeps a poll's constraint under the system's limit on one argument. The rest wait for a later poll.
MAX_CLUSTERS_ASKED = 4000
_CURSORS_KEPT = 1000
# A few milliseconds' work.
_ADS_AT_ONCE = 200


class PollReconciler:
    def __init__(self, source_jobs: SourceJobs) -> None:
        self._source_jobs = source_jobs
        # Each with a history cursor from before it left the queue, if one is known.
        self._absent_once: dict[TrackedJob, str | None] = {}
        self._strangers: set[ClusterId] = set()
        # The jobs that were in the queue at the last poll, with what it said of their status.
        self.queued: dict[TrackedJob, Observation] = {}
        self._memo: object = None
        # Cursors, oldest first, each with a time by which it was known.
        self._cursors: deque[tuple[float, str | None]] = deque(maxlen=_CURSORS_KEPT)

    def question(self, history_cursor: str | None) -> PollRequest:
        search = sorted({_cluster(tracked) for tracked in self._absent_once})[:MAX_CLUSTERS_ASKED]
        wanted = set(self._absent_once.values())
        kept = [cursor for _, cursor in self._cursors if cursor in wanted]
        return PollRequest(
            history_cursor=history_cursor,
            also=frozenset(search + sorted(self._strangers)[-MAX_CLUSTERS_ASKED:]),
            search=frozenset(search),
            search_since=kept[0] if kept and None not in wanted and wanted.issubset(kept) else None,
            active=[tracked.job for tracked in self._source_jobs.active()],
            memo=self._memo,
        )

    def reconcile(self, question: PollRequest, snapshot: Snapshot, backfill_before: float) -> Collection[TrackedJob]:
        """Apply a poll, and return the jobs that are in the queue."""
        deque(self.reconcile_in_steps(question, snapshot, backfill_before), maxlen=0)
        return self.queued

    def reconcile_in_steps(self, question: PollRequest, snapshot: Snapshot, backfill_before: float) -> Iterator[None]:
        """Yields where other work may go on, so long as it leaves the ledger alone."""
        queued = {tracked: ad for tracked, ad in self.queued.items() if ad.job in snapshot.unchanged}
        for tracked, ad in queued.items():
            # Its log has said otherwise since, or was too recent to be corrected then.
            if tracked.job.status is not ad.status and tracked.job.status not in FINAL:
                self._apply(tracked, copy(ad), snapshot.time, backfill_before)
        present = set(queued)
        for count, (tracked, ad) in enumerate(self._hear_ads(snapshot, backfill_before), 1):
            present.add(tracked)
            if ad.via == "queue":
                queued[tracked] = replace(ad, labels=None, request=None, usage=None)
            if count % _ADS_AT_ONCE == 0:
                yield
        self._finish_hearing(snapshot, present)
        yield
        if snapshot.lacking:
            self._absent_once = {each: since for each, since in self._absent_once.items() if each not in present}
        else:
            if not self._cursors or self._cursors[-1][1] != question.history_cursor:
                self._cursors.append((snapshot.time, question.history_cursor))
            self._note_absences(present, question, snapshot)
            self._close_absent_factories(snapshot)
        self.queued, self._memo = queued, snapshot.memo

    def hear(self, snapshot: Snapshot, backfill_before: float) -> None:
        """Apply only what it lists."""
        self._finish_hearing(snapshot, {tracked for tracked, _ in self._hear_ads(snapshot, backfill_before)})

    def _hear_ads(self, snapshot: Snapshot, backfill_before: float) -> Iterator[tuple[TrackedJob, Observation]]:
        source_jobs = self._source_jobs
        for ad in sorted(snapshot.ads, key=lambda ad: (ad.submitted or 0, id_order(ad.job))):
            tracked = id_reuse.of_ad(source_jobs.jobs.get(ad.job, []), ad, snapshot.scheduler_address)
            if tracked is None and ad.status and not (ad.status in FINAL and ad.time <= source_jobs.pruned_until):
                tracked = source_jobs.begin(ad)
            if tracked:
                self._apply(tracked, ad, snapshot.time, backfill_before)
                yield tracked, ad

    def _apply(self, tracked: TrackedJob, ad: Observation, polled_at: float, backfill_before: float) -> None:
        before = json.encode(tracked)
        events = machine.apply_ad(tracked, ad, polled_at, backfill_before)
        if events or json.encode(tracked) != before:
            self._source_jobs.record(tracked, events)

    def _finish_hearing(self, snapshot: Snapshot, present: set[TrackedJob]) -> None:
        for known in [known for known in self._source_jobs.jobs.values() if len(known) > 1]:
            for tracked in present.intersection(known):
                for impostor in id_reuse.demote_unconfirmed(known, tracked):
                    self._source_jobs.record(impostor, [])
        for factory in snapshot.factories:
            self._source_jobs.apply_factory(factory)

    def _note_absences(self, present: set[TrackedJob], question: PollRequest, snapshot: Snapshot) -> None:
        absent, self._strangers = {}, set()
        for tracked in self._source_jobs.active():
            if tracked in present or self._is_vouched_for(tracked, present, snapshot):
                if snapshot.owners is not None and tracked.job.owner not in snapshot.owners:
                    self._strangers.add(_cluster(tracked))
            elif tracked.tracking.first_seen_at < snapshot.time and _belongs_to(snapshot, tracked.tracking):
                if tracked not in self._absent_once:
                    absent[tracked] = (
                        question.history_cursor if tracked in self.queued else self._cursor_before(tracked)
                    )
                elif _cluster(tracked) in question.search:
                    self._source_jobs.record(tracked, machine.mark_missing(tracked, snapshot.time))
                else:
                    absent[tracked] = self._absent_once[tracked]
        self._absent_once = absent

    def _is_vouched_for(self, tracked: TrackedJob, present: set[TrackedJob], snapshot: Snapshot) -> bool:
        """An id that is unchanged stands for the submission that was polled, if one was."""
        return tracked.job.job in snapshot.unchanged and present.isdisjoint(self._source_jobs.jobs[tracked.job.job])

    def _cursor_before(self, tracked: TrackedJob) -> str | None:
        after = bisect_right(self._cursors, tracked.tracking.first_seen_at, key=itemgetter(0))
        return self._cursors[after - 1][1] if after else None

    def _close_absent_factories(self, snapshot: Snapshot) -> None:
        listed = {factory.cluster for factory in snapshot.factories}
        for cluster, factory in list(self._source_jobs.factories.items()):
            if factory.open and cluster not in listed and factories.is_gone(factory, snapshot):
                abandoned = factory.made < (factory.total or 0)
                self._source_jobs.apply_factory(
                    Factory(cluster=cluster, time=snapshot.time, open=False, abandoned=abandoned)
                )


def _cluster(tracked: TrackedJob) -> ClusterId:
    return split_id(tracked.job.job)[0]


def _belongs_to(snapshot: Snapshot, tracking: TrackingState) -> bool:
    """A log can hold another scheduler's jobs, and this one's queue says nothing about those."""
    return bool(tracking.first_polled_at) or (tracking.scheduler_address or "") == snapshot.scheduler_address
