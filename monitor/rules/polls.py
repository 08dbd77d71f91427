"""What a poll says about a ledger's jobs, by listing them and by leaving them out."""

from msgspec import json

from monitor.model.evidence import Factory
from monitor.model.ids import numbers
from monitor.model.polls import Question, Snapshot
from monitor.model.status import FINAL
from monitor.rules import factories, machine, submissions
from monitor.rules.ledger import Ledger
from monitor.rules.tracked import Memory, Tracked

# Keeps a poll's constraint under the system's limit on one argument. The rest wait for a later poll.
MAX_CLUSTERS_ASKED = 4000


class Polls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._absent_once: set[Tracked] = set()
        self._strangers: set[int] = set()

    def question(self, history_cursor: str | None) -> Question:
        search = sorted({numbers(tracked.job.job)[0] for tracked in self._absent_once})[:MAX_CLUSTERS_ASKED]
        also = search + sorted(self._strangers)[-MAX_CLUSTERS_ASKED:]
        active = [tracked.job for tracked in self._ledger.active()]
        return Question(history_cursor=history_cursor, also=frozenset(also), search=frozenset(search), active=active)

    def reconcile(self, question: Question, snapshot: Snapshot, backfill_before: float) -> set[Tracked]:
        """Apply a poll, and return the jobs that are in the queue."""
        present, queued = self.hear(snapshot, backfill_before)
        present |= {each for each in self._ledger.active() if each.job.job in snapshot.unchanged}
        if snapshot.lacking:
            self._absent_once -= present
        else:
            self._note_absences(present, question, snapshot)
            self._close_absent_factories(snapshot)
        return queued

    def hear(self, snapshot: Snapshot, backfill_before: float) -> tuple[set[Tracked], set[Tracked]]:
        """Apply only what it lists. Returns those jobs, and those of them that are in the queue."""
        ledger, present, queued = self._ledger, set(), set()
        for ad in sorted(snapshot.ads, key=lambda ad: (ad.submitted or 0, numbers(ad.job))):
            tracked = submissions.of_ad(ledger.jobs.get(ad.job, []), ad, snapshot.scheduler_address)
            if tracked is None and ad.status and not (ad.status in FINAL and ad.time <= ledger.pruned_until):
                tracked = ledger.begin(ad)
            if tracked:
                before = json.encode(tracked)
                events = machine.hear_ad(tracked, ad, snapshot.time, backfill_before)
                if json.encode(tracked) != before:
                    self._ledger.record(tracked, events)
                present.add(tracked)
                if ad.via == "queue":
                    queued.add(tracked)
        for tracked in present:
            for impostor in submissions.put_impostors_first(ledger.jobs[tracked.job.job], tracked):
                self._ledger.record(impostor, [])
        for factory in snapshot.factories:
            ledger.hear_factory(factory)
        return present, queued

    def _note_absences(self, present: set[Tracked], question: Question, snapshot: Snapshot) -> None:
        absent, self._strangers = set(), set()
        for tracked in self._ledger.active():
            memory, cluster = tracked.memory, numbers(tracked.job.job)[0]
            if tracked in present:
                if snapshot.owners is not None and tracked.job.owner not in snapshot.owners:
                    self._strangers.add(cluster)
            elif memory.born < snapshot.time and _belongs_to(snapshot, memory):
                if tracked in self._absent_once and cluster in question.search:
                    self._ledger.record(tracked, machine.vanish(tracked, snapshot.time))
                else:
                    absent.add(tracked)
        self._absent_once = absent

    def _close_absent_factories(self, snapshot: Snapshot) -> None:
        listed = {factory.cluster for factory in snapshot.factories}
        for cluster, factory in list(self._ledger.factories.items()):
            if factory.open and cluster not in listed and factories.is_gone(factory, snapshot):
                abandoned = factory.made < (factory.total or 0)
                self._ledger.hear_factory(Factory(cluster=cluster, time=snapshot.time, open=False, abandoned=abandoned))


def _belongs_to(snapshot: Snapshot, memory: Memory) -> bool:
    """A log can hold another scheduler's jobs, and this one's queue says nothing about those."""
    return bool(memory.polled) or (memory.scheduler_address or "") == snapshot.scheduler_address
