"""The jobs of one source that are in memory: takes each log event to its job, and collects what changed."""

import itertools
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct, field

from monitor.model.ids import ClusterId, first_of_cluster, split_id
from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.status import FINAL, JobStatus
from monitor.rules.advice.diagnosis import diagnose
from monitor.rules.advice.problem_table import ProblemTable
from monitor.rules.jobs import factories, id_reuse
from monitor.rules.jobs.dags import DAG_JOB_LOG, NODES_LOG, DagRuns
from monitor.rules.jobs.machine import apply_log_event, confirm_eviction
from monitor.rules.jobs.table import ACTIVE, EVICTION_GRACE, IDLE, RELEASED, SUBMITTED
from monitor.rules.jobs.tracked import PendingEviction, TrackedJob, Transition

EvictedJob = tuple[TrackedJob, PendingEviction]

# In any other status a job has a problem only after a failed start or a POST script, or on the word of an ad.
_TROUBLED = frozenset({JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED, JobStatus.BLOCKED})
NO_PROBLEM_TABLE = ProblemTable()
_MAX_IDS_WITHOUT_STATUS = 1000


class Changes(Struct):
    """What must be stored: the jobs and factories that have changed, and the transitions in their order."""

    # A set that keeps its order.
    jobs: dict[TrackedJob, None] = field(default_factory=dict)
    transitions: list[Transition] = field(default_factory=list)
    factories: dict[ClusterId, Factory] = field(default_factory=dict)


