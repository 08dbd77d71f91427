"""The jobs of one source: takes evidence to the right job's state machine, and collects what changed."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from msgspec import Struct, field, json
from msgspec.structs import replace

from monitor.model.evidence import Factory, Observation, Origin, Question, Snapshot
from monitor.model.ids import numbers
from monitor.model.records import Event, Job
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.model.times import moment
from monitor.rules import factories, machine, submissions
from monitor.rules.table import ACTIVE, EVICTION_GRACE
from monitor.rules.tracked import Eviction, Memory, Tracked

# Keeps a poll's constraint under the system's limit on one argument. The rest wait for a later poll.
MAX_CLUSTERS_ASKED = 4000


class Changes(Struct):
    # A set that keeps its order.
    jobs: dict[Tracked, None] = field(default_factory=dict)
    events: list[tuple[Tracked | None, Event]] = field(default_factory=list)
    factories: dict[int, Factory] = field(default_factory=dict)
    first_seen_in: list[tuple[Tracked, str]] = field(default_factory=list)


class Ledger:
    """Whoever calls this must `admit` all stored submissions of an id before giving evidence about it."""

    def __init__(self, source: str, factories: Iterable[Factory] = (), pruned_until: float = 0) -> None:
        self.source = source
        self.pruned_until = pruned_until
        self.jobs: dict[str, list[Tracked]] = {}
        self._factories = {factory.cluster: factory for factory in factories}
        self._changes = Changes()
        self._evictions: defaultdict[int, deque[tuple[Tracked, Eviction]]] = defaultdict(deque)
        self._absent_once: set[Tracked] = set()
        self._strangers: set[int] = set()
        self._expected: dict[str, Observation] = {}

    def admit(self, stored: Iterable[Tracked]) -> None:
        for tracked in sorted(stored, key=lambda tracked: tracked.memory.born):
            self.jobs.setdefault(tracked.job.job, []).append(tracked)
            if eviction := tracked.memory.eviction:
                self._evictions[eviction.file].append((tracked, eviction))

    def forget_ended(self, ids: Iterable[str]) -> None:
        for job in ids:
            if job in self.jobs and all(tracked.job.status in FINAL for tracked in self.jobs[job]):
                del self.jobs[job]

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        return changes

    def active(self) -> Iterator[Tracked]:
        return (tracked for known in self.jobs.values() for tracked in known if tracked.job.status in ACTIVE)

    def ended_rows(self) -> set[int]:
        """Of the ended submissions that are held here because their id is in use again."""
        return {
            tracked.row for known in self.jobs.values() for tracked in known if tracked.row and tracked.job.ended_at
        }

    def read(self, evidence: Iterable[Observation | Factory], origin: Origin) -> None:
        evictions = self._evictions[origin.file]
        for seen in evidence:
            while evictions and evictions[0][1].evidence.time + EVICTION_GRACE < seen.time:
                self.settle(*evictions.popleft())
            if isinstance(seen, Factory):
                seen.log = origin.path
                if not origin.owners or self._may_speak_for(seen.cluster, origin):
                    self._hear_factory(seen)
            elif tracked := self._subject_of(seen, origin):
                if origin.file not in tracked.memory.files:
                    self._changes.first_seen_in.append((tracked, origin.path))
                before = tracked.memory.eviction
                self._record(tracked, machine.hear_log(tracked, seen, origin))
                if (eviction := tracked.memory.eviction) and eviction is not before:
                    evictions.append((tracked, eviction))
        if not evictions:
            del self._evictions[origin.file]

    def unsettled(self) -> list[tuple[Tracked, Eviction]]:
        """Evictions that only the passing of time can settle, because nothing has followed them in their log."""
        waiting = [pair for pairs in self._evictions.values() for pair in pairs if pair[0].memory.eviction is pair[1]]
        if not waiting:
            self._evictions.clear()
        return waiting

    def settle(self, tracked: Tracked, eviction: Eviction) -> None:
        if tracked.memory.eviction is eviction:
            self._record(tracked, machine.settle(tracked))

    def question(self, history_cursor: str | None) -> Question:
        search = sorted({numbers(tracked.job.job)[0] for tracked in self._absent_once})[:MAX_CLUSTERS_ASKED]
        also = search + sorted(self._strangers)[-MAX_CLUSTERS_ASKED:]
        return Question(history_cursor=history_cursor, also=frozenset(also), search=frozenset(search))

    def expect(self, snapshot: Snapshot) -> None:
        """Logs are read before this poll is applied. Their new jobs' first events can have its owner and batch."""
        self._expected = {ad.job: ad for ad in sorted(snapshot.ads, key=lambda ad: ad.submitted or 0)}

    def reconcile(self, question: Question, snapshot: Snapshot, backfill_before: float) -> set[Tracked]:
        """Apply a poll, and return the jobs that are in the queue."""
        present, queued, self._expected = set(), set(), {}
        for ad in sorted(snapshot.ads, key=lambda ad: (ad.submitted or 0, numbers(ad.job))):
            tracked = submissions.of_ad(self.jobs.get(ad.job, []), ad, snapshot.scheduler_address)
            if tracked is None and ad.status and not (ad.status in FINAL and ad.time <= self.pruned_until):
                tracked = self._begin(ad)
            if tracked:
                before = json.encode(tracked)
                events = machine.hear_ad(tracked, ad, snapshot.time, backfill_before)
                if json.encode(tracked) != before:
                    self._record(tracked, events)
                present.add(tracked)
                if ad.via == "queue":
                    queued.add(tracked)
        for tracked in present:
            for impostor in submissions.put_impostors_first(self.jobs[tracked.job.job], tracked):
                self._record(impostor, [])
        self._note_absences(present, question, snapshot)
        self._reconcile_factories(snapshot)
        return queued

    def _note_absences(self, present: set[Tracked], question: Question, snapshot: Snapshot) -> None:
        absent, self._strangers = set(), set()
        for tracked in self.active():
            memory, cluster = tracked.memory, numbers(tracked.job.job)[0]
            if tracked in present:
                if snapshot.owners is not None and tracked.job.owner not in snapshot.owners:
                    self._strangers.add(cluster)
            elif memory.born < snapshot.time and _belongs_to(snapshot, memory):
                if tracked in self._absent_once and cluster in question.search:
                    self._record(tracked, machine.vanish(tracked, snapshot.time))
                else:
                    absent.add(tracked)
        self._absent_once = absent

    def _reconcile_factories(self, snapshot: Snapshot) -> None:
        listed = {factory.cluster for factory in snapshot.factories}
        for factory in snapshot.factories:
            self._hear_factory(factory)
        for cluster, factory in list(self._factories.items()):
            if factory.open and cluster not in listed and factories.is_gone(factory, snapshot):
                abandoned = factory.made < (factory.total or 0)
                self._hear_factory(Factory(cluster=cluster, time=snapshot.time, open=False, abandoned=abandoned))

    def _hear_factory(self, heard: Factory) -> None:
        known = self._factories.get(heard.cluster)
        if known or heard.time > self.pruned_until:
            self._factories[heard.cluster] = self._changes.factories[heard.cluster] = factories.merge(known, heard)

    def _may_speak_for(self, cluster: int, origin: Origin) -> bool:
        known = self._factories.get(cluster)
        return ((known and known.owner) or origin.author) in origin.owners

    def _subject_of(self, seen: Observation, origin: Origin) -> Tracked | None:
        known = self.jobs.get(seen.job, [])
        if origin.owners and known:
            theirs = [tracked for tracked in known if tracked.job.owner in (None, *origin.owners)]
            if not theirs or (known[-1] not in theirs and known[-1].job.status not in FINAL):
                return None
            known = theirs
        if tracked := submissions.of_log_event(known, seen, origin):
            return tracked
        if known and (tracked := submissions.made_again(known, seen, self._factories.get(numbers(seen.job)[0]))):
            return tracked
        if seen.cause is None or seen.time <= self.pruned_until or self._is_parallel_node(seen, origin):
            return None
        labels = {"log": origin.path} | ({"owner": origin.author} if origin.owners and origin.author else {})
        if (ad := self._expected.get(seen.job)) and submissions.was_alive(ad, seen.time):
            labels |= ad.labels or {}
        if origin.owners and labels.get("owner") not in origin.owners:
            return None
        tracked = self._begin(seen)
        tracked.job = replace(tracked.job, **labels)
        return tracked

    def _is_parallel_node(self, seen: Observation, origin: Origin) -> bool:
        """The further nodes of a parallel job get a release of their own in its log, but no submit and no end."""
        first = self.jobs.get(f"{numbers(seen.job)[0]}.0", []) if seen.cause is Cause.RELEASED else []
        return any(tracked.memory.announced and origin.file in tracked.memory.files for tracked in first)

    def _begin(self, seen: Observation) -> Tracked:
        born = seen.submitted or seen.time
        known = self.jobs.setdefault(seen.job, [])
        submission = f"{int(born)}-{len(known)}" if known else str(int(born))
        status, since = JobStatus.UNMATERIALIZED, moment(born)
        job = Job(source=self.source, job=seen.job, submission=submission, status=status, since=since)
        tracked = Tracked(job, Memory(born))
        known.append(tracked)
        known.sort(key=lambda tracked: tracked.memory.born)
        if self._factories:
            cluster, proc = numbers(seen.job)
            if factory := self._factories.get(cluster):
                # A job from after the factory's end is of a new cluster, which has nothing to do with it.
                factory.abandoned &= born <= factory.time
                factory.made = max(factory.made, proc + 1)
                self._changes.factories[cluster] = factory
        return tracked

    def _record(self, tracked: Tracked, events: list[Event]) -> None:
        self._changes.jobs[tracked] = None
        for event in events:
            self._changes.events.append((tracked, event))


def _belongs_to(snapshot: Snapshot, memory: Memory) -> bool:
    """A log can hold another scheduler's jobs, and this one's queue says nothing about those."""
    return bool(memory.polled) or (memory.scheduler_address or "") == snapshot.scheduler_address
