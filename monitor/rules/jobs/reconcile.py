"""Applies polls to a source's jobs. A poll speaks of a job by listing it, and also by leaving it out."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from copy import copy
from operator import itemgetter

from msgspec import msgpack
from msgspec.structs import replace

from monitor.model.ids import ClusterId, cluster_order, id_order, split_id
from monitor.model.observations import Factory, Observation
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.status import FINAL
from monitor.rules.jobs import factories, id_reuse, machine
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.rules.jobs.tracked import TrackedJob

# This keeps a poll's constraint under the system's limit on one argument. The rest wait for a later poll.
MAX_CLUSTERS_ASKED = 4000
_CURSORS_KEPT = 1000
# About two milliseconds' work.
_ADS_AT_ONCE = 200


class PollReconciler:
    """Says what the next poll must cover, applies its snapshot, and marks a job missing that two polls lack."""

    def __init__(self, source_jobs: SourceJobs) -> None:
        self._source_jobs = source_jobs
        # The jobs that the last poll lacked, each with a history cursor from before it left, if one is known.
        self._absent_once: dict[TrackedJob, str | None] = {}
        # The clusters of active jobs whose owners a poll does not cover unless it is asked to.
        self._of_other_owners: set[ClusterId] = set()
        # The jobs that were in the queue at the last poll, each with what that said of its status.
        self.queued: dict[TrackedJob, Observation] = {}
        self._memo: object = None
        # History cursors, oldest first, each with a time by which it was known.
        self._cursors: deque[tuple[float, str | None]] = deque(maxlen=_CURSORS_KEPT)

    def next_request(self, history_cursor: str | None) -> PollRequest:
        """Returns what the next poll must cover besides the watched owners' jobs."""
        search = sorted(set(map(_cluster, self._absent_once)), key=cluster_order)[:MAX_CLUSTERS_ASKED]
        others = sorted(self._of_other_owners, key=cluster_order)[-MAX_CLUSTERS_ASKED:]
        wanted = set(self._absent_once.values())
        kept = [cursor for _, cursor in self._cursors if cursor in wanted]
        active = list(self._source_jobs.active())
        return PollRequest(
            history_cursor=history_cursor,
            also=frozenset(search + others),
            search=frozenset(search),
            search_since=kept[0] if kept and None not in wanted and wanted.issubset(kept) else None,
            active=list(map(to_job, active)),
            memo=self._memo,
        )

    def reconcile(self, request: PollRequest, snapshot: Snapshot, backfill_before: float) -> Iterator[None]:
        """Applies a poll's snapshot as it is iterated. At each step, work that leaves the jobs alone may go on."""
        queued = {job: ad for job, ad in self.queued.items() if ad.job in snapshot.unchanged}
        for job, ad in queued.items():
            # Its log has said otherwise since, or was too recent to be corrected then.
            if job.status is not ad.status and job.status not in FINAL:
                self._apply_ad(job, copy(ad), snapshot.time, backfill_before)
        present = set(queued)
        for count, (job, ad) in enumerate(self._apply_ads(snapshot, backfill_before), 1):
            present.add(job)
            if ad.via == "queue":
                queued[job] = replace(ad, labels=None, request=None, usage=None, command=None, layout=None)
            if count % _ADS_AT_ONCE == 0:
                yield
        self._finish_listing(snapshot, present)
        yield
        if snapshot.history_error:
            self._absent_once = {job: cursor for job, cursor in self._absent_once.items() if job not in present}
        else:
            if not self._cursors or self._cursors[-1][1] != request.history_cursor:
                self._cursors.append((snapshot.time, request.history_cursor))
            self._note_absences(present, request, snapshot)
            self._close_absent_factories(snapshot)
        self.queued, self._memo = queued, snapshot.memo

    def take_back_future_times(self, now: float) -> dict[TrackedJob, float]:
        """Lets polls correct the jobs whose log is dated ahead of the host's clock. Returns each with that date."""
        active = self._source_jobs.active()
        found = {job: wrong for job in active if (wrong := machine.take_back_future_time(job, now)) is not None}
        self._source_jobs.changes.jobs |= dict.fromkeys(found)
        return found

    def apply_listed(self, snapshot: Snapshot, backfill_before: float) -> Iterator[None]:
        """As `reconcile`, but applies only what a snapshot lists, and concludes nothing from what it leaves out."""
        present = set()
        for count, (job, _) in enumerate(self._apply_ads(snapshot, backfill_before), 1):
            present.add(job)
            if count % _ADS_AT_ONCE == 0:
                yield
        self._finish_listing(snapshot, present)

    def _apply_ads(self, snapshot: Snapshot, backfill_before: float) -> Iterator[tuple[TrackedJob, Observation]]:
        source_jobs = self._source_jobs
        for ad in sorted(snapshot.ads, key=lambda ad: (ad.submitted or 0, id_order(ad.job))):
            known = id_reuse.near(source_jobs.jobs.get(ad.job, []), ad.submitted or ad.time)
            job = id_reuse.subject_of_ad(known, ad, snapshot.scheduler_address)
            if job is None and ad.status and not (ad.status in FINAL and ad.time <= source_jobs.pruned_until):
                job = source_jobs.add_submission(ad)
            if job:
                self._apply_ad(job, ad, snapshot.time, backfill_before)
                yield job, ad

    def _apply_ad(self, job: TrackedJob, ad: Observation, polled_at: float, backfill_before: float) -> None:
        changes, before = self._source_jobs.changes, msgpack.encode(job)
        transitions_before = len(changes.transitions)
        machine.apply_ad(job, ad, polled_at, backfill_before, changes.transitions)
        self._source_jobs.update_problem(job, transitions_before)
        if msgpack.encode(job) != before:
            changes.jobs[job] = None

    def _finish_listing(self, snapshot: Snapshot, present: set[TrackedJob]) -> None:
        for known in [known for known in self._source_jobs.jobs.values() if len(known) > 1]:
            for job in present.intersection(known):
                self._source_jobs.changes.jobs |= dict.fromkeys(id_reuse.demote_unconfirmed(known, job))
        for factory in snapshot.factories:
            self._source_jobs.apply_factory(factory)

    def _note_absences(self, present: set[TrackedJob], request: PollRequest, snapshot: Snapshot) -> None:
        absent, changes = {}, self._source_jobs.changes
        self._of_other_owners = set()
        for job in self._source_jobs.active():
            if job in present or self._is_listed_as_unchanged(job, present, snapshot):
                if snapshot.owners is not None and job.owner not in snapshot.owners:
                    self._of_other_owners.add(_cluster(job))
            elif job.first_seen_at < snapshot.time and _is_of_this_scheduler(job, snapshot):
                if job not in self._absent_once:
                    absent[job] = request.history_cursor if job in self.queued else self._cursor_before(job)
                elif _cluster(job) in request.search:
                    changes.jobs[job] = None
                    machine.mark_missing(job, snapshot.time, changes.transitions)
                    job.problem = None
                else:
                    absent[job] = self._absent_once[job]
        self._absent_once = absent

    def _is_listed_as_unchanged(self, job: TrackedJob, present: set[TrackedJob], snapshot: Snapshot) -> bool:
        # An unchanged id stands for the submission that was polled, if one was.
        return job.id in snapshot.unchanged and present.isdisjoint(self._source_jobs.jobs[job.id])

    def _cursor_before(self, job: TrackedJob) -> str | None:
        after = bisect_right(self._cursors, job.first_seen_at, key=itemgetter(0))
        return self._cursors[after - 1][1] if after else None

    def _close_absent_factories(self, snapshot: Snapshot) -> None:
        listed = {factory.cluster for factory in snapshot.factories}
        for cluster, factory in list(self._source_jobs.factories.items()):
            if factory.open and cluster not in listed and factories.is_gone(factory, snapshot):
                abandoned = factory.made < (factory.total or 0)
                closed = Factory(cluster=cluster, time=snapshot.time, open=False, abandoned=abandoned)
                self._source_jobs.apply_factory(closed)


def _cluster(job: TrackedJob) -> ClusterId:
    return split_id(job.id)[0]


def _is_of_this_scheduler(job: TrackedJob, snapshot: Snapshot) -> bool:
    # A log can hold another scheduler's jobs, and this one's queue says nothing about those.
    return bool(job.first_polled_at) or (job.scheduler_address or "") == snapshot.scheduler_address
