"""Counts a selector's jobs by status: from the stored counts where those can say, and otherwise job by job."""

import itertools
from collections import Counter
from operator import itemgetter
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from monitor.model.errors import UsageError
from monitor.model.pacing import let_other_tasks_run
from monitor.model.responses import Summary, SummaryGroup
from monitor.model.selector import Role, Selector, Tries
from monitor.model.status import FINAL, JobStatus
from monitor.model.text import suggest
from monitor.model.times import to_datetime
from monitor.store import conditions, query_plans
from monitor.store.conditions import Clause, json_list
from monitor.store.database import Database
from monitor.store.query_plans import LOG_SETS, QueryPart
from monitor.store.readers import Purpose
from monitor.store.undecided import UNDECIDED

# About a millisecond's work.
_GROUPS_AT_ONCE = 200
# What a row of counts is of. Undecided jobs are in a row of jobs too.
_ABANDONED_FACTORY, _OPEN_FACTORY, _JOBS, _UNDECIDED = range(4)
# The jobs of the factory `f` whose earlier tries are counted until they are made.
_UNMADE_RERUNS = """(SELECT count(*) FROM reruns r INDEXED BY reruns_by_new_cluster
    WHERE r.new_cluster = f.cluster AND r.source = f.source AND r.new IS NULL)"""


class _Grouping(NamedTuple):
    """One way to divide jobs into named groups."""

    # The SQL for a group's name, from a table `{labels}` that has a job's labels and from its `{cluster}`.
    name: str
    # The categories `c` whose jobs are named by their clusters. Each other one is a group's, whole.
    divided: str = "0"


_CLUSTER = "{labels}.source || '/' || {cluster}"
_GROUPINGS = {
    "source": _Grouping("{labels}.source"),
    "owner": _Grouping("{labels}.owner"),
    "batch": _Grouping("{labels}.batch"),
    "dag": _Grouping("{labels}.source || '/' || {labels}.dag"),
    "cluster": _Grouping(_CLUSTER, "1"),
    "batch_or_cluster": _Grouping(f"coalesce({{labels}}.batch, {_CLUSTER})", "c.batch IS NULL"),
}


async def summary(db: Database, selector: Selector, by: str | None = None) -> Summary:
    """Returns how many selected jobs have each status, in all and, with `by`, for each group.

    It leaves out the allocations that `Selector.for_counting` does.
    """
    if by is not None and by not in _GROUPINGS:
        raise UsageError(f'Can\'t group by "{by}". {suggest(by, _GROUPINGS)}')
    selects = _selects(selector.for_counting(), _GROUPINGS[by] if by else _Grouping("NULL"))
    # One statement sees one commit, so a job is never counted both as made and as unmade.
    rows = await db.many_rows(
        "name, status, jobs, earliest, latest, kind",
        f"({' UNION ALL '.join(select[0] for select in selects)} ORDER BY 1, 2 LIMIT -1)",
        [parameter for select in selects for parameter in select[1:]],
        Purpose.CLIENT,
    )
    totals: Counter[str] = Counter()
    undecided: Counter[str] = Counter()
    kinds: Counter[int] = Counter()
    groups = []
    for count, (name, of_group) in enumerate(itertools.groupby(rows, key=itemgetter(0)), 1):
        group = SummaryGroup(name=name, total=0, counts={})
        for _, status, jobs, earliest, latest, kind in of_group:
            kinds[kind] += 1
            if kind == _UNDECIDED:
                undecided[status] += jobs
                group.undecided = dict(Counter(group.undecided or {}) + Counter({status: jobs}))
            elif jobs:
                totals[status] += jobs
                _add(group, status, jobs, earliest, latest)
        if group.total:
            groups.append(group)
        if count % _GROUPS_AT_ONCE == 0:
            await let_other_tasks_run()
    counts = dict(sorted(totals.items()))
    result = Summary(
        total=totals.total(),
        counts=counts,
        open_factories=kinds[_OPEN_FACTORY],
        abandoned_factories=kinds[_ABANDONED_FACTORY],
        undecided=dict(undecided) or UNSET,
    )
    if by:
        result.groups = groups
    return result


async def running_since(db: Database, selector: Selector, by: str) -> dict[str | None, float]:
    """Returns, for each group with a running job, when the earliest of them began to run."""
    if selector.statuses and JobStatus.RUNNING not in selector.statuses:
        return {}
    running = replace(selector, statuses=(JobStatus.RUNNING,))
    earliest: dict[str | None, float] = {}
    parts = query_plans.by_ids_and_packs(running) if running.ids else query_plans.by_category(running)
    for name, (tables, where) in _with_reruns(running, parts, _GROUPINGS[by]):
        found = f"""(SELECT {name} AS name, min(j.since) AS since
                     FROM {tables} CROSS JOIN categories g ON g.id = j.category WHERE {where} GROUP BY 1)"""
        for group, since in await db.many_rows("name, since", found, where.parameters, Purpose.CLIENT):
            earliest[group] = min(since, earliest.get(group, since))
    return earliest


