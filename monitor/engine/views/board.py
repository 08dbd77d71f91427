"""The board view: the progress of the selected jobs by batch, cluster, DAG or owner, once or at every change.

An event only says when to count. The store does the counting, so a start is quick with any number of jobs, and the
counts are right after what makes no event: a label from a poll, a factory's total, pruning.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from monitor.engine.control.stderr_keeper import wait_until_kept
from monitor.engine.views.board_rows import make_row, sort_rows
from monitor.engine.views.cause_counts import current_problems, with_problems
from monitor.engine.views.dags import DagTree, pattern_of
from monitor.engine.views.packs import waiting_packs
from monitor.engine.views.scope import Scope, read_jobs
from monitor.model.board import Board
from monitor.model.pacing import Pace
from monitor.model.problems import ProblemKind
from monitor.model.records import Job
from monitor.model.report import CauseSummary
from monitor.model.responses import SummaryGroup
from monitor.model.selector import Selector
from monitor.model.staleness import staleness_warnings
from monitor.model.status import FINAL
from monitor.model.text import check_choice
from monitor.model.times import to_datetime
from monitor.rules.verdicts.outcome import summary_verdict
from monitor.store import queries, stderr_tails

GROUPINGS = ("batch", "cluster", "dag", "owner")
# With no event for this long, the board is given again with its warnings brought up to date.
_TICK_SECONDS = 1
# After a count, before the next one: when events have come, and when none has.
_BUSY_PACE = Pace(4, shortest=0.25, longest=5)
_QUIET_PACE = Pace(20, shortest=10)
_LISTING_PACE = Pace(20)
# The longest that a board is held back for its problems.
_LISTING_SECONDS = 2
# The rate is over this long, if enough jobs ended in it.
_RECENT = timedelta(minutes=15)
_ENOUGH_RECENT_ENDS = 10
_DAGS_LOOKED_UP = 200
_PROBLEMS_SENT = 20
_ROWS_AT_ONCE = 500


class BoardView:
    """Makes the board of one selector. `by` says what a row is: by default a DAG if one is selected, else a batch."""

    def __init__(self, scope: Scope, by: str | None) -> None:
        self._scope = scope
        self._by = None if by is None else check_choice("by", by, GROUPINGS)
        self._dag_tree = DagTree(scope)
        self._selector = scope.selector
        self._problems: dict[str, list[CauseSummary]] = {}
        # What `_problem_marks` gave before they were last listed, and when they may be listed again.
        self._listed_at: object = None
        self._next_listing = 0.0
        self._listing: asyncio.Task[None] | None = None

    async def current(self) -> Board:
        """Returns the board as it is now."""
        self._selector = await self._dag_tree.selector_with_nodes()
        await wait_until_kept(self._scope.db, self._scope.sources(), self._selector)
        board = await self._count()
        await self._list_problems_if_changed()
        return self._completed(board)

    async def follow(self) -> AsyncIterator[Board]:
        """Yields the board now, soon after each change, and about once a second if there is none."""
        try:
            async for board in self._follow():
                yield board
        finally:
            if self._listing:
                self._listing.cancel()

    async def _follow(self) -> AsyncIterator[Board]:
        db, poll_states = self._scope.db, self._scope.poll_states()
        counted_seq, policy_news, board = db.last_seq, db.policy_news.changed, await self.current()
        next_count, took = time.monotonic() + _QUIET_PACE.pause_after(0), 0.0
        while True:
            yield board
            await asyncio.sleep(_BUSY_PACE.pause_after(took))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await db.wait_for_events(counted_seq)
            began, has_events = time.monotonic(), db.last_seq > counted_seq
            was_polled = poll_states != self._scope.poll_states()
            poll_states = self._scope.poll_states()
            if was_polled:
                # A DAG's id stands for its nodes too, as soon as a poll has said whose they are.
                self._selector = await self._dag_tree.selector_with_nodes()
            # That a pack's allocations can't be submitted makes no event, and nor does a policy that leaves a job be.
            if was_polled or has_events or board.packs or policy_news.is_set() or began > next_count:
                counted_seq, policy_news = db.last_seq, db.policy_news.changed
                board = await self._count()
                next_count = began + _QUIET_PACE.pause_after(time.monotonic() - began)
            took = time.monotonic() - began
            # After the count, so that each failure in it has its cause.
            await self._list_problems_for_a_while()
            board = self._completed(board)

    async def _list_problems_for_a_while(self) -> None:
        """Begins a listing if one is due. One that takes long goes on beside the next counts."""
        if not self._listing and time.monotonic() >= self._next_listing:
            self._listing = asyncio.create_task(self._list_problems_if_changed())
            await asyncio.wait([self._listing], timeout=_LISTING_SECONDS)
        if self._listing and self._listing.done():
            self._listing.result()
            self._listing = None

    async def _list_problems_if_changed(self) -> None:
        began = time.monotonic()
        marks = await self._problem_marks()
        if marks != self._listed_at:
            self._listed_at = marks
            totals = await current_problems(self._scope, self._selector)
            sorts = {"held": totals.holds, "waiting": totals.waiting, "failed": totals.failures}
            with_source = len(self._scope.sources()) > 1
            self._problems = {name: causes.summaries(with_source) for name, causes in sorts.items()}
            # That somebody removed jobs on purpose is no news.
            removals = totals.removals.summaries(with_source)
            self._problems["removed"] = [each for each in removals if each.kind != ProblemKind.BY_USER]
        self._next_listing = time.monotonic() + _LISTING_PACE.pause_after(time.monotonic() - began)

    async def _problem_marks(self) -> object:
        """Returns a value that changes whenever the problems may have. Some of their evidence makes no event."""
        db = self._scope.db
        summary = await queries.summary(db, with_problems(self._selector))
        evidence = db.last_seq, self._scope.poll_states(), await stderr_tails.last_id(db)
        return summary.counts and (summary.counts, summary.undecided, evidence)

    async def _count(self) -> Board:
        db, selector, now = self._scope.db, self._selector, datetime.now(UTC)
        by = self._by or ("dag" if selector.dags else "batch")
        grouping = "batch_or_cluster" if by == "batch" else by
        summary = await queries.summary(db, selector, grouping)
        groups = summary.groups or []
        recent = await self._recent_ends(groups, grouping, now)
        running_since = await queries.running_since(db, selector, grouping)
        dags = await self._dag_jobs(groups) if by == "dag" else {}
        outermost = sum(job.dag is None for job in dags.values())
        if by == "dag" and selector.dags and all(group.total == outermost for group in groups if not group.name):
            # The jobs of no DAG are just the DAGs' own jobs, which their rows stand for.
            groups = [group for group in groups if group.name]
        rows = []
        for group in groups:
            row = make_row(group, recent.get(group.name), dags.get(group.name), now)
            if group.name in running_since:
                row.running_since = to_datetime(running_since[group.name])
            rows.append(row)
            if len(rows) % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return Board(
            by=by,
            counts=summary.counts,
            open_factories=summary.open_factories,
            rows=sort_rows(rows),
            is_over=summary_verdict(summary, jobs_to_come=any(row.is_active for row in rows)) is not None,
            since=selector.since,
            packs=(await waiting_packs(db, selector)).progress,
        )

    def _completed(self, board: Board) -> Board:
        """Adds the latest problems and warnings to a counted board."""
        healths = [source.health() for source in self._scope.sources()]
        return replace(
            board,
            holds=_jobs_by_cause(self._problems["held"]),
            failures=_jobs_by_cause(self._problems["failed"]),
            problems={name: causes[:_PROBLEMS_SENT] for name, causes in self._problems.items() if causes},
            warnings=staleness_warnings(healths, self._scope.db.error),
        )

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

    async def _dag_jobs(self, groups: Sequence[SummaryGroup]) -> dict[str | None, Job]:
        """Returns the own jobs of the DAGs that changed last, by the names of their groups."""
        by_change = sorted(groups, key=lambda group: group.changed_at.timestamp() if group.changed_at else 0)
        ids = tuple(pattern_of(group.name) for group in by_change[-_DAGS_LOOKED_UP:] if group.name)
        if not ids:
            return {}
        return {f"{job.source}/{job.job}": job async for job in read_jobs(self._scope.db, Selector(ids=ids))}


def _jobs_by_cause(causes: Sequence[CauseSummary]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for each in causes:
        counts[each.cause] += each.jobs
    return dict(counts)