class SourceJobs:
    """One source's jobs and factories. Before it is given evidence, it must have the stored jobs of `ids_needed`."""

    def __init__(
        self,
        source: str,
        factories: Iterable[Factory] = (),
        pruned_until: float = 0,
        problems: ProblemTable = NO_PROBLEM_TABLE,
    ) -> None:
        self.source, self._problems = source, problems
        # Jobs up to this time may have been pruned, so evidence from before it makes no new job.
        self.pruned_until = pruned_until
        # Each id's submissions, oldest first.
        self.jobs: dict[str, list[TrackedJob]] = {}
        self.factories = {factory.cluster: factory for factory in factories}
        self.changes = Changes()
        # By log file, oldest first.
        self._evictions: defaultdict[int, deque[EvictedJob]] = defaultdict(deque)
        self._expected_ads: dict[str, Observation] = {}
        # Some of the ids that have had log events, but none that gives a status, and so are no jobs yet.
        self.ids_without_status: set[str] = set()
        self.dags = DagRuns()

    def ids_needed(self, evidence: Iterable[Observation | Factory]) -> set[str]:
        """Returns the ids whose stored submissions the rules must have before they apply this evidence."""
        ids = set()
        for seen in evidence:
            if type(seen) is Observation:
                ids.add(seen.job)
                if seen.cause is RELEASED and seen.job not in self.jobs:
                    ids.add(first_of_cluster(seen.job))
        return ids

    def add_stored(self, stored: Iterable[TrackedJob]) -> None:
        """Takes jobs that were loaded from the store. An id's submissions must all come in one call."""
        for job in sorted(stored, key=id_reuse.by_age):
            self.jobs.setdefault(job.id, []).append(job)
            if job.eviction:
                self._evictions[job.eviction.file].append((job, job.eviction))
            if job.log and job.log.endswith(DAG_JOB_LOG):
                self.dags.add(job.log, job)

    def forget_ended(self, ids: Iterable[str]) -> None:
        """Drops from memory those of these ids whose submissions have all ended."""
        for id in ids:
            known = self.jobs.get(id)
            if known and known[-1].status in FINAL and (len(known) == 1 or _have_all_ended(known)):
                del self.jobs[id]

    def forget_oldest(self, keep: int, spare: Container[str]) -> None:
        """Drops from memory all but about `keep` ids. Those in `spare`, and those with a pending eviction, stay."""
        oldest = itertools.islice(self.jobs.items(), max(0, len(self.jobs) - keep))
        for id in [id for id, known in oldest if id not in spare and not _has_pending_eviction(known)]:
            del self.jobs[id]

    def take_changes(self) -> Changes:
        """Returns what has changed since the last call."""
        changes, self.changes = self.changes, Changes()
        return changes

    def active(self) -> Iterator[TrackedJob]:
        """Yields the jobs that the scheduler should have in its queue."""
        return (job for known in self.jobs.values() for job in known if job.status in ACTIVE)

    def ended_rows(self) -> set[int]:
        """Returns the store's rows of the ended submissions that are in memory because their id is in use again."""
        return {job.row for known in self.jobs.values() for job in known if job.row and job.ended_at}

    def apply_log_events(self, evidence: Iterable[Observation | Factory], origin: LogOrigin) -> None:
        """Applies the next events of one log, each to the job or factory that it is about."""
        file, owners = origin.file, origin.owners
        evictions, jobs = self._evictions[file], self.jobs
        changed, transitions = self.changes.jobs, self.changes.transitions
        is_of_a_dag = origin.path.endswith((NODES_LOG, DAG_JOB_LOG))
        for seen in evidence:
            while evictions and evictions[0][1].evidence.time + EVICTION_GRACE < seen.time:
                self.confirm_eviction(*evictions.popleft())
            if type(seen) is not Observation:
                assert isinstance(seen, Factory)
                self._apply_logged_factory(seen, origin)
                continue
            known = jobs.get(seen.job)
            job = known[-1] if known else None
            # An event is about the latest submission if its file has told of that one, and may speak for its owner.
            if job is None or file not in job.files or seen.cause is SUBMITTED or (owners and job.owner not in owners):
                job = self._subject_of(seen, origin, known) if known else self._job_begun_by(seen, origin)
                if job is None:
                    continue
                if is_of_a_dag:
                    self._note_part_of_dag(job, origin.path)
            changed[job] = None
            eviction, transitions_before = job.eviction, len(transitions)
            apply_log_event(job, seen, origin, transitions)
            if job.status in _TROUBLED or job.problem or job.failed_start_count or job.post_script:
                self.update_problem(job, transitions_before)
            if job.eviction is not eviction and job.eviction:
                evictions.append((job, job.eviction))
        if not evictions:
            del self._evictions[file]
        if origin.path.endswith(DAG_JOB_LOG):
            everyone = itertools.chain.from_iterable(jobs.values())
            changed |= dict.fromkeys(self.dags.place_earlier_nodes(origin.path, everyone))

    def pending_evictions(self) -> list[EvictedJob]:
        """Returns the evictions that only the passing of time can confirm, as nothing follows them in their log."""
        queued = itertools.chain.from_iterable(self._evictions.values())
        pending = [(job, eviction) for job, eviction in queued if job.eviction is eviction]
        if not pending:
            self._evictions.clear()
        return pending

    def confirm_eviction(self, job: TrackedJob, eviction: PendingEviction) -> None:
        """Makes the job idle, if this eviction is still pending."""
        if job.eviction is eviction:
            self.changes.jobs[job] = None
            confirm_eviction(job, self.changes.transitions)
            self.update_problem(job, len(self.changes.transitions))

    def update_problem(self, job: TrackedJob, transitions_before: int) -> None:
        """Diagnoses a job after some evidence. There were `transitions_before` transitions until that was applied."""
        job.problem, transitions = diagnose(job, self._problems), self.changes.transitions
        # A return to the queue can be reported only with the next start, when its problem is already over.
        if len(transitions) > transitions_before and job.status is not IDLE:
            transitions[-1].problem = job.problem

    def expect(self, ads: Iterable[Observation]) -> None:
        """Keeps a poll's ads while the logs are read, so that a new job's first events have its owner and batch."""
        self._expected_ads |= {ad.job: ad for ad in sorted(ads, key=lambda ad: ad.submitted or 0)}
        for ad in self._expected_ads.values():
            # The logs may have the job's end, and only its ad says whether that is a success.
            if ad.success_exit_code is not None and ad.job in self.jobs:
                job = self.jobs[ad.job][-1]
                if job.status not in FINAL and id_reuse.was_alive(ad, job.first_seen_at):
                    job.success_exit_code = ad.success_exit_code

    def stop_expecting(self, ads: Iterable[Observation]) -> None:
        """Undoes `expect` for these ads."""
        for ad in ads:
            self._expected_ads.pop(ad.job, None)

    def apply_factory(self, seen: Factory) -> None:
        """Adds what a log or a poll says of a factory."""
        known = self.factories.get(seen.cluster)
        if known or seen.time > self.pruned_until:
            self.factories[seen.cluster] = self.changes.factories[seen.cluster] = factories.merge(known, seen)

    def add_submission(self, seen: Observation) -> TrackedJob:
        """Makes a new job, with no status yet, for evidence that is about none of its id's known submissions."""
        first_seen_at = seen.submitted or seen.time
        job = TrackedJob.new(self.source, seen.job, str(int(first_seen_at)), first_seen_at)
        if known := self.jobs.get(seen.job):
            job.submission += f"-{len(known)}"
            job.shares_id = known[0].shares_id = True
            self.changes.jobs[known[0]] = None
            id_reuse.add_in_order(known, job)
        else:
            self.jobs[seen.job] = [job]
            if self.ids_without_status:
                self.ids_without_status.discard(seen.job)
        if self.factories:
            cluster, index = split_id(seen.job)
            if factory := self.factories.get(cluster):
                # A job from after the factory's end is of a new cluster, which has nothing to do with it.
                factory.abandoned &= first_seen_at <= factory.time
                factory.made = max(factory.made, index + 1)
                self.changes.factories[cluster] = factory
        return job

    def _note_part_of_dag(self, job: TrackedJob, log: str) -> None:
        """Takes a job that has its first event in the log of a DAG's nodes, or in that of the DAG's own job."""
        if log.endswith(NODES_LOG):
            self.dags.place(job, log)
            return
        # The job of a sub-DAG is also a node, and may have been met first in the outer DAG's log.
        job.log = log
        self.dags.add(log, job)

    def _apply_logged_factory(self, seen: Factory, origin: LogOrigin) -> None:
        seen.log = origin.path
        known = self.factories.get(seen.cluster)
        if not origin.owners or ((known and known.owner) or origin.author) in origin.owners:
            self.apply_factory(seen)

    def _subject_of(self, seen: Observation, origin: LogOrigin, known: list[TrackedJob]) -> TrackedJob | None:
        """Returns the job that a log event with a known id is about, which may be new. None means to ignore it."""
        candidates = id_reuse.near(known, seen.time)
        if origin.owners:
            candidates = [job for job in candidates if job.owner in (None, *origin.owners)]
            if not candidates or (known[-1] not in candidates and known[-1].status not in FINAL):
                return None
        return (
            id_reuse.subject_of_log_event(candidates, seen, origin)
            or id_reuse.made_again(candidates, seen, self.factories.get(split_id(seen.job)[0]))
            or self._job_begun_by(seen, origin)
        )

    def _job_begun_by(self, seen: Observation, origin: LogOrigin) -> TrackedJob | None:
        """Makes the job that a log event is the first evidence of. Returns None if the event may not make one."""
        if seen.cause is None and len(self.ids_without_status) < _MAX_IDS_WITHOUT_STATUS:
            self.ids_without_status.add(seen.job)
        if seen.cause is None or seen.time <= self.pruned_until:
            return None
        if seen.cause is RELEASED and self._is_parallel_node(seen, origin):
            return None
        owner = origin.author if origin.owners else None
        ad = self._expected_ads.get(seen.job)
        labels = ad.labels if ad and id_reuse.was_alive(ad, seen.time) else None
        if origin.owners and (labels or {}).get("owner", owner) not in origin.owners:
            return None
        job = self.add_submission(seen)
        job.log, job.owner = origin.path, owner
        if ad and labels:
            job.success_exit_code = ad.success_exit_code
            for name, value in labels.items():
                setattr(job, name, value)
        elif self.factories and (factory := self.factories.get(split_id(seen.job)[0])):
            factories.label_job(factory, job)
        return job

    def _is_parallel_node(self, seen: Observation, origin: LogOrigin) -> bool:
        # The further nodes of a parallel job get a release of their own in its log, but no submit and no end.
        first = self.jobs.get(first_of_cluster(seen.job), [])
        return any(job.submit_seconds and origin.file in job.files for job in first)


def _have_all_ended(submissions: list[TrackedJob]) -> bool:
    return all(job.status in FINAL for job in submissions)


def _has_pending_eviction(submissions: list[TrackedJob]) -> bool:
    return any(job.eviction for job in submissions)
