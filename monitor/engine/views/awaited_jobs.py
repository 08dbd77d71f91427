"""The jobs that a wait is about, kept up to date by listings and by events, without holding their records."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from monitor.engine.views.awaited_reruns import AwaitedReruns, read_with_undecided
from monitor.engine.views.counted_tasks import CountedTasks
from monitor.engine.views.dags import pattern_of
from monitor.engine.views.leftovers import Leftovers
from monitor.engine.views.scope import Scope, read_jobs, read_transitions, submission_key, without_status_and_time
from monitor.model.ids import id_order
from monitor.model.records import Event, Job
from monitor.model.selector import Selector
from monitor.model.status import FINAL, JobStatus
from monitor.rules.verdicts.holds import counts_as_held
from monitor.rules.verdicts.nodes import NodeResults, dag_of, is_dag_job
from monitor.rules.verdicts.outcome import AwaitedState, Outcome, UnmadeJobs, WaitGoal, judge
from monitor.store import pack_queries, queries

# How many of the jobs that made a wait fail are named in its result.
JOBS_NAMED = 20
_KEYS_AT_ONCE = 5000
_NO_LONGER_SELECTED = "it is no longer selected: its id was reused, or its labels changed"


class _Entry(NamedTuple):
    state: AwaitedState
    # The number of the last listing that had the job.
    listing: int


class AwaitedJobs:
    """Holds the state of each awaited job by its `submission_key`, which takes about 120 bytes a job.

    The tasks of whole packs are only counted, where that is enough.
    An id means the submission that was its latest when the wait first saw it. A selector with a status or a time
    chooses its jobs once, at the start, and those are then followed wherever they go. A job's new try takes its place.
    """

    def __init__(self, scope: Scope, goal: WaitGoal, records_changes: bool) -> None:
        self.scope = scope
        self._goal = goal
        self.is_chosen_once = scope.typed.asks_about_state
        # The last event that has been applied. None until the first listing.
        self.seq: int | None = None
        # Whether an event has told of a job that only a listing can place.
        self.needs_listing = False
        self.source_names: set[str] = set()
        self._tasks = CountedTasks(goal, self.is_chosen_once)
        self._entries: dict[str, _Entry] = {}
        # Jobs in the same state share one entry.
        self._shared_entries: dict[_Entry, _Entry] = {}
        self._counts: Counter[AwaitedState] = Counter()
        self._listing = 0
        self._changes: dict[str, tuple[str, bool]] | None = {} if records_changes else None
        # Later submissions of awaited ids, and jobs that reached the goal before any listing had them.
        self._ignored: set[str] = set()
        self._reached_unlisted: set[str] = set()
        self._nodes, self._reruns = NodeResults(), AwaitedReruns()
        # "source/id" of the jobs that have given way to a new try. If one ran a DAG, the new try decides for its nodes.
        self._replaced_names: set[str] = set()
        # The rest is from the last listing. It may have missed both tries of a job that was rerun meanwhile.
        self._may_lack_reruns = False
        self._poll_states = scope.poll_states()
        self._has_node_changed = False
        self._awaited_dags: set[str] = set()
        self._dag_job_keys: list[str] = []
        self._first_in: dict[AwaitedState, Job] = {}
        self._examples: defaultdict[AwaitedState, list[Job]] = defaultdict(list)
        self._unlisted: list[str] = []
        self.leftovers = Leftovers()
        # The DAGs that have an ended node for which no POST script has reported.
        self._dags_of_open_nodes: set[str] = set()
        # For each source, when its newest job was submitted. It is infinite if no poll has seen one of the jobs.
        self.last_submitted: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._entries) + self._tasks.states.total()

    def counts(self) -> Counter[str]:
        """Returns how many of the jobs are in each status."""
        by_status: Counter[str] = Counter()
        for state, count in self._all_counts().items():
            by_status[state.status.value] += count
        return +by_status

    def judge(self, unmade: UnmadeJobs) -> Outcome | None:
        """Returns the outcome as things stand. It can be trusted only straight after a listing."""
        listed = sorted(self._first_in, key=lambda state: self._first_in[state].since)
        counts = self._all_counts()
        in_order = {state: counts[state] for state in [*listed, *counts]}
        unmade = unmade._replace(to_come=unmade.to_come or self._may_lack_reruns)
        return judge(self._goal, in_order, self._awaited_dags, unmade)

    @property
    def has_undecided(self) -> bool:
        """Whether a policy may be about to retry one of the jobs."""
        return any(state.is_undecided for state in self._all_counts())

    def deciding_jobs(self, outcome: Outcome) -> tuple[list[Job], int]:
        """Returns the first few of the jobs that decided an outcome, and how many there are in all."""
        if outcome.is_first_job:
            return [self._first_in[outcome.decided_by[0]]], 1
        jobs = [job for state in outcome.decided_by for job in self._examples[state]]
        jobs.sort(key=lambda job: id_order(job.job))
        return jobs[:JOBS_NAMED], sum(self._all_counts()[state] for state in outcome.decided_by)

    def running_dags(self) -> list[str]:
        """Returns "source/id" of each awaited job that runs a DAG and is running."""
        return [_name(key) for key in self._dag_job_keys if self._entries[key].state.status is JobStatus.RUNNING]

    async def undecided_dag(self) -> str | None:
        """Returns the id of a running DAG that is not awaited, and whose POST script may yet judge an awaited node."""
        if dags := self._dags_of_open_nodes - self._awaited_dags:
            running = Selector(ids=tuple(map(pattern_of, dags)), statuses=(JobStatus.RUNNING,))
            for _, job in (await queries.jobs(self.scope.db, running, None, 1)).jobs:
                return job.job
        return None

    async def statuses_of(self, names: Collection[str]) -> dict[str, JobStatus]:
        """Returns the status of each of these "source/id" that is awaited."""
        if not names:
            return {}
        return {_name(key): entry.state.status async for key, entry in self._each_entry() if _name(key) in names}

    async def records(self, only: Collection[AwaitedState] | None = None) -> AsyncIterator[Job]:
        """Yields the record of each awaited job, or of those in `only` these states."""
        # A job that decided the wait is given as it was then, though it may since have been released.
        named = {submission_key(job): job for jobs in self._examples.values() for job in jobs}
        async for job, _ in self._read_listed(with_status_and_time=False):
            key = submission_key(job)
            entry = self._entries.get(key)
            if entry and (only is None or entry.state in only):
                yield named.get(key, job) if only or self._goal.fail_on_hold else job
        for key in self._unlisted:
            if only is None or self._entries[key].state in only:
                yield self._stand_in(key)
        if self._tasks.states and (tasks := self._tasks.selector(self.scope)):
            statuses = tuple(state.status for state in only or ())
            async for job in read_jobs(self.scope.db, replace(tasks, statuses=statuses)):
                yield job

    def take_changes(self) -> dict[str, tuple[str, bool]]:
        """Returns what a checkpoint needs of the jobs that have changed since the last call."""
        if not self._changes:
            return {}
        changes, self._changes = self._changes, {}
        return changes

    async def restore(self, jobs: Mapping[str, tuple[str, bool]], seq: int | None) -> None:
        """Takes up the jobs of a checkpoint, and the last event that it had applied."""
        self.seq = seq
        for count, (key, (status, has_reached)) in enumerate(jobs.items(), 1):
            self._set(key, AwaitedState(JobStatus(status), has_reached), self._listing)
            if count % _KEYS_AT_ONCE == 0:
                await asyncio.sleep(0)
        self.take_changes()

    def forget_all(self) -> None:
        """Lets the next listing choose the jobs anew."""
        self._entries.clear()
        self._counts.clear()
        self._unlisted.clear()
        self._nodes = NodeResults()

    async def apply_new_events(self) -> None:
        """Applies the transitions that have been stored since the last call."""
        db = self.scope.db
        last_seq = db.last_seq
        await self._take_new_tries()
        if self.seq is not None and (listed := self._tasks.others(self.scope)):
            async for event in read_transitions(db, without_status_and_time(listed), self.seq, last_seq):
                self._apply(event)
        if self.seq != last_seq and any(source.packs.is_in_use for source in self.scope.sources()):
            await self._tasks.count(self.scope)
        self.seq = last_seq
        self.needs_listing |= self.has_undecided and self._reruns.may_have_decided(self.scope)
        if self._goal.fail_on_hold and self._poll_states != self.scope.poll_states():
            # A poll can give a held or a blocked job a worse reason, and that makes no transition.
            waiting = (state for state in +self._counts if state.status in (JobStatus.HELD, JobStatus.BLOCKED))
            self.needs_listing |= any(not state.counts_as_held for state in waiting)

    async def list_again(self) -> None:
        """Reads every selected job from the store. That also finds what makes no event, such as a new batch name."""
        await self.apply_new_events()
        self._listing += 1
        self._shared_entries.clear()
        self.needs_listing, self._poll_states = False, self.scope.poll_states()
        self._may_lack_reruns = False
        self._reruns.begin_listing(self.scope)
        is_closed = self.is_chosen_once and bool(self._entries)
        # A second round is needed only when the first has met a later submission of an awaited id.
        while await self._read_listing(is_closed):
            self._listing += 1
        if self._has_node_changed:
            # A retry or a POST script has a say in the result of jobs that were listed before it.
            self._listing += 1
            await self._read_listing(is_closed)
        await self._drop_leftovers()
        self._reached_unlisted.clear()
        self._counts = +self._counts
        dags = {state.dag for state in self._counts if state.dag}
        self._awaited_dags.update(await self.statuses_of(dags), dags & self._replaced_names)
        await self._tasks.count(self.scope)
        self.source_names |= self._tasks.source_names
        async for task in self._tasks.examples(self.scope, JOBS_NAMED):
            self._note_example(task, self._tasks.state_of(task.status))

    def _all_counts(self) -> Counter[AwaitedState]:
        return self._counts + self._tasks.states

    async def _read_listed(self, *, with_status_and_time: bool) -> AsyncIterator[tuple[Job, bool]]:
        """Yields the selected jobs that are followed one by one, each with whether it is undecided."""
        if selector := self._tasks.others(self.scope):
            selector = selector if with_status_and_time else without_status_and_time(selector)
            async for listed in read_with_undecided(self.scope.db, selector):
                yield listed

    async def _take_new_tries(self) -> bool:
        """Puts each awaited job's new try in its place, as idle until a listing. Returns whether there may be any."""
        if (new_tries := await self._reruns.replacements(self.scope)) is None:
            return False
        self._replaced_names = set(map(_name, new_tries))
        for old in new_tries.keys() & self._entries.keys():
            state, new = self._entries[old].state, old
            while new in new_tries:
                new = new_tries[new]
            self._forget(old)
            known = self._entries[new].state if new in self._entries else AwaitedState(JobStatus.IDLE)
            has_reached = known.has_reached or (state.has_reached and self._goal.until is not None)
            self._set(new, known._replace(has_reached=has_reached), self._listing)
        self._unlisted = [key for key in self._unlisted if key in self._entries]
        self._dag_job_keys = [key for key in self._dag_job_keys if key in self._entries]
        self.needs_listing = True
        return True

    async def _read_listing(self, is_closed: bool) -> bool:
        """Goes through the selected jobs once. Returns whether it took in jobs that it then had to drop."""
        self._first_in, self._examples = {}, defaultdict(list)
        self._awaited_dags, self._dag_job_keys = set(), []
        self.last_submitted, self._has_node_changed = {}, False
        self.leftovers, self._dags_of_open_nodes = Leftovers(), set()
        selector = self.scope.selector
        is_for_batches = selector.batches and not (selector.ids or selector.dags or self.is_chosen_once)
        may_be_reused = bool(selector.ids and self._entries)
        added, listed = [], 0
        async for job, is_undecided in self._read_listed(with_status_and_time=not is_closed):
            key = submission_key(job)
            entry = self._entries.get(key)
            if not entry and (is_closed or key in self._ignored):
                continue
            if not entry and may_be_reused:
                added.append(key)
            had_reached = entry.state.has_reached if entry else key in self._reached_unlisted
            self._has_node_changed |= self._nodes.add(job)
            state = self._state_of(job, had_reached)
            if is_undecided:
                state = state._replace(is_undecided=True, counts_as_held=False)
            self._set(key, state, self._listing)
            self._note_record(job, state)
            if is_for_batches:
                self.leftovers.add(job)
            if is_dag_job(job):
                self._awaited_dags.add(f"{job.source}/{job.log}")
                self._dag_job_keys.append(key)
            listed += 1
        self._may_lack_reruns |= await self._take_new_tries()
        await self._give_up_unlisted(0 if self._may_lack_reruns else listed)
        unlisted_names = set(map(_name, self._unlisted))
        reused = [key for key in added if _name(key) in unlisted_names]
        for key in reused:
            self._ignored.add(key)
            self._forget(key)
        return bool(reused)

    async def _drop_leftovers(self) -> None:
        """Leaves out the jobs that an earlier batch left behind, until the next listing judges them anew."""
        await self.leftovers.find(self.scope)
        for key in self.leftovers.keys:
            self._forget(key)
        self._dag_job_keys = [key for key in self._dag_job_keys if key in self._entries]

    def _forget(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._counts[entry.state] -= 1
        if self._changes:
            self._changes.pop(key, None)

    def _state_of(self, job: Job, had_reached: bool) -> AwaitedState:
        has_reached = self._nodes.succeeded(job) if self._goal.until is None else None
        if has_reached is None:
            has_reached = had_reached or self._goal.is_reached_by(job)
        return AwaitedState(job.status, has_reached, dag_of(job), self._nodes.was_retried(job), counts_as_held(job))

    async def _give_up_unlisted(self, listed: int) -> None:
        """Counts as missing each unended job that the listing lacked, since nothing would ever tell of its end."""
        self._unlisted = []
        if listed < len(self._entries):
            self._unlisted = [key async for key, entry in self._each_entry() if entry.listing != self._listing]
            if self.scope.selector.roles:
                # A job can be seen before it is known to be an allocation.
                for key in await pack_queries.allocations_among(self.scope.db, self._unlisted):
                    self._forget(key)
                self._unlisted = [key for key in self._unlisted if key in self._entries]
        for key in self._unlisted:
            state, listing = self._entries[key]
            if state.status not in FINAL:
                state = state._replace(status=JobStatus.MISSING, counts_as_held=False)
            self._set(key, state := state._replace(is_undecided=False), listing)
            self._note_record(self._stand_in(key), state)

    def _apply(self, event: Event) -> None:
        assert event.to
        key, has_reached = submission_key(event), event.to is self._goal.status
        if entry := self._entries.get(key):
            # A listing can be newer than the event.
            state = entry.state._replace(has_reached=has_reached or entry.state.has_reached)
            if state.status not in FINAL:
                state = state._replace(status=event.to, counts_as_held=counts_as_held(event), is_undecided=False)
            self._set(key, state, entry.listing)
        elif key in self._ignored:
            return
        elif self.scope.typed.ids:
            # This may be a later submission of an awaited id.
            self.needs_listing = True
            if has_reached and self._goal.until:
                self._reached_unlisted.add(key)
        elif not self.is_chosen_once:
            self.needs_listing |= self.leftovers.has_suspects
            self._set(key, AwaitedState(event.to, has_reached, counts_as_held=counts_as_held(event)), self._listing)

    def _set(self, key: str, state: AwaitedState, listing: int) -> None:
        before, entry = self._entries.get(key), _Entry(state, listing)
        self._entries[key] = self._shared_entries.setdefault(entry, entry)
        if before and before.state == state:
            return
        if before:
            self._counts[before.state] -= 1
        self._counts[state] += 1
        if self._changes is not None:
            self._changes[key] = state.status.value, state.has_reached

    def _note_record(self, job: Job, state: AwaitedState) -> None:
        """Takes from a listed job what its state does not hold."""
        self.source_names.add(job.source)
        if job.dag and job.status in FINAL and not job.post_script:
            self._dags_of_open_nodes.add(f"{job.source}/{job.dag}")
        # A job that only its log has told of has no owner.
        submitted = job.submitted_at.timestamp() if job.owner and job.submitted_at else math.inf
        self.last_submitted[job.source] = max(submitted, self.last_submitted.get(job.source, 0))
        self._note_example(job, state)

    def _note_example(self, job: Job, state: AwaitedState) -> None:
        """Keeps the few records that the wait's result may have to name."""
        if self._goal.any and (state not in self._first_in or job.since < self._first_in[state].since):
            self._first_in[state] = job
        if (state.fell_short or state.counts_as_held) and len(self._examples[state]) < JOBS_NAMED:
            self._examples[state].append(job)

    def _stand_in(self, key: str) -> Job:
        """Makes a record for an awaited job that the selector no longer finds."""
        source, job, submission = key.split("/", 2)
        status = self._entries[key].state.status
        reason = None if status in FINAL else _NO_LONGER_SELECTED
        now = datetime.now(UTC).replace(microsecond=0)
        return Job(source=source, job=job, submission=submission, status=status, since=now, reason=reason)

    async def _each_entry(self) -> AsyncIterator[tuple[str, _Entry]]:
        for count, item in enumerate(self._entries.items(), 1):
            yield item
            if count % _KEYS_AT_ONCE == 0:
                await asyncio.sleep(0)


def _name(key: str) -> str:
    """Returns "source/id" from a submission's key."""
    return "/".join(key.split("/", 2)[:2])
