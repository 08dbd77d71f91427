"""A digest: any number of events, counted by batch and cause in bounded memory, to be sent as one message."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from monitor.model.ids import ClusterId, id_parts
from monitor.model.packs import is_allocation
from monitor.model.policies import POLICY_PAUSED
from monitor.model.records import ACTION, ALERT, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP, Event, Job
from monitor.model.status import JobStatus
from monitor.rules.advice.commands import MAX_UNCONFIRMED_JOBS, job_name
from monitor.rules.advice.groups import ProblemGroup, heading_of
from monitor.rules.advice.pack_waits import needs_a_person
from monitor.rules.advice.stderr_lines import fold
from monitor.rules.verdicts.holds import is_passing_hold
from monitor.sinks.delivery.digest_actions import ActionCount
from monitor.store.digest_conditions import AWAITING
from monitor.store.sink_events import Sequel

# Beyond these two limits, events are still counted, but under no batch or under no cause.
MAX_BATCHES = 1000
MAX_CAUSES = 30
# A message names up to this many jobs of one cause.
MAX_NAMED = 5
# What is said in place of "held" of a job whose hold lasts only while its input is sent.
SPOOLING = "spooling"
# What follows a status or an alert to keep allocations apart from jobs and tasks.
OF_ALLOCATIONS = " of allocations"
PROBLEM_STATUSES = (JobStatus.HELD, JobStatus.FAILED, JobStatus.MISSING)
# More than a message has room for.
_MAX_EXAMPLES = 500
# The report on the finished groups of a batch covers no more than this many.
MAX_GROUPS_NAMED = 100
_HELD = JobStatus.HELD
_NO_SEQUEL = Sequel()


@dataclass(slots=True)
class CauseCount:
    """Counts the jobs of one batch that entered the same status, or raised the same alert, with the same problem."""

    first_event: Event
    # When the first of the jobs entered the status.
    earliest: datetime
    group: ProblemGroup = field(default_factory=ProblemGroup)
    count: int = 0
    # How many of the jobs were held, and are not now.
    released: int = 0
    # How many of the jobs of an alert the digest also counts under a status or another alert.
    repeats: int = 0
    # The first few jobs that somebody should look at.
    to_show: list[str] = field(default_factory=list)
    # The first few jobs, and enough of the clusters to tell whether there is only one.
    jobs: list[str] = field(default_factory=list)
    clusters: set[ClusterId] = field(default_factory=set)
    # The first few jobs that a command would mend, in case no command reaches them all.
    example_ids: list[str] = field(default_factory=list)
    # A command for jobs that are too many to name, once the store has shown that it reaches just them.
    selector_command: str | None = None
    # The jobs by their folded line of stderr.
    stderr_lines: Counter[str] = field(default_factory=Counter)

    def add(self, event: Event, is_current: bool, jobs: Sequence[str], clusters: Sequence[ClusterId]) -> None:
        """Counts some jobs. The arguments are those of `Digest.add`."""
        self.count += len(jobs)
        self.earliest = min(self.earliest, event.time)
        self.jobs += jobs[: MAX_NAMED - len(self.jobs)]
        if event.type == ALERT or (is_current and event.to in PROBLEM_STATUSES):
            self.to_show += jobs[: MAX_NAMED - len(self.to_show)]
        if len(self.clusters) < 2:
            self.clusters.update(clusters[:2])
        if event.to is _HELD and not is_current:
            self.released += len(jobs)
        if event.problem and event.to:
            self.group.add(event, is_current=is_current, jobs=jobs, clusters=clusters)
            if is_current and event.problem.advice_command:
                more = jobs[: MAX_UNCONFIRMED_JOBS - len(self.example_ids)]
                self.example_ids += (job_name(event.source, job) for job in more)
        if event.stderr_line:
            line = fold(event.stderr_line)
            if line in self.stderr_lines or len(self.stderr_lines) < MAX_CAUSES:
                self.stderr_lines[line] += len(jobs)


@dataclass
class FinishedGroups:
    """Counts the clusters, the DAGs or the batches that have finished."""

    # Those of the first few.
    names: list[str] = field(default_factory=list)
    count: int = 0
    # How many of the groups did not succeed.
    failures: int = 0
    # The jobs of all the groups, by status.
    job_counts: Counter[str] = field(default_factory=Counter)


class BatchKey(NamedTuple):
    """Identifies a batch. Two owners, or two sources, can each have a batch of the same name."""

    source: str
    # None stands for the owner's jobs that are in no batch.
    name: str | None
    owner: str | None


@dataclass
class BatchDigest:
    """The part of a digest that is about one batch."""

    # The key is a status, an alert or a policy's step, and a problem's heading.
    # None stands for all the headings past `MAX_CAUSES`.
    causes: dict[tuple[str, str | None], CauseCount] = field(default_factory=dict)
    # The key is `ActionCount.key`.
    actions: dict[tuple[str | None, ...], ActionCount] = field(default_factory=dict)
    # Enough of those jobs' clusters to tell whether there is only one.
    action_clusters: set[ClusterId] = field(default_factory=set)
    # The key is the kind of group: "cluster", "dag", "batch" or "pack".
    finished: dict[str, FinishedGroups] = field(default_factory=dict)
    # By the status that they entered. Whatever trouble that means for tasks is told of those, so it is only counted.
    allocations: Counter[str] = field(default_factory=Counter)
    # The packs of its jobs, with None for a job in no pack, but only enough to tell whether there is just one.
    packs: set[str | None] = field(default_factory=set)
    # Where an earlier batch of its name has finished: the time from which on the jobs are its own.
    since: datetime | None = None
    # If its report was to be attached and is not, the command that makes it.
    report_command: str | None = None


@dataclass
class Outage:
    """Says how often a source went down, the latest reason, and whether it is up again."""

    reason: str | None = None
    count: int = 0
    is_over: bool = False


class Digest:
    """Counts events by batch and cause. `digest_text` turns the counts into a message."""

    def __init__(self) -> None:
        # The key None stands for all the batches past `MAX_BATCHES`.
        self.batches: dict[BatchKey | None, BatchDigest] = {}
        # The key is the name of the source.
        self.outages: dict[str, Outage] = {}
        # For each policy that has paused itself, why.
        self.paused_policies: dict[str, str] = {}
        # The jobs that `example_names` gives, as far as they have been looked up.
        self.examples: dict[tuple[str, str], Job] = {}
        # The HTML pages to attach, by the name of the file.
        self.reports: dict[str, bytes] = {}
        self.last_event_id = ""

    @classmethod
    def of(cls, events: Iterable[Event]) -> Self:
        """Counts these events, taking each job to be still in the status that its event gives."""
        digest = cls()
        for event in events:
            digest.add(event, is_current=True)
        return digest

    def add(
        self,
        event: Event,
        is_current: bool,
        jobs: Sequence[str] = (),
        clusters: Sequence[ClusterId] = (),
        sequel: Sequel = _NO_SEQUEL,
    ) -> None:
        """Counts an event. It `is_current` if its job is still in the status that it gives.

        It can stand for the like events of many jobs, if it is the earliest. Then give their ids and their clusters.
        """
        self.last_event_id = event.id
        if event.type == GROUP_FINISHED:
            self._add_finished_group(event)
        elif event.type in (SOURCE_DOWN, SOURCE_UP):
            self._add_outage(event)
        elif event.alert == POLICY_PAUSED:
            self.paused_policies[str(event.policy)] = event.reason or ""
        elif event.type == ACTION:
            self._add_action(event, jobs, clusters, sequel)
        else:
            self._add_jobs(event, is_current, jobs, clusters, sequel)

    def example_names(self) -> list[tuple[str, str]]:
        """Returns the source and the id of the jobs whose host and run time the message can give."""
        causes = (counted for batch in self.batches.values() for counted in batch.causes.values())
        names = ((counted.first_event.source, job) for counted in causes for job in counted.to_show)
        return list(itertools.islice(names, _MAX_EXAMPLES))

    def _add_action(self, event: Event, jobs: Sequence[str], clusters: Sequence[ClusterId], sequel: Sequel) -> None:
        batch = self._batch(event, event.batch)
        if len(batch.packs) < 2:
            batch.packs.add(event.pack)
        if len(batch.action_clusters) < 2:
            batch.action_clusters.update(
                clusters[:2] if event.job and clusters else [id_parts(str(event.job or event.name))[0]]
            )
        # The event about a factory's unmade jobs says how many they are.
        count = sum(event.counts.values()) if event.counts else len(jobs) or 1
        counted = batch.actions.setdefault(ActionCount.key(event), ActionCount(event))
        counted.add(event, count, sequel.outcome, sequel.is_repeat)

    def _add_jobs(
        self, event: Event, is_current: bool, jobs: Sequence[str], clusters: Sequence[ClusterId], sequel: Sequel
    ) -> None:
        batch = self._batch(event, event.batch)
        if len(batch.packs) < 2:
            batch.packs.add(event.pack)
        if event.to and is_allocation(event) and not needs_a_person(event):
            batch.allocations[event.to] += len(jobs) or 1
        else:
            job = str(event.job)
            counted = self._cause_count(event, sequel.policy_step)
            # What a policy deals with needs no advice.
            counted.add(event, is_current and not sequel.policy_step, jobs or [job], clusters or [id_parts(job)[0]])
            counted.repeats += len(jobs) * sequel.is_repeat
            if sequel.policy_step == AWAITING:
                # The policy may yet pass it over.
                counted.to_show += jobs[: MAX_NAMED - len(counted.to_show)]

    def _add_outage(self, event: Event) -> None:
        outage = self.outages.setdefault(event.source, Outage())
        outage.is_over = event.type == SOURCE_UP
        if not outage.is_over:
            outage.count += 1
        outage.reason = event.reason or outage.reason

    def _add_finished_group(self, event: Event) -> None:
        batch = self._batch(event, event.name if event.kind == "batch" else event.batch)
        groups = batch.finished.setdefault(event.kind or "group", FinishedGroups())
        if len(groups.names) < MAX_GROUPS_NAMED:
            groups.names.append(str(event.name))
        groups.count += 1
        if not event.success:
            groups.failures += 1
        groups.job_counts.update(event.counts or {})

    def _batch(self, event: Event, name: str | None) -> BatchDigest:
        """Returns the counts of the batch with this name and the event's source and owner, which may be new."""
        key = BatchKey(event.source, name, event.owner)
        has_room = key in self.batches or len(self.batches) < MAX_BATCHES
        return self.batches.get(key) or self.batches.setdefault(key if has_room else None, BatchDigest())

    def _cause_count(self, event: Event, policy_step: str | None) -> CauseCount:
        """Returns the count that a job's event belongs to, which may be new."""
        causes = self._batch(event, event.batch).causes
        key: tuple[str, str | None]
        if event.type == ALERT:
            key = event.alert or "unknown", ""
        elif policy_step:
            key = policy_step, heading_of(event)
        elif event.to is _HELD and is_passing_hold(event):
            key = SPOOLING, ""
        else:
            key = event.to or "unknown", heading_of(event)
        if is_allocation(event):
            key = f"{key[0]}{OF_ALLOCATIONS}", key[1]
        if key not in causes and len(causes) >= MAX_CAUSES:
            key = key[0], None
        return causes.get(key) or causes.setdefault(key, CauseCount(event, event.time))
