"""The jobs of one source: takes evidence to the right job's state machine, and collects what changed."""

import itertools
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct, field

from monitor.model.ids import ClusterId, split_id
from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.records import Event, Job
from monitor.model.status import FINAL
from monitor.model.times import to_datetime
from monitor.rules.jobs import factories, id_reuse, machine, shortcuts
from monitor.rules.jobs.table import ACTIVE, EVICTION_GRACE, RELEASED, STARTED, SUBMITTED, UNMATERIALIZED
from monitor.rules.jobs.tracked import PendingEviction, TrackedJob, TrackingState


class Changes(Struct):
    # A set that keeps its order.
    jobs: dict[TrackedJob, None] = field(default_factory=dict)
    events: list[tuple[TrackedJob | None, Event]] = field(default_factory=list)
    factories: dict[ClusterId, Factory] = field(default_factory=dict)
    first_seen_in: list[tuple[TrackedJob, str]] = field(default_factory=list)


class SourceJobs:
    """Whoever calls this must `admit` all stored submissions of an id before giving evidence about it."""

    def __init__(self, source: str, factories: Iterable[Factory] = (), pruned_until: float = 0) -> None:
        self.source = source
        self.pruned_until = pruned_until
        self.jobs: dict[str, list[TrackedJob]] = {}
        self.factories = {factory.cluster: factory for factory in factories}
        self._changes = Changes()
        self._evictions: defaultdict[int, deque[tuple[TrackedJob, PendingEviction]]] = defaultdict(deque)
        self._expected: dict[str, Observation] = {}

    def admit(self, stored: Iterable[TrackedJob]) -> None:
        for tracked in sorted(stored, key=lambda tracked: tracked.tracking.first_seen_at):
            self.jobs.setdefault(tracked.job.job, []).append(tracked)
            if eviction := tracked.tracking.eviction:
                self._evictions[eviction.file].append((tracked, eviction))

    def relatives(self, evidence: Iterable[Observation]) -> set[str]:
        """Further ids to admit before this evidence."""
        return {
            _first_of_cluster(seen.job) for seen in evidence if seen.cause is RELEASED and seen.job not in self.jobs
        }

    def forget_ended(self, ids: Iterable[str]) -> None:
        for job in ids:
            known = self.jobs.get(job)
            if known and known[-1].job.status in FINAL and (len(known) == 1 or _have_all_ended(known)):
                del self.jobs[job]

    def forget_oldest(self, keep: int, spare: Container[str]) -> None:
        """Leave about `keep` ids here, and every job with an eviction to settle."""
        oldest = itertools.islice(self.jobs.items(), max(0, len(self.jobs) - keep))
        going = [job for job, known in oldest if job not in spare and not any(each.tracking.eviction for each in known)]
        for job in going:
            del self.jobs[job]

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        return changes

    def active(self) -> Iterator[TrackedJob]:
        return (tracked for known in self.jobs.values() for tracked in known if tracked.job.status in ACTIVE)

    def ended_rows(self) -> set[int]:
        """Of the ended submissions that are held here because their id is in use again."""
        return {
            tracked.row for known in self.jobs.values() for tracked in known if tracked.row and tracked.job.ended_at
        }

    def read(self, evidence: Iterable[Observation | Factory], origin: LogOrigin) -> None:
        evictions, changes, file, owners = self._evictions[origin.file], self._changes, origin.file, origin.owners
        jobs, changed, events = self.jobs, changes.jobs, changes.events
        for seen in evidence:
            while evictions and evictions[0][1].evidence.time + EVICTION_GRACE < seen.time:
                self.settle(*evictions.popleft())
            if not isinstance(seen, Observation):
                seen.log = origin.path
                if not owners or self._may_speak_for(seen.cluster, origin):
                    self.apply_factory(seen)
                continue
            known = jobs.get(seen.job)
            # Most events go on with a job that their file has already told of.
            if (
                known
                and file in (tracked := known[-1]).tracking.files
                and seen.cause is not SUBMITTED
                and (not owners or tracked.job.owner in owners)
            ):
                changed[tracked] = None
                if seen.cause is None:
                    if shortcuts.progress(tracked, seen):
                        continue
                elif seen.cause is STARTED and shortcuts.first_run(tracked, seen, origin, events):
                    continue
            elif not known and seen.cause is SUBMITTED and self._is_plainly_new(seen, origin):
                tracked, event = shortcuts.submit(self.source, seen, origin)
                jobs[seen.job], changed[tracked] = [tracked], None
                events.append((tracked, event))
                changes.first_seen_in.append((tracked, origin.path))
                continue
            elif subject := self._subject_of(seen, origin):
                tracked = subject
                changed[tracked] = None
                if file not in tracked.tracking.files:
                    changes.first_seen_in.append((tracked, origin.path))
            else:
                continue
            before = tracked.tracking.eviction
            for event in machine.apply_log_event(tracked, seen, origin):
                events.append((tracked, event))
            if (eviction := tracked.tracking.eviction) and eviction is not before:
                evictions.append((tracked, eviction))
        if not evictions:
            del self._evictions[file]

    def unsettled(self) -> list[tuple[TrackedJob, PendingEviction]]:
        """Evictions that only the passing of time can settle, because nothing has followed them in their log."""
        waiting = [pair for pairs in self._evictions.values() for pair in pairs if pair[0].tracking.eviction is pair[1]]
        if not waiting:
            self._evictions.clear()
        return waiting

    def settle(self, tracked: TrackedJob, eviction: PendingEviction) -> None:
        if tracked.tracking.eviction is eviction:
            self.record(tracked, machine.confirm_eviction(tracked))

    def expect(self, ads: Iterable[Observation]) -> None:
        """Logs are read before their poll is applied. Their new jobs' first events can have an ad's owner and batch."""
        self._expected |= {ad.job: ad for ad in sorted(ads, key=lambda ad: ad.submitted or 0)}

    def stop_expecting(self, ads: Iterable[Observation]) -> None:
        for ad in ads:
            self._expected.pop(ad.job, None)

    def apply_factory(self, heard: Factory) -> None:
        known = self.factories.get(heard.cluster)
        if known or heard.time > self.pruned_until:
            self.factories[heard.cluster] = self._changes.factories[heard.cluster] = factories.merge(known, heard)

    def _may_speak_for(self, cluster: ClusterId, origin: LogOrigin) -> bool:
        known = self.factories.get(cluster)
        return ((known and known.owner) or origin.author) in origin.owners

    def _is_plainly_new(self, seen: Observation, origin: LogOrigin) -> bool:
        if origin.owners or seen.time <= self.pruned_until or seen.job in self._expected:
            return False
        return not self.factories or split_id(seen.job)[0] not in self.factories

    def _subject_of(self, seen: Observation, origin: LogOrigin) -> TrackedJob | None:
        if known := self.jobs.get(seen.job):
            if origin.owners:
                theirs = [tracked for tracked in known if tracked.job.owner in (None, *origin.owners)]
                if not theirs or (known[-1] not in theirs and known[-1].job.status not in FINAL):
                    return None
                known = theirs
            factory = self.factories.get(split_id(seen.job)[0])
            if tracked := id_reuse.of_log_event(known, seen, origin) or id_reuse.made_again(known, seen, factory):
                return tracked
        if seen.cause is None or seen.time <= self.pruned_until:
            return None
        if seen.cause is RELEASED and self._is_parallel_node(seen, origin):
            return None
        labels = {"log": origin.path}
        if origin.owners and origin.author:
            labels["owner"] = origin.author
        if (ad := self._expected.get(seen.job)) and id_reuse.was_alive(ad, seen.time):
            labels |= ad.labels or {}
        if origin.owners and labels.get("owner") not in origin.owners:
            return None
        tracked = self.begin(seen)
        for name, value in labels.items():
            setattr(tracked.job, name, value)
        return tracked

    def _is_parallel_node(self, seen: Observation, origin: LogOrigin) -> bool:
        """The further nodes of a parallel job get a release of their own in its log, but no submit and no end."""
        first = self.jobs.get(_first_of_cluster(seen.job), [])
        return any(tracked.tracking.announced and origin.file in tracked.tracking.files for tracked in first)

    def begin(self, seen: Observation) -> TrackedJob:
        first_seen_at = seen.submitted or seen.time
        known = self.jobs.setdefault(seen.job, [])
        submission = f"{int(first_seen_at)}-{len(known)}" if known else str(int(first_seen_at))
        job = Job(
            source=self.source,
            job=seen.job,
            submission=submission,
            status=UNMATERIALIZED,
            since=to_datetime(first_seen_at),
        )
        tracked = TrackedJob(job, TrackingState(first_seen_at))
        known.append(tracked)
        if len(known) > 1:
            known.sort(key=lambda tracked: tracked.tracking.first_seen_at)
        if self.factories:
            cluster, proc = split_id(seen.job)
            if factory := self.factories.get(cluster):
                # A job from after the factory's end is of a new cluster, which has nothing to do with it.
                factory.abandoned &= first_seen_at <= factory.time
                factory.made = max(factory.made, proc + 1)
                self._changes.factories[cluster] = factory
        return tracked

    def record(self, tracked: TrackedJob, events: list[Event]) -> None:
        self._changes.jobs[tracked] = None
        for event in events:
            self._changes.events.append((tracked, event))


def _first_of_cluster(job: str) -> str:
    return f"{split_id(job)[0]}.0"


def _have_all_ended(known: list[TrackedJob]) -> bool:
    return all(tracked.job.status in FINAL for tracked in known)
