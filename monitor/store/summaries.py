"""How many of a selector's jobs have each status: from the census where that can say, and otherwise job by job."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from monitor.model.errors import UsageError
from monitor.model.responses import Summary, SummaryGroup
from monitor.model.selector import Selector
from monitor.model.status import FINAL, JobStatus
from monitor.model.text import suggest
from monitor.model.times import to_datetime
from monitor.store import conditions, query_plans
from monitor.store.database import Database


class _Grouping(NamedTuple):
    # A group's name, from a job, a kind or a factory `{0}`.
    name: str
    # The kinds `k` whose jobs are all in one group.
    whole_kinds: str = "1"
    of_kind: str | None = None


_CLUSTER = "{0}.source || '/' || {0}.cluster"
_GROUPINGS = {
    "source": _Grouping("{0}.source"),
    "owner": _Grouping("{0}.owner"),
    "batch": _Grouping("{0}.batch"),
    "dag": _Grouping("{0}.source || '/' || {0}.dag || '.0'"),
    "cluster": _Grouping(_CLUSTER, "0", "NULL"),
    "batch_or_cluster": _Grouping(f"coalesce({{0}}.batch, {_CLUSTER})", "k.batch IS NOT NULL", "k.batch"),
}


class _Row(NamedTuple):
    group: str | None
    status: str
    jobs: int
    earliest: float
    latest: float
    # None but for a factory.
    is_open: int | None


async def summary(db: Database, selector: Selector, by: str | None = None) -> Summary:
    if by is not None and by not in _GROUPINGS:
        raise UsageError(f'Can\'t group by "{by}". {suggest(by, _GROUPINGS)}')
    rows = await _count(db, selector, _GROUPINGS[by] if by else _Grouping("NULL"))
    counts, is_open = _counts(rows), Counter(row.is_open for row in rows)
    result = Summary(
        total=counts.total(), counts=dict(counts), open_factories=is_open[1], abandoned_factories=is_open[0]
    )
    if by:
        groups = defaultdict(list)
        for row in rows:
            if row.jobs:
                groups[row.group].append(row)
        result.groups = [_group(name, groups[name]) for name in sorted(groups, key=lambda name: name or "")]
    return result


async def _count(db: Database, selector: Selector, grouping: _Grouping) -> list[_Row]:
    name, where = grouping.name.format("j"), conditions.of_factories(selector)
    selects = [
        f"""SELECT {name}, '{JobStatus.UNMATERIALIZED}', j.open * coalesce(j.unmade, 0), j.since, j.since, j.open
            FROM factories j WHERE {where}"""
    ]
    parameters: list[Any] = [*where.parameters]
    group_by = "GROUP BY 2" if name == "NULL" else "GROUP BY 2, 1"
    if selector.ids or selector.logs:
        parts = await query_plans.plan(db, selector)
    else:
        whole, where = grouping.whole_kinds, conditions.of_kinds(selector)
        if selector.since:
            whole += f" AND k.hour > {int(selector.since.timestamp() / 3600)}"
        selects.append(
            f"""SELECT {grouping.of_kind or grouping.name.format("k")}, k.status, sum(k.jobs), min(k.earliest),
                       max(k.latest), NULL FROM kinds k WHERE {where} AND {whole} {group_by}"""
        )
        parameters += where.parameters
        parts = query_plans.by_kind(selector, only=f"NOT ({whole})")
    for part in parts:
        selects.append(
            f"""SELECT {name}, j.status, count(*), min(j.since), max(j.since), NULL
                FROM {part.tables} WHERE {part.where} {group_by}"""
        )
        parameters += part.where.parameters
    # One statement sees one commit, so a job is never counted both as made and as unmade.
    return [_Row(*row) for row in await db.rows(" UNION ALL ".join(selects), parameters, for_client=True)]


def _counts(rows: list[_Row]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for row in sorted(rows, key=lambda row: row.status):
        if row.jobs:
            counts[row.status] += row.jobs
    return counts


def _group(name: str | None, rows: list[_Row]) -> SummaryGroup:
    counts, ends = _counts(rows), [row.earliest for row in rows if row.status in FINAL]
    return SummaryGroup(
        name=name,
        total=counts.total(),
        counts=dict(counts),
        changed_at=to_datetime(max(row.latest for row in rows)),
        first_ended_at=to_datetime(min(ends)) if ends else None,
    )
