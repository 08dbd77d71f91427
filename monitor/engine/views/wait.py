"""The wait view: follows events until a wait looks over, and then makes sure that it is."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.views.awaited_jobs import JOBS_NAMED, AwaitedJobs
from monitor.engine.views.dags import NodeHolds
from monitor.engine.views.packs import WaitingPacks, awaits_post_run, waiting_packs
from monitor.engine.views.scope import Scope, without_status_and_time
from monitor.engine.views.wait_polls import WaitPolls
from monitor.model.errors import NoMatch, UsageError
from monitor.model.pacing import Pace
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Selector
from monitor.model.staleness import unreadable_logs_warning
from monitor.model.status import FINAL, JobStatus
from monitor.model.waits import WaitCheckpoint, WaitResult, WaitUpdate
from monitor.rules.verdicts.outcome import Outcome, UnmadeJobs, WaitGoal
from monitor.schedulers.registry import is_job_id
from monitor.store import queries

# How often a wait checks for what makes no event: a poll, a factory's end, a held node, a store that is stalled.
RECHECK_SECONDS = 0.5
_EVENTS_PACE = Pace(4, shortest=0.02, longest=2)
_LISTING_PACE = Pace(10)
_RECORDS_PER_UPDATE = 200
# A look for logs that can't be read goes through every log.
_LOG_CHECK_SECONDS = 5


class Wait:
    """One wait for the selected jobs. It passes its progress and its warnings to `send` as it goes."""

    def __init__(
        self,
        scope: Scope,
        goal: WaitGoal,
        send: Callable[[WaitUpdate], Awaitable[None]],
        *,
        sends_checkpoints: bool = False,
    ) -> None:
        self._goal = goal
        self._send = send
        self._sends_checkpoints = sends_checkpoints
        self._jobs = AwaitedJobs(scope, goal, records_changes=sends_checkpoints)
        self._polls = WaitPolls(self._jobs, goal)
        self._node_holds = NodeHolds(scope)
        # With `fail_on_hold`: the nodes of awaited DAGs that are held, or else the allocations of awaited tasks.
        # Failing those, the missing allocations that all the awaited jobs wait for.
        self._held_nodes: list[Job] = []
        self._packs = WaitingPacks([], [])
        self._sent_allocations: Counter[str] = Counter()
        self._outcome: Outcome | None = None
        names_only_jobs = scope.typed.ids and all(pattern.proc is not None for pattern in scope.typed.ids)
        self._may_grow = not (self._jobs.is_chosen_once or names_only_jobs)
        # The selector as it was typed, for messages.
        self._asked = str(scope.typed)
        # The ids that no job has had so far. None until they have been looked up.
        self._unmatched: list[IdPattern] | None = None
        self._unmade = UnmadeJobs()
        self._unmade_count = 0
        self._has_followed = False
        self._next_listing = 0.0
        self._next_log_check = 0.0
        self._warnings: dict[str, str] = {}
        self._sent_counts: Counter[str] | None = None

    @property
    def _scope(self) -> Scope:
        return self._jobs.scope

    async def resume(self, checkpoint: WaitCheckpoint) -> None:
        """Makes this the continuation of an earlier wait with the same selector and goal."""
        statuses = set(JobStatus)
        for key, (status, _) in checkpoint.jobs.items():
            if key.count("/") < 2 or status not in statuses:
                raise UsageError(f'The checkpoint\'s entry for "{key[:80]}" is not one that a wait has sent.')
        ids = tuple(IdPattern.parse(text, is_job_id) for text in checkpoint.ids)
        dags = tuple(IdPattern.parse(text, is_job_id) for text in checkpoint.dags)
        self._select(replace(self._scope.typed, ids=ids, dags=dags))
        self._unmatched = [] if checkpoint.are_ids_matched else None
        self._has_followed = True
        db = self._scope.db
        is_same_store = checkpoint.store_id == db.store_id and checkpoint.seq <= db.last_seq
        await self._jobs.restore(checkpoint.jobs, checkpoint.seq if is_same_store else None)

    async def run(
        self, seconds: float | None, *, grace: float | None = None, may_force_poll: bool = True
    ) -> WaitResult:
        """Waits for up to `seconds`, and `grace` more to confirm an outcome. Raises NoMatch for an unknown id."""
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        grace = self._polls.seconds_to_confirm() if grace is None else grace
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(None if deadline is None else deadline + grace):
                self._outcome = await self._decide(deadline, may_force_poll)
        return await self._result()

    async def send_records(self) -> None:
        """After `run`, sends the records of all the awaited jobs, or of those that ended a wait for any."""
        page = []
        async for job in self._records():
            page.append(self._scope.as_shown(job))
            if len(page) == _RECORDS_PER_UPDATE:
                await self._send(WaitUpdate(jobs=page))
                page = []
        await self._send(WaitUpdate(jobs=page))

    async def _records(self) -> AsyncIterator[Job]:
        outcome = self._outcome if self._goal.any else None
        if outcome and outcome.is_first_job:
            yield self._jobs.deciding_jobs(outcome)[0][0]
        else:
            async for job in self._jobs.records(outcome.decided_by if outcome else None):
                yield job
        for job in self._held_nodes:
            yield job

    async def _decide(self, deadline: float | None, may_force_poll: bool) -> Outcome:
        is_fresh = await self._polls.catch_up(may_force_poll=may_force_poll, is_resumed=self._has_followed)
        while True:
            poll_states, dag_sizes = self._scope.poll_states(), await self._dag_sizes()
            unknown, outcome = await self._list_and_judge()
            outages = self._outages()
            await self._warn_of_unreadable_logs()
            if not unknown and not outcome:
                if may_force_poll and not (is_fresh or self._has_followed):
                    self._polls.request_if_useful()
                self._has_followed = True
                await self._send_progress()
                async with asyncio.timeout_at(deadline):
                    await self._follow(poll_states, dag_sizes)
                is_fresh = False
            elif not is_fresh and (unknown or (outcome and self._needs_poll(outcome))):
                if not self._has_followed:
                    # An id means the submission that is its latest after this poll.
                    self._jobs.forget_all()
                await self._scope.refresh(may_force_poll=may_force_poll or self._has_followed)
                is_fresh = True
            elif self._could_change(unknown, outcome) and (awaited := self._outages(only_polled=True)):
                await self._warn(awaited, "Waiting for it to be back.")
                if self._jobs.is_chosen_once:
                    self._jobs.forget_all()
                async with asyncio.timeout_at(deadline):
                    await self._wait_for_next_poll()
            elif outcome and not unknown:
                await self._warn(outages, "This outcome is from what was known without it.")
                return outcome
            else:
                raise NoMatch(f"{unknown} {' '.join(outages.values()) or '`jobtrail status` shows what is followed.'}")

    def _needs_poll(self, outcome: Outcome) -> bool:
        """Returns whether a poll could overturn an outcome. A change that the wait has itself seen is recent enough."""
        may_be_stale = not self._has_followed and self._polls.could_change_a_status(outcome)
        return may_be_stale or (self._may_grow and self._polls.could_add_jobs())

    async def _list_and_judge(self) -> tuple[str | None, Outcome | None]:
        """Returns a sentence on what was asked for and is not there, if anything, and the outcome, if there is one."""
        began = time.monotonic()
        # Before the jobs, as a factory can make its last job in between.
        await self._match_ids()
        self._unmade = await self._read_unmade()
        await self._jobs.list_again()
        self._next_listing = time.monotonic() + _LISTING_PACE.pause_after(time.monotonic() - began)
        outcome = self._jobs.judge(self._unmade)
        await self._check_packs()
        self._held_nodes = [] if outcome else await self._find_held_nodes() or self._allocations_in_the_way()
        return self._unknown(), Outcome(False) if self._held_nodes else outcome

    def _allocations_in_the_way(self) -> list[Job]:
        return (self._packs.held if self._goal.fail_on_hold else []) or list(self._packs.missing)

    async def _check_packs(self) -> None:
        self._packs = await waiting_packs(self._scope.db, self._scope.selector)

    def _has_packs(self) -> bool:
        return any(source.packs.is_in_use for source in self._scope.sources())

    async def _match_ids(self) -> None:
        """Ties each id to the source that has it, so that the same id on another source can't join the wait later."""
        if self._unmatched is None or self._unmatched:
            scope = self._scope
            tied, self._unmatched = await selectors.tie_ids_to_sources(scope.db, scope.all_sources, scope.typed)
            self._select(tied)

    def _select(self, typed: Selector) -> None:
        old = self._scope
        self._jobs.scope = Scope(
            old.db, old.all_sources, typed, is_own_user=old.is_own_user, is_standalone=old.is_standalone
        )

    async def _read_unmade(self) -> UnmadeJobs:
        db, selector = self._scope.db, self._scope.selector
        to_come = abandoned = False
        if self._may_grow:
            summary = await queries.summary(db, selector)
            to_come, abandoned = summary.open_factories > 0, summary.abandoned_factories > 0
            self._unmade_count = summary.counts.get(JobStatus.UNMATERIALIZED, 0)
            if not (to_come or self._unmatched or self._goal.until) and self._has_packs():
                # The next step of a script may need what that command does.
                to_come = await awaits_post_run(db, selector)
        # A job that is named by its id may be one that its cluster's factory has yet to make.
        absent = tuple(pattern for pattern in self._unmatched or () if pattern.proc is not None)
        if absent and not (to_come or self._jobs.is_chosen_once):
            absent = selectors.resolve(Selector(ids=absent), self._scope.all_sources).ids
            clusters = Selector(ids=tuple(pattern.whole_cluster() for pattern in absent), sources=selector.sources)
            to_come = (await queries.summary(db, clusters)).open_factories > 0
        return UnmadeJobs(to_come, abandoned)

    async def _dag_sizes(self) -> dict[str | None, int]:
        """Counts the selected jobs by DAG. That shows, without a listing, whether a poll has changed their labels."""
        summary = await queries.summary(self._scope.db, without_status_and_time(self._scope.selector), "dag")
        return {group.name: group.total for group in summary.groups or []}

    def _unknown(self) -> str | None:
        if not len(self._jobs) and self._unmade == UnmadeJobs():
            return f"No job matches {self._asked}." if self._asked else "There are no jobs."
        # One id that never existed must not pass because the others succeeded.
        for pattern in self._unmatched or ():
            if pattern.proc is None or not self._unmade.to_come:
                return f"No job matches {pattern}."
        return None

    def _outages(self, only_polled: bool = False) -> dict[str, str]:
        """Returns a sentence for each source that is down, and for the store while it can't be written.

        `only_polled` leaves out a source that no poll has ever reached, as it may have no scheduler to come back.
        """
        down = [source.health() for source in self._scope.sources() if source.is_down]
        outages = {
            f"source {health.name}": f"{health.name} is down: {health.reason}"
            for health in down
            if health.last_poll or not only_polled
        }
        return outages | self._store_outage()

    def _store_outage(self) -> dict[str, str]:
        error = self._scope.db.error
        return {"store": f"The daemon's store is stalled: {error}"} if error else {}

    def _could_change(self, unknown: str | None, outcome: Outcome | None) -> bool:
        """Returns whether jobs that the daemon has yet to hear of could change the answer."""
        if self._jobs.is_chosen_once and self._has_followed:
            return False
        typed = self._scope.typed
        is_open_ended = not (typed.ids or typed.dags or typed.logs or self._goal.any)
        return bool(unknown or (is_open_ended and outcome and outcome.success))

    async def _follow(self, poll_states: list[tuple[int, bool]], dag_sizes: dict[str | None, int]) -> None:
        """Returns when the wait looks over, or when its jobs must be listed again."""
        next_check = 0.0
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_SECONDS):
                    await self._scope.db.wait_for_events(self._jobs.seq or 0)
            began = time.monotonic()
            await self._jobs.apply_new_events()
            await self._send_progress()
            may_list = began >= self._next_listing
            # Each node that ends makes a wait for any job look over, until a listing shows that it is a node.
            # So does each hold that a policy is about to release.
            if self._jobs.judge(self._unmade) and (may_list or not (self._goal.any or self._jobs.has_undecided)):
                return
            if may_list and self._jobs.needs_listing:
                return
            if began >= next_check:
                next_check = began + RECHECK_SECONDS
                if self._unmade.to_come and await self._read_unmade() != self._unmade:
                    return
                if may_list and poll_states != self._scope.poll_states():
                    poll_states = self._scope.poll_states()
                    if await self._dag_sizes() != dag_sizes:
                        return
                if self._has_packs():
                    await self._check_packs()
                if self._allocations_in_the_way() or (self._goal.fail_on_hold and await self._has_new_held_node()):
                    return
            await asyncio.sleep(_EVENTS_PACE.pause_after(time.monotonic() - began))

    async def _wait_for_next_poll(self) -> None:
        """Returns when a source has tried another poll, or the store works again and the sources have caught up."""
        scope = self._scope
        if scope.db.error:
            while scope.db.error:
                await asyncio.sleep(RECHECK_SECONDS)
            await scope.refresh()
            return
        before = scope.poll_states()
        while scope.poll_states() == before or time.monotonic() < self._next_listing:
            await asyncio.sleep(RECHECK_SECONDS)
        # A source that has just been reloaded is neither down nor up to date.
        if not any(source.is_down for source in scope.sources()):
            await scope.refresh()

    async def _has_new_held_node(self) -> bool:
        await self._node_holds.poll_for_first_nodes(self._jobs.running_dags())
        return await self._node_holds.check_new_holds() and bool(await self._find_held_nodes())

    async def _find_held_nodes(self) -> list[Job]:
        """Returns the held nodes of the awaited DAGs that have not ended, and of their sub-DAGs at any depth."""
        if not self._goal.fail_on_hold:
            return []
        ancestries = await self._node_holds.dags_with_holds()
        statuses = await self._jobs.statuses_of({name for ancestry in ancestries.values() for name in ancestry})
        unended = {name for name, status in statuses.items() if status not in FINAL}
        dags = [dag for dag, ancestry in ancestries.items() if unended.intersection(ancestry)]
        return await self._node_holds.held_nodes(dags)

    async def _send_progress(self) -> None:
        await self._warn(self._store_outage(), "The wait goes on.")
        if time.monotonic() >= self._next_log_check:
            await self._warn_of_unreadable_logs()
        counts = self._jobs.counts() + Counter({JobStatus.UNMATERIALIZED.value: self._unmade_count})
        allocations: Counter[str] = Counter()
        for pack in self._packs.progress:
            allocations.update(pack.allocations)
            if pack.obstacles and not (self._goal.fail_on_hold and self._packs.held):
                await self._warn({f"pack {pack.pack}": f"{pack.pack}: {pack.obstacles[0]}"})
            else:
                self._warnings.pop(f"pack {pack.pack}", None)
        changes = self._jobs.take_changes()
        if changes or counts != self._sent_counts or allocations != self._sent_allocations:
            self._sent_counts, self._sent_allocations = counts, allocations
            checkpoint = self._checkpoint(changes) if self._sends_checkpoints else None
            await self._send(
                WaitUpdate(counts=dict(counts), allocations=dict(allocations) or None, checkpoint=checkpoint)
            )

    async def _warn_of_unreadable_logs(self) -> None:
        self._next_log_check = time.monotonic() + _LOG_CHECK_SECONDS
        for source in self._scope.sources():
            if warning := unreadable_logs_warning(source.health()):
                await self._warn({f"logs of {source.name}": warning})

    def _checkpoint(self, changes: dict[str, tuple[str, bool]]) -> WaitCheckpoint:
        return WaitCheckpoint(
            store_id=self._scope.db.store_id,
            seq=self._jobs.seq or 0,
            ids=list(map(str, self._scope.typed.ids)),
            dags=list(map(str, self._scope.typed.dags)),
            are_ids_matched=not self._unmatched,
            jobs=changes,
        )

    async def _warn(self, problems: dict[str, str], consequence: str = "") -> None:
        """Sends each of these sentences, unless there has been a warning on its subject."""
        for subject, problem in problems.items():
            if subject not in self._warnings:
                self._warnings[subject] = f"{problem} {consequence}".strip()
                await self._send(WaitUpdate(warning=self._warnings[subject]))

    async def _result(self) -> WaitResult:
        outcome, counts = self._outcome, self._jobs.counts()
        counts.update(job.status.value for job in self._held_nodes if not job.pack)
        for pack in [] if outcome else self._packs.progress:
            if pack.queue_note:
                await self._warn({f"queue of {pack.pack}": f"{pack.pack}: {pack.queue_note}"})
        named, total = self._held_nodes[:JOBS_NAMED], len(self._held_nodes)
        if outcome and not self._held_nodes:
            named, total = self._jobs.deciding_jobs(outcome)
        is_for_every_end = not (self._goal.any or self._goal.until)
        if outcome and outcome.success and is_for_every_end and counts.keys() - {JobStatus.COMPLETED}:
            await self._warn({"nodes": "The DAG succeeded, though some of its nodes' tries did not."})
        if outcome and is_for_every_end and (dag := await self._jobs.undecided_dag()):
            undecided = f"DAG {dag} is still running, so a POST script or a retry may yet change a node's result."
            await self._warn({"dag": undecided}, "Wait for the DAG to be sure.")
        if outcome and (left_out := self._jobs.leftovers.warning()):
            await self._warn({"leftovers": left_out})
        if outcome and not outcome.success and not total:
            await self._warn({"factory": "A job factory was removed before it had made all of its jobs."})
        return WaitResult(
            success=outcome.success if outcome else None,
            counts=dict(counts),
            jobs=named,
            more_jobs=total - len(named),
            sources=sorted(self._jobs.source_names),
            warnings=list(self._warnings.values()),
        )
