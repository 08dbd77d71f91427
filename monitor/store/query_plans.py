"""Which index finds a selector's jobs. SQLite can't tell: that turns on how many jobs have each value."""

from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.selector import Selector
from monitor.store import conditions
from monitor.store.conditions import EACH, Where
from monitor.store.database import Database

# Each kind costs a seek. With more than this, the selected jobs are common enough to look for in order.
MOST_KINDS = 10_000
_OF_ITS_KIND = """CROSS JOIN jobs j INDEXED BY jobs_by_kind
    ON j.status = k.status AND j.source = k.source AND j.owner IS k.owner AND j.batch IS k.batch AND j.dag IS k.dag
    AND CAST(j.since / 3600 AS INTEGER) = k.hour"""


class QueryPart(NamedTuple):
    """Some of the selected jobs, as `j`. No job is in two parts."""

    tables: str
    # The parameters of `tables` come first.
    where: Where
    # Cluster, proc and row, as the index has them.
    order: str = "j.cluster, j.proc, j.id"


async def plan(db: Database, selector: Selector, *, for_page: bool = False) -> list[QueryPart]:
    """`for_page`, a part may give only its `order`, and no `j`."""
    if selector.ids:
        return [by_id(selector)]
    kinds = conditions.of_kinds(selector)
    [(kind_count, of_kinds, in_logs)] = await db.rows(
        f"""SELECT count(*), total(jobs), (SELECT total(jobs) FROM log_census WHERE log IN {EACH})
            FROM (SELECT jobs FROM kinds k WHERE {kinds} LIMIT {MOST_KINDS + 1})""",
        [conditions.listed(selector.logs), *kinds.parameters],
        for_client=True,
    )
    if selector.logs and (in_logs <= of_kinds or kind_count > MOST_KINDS):
        return [_by_log(selector, for_page)]
    return [by_id(selector)] if kind_count > MOST_KINDS else by_kind(selector)


def by_id(selector: Selector) -> QueryPart:
    # Whole job ids come as a list of rows.
    names_jobs = any(pattern.proc is not None for pattern in selector.ids)
    return QueryPart("jobs j" if names_jobs else "jobs j INDEXED BY jobs_by_id", conditions.of_jobs(selector))


def by_kind(selector: Selector, only: str = "1") -> list[QueryPart]:
    """`only` is a further condition on `kinds k`."""
    kinds, where = conditions.of_kinds(selector), Where()
    where.parameters += kinds.parameters
    conditions.add_since_and_logs(where, selector)
    # Taken in this order, a page is soon full, and each later kind is left at its first job. The LIMIT keeps the order.
    ordered = f"SELECT * FROM kinds k WHERE {kinds} AND {only} ORDER BY lowest_cluster LIMIT -1"
    parts = [QueryPart(f"({ordered}) k {_OF_ITS_KIND}", where)]
    if selector.dags:
        own = by_id(replace(selector, dags=()))
        own.where.add(*conditions.in_clusters("j", "cluster", selector.dags))
        in_a_dag, *parameters = conditions.in_clusters("j", "dag", selector.dags)
        own.where.add(f"({in_a_dag}) IS NOT TRUE", *parameters)
        parts.append(own)
    return parts


def _by_log(selector: Selector, for_page: bool) -> QueryPart:
    tables, of_jobs = "job_logs l INDEXED BY jobs_by_log", conditions.of_jobs(replace(selector, logs=()))
    if for_page:
        # SQLite leaves a log early, when the page is full, only if that index is the innermost loop.
        where = Where()
        where.add(f"EXISTS (SELECT 1 FROM jobs j WHERE j.id = l.job AND {of_jobs})", *of_jobs.parameters)
    else:
        tables, where = f"{tables} CROSS JOIN jobs j ON j.id = l.job", of_jobs
    where.any_of(f"l.log IN {EACH}", selector.logs)
    if len(selector.logs) > 1:
        earlier = f"SELECT 1 FROM job_logs WHERE job = l.job AND log < l.log AND +log IN {EACH}"
        where.any_of(f"NOT EXISTS ({earlier})", selector.logs)
    return QueryPart(tables, where, "l.cluster, l.proc, l.job")
