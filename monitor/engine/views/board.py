"""The board view: the progress of the selected jobs by batch, cluster or DAG, once or at every change.

An event only says when to count. The store does the counting, so a start is quick with any number of jobs, and the
counts are right after what makes no event: a label from a poll, a factory's total, pruning.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from monitor.engine.views.board_rows import make_row, sort_rows
from monitor.engine.views.cause_counts import TROUBLED, CauseCounts
from monitor.engine.views.dags import DagTree, pattern_of
from monitor.engine.views.scope import Scope, read_jobs, read_transitions, without_status_and_time
from monitor.model.board import Board
from monitor.model.pacing import Pace
from monitor.model.records import Job
from monitor.model.responses import SummaryGroup
from monitor.model.selector import Selector
from monitor.model.staleness import staleness_warnings
from monitor.model.status import FINAL, JobStatus
from monitor.model.text import check_choice
from monitor.rules.verdicts.outcome import group_verdict
from monitor.store import queries

GROUPINGS = ("batch", "cluster", "dag")
# With no event for this long, the board is given again with its warnings brought up to date.
_TICK_SECONDS = 1
# After a count, before the next one: when events have come, and when none has.
_BUSY_PACE = Pace(4, shortest=0.25, longest=5)
_QUIET_PACE = Pace(20, shortest=10)
_LISTING_PACE = Pace(20, shortest=2)
# The rate is over this long, if enough jobs ended in it.
_RECENT = timedelta(minutes=15)
_ENOUGH_RECENT_ENDS = 10
_DAGMEN_LOOKED_UP = 200
_ROWS_AT_ONCE = 500


class BoardView:
    """Makes the board of one selector. `by` says what a row is: by default a DAG if one is selected, else a batch."""

    def __init__(self, scope: Scope, by: str | None) -> None:
        self._scope = scope
        self._by = None if by is None else check_choice("by", by, GROUPINGS)
        self._dag_tree = DagTree(scope)
        self._selector = scope.selector
        wanted = scope.typed.statuses
        self._causes = CauseCounts(tuple(status for status in TROUBLED if status in wanted or not wanted))
        # The last event that the causes take account of.
        self._seq = 0
        self._next_listing = 0.0

    async def current(self) -> Board:
        """Returns the board as it is now."""
        self._selector = await self._dag_tree.selector_with_nodes()
        await self._list_causes()
        return self._with_warnings(await self._count())

    async def follow(self) -> AsyncIterator[Board]:
        """Yields the board now, soon after each change, and about once a second if there is none."""
        db, poll_states, began = self._scope.db, self._scope.poll_states(), time.monotonic()
        counted_seq, board = db.last_seq, await self.current()
        next_count = began + _QUIET_PACE.pause_after(time.monotonic() - began)
        while True:
            yield board
            await asyncio.sleep(_BUSY_PACE.pause_after(time.monotonic() - began))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await db.wait_for_events(counted_seq)
            began, has_events = time.monotonic(), db.last_seq > counted_seq
            was_polled = poll_states != self._scope.poll_states()
            poll_states = self._scope.poll_states()
            # A DAG's id stands for its nodes too, as soon as a poll has said whose they are.
            selector = await self._dag_tree.selector_with_nodes() if was_polled else self._selector
            troubled = sum(board.counts.get(status, 0) for status in TROUBLED)
            must_list = selector != self._selector or (len(self._causes) != troubled and began > self._next_listing)
            self._selector = selector
            if must_list:
                await self._list_causes()
            if must_list or was_polled or has_events or began > next_count:
                counted_seq, board = db.last_seq, await self._count()
                next_count = began + _QUIET_PACE.pause_after(time.monotonic() - began)
            board = self._with_warnings(board)

    async def _list_causes(self) -> None:
        began = time.monotonic()
        self._seq = self._scope.db.last_seq
        self._causes = CauseCounts(self._causes.statuses)
        if self._causes.statuses:
            async for job in read_jobs(self._scope.db, replace(self._selector, statuses=self._causes.statuses)):
                self._causes.note(job, job.status)
        self._next_listing = time.monotonic() + _LISTING_PACE.pause_after(time.monotonic() - began)

    async def _count(self) -> Board:
        db, selector, now = self._scope.db, self._selector, datetime.now(UTC)
        by = self._by or ("dag" if selector.dags else "batch")
        grouping = "batch_or_cluster" if by == "batch" else by
        summary = await queries.summary(db, selector, grouping)
        groups = summary.groups or []
        recent = await self._recent_ends(groups, grouping, now)
        dagmen = await self._dagmen(groups) if by == "dag" else {}
        outermost = sum(job.dag is None for job in dagmen.values())
        if selector.dags and all(group.total == outermost for group in groups if not group.name):
            # The jobs of no DAG are just the DAGMan jobs, which their DAGs' rows stand for.
            groups = [group for group in groups if group.name]
        rows = []
        for group in groups:
            rows.append(make_row(group, recent.get(group.name), dagmen.get(group.name), now))
            if len(rows) % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
        # After the count, so that each failure in it has its cause.
        last_seq = db.last_seq
        async for event in read_transitions(db, without_status_and_time(selector), self._seq, last_seq):
            self._causes.note(event, event.to)
        self._seq = last_seq
        jobs_to_come = summary.open_factories > 0 or any(row.is_active for row in rows)
        return Board(
            by=by,
            counts=summary.counts,
            open_factories=summary.open_factories,
            rows=sort_rows(rows),
            holds=self._causes.commonest(JobStatus.HELD),
            failures=self._causes.commonest(JobStatus.FAILED),
            is_over=group_verdict(summary.counts, jobs_to_come=jobs_to_come) is not None,
            since=selector.since,
        )

    def _with_warnings(self, board: Board) -> Board:
        healths = [source.health() for source in self._scope.sources()]
        return replace(board, warnings=staleness_warnings(healths, self._scope.db.error))

    async def _recent_ends(
        self, groups: Sequence[SummaryGroup], grouping: str, now: datetime
    ) -> dict[str | None, SummaryGroup]:
        """Counts the jobs that ended lately, for each group that has enough of them to give a rate."""
        since = now - _RECENT
        unfinished = (group for group in groups if group.counts.keys() - FINAL)
        if not any(group.first_ended_at and group.first_ended_at < since for group in unfinished):
            return {}
        lately = replace(self._selector, statuses=tuple(sorted(FINAL)), since=max(since, self._selector.since or since))
        summary = await queries.summary(self._scope.db, lately, grouping)
        return {group.name: group for group in summary.groups or [] if group.total >= _ENOUGH_RECENT_ENDS}

    async def _dagmen(self, groups: Sequence[SummaryGroup]) -> dict[str | None, Job]:
        """Returns the DAGMan jobs of the DAGs that changed last, by the names of their groups."""
        by_change = sorted(groups, key=lambda group: group.changed_at.timestamp() if group.changed_at else 0)
        ids = tuple(pattern_of(group.name) for group in by_change[-_DAGMEN_LOOKED_UP:] if group.name)
        if not ids:
            return {}
        return {f"{job.source}/{job.job}": job async for job in read_jobs(self._scope.db, Selector(ids=ids))}