async def count_problems(db: Database) -> dict[tuple[str, str], int]:
    """Returns how many jobs have a problem, by their source and its kind. Allocations are left out."""
    query = f"""SELECT source, problem, sum(jobs) FROM categories
                WHERE problem IS NOT NULL AND role IS NOT '{Role.ALLOCATION}' GROUP BY 1, 2"""
    return {(source, kind): jobs for source, kind, jobs in await db.rows(query)}


def _selects(selector: Selector, grouping: _Grouping) -> list[Clause]:
    """Returns queries that between them count each selected job once. Any others count the undecided jobs."""
    where = conditions.on_factories(selector)
    unmade = f"max(f.unmade - {_UNMADE_RERUNS}, 0)" if selector.tries is Tries.LATEST else "f.unmade"
    selects: list[Clause] = [
        (
            f"""SELECT {grouping.name.format(labels="f", cluster="f.cluster")} AS name,
                       '{JobStatus.UNMATERIALIZED}' AS status, f.open * coalesce({unmade}, 0) AS jobs,
                       f.since AS earliest, f.since AS latest, f.open AS kind
                FROM factories f WHERE {where}""",
            *where.parameters,
        )
    ]
    counted = selector.whole_packs() if selector.ids else selector
    named = selector.without_whole_packs() if selector.ids else None
    parts = [query_plans.by_id(named)] if named else []
    if counted:
        # The hour that `since` falls in has jobs on either side of it.
        is_whole = f"c.hour > {int(selector.since.timestamp() // 3600)}" if selector.since else "1"
        if selector.hosts or selector.search:
            # No count is kept by host or by text.
            is_whole = "0"
        selects += _from_counts(counted, grouping, is_whole)
        parts += query_plans.by_category(counted, only=f"NOT ({is_whole})")
    selects += (_count_each(name, part, _JOBS) for name, part in _with_reruns(selector, parts, grouping))
    if selector.tries is not Tries.EACH:
        own = QueryPart(f"{UNDECIDED} u CROSS JOIN jobs j ON j.id = u.job", conditions.on_own_jobs(selector))
        for name, part in _with_reruns(selector, [own], grouping):
            if part is not own:
                part.where.add(f"j.id IN {UNDECIDED}")
            selects.append(_count_each(name, part, _UNDECIDED))
    return selects


def _with_reruns(selector: Selector, parts: list[QueryPart], grouping: _Grouping) -> list[tuple[str, QueryPart]]:
    """Returns these parts and that of the followed reruns, each with the SQL that names its jobs' groups."""
    # A followed rerun is counted in the cluster that it comes from.
    own, followed = (grouping.name.format(labels="g", cluster=cluster) for cluster in ("j.cluster", "s.cluster"))
    return [*((own, part) for part in parts), *((followed, part) for part in query_plans.by_reruns(selector))]


def _count_each(name: str, part: QueryPart, kind: int) -> Clause:
    return (
        f"""SELECT {name}, g.status, count(*), min(j.since), max(j.since), {kind}
            FROM {part.tables} CROSS JOIN categories g ON g.id = j.category WHERE {part.where} GROUP BY 1, 2""",
        *part.where.parameters,
    )


def _from_counts(selector: Selector, grouping: _Grouping, is_whole: str) -> list[Clause]:
    where = conditions.on_categories(selector)
    tables, counts, same_place, parameters = "categories c", "c", "n.category = c.id", where.parameters
    if selector.logs:
        tables = f"{LOG_SETS} s CROSS JOIN log_counts l USING (log_set) CROSS JOIN categories c ON c.id = l.category"
        counts, same_place = "l", f"{same_place} AND n.log_set = l.log_set"
        parameters = [json_list(selector.logs), *parameters]
    ways = [
        (tables, counts, "NULL", f"NOT ({grouping.divided})"),
        (f"{tables} CROSS JOIN cluster_counts n ON {same_place}", "n", "n.cluster", grouping.divided),
    ]
    return [
        (
            f"""SELECT {grouping.name.format(labels="c", cluster=cluster)}, c.status,
                       sum({counts}.jobs), min({counts}.earliest), max({counts}.latest), {_JOBS}
                FROM {tables} WHERE {only} AND {is_whole} AND {where} GROUP BY 1, 2""",
            *parameters,
        )
        for tables, counts, cluster, only in ways
    ]


def _add(group: SummaryGroup, status: str, jobs: int, earliest: float, latest: float) -> None:
    group.total += jobs
    group.counts[status] = group.counts.get(status, 0) + jobs
    changed_at, first_at = to_datetime(latest), to_datetime(earliest)
    group.changed_at = max(group.changed_at or changed_at, changed_at)
    if status in FINAL:
        group.first_ended_at = min(group.first_ended_at or first_at, first_at)
