"""The view of totals: what the selected jobs held and used in a period, by owner, batch, host, source or day."""

import asyncio
import time
from datetime import date, datetime, timedelta, tzinfo

from msgspec.structs import replace

from monitor.engine.views.report import reported_selector
from monitor.engine.views.scope import Scope, read_jobs
from monitor.model.errors import NoMatch, UsageError
from monitor.model.selector import IdPattern, Role, Selector, Tries
from monitor.model.text import check_choice
from monitor.model.times import to_datetime
from monitor.model.totals import GROUPINGS, Totals
from monitor.rules.advice.report.totals import rows_by_name, total_row
from monitor.rules.jobs.runs import NOT_YET
from monitor.store import queries, usage_queries
from monitor.store.usage_queries import Period, SelectedRuns

MAX_DAYS = 3660
# Later than any job's end, and earlier than the start of a job that still waits for it.
_NO_END = NOT_YET / 2


async def make_totals(
    scope: Scope, by: str | None, start: datetime | None, end: datetime | None, zone: tzinfo | None
) -> Totals:
    """Returns the totals from `start` until `end`. Days are those of `zone`, which by default is the daemon's.

    Raises NoMatch if no job at all is selected.
    """
    by = None if by is None else check_choice("by", by, GROUPINGS)
    if start and end and start >= end:
        raise UsageError(f"The period ends ({_spell(end, zone)}) no later than it begins ({_spell(start, zone)}).")
    db, selected = scope.db, await _selected_runs(scope)
    period = Period(None, start.timestamp() if start else 0.0, min(end.timestamp(), _NO_END) if end else _NO_END)
    periods = await _days(scope, selected, period, zone) if by == "day" else [period]
    sums = await usage_queries.add_up(db, selected, by, periods)
    rows = await asyncio.to_thread(rows_by_name, sums)
    if not rows and str(scope.typed) and not (await queries.jobs(db, selected.selector, None, 1)).jobs:
        raise NoMatch(f"No job matches {scope.typed}. `jobtrail jobs` lists them all.")
    rows.sort(key=lambda row: (0 if by == "day" else -(row.core_hours_held or 0), row.name or ""))
    if by in ("host", "day"):
        # One job can be in several of these rows.
        sums = await usage_queries.add_up(db, selected, None, [period])
    return Totals(
        by=by,
        from_=start,
        to=end,
        rows=rows if by else [],
        total=await asyncio.to_thread(total_row, sums),
        warnings=await _gaps(scope, period, zone),
    )


async def _selected_runs(scope: Scope) -> SelectedRuns:
    """Adds to the selector what views of progress leave out: earlier tries, and the allocations of whole packs."""
    selector = await reported_selector(scope)
    if selector.tries is Tries.LATEST:
        selector = selector.with_earlier_tries()
    whole_packs: list[str] | None = []
    # A status, a problem or a time picks among a pack's tasks, so those then stand for what they held themselves.
    if not (selector.statuses or selector.problems or selector.since):
        if not selector.ids:
            selector, whole_packs = replace(selector, roles=()), [] if selector.logs else None
        elif packs := tuple(pattern for pattern in selector.ids if pattern.is_whole_pack):
            allocations = read_jobs(scope.db, Selector(packs=packs, roles=(Role.ALLOCATION,)))
            ids = [IdPattern.of(job.source, job.job) async for job in allocations]
            selector, whole_packs = replace(selector, ids=(*selector.ids, *ids)), [str(each.cluster) for each in packs]
    if scope.log_ends is not None:
        return SelectedRuns(selector, whole_packs, {str(log): end for log, end in scope.log_ends.items()}, True)
    return SelectedRuns(selector, whole_packs, {each.name: time.time() + each.skew for each in scope.sources()})


async def _days(scope: Scope, selected: SelectedRuns, period: Period, zone: tzinfo | None) -> list[Period]:
    """Returns the part of the period in each day on which there can have been a job."""
    first, last = await usage_queries.span(scope.db, selected.selector) or (NOT_YET, 0)
    if last >= NOT_YET:
        last = max([time.time(), *selected.present.values()])
    first, last = max(first, period.start), min(last, period.end)
    if first > last:
        return []
    first_day, last_day = (datetime.fromtimestamp(moment, zone).date() for moment in (first, last))
    if (count := (last_day - first_day).days + 1) > MAX_DAYS:
        raise UsageError(f"A report by day has up to {MAX_DAYS:,} days, and these jobs span {count:,}. Give --from.")
    days = (first_day + timedelta(days=number) for number in range(count))
    parts = (
        Period(str(day), max(period.start, _midnight(day, zone)), min(period.end, _midnight(day + timedelta(1), zone)))
        for day in days
    )
    return [part for part in parts if part.start < part.end]


def _midnight(day: date, zone: tzinfo | None) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()


async def _gaps(scope: Scope, period: Period, zone: tzinfo | None) -> list[str]:
    """Returns a sentence for each source that may lack jobs of the period."""
    if scope.is_standalone:
        return []
    sources = {source.name for source in scope.sources()} | set(scope.typed.sources)
    warnings = []
    for name, state in sorted((await usage_queries.source_states(scope.db, sources)).items()):
        if state.pruned_until and period.start <= state.pruned_until:
            warnings.append(
                f"Retention has cut the period short: jobs of {name} that ended up to "
                f"{_spell(to_datetime(state.pruned_until), zone)} have been deleted, and are not counted."
            )
        if period.start < state.watched_since > state.pruned_until:
            warnings.append(
                f"The daemon has watched {name} only since {_spell(to_datetime(state.watched_since), zone)}. Jobs that "
                "ended before then are counted only if a log or the scheduler's recent history still had them."
            )
    return warnings


def _spell(moment: datetime, zone: tzinfo | None) -> str:
    return moment.astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")
